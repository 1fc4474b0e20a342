"""Decides a worker's `connect` to the network, on both Linux back ends.

The address is read once, and the keeper makes the connection itself, so there is nothing to swap. The worker's own
socket is connected to the keeper instead, which then carries the bytes.
"""

import errno
import ipaddress
import os
import select
import socket
import struct
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from confine.model.denial import Actor
from confine.policy.network import plain
from confine.policy.places import read_link
from confine.sandbox.linux import procfs
from confine.sandbox.linux.anchor import fail
from confine.sandbox.linux.observer import Answer, check_still_waiting
from confine.sandbox.linux.procfs import ProcessHandle
from confine.sandbox.network.gateway import PROXY, Destination, Gateway, drop

if TYPE_CHECKING:
    from confine.sandbox.network.proxy import Proxy


FAMILIES = (socket.AF_INET, socket.AF_INET6)
_LONGEST_ADDRESS = 128
_MESSAGE = struct.Struct("QI4xQQQQ")  # its address and length, its parts and their count, its control data and length
_LONGEST_WAIT = 0.3
"""For a caller that asked not to wait. A refusal that comes later reaches it as a reset."""
_HANDSHAKE_MILLISECONDS = 2000
_MOST_WAITING = 64
Work = Callable[[socket.socket], Coroutine[Any, Any, None]]
"""Serves the keeper's end of a connection."""


def _read_address(thread: int, at: int, length: int) -> bytes:
    length &= 0xFFFFFFFF
    return procfs.bytes_at(thread, at, length) if length <= _LONGEST_ADDRESS else fail(errno.EINVAL)


def family_of(raw: bytes) -> int:
    return int(struct.unpack_from("H", raw)[0]) if len(raw) >= 2 else fail(errno.EINVAL)


def destination_in(raw: bytes) -> Destination | None:
    """None for a family other than IP's."""
    family, port = family_of(raw), int.from_bytes(raw[2:4])
    if family not in FAMILIES:
        return None
    packed, least = (raw[4:8], 16) if family == socket.AF_INET else (raw[8:24], 24)
    return Destination(plain(str(ipaddress.ip_address(packed))), port) if len(raw) >= least else fail(errno.EINVAL)


def message_at(thread: int, at: int) -> tuple[bytes, int, int, int, int]:
    """Of a `msghdr`: its address if it has one, where its parts are and how many, and the same for its control data."""
    name, length, *rest = _MESSAGE.unpack(procfs.bytes_at(thread, at, _MESSAGE.size))
    return _read_address(thread, name, length) if name and length else b"", rest[0], rest[1], rest[2], rest[3]


def named_by(thread: int, call: str, arguments: list[int]) -> bytes:
    """Empty for a call that sends to where its socket is connected. Of several messages, the first counts."""
    if call in ("bind", "connect"):
        return _read_address(thread, arguments[1], arguments[2])
    if call == "sendto":
        return _read_address(thread, arguments[4], arguments[5])
    return message_at(thread, arguments[1])[0] if call == "sendmsg" or arguments[2] else b""


def for_socket(sending: socket.socket, destination: Destination) -> tuple[str, int]:
    """An IPv6 socket reaches IPv4 by another spelling."""
    is_mapped = sending.family == socket.AF_INET6 and destination.address.version == 4
    return f"::ffff:{destination.address}" if is_mapped else str(destination.address), destination.port


def take(thread: int, number: int) -> socket.socket:
    """The worker's own socket. It shares its blocking mode with the worker's descriptor, so that must not be set."""
    process = ProcessHandle(procfs.process_of(thread) or fail(errno.ESRCH))
    try:
        check_still_waiting()
        handle = process.descriptor(number & 0x7FFFFFFF)
    finally:
        process.close()
    try:
        return socket.socket(fileno=handle)
    except OSError:
        os.close(handle)
        raise


def duplicate(workers: socket.socket) -> socket.socket:
    """`socket.dup` would set the blocking mode."""
    return socket.socket(fileno=os.dup(workers.fileno()))


def inode_of(thread: int, number: int) -> int | None:
    """None for a descriptor that is no socket."""
    link = read_link(f"/proc/{thread}/fd/{number & 0xFFFFFFFF}")
    return int(link[8:-1]) if link.startswith("socket:[") else None


