"""A worker's network on Landlock, where it shares the host's. The supervisor makes each connection by hand.

From ABI 4 Landlock refuses every TCP connection that the worker would make itself, and from ABI 10 every datagram.
"""

import errno
import os
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import TypeVar

from confine.model.denial import Actor
from confine.policy.network import is_this_machine, plain
from confine.sandbox.linux import connecting, procfs
from confine.sandbox.linux.anchor import fail
from confine.sandbox.linux.callers import Callers
from confine.sandbox.linux.connecting import FAMILIES, Connector, duplicate, for_socket
from confine.sandbox.linux.observer import AddFd, Answer, Result, check_still_waiting
from confine.sandbox.linux.procfs import ProcessHandle
from confine.sandbox.network.datagrams import LARGEST, Datagrams
from confine.sandbox.network.gateway import Destination, Gateway
from confine.syscalls import call as system_call

K = TypeVar("K")
V = TypeVar("V")
_USUALLY_LOOKED_UP = (0, 80, 443, 65535)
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
_SWEEPS_AFTER = 1.0
_MOST_KEPT = 192
_FLAGS = socket.SOCK_NONBLOCK | socket.SOCK_CLOEXEC


class SharedNetwork:
    def __init__(self, gateway: Gateway, callers: Callers, held: "HeldSockets") -> None:
        self._gateway = gateway
        self._callers = callers
        self._held = held
        self._datagrams = Datagrams(gateway)
        self._connector = Connector(gateway, self._entrance)
        self._entrances: dict[tuple[int, int], socket.socket] = {}
        """By family and type."""
        self._own: dict[int, None] = {}
        """The inodes of its listening and datagram sockets."""
        self._meant_for: dict[int, tuple[Destination, Actor]] = {}
        """By the port of a datagram socket that was sent to the keeper's: where the worker meant it to go."""
        self._recorded: dict[tuple[int, Destination], None] = {}

    def connect(self, thread: int, number: int, raw: bytes) -> Answer:
        """For any address but a Unix socket's. None is left to the kernel, since it could be swapped."""
        with self._held.take(thread, number) as workers:
            destination = connecting.destination_in(raw) if workers.family in FAMILIES else None
            if destination is None:
                if workers.family in FAMILIES and connecting.family_of(raw) != socket.AF_UNSPEC:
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
            return self._connector.connect(duplicate(workers), destination, partial(self._callers.actor, thread))

    def bound(self, thread: int, number: int) -> None:
        self._held.sweep()
        _remember(self._own, connecting.inode_of(thread, number) or 0, None)

    def listen(self, thread: int, number: int) -> Answer:
        _remember(self._own, connecting.inode_of(thread, number) or 0, None)
        with suppress(OSError), self._held.take(thread, number) as workers:
            if workers.family in FAMILIES:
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
            if workers.type != socket.SOCK_DGRAM or workers.family not in FAMILIES:
                return None  # a stream ignores the address
            destination = connecting.destination_in(raw) or fail(errno.EAFNOSUPPORT)
            data, control = _contents(thread, call, arguments)
            check_still_waiting()
            to = for_socket(workers, self._route_datagrams(thread, workers, destination))
            sent = workers.sendmsg([data], control, socket.MSG_DONTWAIT, to)
        if call == "sendmmsg":
            check_still_waiting()
            procfs.write_at(thread, arguments[1] + _LENGTH_IN_A_MESSAGE, struct.pack("I", sent))
        return Result(1 if call == "sendmmsg" else sent)

    def close(self) -> None:
        for entrance in self._entrances.values():
            entrance.close()
        self._held.close()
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
        is_dns = gateway.policy.is_name_server(*destination)
        if gateway.policy.allows_at_once(*destination) and not (is_dns and gateway.policy.is_strict):
            may_be_sorting = only_connects and destination.port in _USUALLY_LOOKED_UP
            if not (is_dns or may_be_sorting or (inode, destination) in self._recorded):
                _remember(self._recorded, (inode, destination), None)
                gateway.reached(destination, None)
            return destination
        if not workers.getsockname()[1]:
            workers.bind(("", 0))
        _remember(self._meant_for, workers.getsockname()[1], (destination, self._callers.actor(thread)))
        host, port = self._entrance(destination, socket.SOCK_DGRAM).getsockname()[:2]
        return Destination(plain(host), port)

    def _entrance(self, destination: Destination, kind: int = socket.SOCK_STREAM) -> socket.socket:
        family = destination.family
        if (family, kind) not in self._entrances:
            entrance = socket.socket(family, kind)
            entrance.setblocking(False)
            entrance.bind((_LOOPBACK[family], 0))
            if kind == socket.SOCK_STREAM:
                entrance.listen(socket.SOMAXCONN)
            else:
                self._gateway.loop.call_soon_threadsafe(
                    self._gateway.loop.add_reader, entrance, self._receive, entrance
                )
            self._entrances[family, kind] = entrance
        return self._entrances[family, kind]

    def _receive(self, entrance: socket.socket) -> None:
        with suppress(OSError, KeyError):
            data, sender = entrance.recvfrom(LARGEST)
            to, actor = self._meant_for[sender[1]]
            is_own = self._is_own(socket.IPPROTO_UDP, to)
            self._datagrams.send(data, sender, to, actor, lambda answer: entrance.sendto(answer, sender), is_own=is_own)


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


