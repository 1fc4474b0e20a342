"""Carries bytes, or one HTTP exchange, between two connections. It decides nothing."""

import asyncio
from collections.abc import Awaitable, Iterable
from contextlib import suppress

import h11

Headers = list[tuple[bytes, bytes]]
BROKEN = (OSError, EOFError, ValueError, asyncio.LimitOverrunError, h11.ProtocolError)
CLOSE = (b"Connection", b"close")
_HOP_HEADERS = (b"connection", b"proxy-connection", b"proxy-authorization", b"keep-alive", b"upgrade", b"host")
_CHUNK = 65536


class Peer:
    """One connection, and the state of the HTTP that is spoken on it."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, *, we_serve: bool) -> None:
        self.reader = reader
        self.writer = writer
        self.http = h11.Connection(h11.SERVER if we_serve else h11.CLIENT)

    async def read_head(self) -> bytes:
        """Read no further than a head, since what follows it may be a tunnel's bytes."""
        return await self.reader.readuntil(b"\r\n\r\n")

    async def receive(self) -> h11.Event:
        while True:
            event = self.http.next_event()
            if isinstance(event, h11.Event):
                return event
            if event is h11.PAUSED:
                raise EOFError
            self.http.receive_data(await self.reader.read(_CHUNK))

    async def send(self, *events: h11.Event) -> None:
        for event in events:
            self.writer.write(self.http.send(event) or b"")
        await self.writer.drain()


def end_to_end(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    """Without those that are meant for one hop."""
    return [(name, value) for name, value in headers if name.lower() not in _HOP_HEADERS]


async def tunnel(near: Peer, far: Peer) -> None:
    await _both_ways(_copy_bytes(near, far), _copy_bytes(far, near), far)


async def exchange(near: Peer, far: Peer) -> None:
    """Pass one request's body and nothing after it. An upstream proxy would take the rest as a request for any host."""
    await _both_ways(_copy_body(near, far), _copy_response(far, near), far)


async def _both_ways(outward: Awaitable[None], inward: Awaitable[None], far: Peer) -> None:
    async def send() -> None:
        try:
            await outward
        except BROKEN:
            far.writer.close()

    sending = asyncio.create_task(send())
    try:
        await inward
    finally:
        sending.cancel()


async def _copy_bytes(source: Peer, sink: Peer) -> None:
    while data := await source.reader.read(_CHUNK):
        sink.writer.write(data)
        await sink.writer.drain()
    with suppress(NotImplementedError):  # TLS has no half-close
        sink.writer.write_eof()


async def _copy_body(source: Peer, sink: Peer) -> None:
    while isinstance(event := await source.receive(), h11.Data):
        await sink.send(event)
    await sink.send(h11.EndOfMessage())


async def _copy_response(far: Peer, near: Peer) -> None:
    while isinstance(head := await far.receive(), h11.InformationalResponse):
        if near.http.their_http_version == b"1.1":
            await near.send(head)
    if not isinstance(head, h11.Response):
        raise EOFError
    headers = [*end_to_end(head.headers.raw_items()), CLOSE]
    await near.send(h11.Response(status_code=head.status_code, reason=head.reason, headers=headers))
    await _copy_body(far, near)