class Connector:
    def __init__(self, gateway: Gateway, entrance: Callable[[Destination], socket.socket]) -> None:
        """`entrance` gives the listener by which a socket gets to the keeper, in a destination's family."""
        self._gateway = gateway
        self._entrance = entrance
        self._lock = threading.Lock()
        self._waiting = threading.Semaphore(_MOST_WAITING)

    @cached_property
    def proxy(self) -> "Proxy":
        from confine.sandbox.network.proxy import Proxy  # h11

        return Proxy(self._gateway)

    def connect(self, workers: socket.socket, destination: Destination, actor: Callable[[], Actor]) -> Answer:
        """For a stream to anything but the worker's own servers. `workers` is closed in the end."""
        gateway, (address, port) = self._gateway, destination
        try:
            if _is_connected(workers):
                return errno.EISCONN
            if destination.for_socket == PROXY and gateway.needs_proxy:
                return self._divert(workers, destination, partial(self.proxy.answer, actor=actor()))
            if name := gateway.names.stood_in_for(address):
                if gateway.policy.entry_for(name, port) is None:
                    return gateway.refuse_name(name, port, actor())
                tunnel = partial(self.proxy.tunnel, host=name, port=port, actor=actor())
                return self._divert(workers, destination, tunnel)
            is_allowed = gateway.policy.allows_at_once(address, port) or gateway.leads_to_its_own(destination)
            if is_allowed and gateway.has_answered(destination):
                return self._to_address(workers, destination, None)
            if not is_allowed and not gateway.policy.names_to_look_up(port):
                return gateway.refuse(destination, actor())
            if not self._waiting.acquire(blocking=False):
                return errno.ENOBUFS
            return partial(self._connect_slowly, duplicate(workers), destination, None if is_allowed else actor())
        finally:
            workers.close()

    def _connect_slowly(self, workers: socket.socket, destination: Destination, unjudged: Actor | None) -> int:
        """On a thread of its own. The caller gets the far end's real answer, if that comes in time."""
        gateway = self._gateway
        try:
            if unjudged and not gateway.policy.allows(*destination):
                return gateway.refuse(destination, unjudged)
            dialled = gateway.submit(gateway.dial(destination))
            _wait_for(dialled, None if os.get_blocking(workers.fileno()) else _LONGEST_WAIT)
            try:
                return self._to_address(workers, destination, dialled)
            except OSError:
                drop(dialled)
                raise
        finally:
            workers.close()
            self._waiting.release()

    def _to_address(self, workers: socket.socket, to: Destination, dialled: "Future[socket.socket] | None") -> int:
        return self._divert(workers, to, partial(self._gateway.to_address, destination=to, dialled=dialled))

    def _divert(self, workers: socket.socket, destination: Destination, work: Work) -> int:
        with self._lock:
            entrance = self._entrance(destination)
            host, port = entrance.getsockname()[:2]
            # An entrance that takes every address lets the worker see the right one as its peer.
            by_way_of = destination.address if host in ("0.0.0.0", "::") else plain(host)
            _drain(entrance)
            result = workers.connect_ex(for_socket(workers, Destination(by_way_of, port)))
            if result not in (0, errno.EINPROGRESS):
                fail(result)
            near = _accept_from(entrance, workers)
        self._gateway.carry(near, partial(work, near))
        return result


def _is_connected(workers: socket.socket) -> bool:
    with suppress(OSError):
        return bool(workers.getpeername())
    return False


def _wait_for(dialled: "Future[socket.socket]", seconds: float | None) -> None:
    """Raises the OSError with which it failed."""
    try:
        error = dialled.exception(seconds)
    except TimeoutError:
        return
    except CancelledError:
        fail(errno.ENETDOWN)
    if error:
        raise error


def _drain(entrance: socket.socket) -> None:
    """Whoever else has connected to the entrance gets nothing."""
    with suppress(BlockingIOError):
        while True:
            entrance.accept()[0].close()


def _accept_from(entrance: socket.socket, workers: socket.socket) -> socket.socket:
    waiting, (host, port) = select.poll(), workers.getsockname()[:2]
    waiting.register(entrance, select.POLLIN)
    while waiting.poll(_HANDSHAKE_MILLISECONDS):
        near, peer = entrance.accept()
        if (plain(peer[0]), peer[1]) == (plain(host), port):
            return near
        near.close()
    return fail(errno.ETIMEDOUT)
