"""Lets the user reach each of a worker's servers, at a port of the host's loopback."""

import asyncio
import socket
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

from confine.sandbox.bwrap.own_network import OwnNetwork
from confine.sandbox.network.gateway import Destination, Gateway
from confine.sandbox.network.pump import pump

_MOST_PORTS = 16
_FIRST_EPHEMERAL = 32768


class Forwards:
    def __init__(self, gateway: Gateway, network: OwnNetwork) -> None:
        self._gateway = gateway
        self._network = network
        self._serving: dict[Destination, Future[None]] = {}
        self._outer: dict[int, int] = {}
        """By the worker's port. It is kept after the server has gone, so that one that restarts has the same URL."""

    def refresh(self) -> dict[int, int]:
        """The worker's port for each at which the user reaches it."""
        servers = [server for _, server in sorted(self._network.servers().items())][:_MOST_PORTS]
        for server in self._serving.keys() - set(servers):
            self._serving.pop(server).cancel()
        for server in servers:
            if server not in self._serving:
                listener = self._listen(server.port)
                self._serving[server] = self._gateway.submit(
                    self._gateway.accept_all(listener, partial(self._carry, server))
                )
        return {self._outer[server.port]: server.port for server in servers}

    def _listen(self, inner: int) -> socket.socket:
        """A well-known port such as 3000 is left for the user's own programs."""
        listener = None
        with suppress(OSError):
            listener = socket.create_server(("127.0.0.1", self._outer.get(inner, inner * (inner >= _FIRST_EPHEMERAL))))
        listener = listener or socket.create_server(("127.0.0.1", 0))
        if len(self._outer) > 64 * _MOST_PORTS:
            self._outer = {server.port: self._outer[server.port] for server in self._serving}
        self._outer[inner] = listener.getsockname()[1]
        return listener

    async def _carry(self, server: Destination, users: socket.socket) -> None:
        with await asyncio.to_thread(self._network.new_socket, server.family, socket.SOCK_STREAM) as inside:
            inside.setblocking(False)
            inside.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await asyncio.get_running_loop().sock_connect(inside, server.for_socket)
            await pump(users, inside)
