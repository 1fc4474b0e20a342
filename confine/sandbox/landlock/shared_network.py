"""A worker's network on Landlock, where it shares the host's. The warden makes each connection by hand.

From ABI 4 Landlock refuses every TCP connection that the worker would make itself, and from ABI 10 every datagram.
"""

import errno
import os
import socket
import struct
from contextlib import suppress
from functools import cached_property, partial
from typing import TypeVar

from confine.model.denial import Actor
from confine.policy.network import is_this_machine, plain
from confine.sandbox.landlock.sockets import HeldSockets
from confine.sandbox.linux import connecting, procfs
from confine.sandbox.linux.anchor import fail
from confine.sandbox.linux.connecting import Connecting, duplicate, for_socket
from confine.sandbox.linux.observer import Answer, Result, Witness
from confine.sandbox.linux.syscalls import call as system_call
from confine.sandbox.network.datagrams import LARGEST, Datagrams
from confine.sandbox.network.gateway import Destination, Gateway

K = TypeVar("K")
V = TypeVar("V")
_USUALLY_LOOKED_UP = (0, 80, 443, 65535)
_FAMILIES = (socket.AF_INET, socket.AF_INET6)
_LOOPBACK = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}
_MOST_REMEMBERED = 4096
_MOST_PARTS = 1024
_LENGTH_IN_A_MESSAGE = 56
_HARMLESS_CONTROL = (
    (socket.IPPROTO_IP, socket.IP_TOS),
    (socket.IPPROTO_IPV6, socket.IPV6_TCLASS),
    (socket.IPPROTO_UDP, 103),
)
"""The last cuts a buffer into datagrams. Others can choose a route."""


class SharedNetwork:
    def __init__(self, gateway: Gateway, witness: Witness, held: HeldSockets) -> None:
        self._gateway = gateway
        self._witness = witness
        self._held = held
        self._connecting = Connecting(gateway, self._door)
        self._doors: dict[tuple[int, int], socket.socket] = {}
        """By family and type."""
        self._own: dict[int, None] = {}
        """The inodes of its listening and datagram sockets."""
        self._meant_for: dict[int, tuple[Destination, Actor]] = {}
        """By the port of a datagram socket that was sent to the keeper's: where the worker meant it to go."""
        self._recorded: dict[tuple[int, Destination], None] = {}

    def connect(self, thread: int, number: int, raw: bytes) -> Answer:
        """For any address but a Unix socket's. None is left to the kernel, since it could be swapped."""
        with self._held.take(thread, number) as workers:
            destination = connecting.destination_in(raw) if workers.family in _FAMILIES else None
            if destination is None:
                if workers.family in _FAMILIES and connecting.family_of(raw) != socket.AF_UNSPEC:
                    return errno.EAFNOSUPPORT
                system_call("connect", workers.fileno(), raw, len(raw))
                return 0
            if workers.type == socket.SOCK_DGRAM:
                route = self._route_datagrams(thread, workers, destination, only_connects=True)
                workers.connect(for_socket(workers, route))
                return 0
            self._held.let_go(workers)
            if self._is_own(socket.IPPROTO_TCP, destination):
                connect = partial(_connect, duplicate(workers), for_socket(workers, destination))
                return connect if os.get_blocking(workers.fileno()) else connect()
            return self._connecting.connect(duplicate(workers), destination, partial(self._witness.actor, thread))

    def bound(self, thread: int, number: int) -> None:
        self._held.sweep()
        _remember(self._own, connecting.inode_of(thread, number) or 0, None)

    def listen(self, thread: int, number: int) -> Answer:
        _remember(self._own, connecting.inode_of(thread, number) or 0, None)
        with suppress(OSError), self._held.take(thread, number) as workers:
            if workers.family in _FAMILIES:
                self._held.let_go(workers)
                self._gateway.now_listens(workers.getsockname()[1])
        return None

    def send(self, call: str, thread: int, arguments: list[int]) -> Answer:
        """A datagram that names its destination is sent by hand. Of several, only the first is, as the call allows."""
        raw = connecting.named_by(thread, call, arguments)
        if not raw or connecting.family_of(raw) in (socket.AF_UNIX, socket.AF_NETLINK):
            is_one_of_several = call == "sendmmsg" and any(_names_after_the_first(thread, arguments))
            return errno.ENOSYS if is_one_of_several else None
        with self._held.take(thread, arguments[0]) as workers:
            if workers.type != socket.SOCK_DGRAM or workers.family not in _FAMILIES:
                return None  # a stream ignores the address
            destination = connecting.destination_in(raw) or fail(errno.EAFNOSUPPORT)
            data, control = _contents(thread, call, arguments)
            to = for_socket(workers, self._route_datagrams(thread, workers, destination))
            sent = workers.sendmsg([data], control, socket.MSG_DONTWAIT, to)
        if call == "sendmmsg":
            procfs.write_at(thread, arguments[1] + _LENGTH_IN_A_MESSAGE, struct.pack("I", sent))
        return Result(1 if call == "sendmmsg" else sent)

    def close(self) -> None:
        for door in self._doors.values():
            door.close()
        self._held.close()
        if "_datagrams" in vars(self):
            self._datagrams.close()

    def _is_own(self, protocol: int, destination: Destination) -> bool:
        listening = self._gateway.on_host.at(protocol, *destination) if is_this_machine(destination.address) else []
        return bool(listening) and all(one.inode in self._own for one in listening)

    def _route_datagrams(
        self, thread: int, workers: socket.socket, destination: Destination, *, only_connects: bool = False
    ) -> Destination:
        """Where to send them. Those that are not plainly allowed go to the keeper, which judges each as it comes.

        A `connect` alone is no attempt: the C library makes one to each address that it looks up, to sort them.
        """
        gateway, inode = self._gateway, os.fstat(workers.fileno()).st_ino
        _remember(self._own, inode, None)
        if self._is_own(socket.IPPROTO_UDP, destination):
            return destination
        is_dns = gateway.reach.is_name_server(*destination)
        if gateway.reach.allows_at_once(*destination) and not (is_dns and gateway.reach.is_strict):
            may_be_sorting = only_connects and destination.port in _USUALLY_LOOKED_UP
            if not (is_dns or may_be_sorting or (inode, destination) in self._recorded):
                _remember(self._recorded, (inode, destination), None)
                gateway.reached(destination, None)
            return destination
        if not workers.getsockname()[1]:
            workers.bind(("", 0))
        _remember(self._meant_for, workers.getsockname()[1], (destination, self._witness.actor(thread)))
        host, port = self._door(destination, socket.SOCK_DGRAM).getsockname()[:2]
        return Destination(plain(host), port)

    def _door(self, destination: Destination, kind: int = socket.SOCK_STREAM) -> socket.socket:
        family = destination.family
        if (family, kind) not in self._doors:
            door = socket.socket(family, kind)
            door.setblocking(False)
            door.bind((_LOOPBACK[family], 0))
            if kind == socket.SOCK_STREAM:
                door.listen(socket.SOMAXCONN)
            else:
                self._gateway.loop.call_soon_threadsafe(self._gateway.loop.add_reader, door, self._receive, door)
            self._doors[family, kind] = door
        return self._doors[family, kind]

    def _receive(self, door: socket.socket) -> None:
        with suppress(OSError, KeyError):
            data, sender = door.recvfrom(LARGEST)
            to, actor = self._meant_for[sender[1]]
            is_own = self._is_own(socket.IPPROTO_UDP, to)
            self._datagrams.send(data, sender, to, actor, lambda answer: door.sendto(answer, sender), is_own=is_own)

    @cached_property
    def _datagrams(self) -> Datagrams:
        return Datagrams(self._gateway)


