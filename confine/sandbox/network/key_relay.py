"""Answers a worker under its provider's name, and carries each call on with the real key in place of the stand-in.

A call that bears no stand-in, or that is for a path outside the key's own, is carried on as it is.
"""

import asyncio
import base64
import hmac
import json
import socket
import ssl
import threading
from contextlib import suppress
from http import HTTPStatus
from urllib.parse import unquote, urlsplit

import h11

from confine.model.credentials import Endpoint, KeptKey
from confine.model.errors import CrewError
from confine.policy import hosts
from confine.sandbox.network import relay
from confine.sandbox.network.proxy import TurnedDown, Upstream, ask_for_tunnel, connect, read_request, upstream_for
from confine.sandbox.network.relay import Headers, Peer

_KEY_HEADERS = (b"authorization", b"x-api-key", b"x-goog-api-key", b"api-key")
"""Only here is a key's stand-in replaced. A service may repeat any other header in its answer."""
_METHODS = (b"GET", b"HEAD", b"POST", b"PUT", b"PATCH", b"DELETE")
_PATIENCE = 30


class KeyRelay:
    """The gateway's `Provider`."""

    def __init__(self, key: KeptKey) -> None:
        self.tls: ssl.SSLContext | None = None
        """With the launch's certificate. It is set before the worker runs, if any of the key's sites has TLS."""
        self.key = key
        self._sites = key.sites
        self._url = urlsplit(key.url)
        self._headers = {name.lower().encode(): value.encode() for name, value in key.headers.items()}
        self._contexts: dict[bool, ssl.SSLContext] = {}
        self.ports = frozenset(site.port for site in self._sites)
        if key.secure_hosts:  # loading the system's authorities would hold up the first call
            threading.Thread(target=lambda: self.context(with_identity=False), name="authorities", daemon=True).start()

    def covers(self, host: str, port: int) -> bool:
        return bool(self._sites_at(host, port))

    async def take(self, connection: socket.socket, host: str, port: int) -> None:
        with suppress(*relay.BROKEN):
            worker = await relay.accept(connection, self.tls if self._sites_at(host, port)[0].is_secure else None)
            await self.serve(worker, None, host, port)

    async def serve(self, worker: Peer, first: h11.Request | None, host: str, port: int) -> None:
        sites = self._sites_at(host, port)
        provider = _ProviderConnection(self, sites[0], host if sites[0].host.startswith("*") else sites[0].host)
        try:
            with suppress(*relay.BROKEN):
                try:
                    while await self._carry(worker, first or await read_request(worker), provider, sites) and not first:
                        worker.http.start_next_cycle()
                except TurnedDown as refusal:
                    await _refuse(worker, refusal)
                provider.close()
                await worker.flush_and_close()
        finally:
            provider.close()
            worker.writer.transport.abort()

    def context(self, *, with_identity: bool) -> ssl.SSLContext:
        """For the keeper's own connection to the provider."""
        if with_identity not in self._contexts:
            context = ssl.create_default_context()
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # the agents accept company certificates that this won't
            for path in self.key.authorities:
                with suppress(OSError):
                    context.load_verify_locations(path)
            if with_identity and self.key.identity:
                context.load_cert_chain(*self.key.identity)
            self._contexts[with_identity] = context
        return self._contexts[with_identity]

    def _sites_at(self, host: str, port: int) -> list[Endpoint]:
        names = hosts.LOOPBACK if host in hosts.LOOPBACK else (host.rstrip("."),)
        return [site for site in self._sites if site.port == port and any(map(site.is_named, names))]

    async def _carry(
        self, worker: Peer, request: h11.Request, provider: "_ProviderConnection", sites: list[Endpoint]
    ) -> bool:
        """Returns whether the connection can take another call."""
        target = request.target.decode()
        if not target.startswith("/") or request.method in (b"TRACE", b"CONNECT"):
            raise TurnedDown(HTTPStatus.FORBIDDEN, "only calls of the provider's API are carried.")
        headers = relay.end_to_end(request.headers.raw_items())
        site = next((site for site in sites if _is_under(target, site.path)), None)
        signed = self._signed(headers) if site and request.method in _METHODS else None
        if signed is not None and site == self._sites[0]:
            signed = self._with_login(signed)
            target += ("&" if "?" in target else "?") + self._url.query if self._url.query else ""
        far = await provider.open(with_identity=signed is not None and self.key.identity is not None)
        headers = [(b"Host", provider.name.encode()), *(headers if signed is None else signed), *relay.hop(request)]
        if provider.plain_proxy:
            target, headers = f"http://{provider.name}{target}", [*headers, *provider.plain_proxy.credentials]
        await far.send(h11.Request(method=request.method, target=target, headers=headers))
        return await relay.exchange(worker, far, keeps_open=True)

    def _signed(self, headers: Headers) -> Headers | None:
        """None unless they bear a stand-in."""
        swapped, is_signed = [], False
        for name, value in headers:
            scheme, space, given = value.rpartition(b" ")
            stand_ins = self.key.secrets if name.lower() in _KEY_HEADERS else ()
            if found := next((one for one in stand_ins if hmac.compare_digest(given, one.encode())), None):
                try:
                    secret, is_signed = self.key.secrets[found](), True
                except CrewError as error:  # after a 401, the agent would try to renew its stand-in, and blame that
                    raise TurnedDown(HTTPStatus.BAD_REQUEST, error.with_fix) from None
                swapped += [(name, scheme + space + secret.encode())] if secret else []
            elif name.lower() in self._headers and (own := self.key.header_stand_in.encode()) in value:
                swapped.append((name, value.replace(own, self._headers[name.lower()])))
                is_signed = True
            else:
                swapped.append((name, value))
        return swapped if is_signed else None

    def _with_login(self, headers: Headers) -> Headers:
        if self._url.username and all(name.lower() != b"authorization" for name, _ in headers):
            pair = unquote(f"{self._url.username}:{self._url.password or ''}")
            headers.append((b"Authorization", b"Basic " + base64.b64encode(pair.encode())))
        return headers


