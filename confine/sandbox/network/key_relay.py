"""Carries a worker's calls to its provider, with the real key in place of the stand-in."""

import asyncio
import base64
import hmac
import json
import socket
import ssl
from contextlib import closing, suppress
from functools import cached_property
from http import HTTPStatus
from urllib.parse import unquote, urlsplit

import h11

from confine.model.errors import CrewError
from confine.model.kept_key import KeptKey
from confine.policy import hosts
from confine.sandbox.network import relay
from confine.sandbox.network.proxy import TurnedDown, ask_for_tunnel, connect, read_request
from confine.sandbox.network.relay import Headers, Peer
from confine.sandbox.network.upstream import upstream_for

_KEY_HEADERS = (b"authorization", b"x-api-key", b"x-goog-api-key")
"""Only here is a stand-in replaced. A service may repeat any other header in its answer."""
_METHODS = (b"GET", b"HEAD", b"POST", b"DELETE")
_MOST_CALLS = 128
_HEAD_SECONDS = 30


class KeyRelay:
    def __init__(self, key: KeptKey) -> None:
        self._key = key
        self._url = urlsplit(key.url)
        self._is_secure = self._url.scheme == "https"
        self._host = self._url.hostname or ""
        self._port = self._url.port or (443 if self._is_secure else 80)
        self._address = hosts.join(self._host, self._port)

    async def serve(self, listener: socket.socket, connection: socket.socket) -> None:
        """Answer this connection and all later ones, until cancelled."""
        room = asyncio.Semaphore(_MOST_CALLS)  # the keeper needs descriptors for its own work
        async with asyncio.TaskGroup() as calls:
            while True:
                calls.create_task(self._answer(connection)).add_done_callback(lambda _: room.release())
                await room.acquire()
                connection, _ = await asyncio.get_running_loop().sock_accept(listener)

    async def _answer(self, connection: socket.socket) -> None:
        with suppress(*relay.BROKEN):
            worker = Peer(*await asyncio.open_connection(sock=connection), we_serve=True)
            with closing(worker.writer):
                try:
                    await self._carry(worker, await asyncio.wait_for(read_request(worker), _HEAD_SECONDS))
                except TurnedDown as refusal:
                    await _refuse(worker, refusal)

    async def _carry(self, worker: Peer, request: h11.Request) -> None:
        site = self._address.removesuffix(":443" if self._is_secure else ":80")
        headers = [(b"Host", site.encode()), relay.CLOSE, *self._signed(request)]
        target = self._target(request)
        try:
            upstream = upstream_for(self._key.proxies, self._host, self._port, tunnel=self._is_secure)
            far = await connect(upstream, self._host, self._port)
        except CrewError as error:
            raise TurnedDown(HTTPStatus.BAD_GATEWAY, error.with_fix) from None
        except OSError as error:
            raise TurnedDown(HTTPStatus.BAD_GATEWAY, f"can't reach {self._address}: {error}") from None
        with closing(far.writer):
            if self._is_secure:
                if upstream:
                    await ask_for_tunnel(far, self._address, upstream)
                far = await self._secured(far)
            elif upstream:
                target, headers = f"http://{site}{target}", [*headers, *upstream.credentials]
            await far.send(h11.Request(method=request.method, target=target, headers=headers))
            await relay.exchange(worker, far)

    def _signed(self, request: h11.Request) -> Headers:
        """Raises unless the request bears a stand-in: any program on the machine can reach this port."""
        try:
            secrets = self._key.secrets()
        except CrewError as error:
            raise TurnedDown(HTTPStatus.UNAUTHORIZED, error.with_fix) from None
        headers, is_known = [], False
        for name, value in relay.end_to_end(request.headers.raw_items()):
            scheme, space, given = value.rpartition(b" ")
            for stand_in, secret in secrets.items():
                if name.lower() in _KEY_HEADERS and hmac.compare_digest(given, stand_in.encode()):
                    value, is_known = scheme + space + secret.encode() if secret else b"", True
            if value and name.decode().lower() not in map(str.lower, self._key.headers):
                headers.append((name, value))
        headers += [(name.encode(), value.encode()) for name, value in self._key.headers.items()]
        if not is_known:
            raise TurnedDown(HTTPStatus.UNAUTHORIZED, "that is not the stand-in key of this launch of the worker.")
        if self._url.username and all(name.lower() != b"authorization" for name, _ in headers):
            pair = unquote(f"{self._url.username}:{self._url.password or ''}")
            headers.append((b"Authorization", b"Basic " + base64.b64encode(pair.encode())))
        return headers

    def _target(self, request: h11.Request) -> str:
        target = request.target.decode()
        path = unquote(target.partition("?")[0])
        leaves_base = not target.startswith("/") or any(mark in path for mark in ("..", "//", "\\", "%"))
        if leaves_base or request.method not in _METHODS:
            raise TurnedDown(HTTPStatus.FORBIDDEN, "the key is only for calls of the provider's API.")
        query = ("&" if "?" in target else "?") + self._url.query if self._url.query else ""
        return self._url.path.rstrip("/") + target + query

    async def _secured(self, far: Peer) -> Peer:
        try:
            await far.writer.start_tls(self._tls, server_hostname=self._host)
        except OSError as error:
            raise TurnedDown(HTTPStatus.BAD_GATEWAY, f"no secure connection to {self._address}: {error}") from None
        return Peer(far.reader, far.writer, we_serve=False)

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # the agents accept company certificates that this would not
        for path in self._key.authorities:
            with suppress(OSError):
                context.load_verify_locations(path)
        if self._key.identity:
            context.load_cert_chain(*self._key.identity)
        return context


async def _refuse(worker: Peer, refusal: TurnedDown) -> None:
    """In the shape that both providers give their errors, so that the agent shows the words."""
    body = json.dumps({"type": "error", "error": {"type": "api_error", "message": f"crew: {refusal.text}"}}).encode()
    headers = [(b"Content-Type", b"application/json"), (b"Content-Length", b"%d" % len(body)), relay.CLOSE]
    head = h11.Response(status_code=refusal.status, reason=refusal.status.phrase, headers=headers)
    await worker.send(head, h11.Data(body), h11.EndOfMessage())
    worker.writer.write_eof()
    async with asyncio.timeout(_HEAD_SECONDS):  # closing on an unread body would reset the connection, answer and all
        while await worker.reader.read(2**16):
            pass
