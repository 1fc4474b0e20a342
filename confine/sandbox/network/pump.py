"""Carries bytes both ways between two connected sockets, with as little work for each chunk as Python allows."""

import asyncio
import socket
import struct
import threading
from contextlib import suppress

_CHUNK = 2**18
_of_thread = threading.local()
"""Holds one buffer for all connections. Only what the other side can't take at once is copied out of it."""
_RESET = struct.pack("ii", 1, 0)


async def pump(near: socket.socket, far: socket.socket) -> None:
    """Until both have ended. Raises OSError if either is reset. Both must be non-blocking."""
    loop = asyncio.get_running_loop()
    if not hasattr(_of_thread, "buffer"):
        _of_thread.buffer = memoryview(bytearray(_CHUNK))
    done: asyncio.Future[None] = loop.create_future()
    directions = [_Direction(loop, near, far, done), _Direction(loop, far, near, done)]
    directions[0].other, directions[1].other = directions[1], directions[0]
    try:
        await done
    finally:
        for end in (near, far):
            loop.remove_reader(end)
            loop.remove_writer(end)


def reset(connection: socket.socket) -> None:
    """Make its close look like the failure that it is. A plain close would pass for the end of the data."""
    with suppress(OSError):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET)


class _Direction:
    other: "_Direction"

    def __init__(
        self, loop: asyncio.AbstractEventLoop, source: socket.socket, sink: socket.socket, done: "asyncio.Future[None]"
    ) -> None:
        self.has_ended = False
        self._loop = loop
        self._source = source
        self._sink = sink
        self._done = done
        self._buffer: memoryview = _of_thread.buffer
        self._rest = b""
        loop.add_reader(source, self._read)

    def _read(self) -> None:
        try:
            length = self._source.recv_into(self._buffer)
            if length:
                self._pass_on(self._buffer[:length])
            else:
                self._end()
        except BlockingIOError:
            pass
        except OSError as error:
            self._fail(error)

    def _pass_on(self, data: memoryview) -> None:
        sent = 0
        with suppress(BlockingIOError):
            sent = self._sink.send(data)
        if sent < len(data):
            self._rest = bytes(data[sent:])
            self._loop.remove_reader(self._source)
            self._loop.add_writer(self._sink, self._write)

    def _write(self) -> None:
        try:
            self._rest = self._rest[self._sink.send(self._rest) :]
        except BlockingIOError:
            return
        except OSError as error:
            self._fail(error)
            return
        if not self._rest:
            self._loop.remove_writer(self._sink)
            self._loop.add_reader(self._source, self._read)

    def _end(self) -> None:
        self.has_ended = True
        self._loop.remove_reader(self._source)
        with suppress(OSError):
            self._sink.shutdown(socket.SHUT_WR)
        if self.other.has_ended and not self._done.done():
            self._done.set_result(None)

    def _fail(self, error: OSError) -> None:
        if not self._done.done():
            self._done.set_exception(error)
