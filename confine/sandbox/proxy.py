"""The only way out of a closed network: an HTTP proxy that lets the profile's hosts through and reports the rest."""

import asyncio
import base64
import socket
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from urllib.parse import SplitResult, unquote, urlsplit

from confine.model.denial import Actor, Denial, Report
from confine.policy import hosts

Reader = asyncio.StreamReader
Writer = asyncio.StreamWriter
Headers = list[tuple[str, str]]
_HOP_HEADERS = ("connection", "proxy-connection", "proxy-authorization", "keep-alive", "host")
_MAX_CONNECTIONS = 256


class Proxy:
    def __init__(self, allowed: tuple[str, ...], env: Mapping[str, str], report: Report) -> None:
        """`env` is the keeper's own environment, which may name an upstream proxy."""
        self._allowed = allowed
        self._env = {name.lower(): value for name, value in env.items() if name.lower().endswith("_proxy")}
        self._report = report
        self._connections = 0

    async def serve(self, listeners: Mapping[int | None, socket.socket]) -> None:
        """Serve until cancelled."""
        servers = []
        for port, listener in listeners.items():
            handler = self._request if port is None else partial(self._forward, port)
            servers.append(await asyncio.start_server(partial(self._connection, handler), sock=listener.dup()))
        try:
            await asyncio.Event().wait()
        finally:
            for server in servers:
                server.close()

    async def _connection(
        self, handle: Callable[[Reader, Writer], Awaitable[None]], reader: Reader, writer: Writer
    ) -> None:
        self._connections += 1
        try:
            if self._connections <= _MAX_CONNECTIONS:  # the keeper needs descriptors for its own work
                await handle(reader, writer)
        except (OSError, EOFError, ValueError, asyncio.LimitOverrunError):
            pass  # a broken or malformed connection is simply dropped
        finally:
            self._connections -= 1
            writer.close()

    async def _forward(self, port: int, reader: Reader, writer: Writer) -> None:
        far_reader, far_writer = await asyncio.open_connection("localhost", port)
        await _relay(_copy(reader, far_writer), far_reader, far_writer, writer)

    async def _request(self, reader: Reader, writer: Writer) -> None:
        line, *fields = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")[:-2]
        method, target, version = line.split(" ")
        headers = [(name.strip(), value.strip()) for name, _, value in (field.partition(":") for field in fields)]
        tunnel = method == "CONNECT"
        url = urlsplit("//" + target if tunnel else target)
        host, port = url.hostname or "", url.port or (443 if tunnel else 80)
        address = hosts.join(host, port)
        if not hosts.normalise(address) or any("\n" in text or "\r" in text for text in (line, *fields)):
            _reply(writer, "400 Bad Request", "This is a proxy, and that is not a host.")
            return
        if not hosts.allowing(self._allowed, host, port):
            agent = next((value for name, value in headers if name.lower() == "user-agent"), "")
            self._report(Denial(address, "connect", Actor(agent.partition("/")[0] or "unknown", agent)))
            _reply(writer, "403 Forbidden", f"crew: this worker's profile does not list {address}.")
            return

        upstream = self._upstream(host, "https_proxy" if tunnel else "http_proxy")
        try:
            far_reader, far_writer = await _connect(upstream, host, port)
        except OSError as error:
            _reply(writer, "502 Bad Gateway", f"crew: can't reach {address}: {error}")
            return
        if not tunnel:
            far_writer.write(_onward_head(method, url, version, address, headers, upstream))
            await _relay(_copy_body(headers, reader, far_writer), far_reader, far_writer, writer)
        elif await _open_tunnel(address, upstream, far_reader, far_writer, writer):
            await _relay(_copy(reader, far_writer), far_reader, far_writer, writer)
        else:  # or the worker would be talking to the upstream proxy itself
            far_writer.close()

    def _upstream(self, host: str, variable: str) -> SplitResult | None:
        url = self._env.get(variable) or self._env.get("all_proxy")
        exempt = [entry.strip().lstrip("*.") for entry in self._env.get("no_proxy", "").split(",") if entry.strip()]
        if not url or host in hosts.LOOPBACK or any(not name or f".{host}".endswith(f".{name}") for name in exempt):
            return None
        return urlsplit(url if "://" in url else f"http://{url}")


