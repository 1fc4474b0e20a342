"""Lets a worker use a proxy that needs a password, without holding the password.

The worker's proxy variables name a port of the keeper's, with a stand-in. The keeper signs in to the real proxy.
"""

import base64
import socket
from collections.abc import Mapping

from confine.model.kept_key import new_stand_in
from confine.policy.environment import PROXIES, is_lent


class ProxyDoor:
    def __init__(self, users: Mapping[str, str], given: Mapping[str, str]) -> None:
        """`users` are the user's own variables, and `given` the worker's."""
        self._users = users
        self.variables: dict[str, str] = {}
        self._listener: socket.socket | None = None
        self._login = f"crew:{new_stand_in()}"
        lent = [name for name in PROXIES if is_lent(name, users.get(name, "")) and _is_bare(name, users, given)]
        if lent:
            self._listener = socket.create_server(("127.0.0.1", 0))
            self.variables = dict.fromkeys(lent, f"http://{self._login}@127.0.0.1:{self._listener.getsockname()[1]}")

    async def serve(self) -> None:
        """Until it is cancelled."""
        if self._listener:
            from confine.sandbox.proxy import SigningProxy  # h11

            proxy = SigningProxy(self._users, b"Basic " + base64.b64encode(self._login.encode()))
            await proxy.serve({None: self._listener})

    def close(self) -> None:
        if self._listener:
            self._listener.close()


def _is_bare(name: str, users: Mapping[str, str], given: Mapping[str, str]) -> bool:
    """Whether the worker has the user's proxy without its login. A profile may have given that, or another proxy."""
    return given.get(name, "").rpartition("://")[2] == users[name].rpartition("@")[2]
