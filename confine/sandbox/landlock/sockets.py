"""Keeps a worker to the Unix sockets that it made itself. Any other may run commands unconfined, as tmux's does.

From ABI 9 Landlock holds that, and this only flags. Before it, looking at `connect` is not enough, since the address
can be swapped meanwhile. So the worker never gets a socket that could still connect: `socket` gives it a dummy that is
connected already, and `connect` and `bind` put a finished one in its place.
"""

import errno
import os
import socket
import stat
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from confine.model.profile import Access
from confine.policy.host_layout import is_listened_on
from confine.sandbox.landlock import paths, ruleset
from confine.sandbox.landlock.placing import Placing
from confine.sandbox.linux import connecting, procfs
from confine.sandbox.linux.anchor import Anchor, fail, point_at
from confine.sandbox.linux.observer import Answer, Gift
from confine.sandbox.linux.procfs import ProcessHandle
from confine.sandbox.linux.syscalls import AT_CWD

_LONGEST_PATH = 107
_KIND = 0xF
_MOST_DUMMIES = 4096


class Sockets:
    def __init__(self, placing: Placing, rules: int, *, by_hand: bool) -> None:
        """`rules` is the worker's ruleset."""
        self._placing = placing
        self._given = placing.verdicts.given_sockets()
        self._rules = rules
        self._by_hand = by_hand
        self._dummies: dict[str, int] = {}
        """The kind of each, by its name in /proc."""
        self._bound: set[bytes | tuple[int, int, int]] = set()
        """The abstract names, and the files, of the sockets that were bound for it."""
        self._named: set[str] = set()

    def make(self, kind: int) -> Answer:
        if kind & _KIND not in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET):
            return errno.EACCES  # a datagram socket can send to any path
        dummy, peer = socket.socketpair(socket.AF_UNIX, kind & _KIND)
        peer.close()
        dummy.setblocking(not kind & socket.SOCK_NONBLOCK)
        self._dummies[os.readlink(f"/proc/self/fd/{dummy.fileno()}")] = kind & _KIND
        if len(self._dummies) > _MOST_DUMMIES:
            del self._dummies[next(iter(self._dummies))]
        return Gift(dummy.detach(), bool(kind & socket.SOCK_CLOEXEC))

    def bind(self, thread: int, handle: int, address: bytes) -> Answer:
        name = _unix_name(address)
        is_abstract = name[:1] in (b"", b"\0")
        path = "" if is_abstract else self._place_for(thread, name)
        if not self._by_hand:
            return None
        with self._in_place_of(thread, handle) as made:
            if is_abstract:
                made.bind(name)
                self._bound.add(os.fsencode(made.getsockname()))
            else:
                self._bind_as_the_worker(made, name, path)
                self._bound.add(_identity(os.lstat(path)))
            made.listen(socket.SOMAXCONN)  # or it could still connect
            return _gift(thread, handle, made)

    def connect(self, thread: int, handle: int, address: bytes) -> Answer:
        name = _unix_name(address) or fail(errno.EINVAL)
        if name.startswith(b"\0"):
            if self._by_hand and name not in self._bound:
                return errno.ECONNREFUSED
            return self._connect(thread, handle, name)
        path = self._target(thread, name, follow=True)
        rule = self._placing.layout.decide(path)
        if rule.access is Access.PRIVATE and not rule.temp:
            return errno.ENOENT  # as if it had a /run of its own: the C library tries the system's services unasked
        file = point_at(path)
        try:
            status = os.fstat(file)
            if not stat.S_ISSOCK(status.st_mode):
                return errno.ECONNREFUSED
            is_its_own = _identity(status) in self._bound or (not self._by_hand and path in self._named)
            if is_its_own or path in self._given:
                return self._connect(thread, handle, b"/proc/self/fd/%d" % file)
        finally:
            os.close(file)
        if rule.access is Access.WRITE and not is_listened_on(path):
            return errno.ECONNREFUSED  # left by an earlier launch
        self._placing.refusal(thread, path, "write")
        return errno.EACCES

    def _connect(self, thread: int, handle: int, name: bytes) -> Answer:
        if not self._by_hand:
            return None
        with self._in_place_of(thread, handle) as made:
            made.setblocking(False)
            made.connect(name)
            return _gift(thread, handle, made)

    def _target(self, thread: int, name: bytes, *, follow: bool) -> str:
        return paths.resolve(thread, paths.absolute(thread, AT_CWD, name), follow=follow).path

    def _place_for(self, thread: int, name: bytes) -> str:
        target = self._target(thread, name, follow=False)
        if os.path.lexists(target):
            fail(errno.EADDRINUSE)
        place = self._placing.for_changing(thread, target, "create")
        if place.is_claimed or self._placing.shared.owns(target):  # Landlock could grant that only for all of /tmp
            raise self._placing.refusal(thread, target, "write")
        self._named.add(place.path)
        return place.path

    def _in_place_of(self, thread: int, handle: int) -> socket.socket:
        kind = self._dummies.get(procfs.link(f"/proc/{thread}/fd/{handle & 0xFFFFFFFF}"))
        return fail(errno.EINVAL) if kind is None else socket.socket(socket.AF_UNIX, kind)

    def _bind_as_the_worker(self, made: socket.socket, name: bytes, path: str) -> None:
        """Programs read a socket's address back, so it is bound as spelled. That follows links, so Landlock judges."""
        with ThreadPoolExecutor(1) as confined, Anchor(path) as (folder, leaf):
            confined.submit(ruleset.restrict_this_thread, self._rules).result()
            whole = name if name.startswith(b"/") else os.fsencode(path)
            address = whole if len(whole) <= _LONGEST_PATH else os.fsencode(f"/proc/self/fd/{folder}/{leaf}")
            confined.submit(made.bind, address).result()


def _unix_name(address: bytes) -> bytes:
    """An abstract name starts with a zero byte."""
    name = address[2:]
    return name if name.startswith(b"\0") else name.partition(b"\0")[0]


def _gift(thread: int, handle: int, made: socket.socket) -> Gift:
    handle &= 0xFFFFFFFF
    flags = procfs.field(f"/proc/{thread}/fdinfo/{handle}", b"flags", 8) or 0
    made.setblocking(not flags & os.O_NONBLOCK)
    return Gift(made.detach(), bool(flags & os.O_CLOEXEC), replaces=handle)


def _identity(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_dev, status.st_ino, status.st_mtime_ns  # inode numbers get reused


# Gets hold of a worker's socket, so that the warden can connect it.
#
# A container forbids taking another process's descriptor. There the warden makes each IP socket itself, and keeps a
# descriptor of its own for as long as it may be needed, since that keeps the socket open.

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
            return connecting.take(thread, number)
        inode = connecting.inode_of(thread, number)
        if inode is None:
            fail(errno.ENOTSOCK if os.path.lexists(f"/proc/{thread}/fd/{number & 0xFFFFFFFF}") else errno.EBADF)
        with self._lock:
            return connecting.duplicate(self._kept[inode]) if inode in self._kept else fail(errno.EISCONN)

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