async def _connect(upstream: SplitResult | None, host: str, port: int) -> tuple[Reader, Writer]:
    if upstream is None:
        return await asyncio.wait_for(asyncio.open_connection(host, port), 30)
    secure = upstream.scheme == "https"
    connecting = asyncio.open_connection(
        upstream.hostname, upstream.port or (443 if secure else 80), ssl=secure or None
    )
    return await asyncio.wait_for(connecting, 30)


async def _open_tunnel(
    address: str, upstream: SplitResult | None, far_reader: Reader, far_writer: Writer, writer: Writer
) -> bool:
    """Tell the worker whether its tunnel stands. An upstream proxy's answer goes back as it is."""
    answer = b"HTTP/1.1 200 Connection established\r\n\r\n"
    if upstream:
        far_writer.write(_head(f"CONNECT {address} HTTP/1.1", [("Host", address), *_credentials(upstream)]))
        answer = await far_reader.readuntil(b"\r\n\r\n")
    writer.write(answer)
    return answer.split(b" ")[1:2] == [b"200"]


def _onward_head(
    method: str, url: SplitResult, version: str, address: str, headers: Headers, upstream: SplitResult | None
) -> bytes:
    """A plain request, made to name the host that was checked, whatever its own Host header says."""
    site = address.removesuffix(":80")
    resource = (f"http://{site}" if upstream else "") + (url.path or "/") + (f"?{url.query}" if url.query else "")
    kept = [(name, value) for name, value in headers if name.lower() not in _HOP_HEADERS]
    return _head(
        f"{method} {resource} {version}", [("Host", site), ("Connection", "close"), *_credentials(upstream), *kept]
    )


def _credentials(upstream: SplitResult | None) -> Headers:
    if upstream is None or upstream.username is None:
        return []
    token = base64.b64encode(f"{unquote(upstream.username)}:{unquote(upstream.password or '')}".encode()).decode()
    return [("Proxy-Authorization", f"Basic {token}")]


def _head(line: str, headers: Headers) -> bytes:
    return "\r\n".join([line, *(f"{name}: {value}" for name, value in headers), "", ""]).encode("latin-1")


def _reply(writer: Writer, status: str, text: str) -> None:
    body = text.encode() + b"\n"
    writer.write(_head(f"HTTP/1.1 {status}", [("Content-Length", str(len(body))), ("Connection", "close")]) + body)


async def _relay(sending: Awaitable[None], far_reader: Reader, far_writer: Writer, writer: Writer) -> None:
    async def send() -> None:
        try:
            await sending
        except (OSError, EOFError, ValueError):
            far_writer.close()

    task = asyncio.create_task(send())
    try:
        await _copy(far_reader, writer)
    finally:
        task.cancel()
        far_writer.close()


async def _copy(reader: Reader, writer: Writer) -> None:
    while data := await reader.read(65536):
        writer.write(data)
        await writer.drain()
    with suppress(NotImplementedError):
        writer.write_eof()


async def _copy_body(headers: Headers, reader: Reader, writer: Writer) -> None:
    """Pass one request's body and nothing after it. An upstream proxy would take the rest as a request for any host."""

    async def copy_exactly(count: int) -> None:
        while count > 0:
            writer.write(data := await reader.readexactly(min(count, 65536)))
            count -= len(data)
            await writer.drain()

    framing = [
        (name.lower(), value) for name, value in headers if name.lower() in ("content-length", "transfer-encoding")
    ]
    if framing == [("transfer-encoding", "chunked")]:
        while (size := int((await reader.readline()).partition(b";")[0], 16)) > 0:
            writer.write(b"%x\r\n" % size)
            await copy_exactly(size)
            await reader.readline()
            writer.write(b"\r\n")
        writer.write(b"0\r\n\r\n")
    elif framing:
        ((_, length),) = framing
        await copy_exactly(int(length))
