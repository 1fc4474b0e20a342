"""Gets hold of a worker's socket, so that the warden can connect it.

A container forbids taking another process's descriptor. There the warden makes each IP socket itself, and keeps a
descriptor of its own for as long as it may be needed, since that keeps the socket open.
"""

import errno
import os
import socket
import threading
from collections.abc import Callable
from functools import cache

from confine.sandbox.linux import addresses
from confine.sandbox.linux.anchor import fail
from confine.sandbox.linux.observer import Answer, Gift
from confine.sandbox.linux.process_handle import ProcessHandle

_SWEEPS_AFTER = 1.0
_MOST_KEPT = 192
_FLAGS = socket.SOCK_NONBLOCK | socket.SOCK_CLOEXEC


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
            return Gift(os.dup(made.fileno()), bool(kind & socket.SOCK_CLOEXEC))

    def take(self, thread: int, number: int) -> socket.socket:
        """A descriptor for the caller to close."""
        if can_take_descriptors():
            return addresses.take(thread, number)
        inode = addresses.inode_of(thread, number)
        if inode is None:
            fail(errno.ENOTSOCK if os.path.lexists(f"/proc/{thread}/fd/{number & 0xFFFFFFFF}") else errno.EBADF)
        with self._lock:
            return addresses.duplicate(self._kept[inode]) if inode in self._kept else fail(errno.EISCONN)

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
