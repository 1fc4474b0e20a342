"""The pipes between a keeper and its worker."""

import asyncio
import os

_PIPE_CAPACITY = 2**16


class Pipes:
    def __init__(self) -> None:
        (their_in, self._stdin), (self._stdout, their_out), (self._stderr, their_err) = os.pipe(), os.pipe(), os.pipe()
        self.theirs = (their_in, their_out, their_err)

    def close_theirs(self) -> None:
        for handle in self.theirs:
            os.close(handle)

    def close_ours(self) -> None:
        """Only for a worker that never ran. `connect` hands these over to the streams."""
        for handle in (self._stdin, self._stdout, self._stderr):
            os.close(handle)

    async def connect(self) -> tuple[asyncio.StreamWriter, asyncio.StreamReader, asyncio.StreamReader]:
        return await _writer(self._stdin), await _reader(self._stdout), await _reader(self._stderr)


async def _reader(handle: int) -> asyncio.StreamReader:
    reader = asyncio.StreamReader()
    loop, protocol = asyncio.get_running_loop(), asyncio.StreamReaderProtocol(reader)
    transport, _ = await loop.connect_read_pipe(lambda: protocol, os.fdopen(handle, "rb", 0))
    # The default is so large that each read maps fresh memory.
    transport.max_size = _PIPE_CAPACITY  # type: ignore[attr-defined]
    return reader


async def _writer(handle: int) -> asyncio.StreamWriter:
    loop, protocol = asyncio.get_running_loop(), asyncio.StreamReaderProtocol(asyncio.StreamReader())
    transport, _ = await loop.connect_write_pipe(lambda: protocol, os.fdopen(handle, "wb", 0))
    return asyncio.StreamWriter(transport, protocol, None, loop)