class _ProviderConnection:
    """The keeper's connection to the provider, for one of the worker's. It is kept open between calls."""

    def __init__(self, owner: KeyRelay, site: Endpoint, host: str) -> None:
        self._owner = owner
        self._site = site
        self._host = host
        self._address = hosts.join(host, site.port)
        self._far: Peer | None = None
        self._has_identity = False
        self.name = self._address.removesuffix(":443" if site.is_secure else ":80")
        self.plain_proxy: Upstream | None = None
        """The user's proxy, if calls go to it and not through a tunnel."""

    async def open(self, *, with_identity: bool) -> Peer:
        far = self._far
        if far and with_identity == self._has_identity and far.is_reusable:
            far.http.start_next_cycle()
            return far
        self.close()
        self._has_identity = with_identity
        try:
            async with asyncio.timeout(_PATIENCE):
                return await self._connect()
        except CrewError as error:
            raise TurnedDown(HTTPStatus.BAD_GATEWAY, error.with_fix) from None
        except ssl.SSLError as error:
            raise TurnedDown(HTTPStatus.BAD_GATEWAY, f"no secure connection to {self._address}: {error}") from None
        except relay.BROKEN as error:
            why = str(error) or "it does not answer"
            raise TurnedDown(HTTPStatus.BAD_GATEWAY, f"can't reach {self._address}: {why}") from None

    def close(self) -> None:
        if self._far:
            self._far.writer.transport.abort()
            self._far = None

    async def _connect(self) -> Peer:
        site, host = self._site, self._host
        upstream = upstream_for(self._owner.key.proxies, host, site.port, tunnel=site.is_secure)
        self._far = far = await connect(upstream, host, site.port)
        if not site.is_secure:
            self.plain_proxy = upstream
            return far
        if upstream:
            await ask_for_tunnel(far, self._address, upstream)
        await far.writer.start_tls(self._owner.context(with_identity=self._has_identity), server_hostname=host)
        self._far = Peer(far.reader, far.writer, we_serve=False)
        return self._far


def _is_under(target: str, base: str) -> bool:
    """A path that a server might resolve to another place is under nothing."""
    path = unquote(target.partition("?")[0])
    rest = path.removeprefix(base)
    return f"{path}/".startswith(f"{base}/") and not any(mark in rest for mark in ("..", "//", "\\", "%"))


async def _refuse(worker: Peer, refusal: TurnedDown) -> None:
    """In the form that both providers give their errors, so that the agent shows the words."""
    body = json.dumps({"type": "error", "error": {"type": "api_error", "message": f"crew: {refusal.text}"}}).encode()
    await worker.respond(refusal.status, body, (b"Content-Type", b"application/json"))
    async with asyncio.timeout(_PATIENCE):  # closing on an unread body would reset the connection, answer and all
        while worker.http.their_state is h11.SEND_BODY:
            await worker.receive()
