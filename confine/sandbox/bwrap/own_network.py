"""A worker's network namespace, from the keeper's side. It has no way out, and every address in it is local.

The observer shows each `connect`, and the keeper makes those that are allowed. A call that gets past the observer
reaches nothing but the worker's own servers. The user reaches those by way of `Forwards`.
"""

import asyncio
import errno
import socket
import struct
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

from confine.model.denial import Actor
from confine.policy.network import DNS_PORT, is_this_machine, plain
from confine.sandbox.linux import connecting
from confine.sandbox.linux.anchor import fail
from confine.sandbox.linux.callers import Callers
from confine.sandbox.linux.connecting import FAMILIES, Connector
from confine.sandbox.linux.observer import Answer
from confine.sandbox.network.datagrams import LARGEST, Datagrams
from confine.sandbox.network.gateway import PROXY, Destination, Gateway
from confine.sandbox.network.listeners import DIAGNOSTICS, Listeners
from confine.sandbox.network.pump import pump

Kind = tuple[int, int, int]
_ROUTING: Kind = (socket.AF_NETLINK, socket.SOCK_DGRAM, 0)
FIRST_SOCKETS: list[Kind] = [
    _ROUTING, DIAGNOSTICS, (socket.AF_INET, socket.SOCK_STREAM, 0),
    *((family, kind, 0) for family in FAMILIES for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM)),
]  # fmt: skip
"""What the entry program makes. Any more takes a process."""

_OWN_ADDRESS = {socket.AF_INET: "192.0.0.8", socket.AF_INET6: "fdc7:e000::8"}
"""The namespace needs an address besides loopback, or `getaddrinfo` with AI_ADDRCONFIG would look up no name."""
_NEW_ADDRESS, _NEW_ROUTE, _CREATE_AND_CONFIRM, _LOOPBACK_DEVICE = 20, 24, 0x405, 1
_WHERE_TO = {socket.AF_INET: (socket.IPPROTO_IP, 8), socket.AF_INET6: (socket.IPPROTO_IPV6, socket.IPV6_RECVPKTINFO)}
_IPV6_FREEBIND = 78
_MOST_UDP_PORTS = 32
_MOST_PORTS = 16
_FIRST_EPHEMERAL = 32768


