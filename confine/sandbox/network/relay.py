"""Carries bytes, or one HTTP exchange, between two connections. It decides nothing."""

import asyncio
import socket
import ssl
from collections.abc import Awaitable, Iterable
from http import HTTPStatus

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

    @property
    def is_reusable(self) -> bool:
        """Whether one exchange is over, and another may follow."""
        is_open = not (self.writer.is_closing() or self.reader.at_eof())
        return is_open and self.http.our_state is self.http.their_state is h11.DONE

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

    async def respond(self, status: HTTPStatus, body: bytes, *headers: tuple[bytes, bytes]) -> None:
        """With an answer of crew's own, which is the last on this connection."""
        all_headers = [*headers, (b"Content-Length", b"%d" % len(body)), CLOSE]
        head = h11.Response(status_code=status, reason=status.phrase, headers=all_headers)
        await self.send(head, h11.Data(body), h11.EndOfMessage())

    async def flush_and_close(self) -> None:
        self.writer.close()
        await self.writer.wait_closed()


async def accept(connection: socket.socket, tls: ssl.SSLContext | None = None) -> Peer:
    """With a descriptor of its own, since the gateway closes the connection."""
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
    protocol = asyncio.StreamReaderProtocol(reader)
    transport, _ = await loop.connect_accepted_socket(lambda: protocol, connection.dup(), ssl=tls)
    return Peer(reader, asyncio.StreamWriter(transport, protocol, reader, loop), we_serve=True)


def hop(message: h11.Request | h11.Response | h11.InformationalResponse) -> Headers:
    """Those for one hop that say what becomes of the connection."""
    kept = (b"connection", b"keep-alive", b"upgrade")
    return [(name, value) for name, value in message.headers.raw_items() if name.lower() in kept]


def end_to_end(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    """Without those that are meant for one hop."""
    return [(name, value) for name, value in headers if name.lower() not in _HOP_HEADERS]


async def tunnel(near: Peer, far: Peer) -> None:
    await _both_ways(_copy_bytes(near, far), _copy_bytes(far, near), far)


async def exchange(near: Peer, far: Peer, *, keeps_open: bool = False) -> bool:
    """Pass one request's body and its answer. Returns whether `near` may send another request.

    Nothing that follows the body is passed on, since an upstream proxy would take it as a request for any host. The
    exception is an exchange that `keeps_open` and is upgraded, as to a websocket.
    """
    await _both_ways(
        _copy_request(near, far, lets_go=keeps_open), _copy_response(far, near, keeps_open=keeps_open), far
    )
    if near.http.our_state is h11.SWITCHED_PROTOCOL:
        far.writer.write(near.http.trailing_data[0])
        near.writer.write(far.http.trailing_data[0])
        await tunnel(near, far)
    return near.is_reusable and not near.http.trailing_data[0]


async def _both_ways(outward: Awaitable[None], inward: Awaitable[None], far: Peer) -> None:
    async def send() -> None:
        try:
            await outward
        except BROKEN:
            far.writer.transport.abort()

    sending = asyncio.create_task(send())
    try:
        await inward
    finally:
        sending.cancel()
        await asyncio.wait([sending])  # only one task at a time may read a connection


async def _copy_bytes(source: Peer, sink: Peer) -> None:
    while data := await source.reader.read(_CHUNK):
        sink.writer.write(data)
        await sink.writer.drain()
    if sink.writer.can_write_eof():
        sink.writer.write_eof()
    else:  # TLS has no half-close
        sink.writer.close()


async def _copy_request(near: Peer, far: Peer, *, lets_go: bool) -> None:
    """Then waits for the client's end, so that a call that it abandons does not wait for an answer for ever.

    A client may also end only its own half, and still read. Unless this `lets_go`, the server decides which it was.
    """
    await _copy_body(near, far)
    while len(near.http.trailing_data[0]) < _CHUNK and (data := await near.reader.read(_CHUNK)):
        near.http.receive_data(data)
    if lets_go:
        near.writer.transport.abort()  # or an answer that is cut short could look whole
        raise EOFError
    if near.reader.at_eof() and far.writer.can_write_eof():
        far.writer.write_eof()


async def _copy_body(source: Peer, sink: Peer) -> None:
    while isinstance(event := await source.receive(), h11.Data):
        await sink.send(event)
    await sink.send(h11.EndOfMessage())


async def _copy_response(far: Peer, near: Peer, *, keeps_open: bool) -> None:
    while isinstance(head := await far.receive(), h11.InformationalResponse):
        if near.http.their_http_version == b"1.1":
            await near.send(head)
        if head.status_code == 101:
            return
    if not isinstance(head, h11.Response):
        raise EOFError
    headers = [*end_to_end(head.headers.raw_items()), *(hop(head) if keeps_open else [CLOSE])]
    await near.send(h11.Response(status_code=head.status_code, reason=head.reason, headers=headers))
    await _copy_body(far, near)