def _connect(workers: socket.socket, address: tuple[str, int]) -> int:
    with workers:
        return workers.connect_ex(address)


def _remember(known: dict[K, V], key: K, value: V) -> None:
    known.pop(key, None)
    known[key] = value
    if len(known) > _MOST_REMEMBERED:
        del known[next(iter(known))]


def _names_after_the_first(thread: int, arguments: list[int]) -> list[bytes]:
    count = min(arguments[2] & 0xFFFFFFFF, _MOST_PARTS)
    return [connecting.message_at(thread, arguments[1] + 64 * number)[0] for number in range(1, count)]


def _contents(thread: int, call: str, arguments: list[int]) -> tuple[bytes, list[tuple[int, int, bytes]]]:
    """The data of a call that sends, and its control messages."""
    spans, control = [(arguments[1], arguments[2])], b""
    if call != "sendto":
        _, parts, count, control_at, control_length = connecting.message_at(thread, arguments[1])
        if count > _MOST_PARTS or control_length > LARGEST:
            fail(errno.EMSGSIZE)
        spans = list(struct.iter_unpack("QQ", procfs.bytes_at(thread, parts, 16 * count)))
        control = procfs.bytes_at(thread, control_at, control_length)
    if sum(length for _, length in spans) > LARGEST:
        fail(errno.EMSGSIZE)
    messages = []
    while len(control) >= 16:
        length, level, kind = struct.unpack_from("Qii", control)
        messages += [(level, kind, control[16:length])] if (level, kind) in _HARMLESS_CONTROL else []
        control = control[max((length + 7) & ~7, 16) :]
    return b"".join(procfs.bytes_at(thread, at, length) for at, length in spans), messages