class OwnNetwork:
    def __init__(
        self,
        gateway: Gateway,
        callers: Callers,
        first: list[socket.socket],
        make: Callable[[int, int], list[socket.socket]],
    ) -> None:
        """`make` gives more sockets of a family and a type in the namespace. It takes a few milliseconds."""
        self._gateway = gateway
        self._callers = callers
        self._make = make
        self._stock = first
        self._lock = threading.Lock()
        self.inside = Listeners(self.new_socket(*DIAGNOSTICS[:2], protocol=DIAGNOSTICS[2]))
        self._entrances: dict[int, socket.socket] = {}
        self._datagrams = Datagrams(gateway)
        self._connector = Connector(gateway, self._entrance)
        self._udp: dict[tuple[int, int], socket.socket] = {}
        """By family and port."""
        self._senders: dict[int, Actor] = {}
        """By port, the last program that was seen to send there."""
        with self.new_socket(*_ROUTING[:2]) as routing:
            _make_every_address_local(routing)
        self._proxy = self._listen(socket.AF_INET, PROXY)

    def check(self, thread: int, call: str, arguments: list[int]) -> Answer:
        """For `connect`, `bind`, `listen` and the calls that send."""
        if call == "listen":
            with suppress(OSError), connecting.take(thread, arguments[0]) as workers:
                if workers.family in FAMILIES:
                    self._gateway.now_listens(workers.getsockname()[1])
            return None
        try:
            raw = connecting.named_by(thread, call, arguments)
            destination = connecting.destination_in(raw) if raw else None
            if destination is None:
                return None
            workers = connecting.take(thread, arguments[0])
        except OSError:
            return None  # the kernel knows the right error
        if call == "connect" and workers.type == socket.SOCK_STREAM and not self._is_own_server(destination):
            return self._connector.connect(workers, destination, partial(self._callers.actor, thread))
        with workers:
            if workers.type == socket.SOCK_DGRAM and call == "bind":
                self._give_up_port(destination.port)
            elif workers.type == socket.SOCK_DGRAM:
                if call == "connect" and destination.family == socket.AF_INET6:
                    _fail_without_a_route(destination)
                self._expect_datagrams(thread, destination)
        return None

    def new_socket(self, family: int, kind: int, *, protocol: int = 0) -> socket.socket:
        def fits(one: socket.socket) -> bool:
            return (one.family, one.type) == (family, kind) and (family != socket.AF_NETLINK or one.proto == protocol)

        with self._lock:
            if not any(map(fits, self._stock)):
                self._stock += self._make(family, kind)
            found = next(filter(fits, self._stock))
            self._stock.remove(found)
            return found

    def serve_proxy(self) -> None:
        """Without the observer, only programs that use the proxy have a way out."""
        self._gateway.submit(self._gateway.accept_all(self._proxy, self._connector.proxy.answer))

    def servers(self) -> dict[int, Destination]:
        """The worker's own, by port."""
        ours = {
            entrance.getsockname()[1] for entrance in (self._proxy, *self._entrances.values()) if entrance.fileno() >= 0
        }
        listening = (one for one in self.inside.all(socket.IPPROTO_TCP) if one.port not in ours)
        return {one.port: Destination(plain(str(one.address)), one.port) for one in listening}

    def close(self) -> None:
        self.inside.close()
        for one in (*self._stock, *self._entrances.values(), *self._udp.values(), self._proxy):
            one.close()
        self._datagrams.close()

    def _is_own_server(self, destination: Destination) -> bool:
        address, port = destination
        if destination.for_socket == PROXY:
            return False
        if str(address) in _OWN_ADDRESS.values():
            return True
        return is_this_machine(address) and bool(self.inside.at(socket.IPPROTO_TCP, address, port))

    def _entrance(self, destination: Destination) -> socket.socket:
        if destination.family not in self._entrances:
            self._entrances[destination.family] = self._listen(destination.family, ("", 0))
        return self._entrances[destination.family]

    def _listen(self, family: int, address: tuple[str, int]) -> socket.socket:
        listener = self._bound(family, socket.SOCK_STREAM, address)
        listener.listen(socket.SOMAXCONN)
        return listener

    def _bound(self, family: int, kind: int, address: tuple[str, int]) -> socket.socket:
        made = self.new_socket(family, kind)
        try:
            made.setblocking(False)
            if family == socket.AF_INET6:
                made.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
            made.bind(address)
        except OSError:
            with self._lock:
                self._stock.append(made)
            raise
        return made

    # A datagram goes where the worker sent it, to a socket of the keeper's on that port. It is judged on arrival.

    def _expect_datagrams(self, thread: int, destination: Destination) -> None:
        address, port = destination
        key = destination.family, port
        if port == 0 or str(address) in _OWN_ADDRESS.values():
            return
        if port != DNS_PORT or key not in self._udp:
            self._senders[port] = self._callers.actor(thread)
        if key in self._udp:
            return
        is_for_the_host = port == DNS_PORT or self._gateway.on_host.at(socket.IPPROTO_UDP, address, port)
        if is_this_machine(address) and not is_for_the_host:
            return
        if len(self._udp) >= _MOST_UDP_PORTS:
            self._give_up_port(next(other for _, other in self._udp if other != DNS_PORT))
        try:
            self._udp[key] = made = self._bound(destination.family, socket.SOCK_DGRAM, ("", port))
        except OSError as error:
            if error.errno == errno.EADDRINUSE:  # the worker has the port itself
                return
            raise
        made.setsockopt(*_WHERE_TO[destination.family], 1)
        if destination.family == socket.AF_INET6:
            made.setsockopt(socket.IPPROTO_IPV6, _IPV6_FREEBIND, 1)
        self._gateway.loop.call_soon_threadsafe(self._gateway.loop.add_reader, made, self._receive, made, port)

    def _give_up_port(self, port: int) -> None:
        async def close(one: socket.socket) -> None:
            self._gateway.loop.remove_reader(one)
            one.close()

        self._senders.pop(port, None)
        for one in filter(None, (self._udp.pop((family, port), None) for family in FAMILIES)):
            self._gateway.submit(close(one)).result(5)

    def _receive(self, ours: socket.socket, port: int) -> None:
        try:
            data, ((level, kind, where),), _, sender = ours.recvmsg(LARGEST, 64)
        except (OSError, ValueError):
            return
        packed = where[8:12] if ours.family == socket.AF_INET else where[:16]
        source = bytes(4) + packed + bytes(4) if ours.family == socket.AF_INET else packed + bytes(4)

        def reply(answer: bytes) -> int:
            return ours.sendmsg([answer], [(level, kind, source)], 0, sender)

        destination = Destination(plain(socket.inet_ntop(ours.family, packed)), port)
        self._datagrams.send(data, sender, destination, self._senders.get(port, Actor()), reply)


def _fail_without_a_route(destination: Destination) -> None:
    """The C library puts IPv6 first only if a datagram socket can be connected to it. Nothing is sent."""
    with socket.socket(socket.AF_INET6, socket.SOCK_DGRAM) as probe:
        if probe.connect_ex(destination.for_socket) == errno.ENETUNREACH:
            fail(errno.ENETUNREACH)


def _make_every_address_local(routing: socket.socket) -> None:
    """`ip address add` and `ip route add local default dev lo`. The keeper may, since the namespace is its user's."""

    def attribute(kind: int, value: bytes) -> bytes:
        return struct.pack("HH", 4 + len(value), kind) + value

    def ask(kind: int, body: bytes) -> None:
        routing.sendto(struct.pack("IHHII", 16 + len(body), kind, _CREATE_AND_CONFIRM, 0, 0) + body, (0, 0))
        if error := -struct.unpack_from("i", routing.recv(4096), 16)[0]:
            raise OSError(error, "the sandbox's network can't be set up")

    for family in FAMILIES:
        own = socket.inet_pton(family, _OWN_ADDRESS[family])
        address = struct.pack("BBBBI", family, 8 * len(own), 2, 0, _LOOPBACK_DEVICE) + attribute(2, own)  # no DAD
        route = struct.pack("BBBBBBBBI", family, 0, 0, 0, 255, 3, 254, 2, 0) + attribute(
            4, struct.pack("I", _LOOPBACK_DEVICE)
        )
        try:
            if family == socket.AF_INET or _host_has_ipv6():
                ask(_NEW_ADDRESS, address)
            ask(_NEW_ROUTE, route + (attribute(7, own) if family == socket.AF_INET else b""))
        except OSError:
            if family == socket.AF_INET:  # a kernel may have no IPv6
                raise


def _host_has_ipv6() -> bool:
    with suppress(OSError), open("/proc/net/if_inet6") as addresses_of_host:
        return any(row.split()[3] == "00" for row in addresses_of_host)  # of global scope
    return False


class Forwards:
    """Lets the user reach each of a worker's servers, at a port of the host's loopback."""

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
