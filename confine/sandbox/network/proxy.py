"""An HTTP proxy that judges each host. It stands before the user's own, and tells a client of `strict` why not."""

import asyncio
import base64
import ipaddress
import os
import socket
from collections.abc import Mapping
from contextlib import closing, suppress
from http import HTTPStatus
from typing import cast
from urllib.parse import SplitResult, unquote_to_bytes, urlsplit

import h11
from msgspec import Struct

from confine.model.denial import Actor
from confine.model.errors import CrewError
from confine.policy import hosts
from confine.policy.network import Address, is_address
from confine.sandbox.network import relay
from confine.sandbox.network.gateway import Destination, Gateway
from confine.sandbox.network.relay import Peer

_DEFAULT_PORTS = {"http": 80, "https": 443}
_CONNECT_SECONDS = 30
_ESTABLISHED = h11.Response(status_code=200, reason=b"Connection established", headers=[])


class Upstream(Struct, frozen=True):
    """The user's own proxy, as their environment names it."""

    host: str
    port: int
    uses_tls: bool
    credentials: list[tuple[bytes, bytes]]
    """The header that signs in, if it needs one."""


def upstream_for(env: Mapping[str, str], host: str, port: int, *, tunnel: bool) -> Upstream | None:
    """None for a host that is reached directly. Raises if the proxy that is named can't be used."""
    settings = {name.upper(): value.strip() for name, value in env.items() if value.strip()}
    own_variable = "HTTPS_PROXY" if tunnel else "HTTP_PROXY"
    variable = own_variable if own_variable in settings else "ALL_PROXY"
    exempt = settings.get("NO_PROXY", "").replace(",", " ").lower().split()
    if variable not in settings or host in hosts.LOOPBACK or any(_covers(entry, host, port) for entry in exempt):
        return None

    # These words reach the worker, so they never quote the URL, which may hold a password.
    fix = f"Set {own_variable} to an http:// or https:// proxy, or list {host} in NO_PROXY, and resume the worker."
    written = settings[variable]
    try:
        url = urlsplit(written if "://" in written else f"http://{written}")
        given_port = url.port
    except ValueError:
        raise CrewError(f"{variable} is not a URL.", fix) from None
    if url.scheme not in _DEFAULT_PORTS:
        raise CrewError(f"{variable} names a {url.scheme}:// proxy, and crew can only use HTTP proxies.", fix)
    if not url.hostname:
        raise CrewError(f"{variable} names no host.", fix)

    credentials = []
    if url.username is not None:
        token = base64.b64encode(unquote_to_bytes(os.fsencode(f"{url.username}:{url.password or ''}")))
        credentials.append((b"Proxy-Authorization", b"Basic " + token))
    return Upstream(url.hostname, given_port or _DEFAULT_PORTS[url.scheme], url.scheme == "https", credentials)


def _covers(entry: str, host: str, port: int) -> bool:
    """An entry of NO_PROXY is `*`, an address, a CIDR range or a domain with all below it, perhaps with a port."""
    is_bare_ipv6 = entry.count(":") > 1 and not entry.startswith("[")
    name, only_port = (entry, None) if is_bare_ipv6 else hosts.split(entry)
    if only_port not in (None, port):
        return False
    if name == "*":
        return True
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return f".{host.rstrip('.')}".endswith(f".{name.strip('*.')}")
    try:
        return address in ipaddress.ip_network(name, strict=False)
    except ValueError:
        return False


class TurnedDown(Exception):
    def __init__(self, status: HTTPStatus, text: str) -> None:
        self.status = status
        self.text = text


