"""Decides a worker's `connect` to the network, on both Linux back ends.

The address is read once, and the keeper makes the connection itself, so there is nothing to swap. The worker's own
socket is connected to the keeper instead, which then carries the bytes.
"""

import errno
import os
import select
import socket
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from confine.model.denial import Actor
from confine.policy.network import plain
from confine.sandbox.linux.addresses import duplicate, for_socket
from confine.sandbox.linux.anchor import fail
from confine.sandbox.linux.observer import Answer
from confine.sandbox.network.gateway import PROXY, Destination, Gateway, drop

if TYPE_CHECKING:
    from confine.sandbox.network.proxy import Proxy

_LONGEST_WAIT = 0.3
"""For a caller that asked not to wait. A refusal that comes later reaches it as a reset."""
_HANDSHAKE_MILLISECONDS = 2000
_MOST_WAITING = 64

Work = Callable[[socket.socket], Coroutine[Any, Any, None]]
"""Serves the keeper's end of a connection."""


class Connecting:
    def __init__(self, gateway: Gateway, door: Callable[[Destination], socket.socket]) -> None:
        """`door` gives the listener by which a socket gets to the keeper, in a destination's family."""
        self._gateway = gateway
        self._door = door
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
                if gateway.reach.entry_for(name, port) is None:
                    return gateway.refuse_name(name, port, actor())
                tunnel = partial(self.proxy.tunnel, host=name, port=port, actor=actor())
                return self._divert(workers, destination, tunnel)
            is_allowed = gateway.reach.allows_at_once(address, port) or gateway.leads_to_its_own(destination)
            if is_allowed and gateway.has_answered(destination):
                return self._to_address(workers, destination, None)
            if not is_allowed and not gateway.reach.names_to_look_up(port):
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
            if unjudged and not gateway.reach.allows(*destination):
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
            door = self._door(destination)
            host, port = door.getsockname()[:2]
            # A door that takes every address lets the worker see the right one as its peer.
            by_way_of = destination.address if host in ("0.0.0.0", "::") else plain(host)
            _drain(door)
            result = workers.connect_ex(for_socket(workers, Destination(by_way_of, port)))
            if result not in (0, errno.EINPROGRESS):
                fail(result)
            near = _accept_from(door, workers)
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


def _drain(door: socket.socket) -> None:
    """Whoever else has connected to the door gets nothing."""
    with suppress(BlockingIOError):
        while True:
            door.accept()[0].close()


def _accept_from(door: socket.socket, workers: socket.socket) -> socket.socket:
    waiting, (host, port) = select.poll(), workers.getsockname()[:2]
    waiting.register(door, select.POLLIN)
    while waiting.poll(_HANDSHAKE_MILLISECONDS):
        near, peer = door.accept()
        if (plain(peer[0]), peer[1]) == (plain(host), port):
            return near
        near.close()
    return fail(errno.ETIMEDOUT)
