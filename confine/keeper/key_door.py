"""The loopback port on which a keeper takes its worker's calls of the model."""

import socket

from confine.model.kept_key import KeptKey


class KeyDoor:
    """One launch's. It opens only if the agent asks where it is, and is gone with the launch."""

    def __init__(self) -> None:
        self._listener: socket.socket | None = None

    def port(self) -> int:
        if self._listener is None:
            # asyncio turns off the batching of small writes only where the protocol is named.
            self._listener = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
            self._listener.bind(("127.0.0.1", 0))
            self._listener.listen(128)
        return int(self._listener.getsockname()[1])

    async def serve(self, key: KeptKey) -> None:
        """Until it is cancelled, which also cuts off the calls that are under way."""
        import asyncio  # a client that only previews a plan does without it

        assert self._listener is not None
        self._listener.setblocking(False)
        first, _ = await asyncio.get_running_loop().sock_accept(self._listener)
        from confine.sandbox.network.key_relay import KeyRelay  # h11, which most commands never need

        await KeyRelay(key).serve(self._listener, first)

    def close(self) -> None:
        if self._listener:
            self._listener.close()