@cache
def can_take_descriptors() -> bool:
    process = ProcessHandle(os.getpid())
    try:
        with socket.socket() as ours:
            os.close(process.descriptor(ours.fileno()))
    except OSError:
        return False
    finally:
        process.close()
    return True


class HeldSockets:
    """Gets hold of a worker's socket, so that the supervisor can connect it.

    A container forbids taking another process's descriptor. There the supervisor makes each IP socket itself, and
    keeps a descriptor of its own for as long as it may be needed.
    """

    def __init__(self, inodes_in_use: Callable[[], set[int]]) -> None:
        """`inodes_in_use` gives those of all the sockets that the worker has open."""
        self._inodes_in_use = inodes_in_use
        self._kept: dict[int, socket.socket] = {}
        self._newest: int | None = None
        """The worker may not have been handed this one yet."""
        self._lock = threading.Lock()
        self._timer: threading.Timer | None = None

    def make(self, family: int, kind: int, protocol: int) -> Answer:
        if len(self._kept) >= _MOST_KEPT:
            self.sweep()
        if len(self._kept) >= _MOST_KEPT:
            return errno.ENOBUFS
        made = socket.socket(family, kind & ~_FLAGS, protocol)
        os.set_blocking(made.fileno(), not kind & socket.SOCK_NONBLOCK)
        with self._lock:
            self._newest = os.fstat(made.fileno()).st_ino
            self._kept[self._newest] = made
            self._sweep_soon()
            return AddFd(os.dup(made.fileno()), bool(kind & socket.SOCK_CLOEXEC))

    def take(self, thread: int, number: int) -> socket.socket:
        """A descriptor for the caller to close."""
        if can_take_descriptors():
            return connecting.take(thread, number)
        inode = connecting.inode_of(thread, number)
        if inode is None:
            fail(errno.ENOTSOCK if os.path.lexists(f"/proc/{thread}/fd/{number & 0xFFFFFFFF}") else errno.EBADF)
        check_still_waiting()
        with self._lock:
            return duplicate(self._kept[inode]) if inode in self._kept else fail(errno.EISCONN)

    def let_go(self, workers: socket.socket) -> None:
        """For a stream that listens or connects. The worker's `close` must be the last."""
        with self._lock:
            if kept := self._kept.pop(os.fstat(workers.fileno()).st_ino, None):
                kept.close()

    def sweep(self) -> None:
        """Closes those that the worker has closed, so that their ports are free."""
        with self._lock:
            self._close_unused(spare=None)

    def close(self) -> None:
        with self._lock:
            while self._kept:
                self._kept.popitem()[1].close()

    def _sweep_soon(self) -> None:
        if self._timer is None and self._kept:
            self._timer = threading.Timer(_SWEEPS_AFTER, self._sweep_in_time)
            self._timer.daemon = True
            self._timer.start()

    def _sweep_in_time(self) -> None:
        with self._lock:
            self._close_unused(spare=self._newest)
            self._newest = self._timer = None
            self._sweep_soon()

    def _close_unused(self, spare: int | None) -> None:
        for inode in self._kept.keys() - self._inodes_in_use() - {spare} if self._kept else ():
            self._kept.pop(inode).close()
