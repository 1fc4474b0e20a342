"""How a person's pty gets from `crew attach` to a keeper: as a descriptor, since a pty's name is soon another's."""

import os
import socket
from contextlib import suppress

from confine import files
from confine.keeper import control
from confine.store.records import Record

VARIABLES = ("TERM", "COLORTERM", "NO_COLOR", "TERM_PROGRAM", "TERM_PROGRAM_VERSION", "COLORFGBG")
"""What tells a program how to draw on this terminal."""
_PATIENCE = 5.0


class Terminal:
    """The keeper's end. The connection stays open for as long as the person is there."""

    def __init__(self, connection: socket.socket, handle: int, env: dict[str, str]) -> None:
        self._connection = connection
        self.handle = handle
        """For the sandbox's stdio. Whoever starts that closes it."""
        self.variables = {name: env.get(name) for name in VARIABLES}

    @property
    def has_hung_up(self) -> bool:
        try:
            return not self._connection.recv(1)
        except OSError as error:
            return not isinstance(error, BlockingIOError)

    def close(self) -> None:
        self._connection.close()


def hand_over(connection: socket.socket, handle: int) -> None:
    env = {name: os.environ[name][:200] for name in VARIABLES if name in os.environ}
    socket.send_fds(connection, [files.encode(env)], [handle])


def collect(record: Record) -> Terminal | None:
    """Blocks. None if the person has left."""
    with suppress(OSError):
        connection = control.connect(record.terminal, _PATIENCE)
        message, handles, _, _ = socket.recv_fds(connection, 2**16, 1)
        if handles:
            os.set_inheritable(handles[0], False)
            connection.setblocking(False)
            return Terminal(connection, handles[0], files.decode(message, dict[str, str]) or {})
    return None
