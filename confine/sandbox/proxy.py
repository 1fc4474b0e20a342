"""The only way out of a closed network: an HTTP proxy that lets the profile's hosts through and reports the rest."""

import asyncio
import hmac
import socket
from collections.abc import Awaitable, Callable, Mapping
from contextlib import closing, suppress
from functools import partial
from http import HTTPStatus
from urllib.parse import SplitResult, urlsplit

import h11

from confine.model.denial import Actor, Denial, Report
from confine.model.errors import CrewError
from confine.policy import hosts
from confine.sandbox import relay
from confine.sandbox.relay import Peer
from confine.sandbox.upstream import Upstream, upstream_for

_MAX_CONNECTIONS = 256
_CONNECT_SECONDS = 30


class TurnedDown(Exception):
    def __init__(self, status: HTTPStatus, text: str) -> None:
        self.status = status
        self.text = text


class Proxy:
    def __init__(self, allowed: tuple[str, ...], env: Mapping[str, str], report: Report) -> None:
        """`env` is the keeper's own environment, which may name an upstream proxy."""
        self._allowed = allowed
        self._env = {name: value for name, value in env.items() if name.lower().endswith("_proxy")}
        self._report = report
        self._connections = 0

    async def serve(self, listeners: Mapping[int | None, socket.socket]) -> None:
        """Serve until cancelled."""
        servers = []
        for port, listener in listeners.items():
            handler = self._answer if port is None else partial(_forward, port)
            servers.append(await asyncio.start_server(partial(self._connection, handler), sock=listener.dup()))
        try:
            await asyncio.Event().wait()
        finally:
            for server in servers:
                server.close()

    async def _connection(
        self, handle: Callable[[Peer], Awaitable[None]], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._connections += 1
        try:
            if self._connections <= _MAX_CONNECTIONS:  # the keeper needs descriptors for its own work
                with suppress(*relay.BROKEN):
                    await handle(Peer(reader, writer, we_serve=True))
        finally:
            self._connections -= 1
            writer.close()

    async def _answer(self, worker: Peer) -> None:
        try:
            await self._carry(worker, await read_request(worker))
        except TurnedDown as refusal:
            await _reply(worker, refusal.status, f"crew: {refusal.text}")

    async def _carry(self, worker: Peer, request: h11.Request) -> None:
        is_tunnel = request.method == b"CONNECT"
        url, host, port = _destination(request.target.decode(), is_tunnel=is_tunnel)
        address = hosts.join(host, port)
        try:
            self._admit(request, host, port)
            upstream = upstream_for(self._env, host, port, tunnel=is_tunnel)
            far = await connect(upstream, host, port)
        except CrewError as error:
            raise TurnedDown(HTTPStatus.BAD_GATEWAY, error.with_fix) from None
        except OSError as error:
            raise TurnedDown(HTTPStatus.BAD_GATEWAY, f"can't reach {address}: {error}") from None
        with closing(far.writer):
            if is_tunnel:
                if upstream:
                    await ask_for_tunnel(far, address, upstream)
                await worker.send(h11.Response(status_code=200, reason=b"Connection established", headers=[]))
                await relay.tunnel(worker, far)
            else:
                await far.send(_onward(request, url, address, upstream))
                await relay.exchange(worker, far)

    def _admit(self, request: h11.Request, host: str, port: int) -> None:
        if not hosts.allowing(self._allowed, host, port):
            address, agent = hosts.join(host, port), dict(request.headers).get(b"user-agent", b"").decode("latin-1")
            self._report(Denial(address, "connect", Actor(agent.partition("/")[0] or "unknown", agent)))
            raise TurnedDown(HTTPStatus.FORBIDDEN, f"this worker's profile does not list {address}.")


class SigningProxy(Proxy):
    """For an open network. It leads only to the user's own proxy, and signs in there."""

    def __init__(self, env: Mapping[str, str], stand_in: bytes) -> None:
        """`stand_in` is the header by which the worker is known, since any program here can reach this port."""
        super().__init__((), env, lambda _: None)
        self._stand_in = stand_in

    def _admit(self, request: h11.Request, host: str, port: int) -> None:
        if not hmac.compare_digest(dict(request.headers).get(b"proxy-authorization", b""), self._stand_in):
            raise TurnedDown(
                HTTPStatus.PROXY_AUTHENTICATION_REQUIRED, "use the login in this worker's proxy variables."
            )
        if request.method == b"TRACE":
            raise TurnedDown(HTTPStatus.FORBIDDEN, "a proxy would answer TRACE with the user's password.")
        if upstream_for(self._env, host, port, tunnel=request.method == b"CONNECT") is None:
            raise TurnedDown(HTTPStatus.FORBIDDEN, f"{host} is not reached through a proxy. List it in NO_PROXY.")


async def _forward(port: int, worker: Peer) -> None:
    far = await connect(None, "localhost", port)
    with closing(far.writer):
        await relay.tunnel(worker, far)


async def read_request(worker: Peer) -> h11.Request:
    head = await worker.read_head()
    if b"\r\nhost:" not in head.lower():  # h11 insists on one, but only the target says where a request goes
        head = head.removesuffix(b"\r\n") + b"Host: unused\r\n\r\n"
    worker.http.receive_data(head)
    try:
        request = await worker.receive()
    except h11.RemoteProtocolError as error:
        raise TurnedDown(HTTPStatus.BAD_REQUEST, f"that is not HTTP: {error}") from None
    assert isinstance(request, h11.Request)
    # The next hop might go by the other one, and read the body's end as a request of its own.
    if {b"content-length", b"transfer-encoding"} <= dict(request.headers).keys():
        raise TurnedDown(HTTPStatus.BAD_REQUEST, "a request can't have both Content-Length and Transfer-Encoding.")
    return request


def _destination(target: str, *, is_tunnel: bool) -> tuple[SplitResult, str, int]:
    with suppress(ValueError):
        url = urlsplit("//" + target if is_tunnel else target)
        host = url.hostname or ""
        port = url.port or (443 if is_tunnel else 80)
        if hosts.normalise(hosts.join(host, port)):
            return url, host, port
    raise TurnedDown(HTTPStatus.BAD_REQUEST, "this is a proxy, and that is not a host.")


async def connect(upstream: Upstream | None, host: str, port: int) -> Peer:
    if upstream:
        connecting = asyncio.open_connection(upstream.host, upstream.port, ssl=upstream.uses_tls or None)
    else:
        connecting = asyncio.open_connection(host, port)
    reader, writer = await asyncio.wait_for(connecting, _CONNECT_SECONDS)
    return Peer(reader, writer, we_serve=False)


async def ask_for_tunnel(far: Peer, address: str, upstream: Upstream) -> None:
    """Raises unless the tunnel stands, or the worker would be talking to the upstream proxy itself."""
    headers = [(b"Host", address.encode()), *upstream.credentials]
    await far.send(h11.Request(method="CONNECT", target=address, headers=headers), h11.EndOfMessage())
    far.http.receive_data(await far.read_head())
    answer = await far.receive()
    assert isinstance(answer, h11.Response | h11.InformationalResponse)
    if not 200 <= answer.status_code < 300:
        said = f"{answer.status_code} {answer.reason.decode('latin-1')}"
        raise TurnedDown(HTTPStatus.BAD_GATEWAY, f"the upstream proxy answered {said} for {address}.")


def _onward(request: h11.Request, url: SplitResult, address: str, upstream: Upstream | None) -> h11.Request:
    """A plain request, made to name the host that was checked, whatever its own Host header says."""
    site = address.removesuffix(":80")
    target = (url.path or "/") + (f"?{url.query}" if url.query else "")
    headers = [(b"Host", site.encode()), relay.CLOSE, *relay.end_to_end(request.headers.raw_items())]
    if upstream:
        target = f"http://{site}{target}"
        headers += upstream.credentials
    return h11.Request(method=request.method, target=target, headers=headers)


async def _reply(worker: Peer, status: HTTPStatus, text: str) -> None:
    body = text.encode() + b"\n"
    headers = [(b"Content-Length", b"%d" % len(body)), relay.CLOSE]
    if status is HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:  # git sends its login only when it is asked
        headers.append((b"Proxy-Authenticate", b'Basic realm="crew"'))
    head = h11.Response(status_code=status, reason=status.phrase, headers=headers)
    await worker.send(head, h11.Data(body), h11.EndOfMessage())