class Proxy:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def answer(self, connection: socket.socket, actor: Actor | None = None) -> None:
        """Serve one connection. Without an `actor`, the client is known only by what it calls itself."""
        worker = await relay.accept(connection)
        with closing(worker.writer), suppress(*relay.BROKEN):
            try:
                async with asyncio.timeout(_CONNECT_SECONDS):
                    request = await read_request(worker)
                agent = dict(request.headers).get(b"user-agent", b"").decode("latin-1")
                actor = actor or Actor(agent.partition("/")[0] or "unknown", agent)
                await self._carry(connection, worker, request, actor)
            except TurnedDown as refusal:
                await worker.respond(refusal.status, f"crew: {refusal.text}\n".encode())
            await worker.flush_and_close()

    async def tunnel(self, connection: socket.socket, host: str, port: int, actor: Actor) -> None:
        """For a program that knows nothing of proxies, and has connected to a name's made-up address."""
        if self._gateway.provider and self._gateway.provider.covers(host, port):
            await self._gateway.to_provider(connection, host, port)
            return
        try:
            far, upstream = await self._reach(host, port, actor, is_tunnel=True)
            with closing(far.writer):
                if upstream:
                    await ask_for_tunnel(far, hosts.join(host, port), upstream)
                worker = await relay.accept(connection)
                with closing(worker.writer):
                    await relay.tunnel(worker, far)
                    await worker.flush_and_close()
        except (TurnedDown, *relay.BROKEN) as error:
            raise ConnectionResetError from error

    async def _carry(self, connection: socket.socket, worker: Peer, request: h11.Request, actor: Actor) -> None:
        if request.method == b"TRACE":
            raise TurnedDown(HTTPStatus.FORBIDDEN, "a proxy would answer TRACE with the user's password.")
        is_tunnel = request.method == b"CONNECT"
        url, host, port = _destination(request.target.decode(), is_tunnel=is_tunnel)
        address, provider = hosts.join(host, port), self._gateway.provider
        if provider and provider.covers(host, port):
            if is_tunnel:
                # The provider reads what follows from the connection itself.
                cast(asyncio.Transport, worker.writer.transport).pause_reading()
                await worker.send(_ESTABLISHED)
                await self._gateway.to_provider(connection, host, port)
            else:
                self._gateway.contacts.add(host, port, None)
                await provider.serve(worker, _onward(request, url, address, None), host, port)
            return
        far, upstream = await self._reach(host, port, actor, is_tunnel=is_tunnel)
        with closing(far.writer):
            if is_tunnel:
                if upstream:
                    await ask_for_tunnel(far, address, upstream)
                await worker.send(_ESTABLISHED)
                await relay.tunnel(worker, far)
            else:
                await far.send(_onward(request, url, address, upstream))
                await relay.exchange(worker, far)

    async def _reach(self, host: str, port: int, actor: Actor, *, is_tunnel: bool) -> tuple[Peer, Upstream | None]:
        gateway, address = self._gateway, hosts.join(host, port)
        try:
            upstream = upstream_for(gateway.proxy_variables, host, port, tunnel=is_tunnel)
            usable = await self._addresses(host, port, actor, is_direct=upstream is None)
            far = await connect(upstream, host, port) if upstream else await _first_that_answers(usable, port)
        except CrewError as error:
            raise TurnedDown(HTTPStatus.BAD_GATEWAY, error.with_fix) from None
        except OSError as error:
            raise TurnedDown(HTTPStatus.BAD_GATEWAY, f"can't reach {address}: {error}") from None
        gateway.contacts.add(host, port, None if upstream else far.writer.get_extra_info("peername")[0])
        return far, upstream

    async def _addresses(self, host: str, port: int, actor: Actor, *, is_direct: bool) -> list[Address]:
        """The name is looked up once, so that the addresses that are judged are those that are used."""
        gateway, policy = self._gateway, self._gateway.policy
        why = (
            "this worker's profile does not list {}."
            if policy.is_strict
            else "{} is local or private, so it is closed."
        )
        refusal = TurnedDown(HTTPStatus.FORBIDDEN, why.format(hosts.join(host, port)))
        entry = policy.entry_for(host, port)
        if policy.is_strict and entry is None and not is_address(host) and host not in hosts.LOOPBACK:
            gateway.refuse_name(host, port, actor)
            raise refusal
        if not is_direct and entry and not entry.startswith("*"):
            return []
        found = await asyncio.to_thread(policy.look_up, host)  # behind a proxy, names often don't resolve here
        usable = await asyncio.to_thread(policy.usable, host, port, found)
        closed = [address for address in found if address not in usable]
        if closed and not (usable and is_direct):
            await asyncio.to_thread(gateway.refuse, Destination(closed[0], port), actor)
            raise refusal
        return usable


async def _first_that_answers(addresses: list[Address], port: int) -> Peer:
    failure = OSError("its name does not resolve")
    for address in addresses:
        try:
            return await connect(None, str(address), port)
        except OSError as error:
            failure = error
    raise failure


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
