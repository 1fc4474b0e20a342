"""Keeps a worker to the Unix sockets that it made itself. Any other may run commands unconfined, as tmux's does.

From ABI 9 Landlock holds that, and this only flags. Before it, looking at `connect` is not enough, since the address
can be swapped meanwhile. So the worker never gets a socket that could still connect: `socket` gives it a dummy that is
connected already, and `connect` and `bind` put a finished one in its place.
"""

import errno
import os
import socket
import stat
from concurrent.futures import ThreadPoolExecutor

from confine.model.profile import Access
from confine.policy.places import read_link
from confine.policy.verdicts import is_stale_socket
from confine.sandbox.landlock import paths, ruleset
from confine.sandbox.landlock.permissions import Permissions
from confine.sandbox.linux import procfs
from confine.sandbox.linux.anchor import Anchor, fail, point_at
from confine.sandbox.linux.observer import AddFd, Answer, check_still_waiting
from confine.syscalls import AT_CWD, SOCKET_KIND

_LONGEST_PATH = 107
_MOST_DUMMIES = 4096


class UnixSockets:
    def __init__(self, permissions: Permissions, rules: int, *, by_hand: bool) -> None:
        """`rules` is the worker's ruleset."""
        self._permissions = permissions
        self._given = permissions.verdicts.given_sockets()
        self._rules = rules
        self._by_hand = by_hand
        self._dummies: dict[str, int] = {}
        """The kind of each, by its name in /proc."""
        self._bound: set[bytes | tuple[int, int, int]] = set()
        """The abstract names, and the files, of the sockets that were bound for it."""
        self._named: set[str] = set()

    def make(self, kind: int) -> Answer:
        if kind & SOCKET_KIND not in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET):
            return errno.EACCES  # a datagram socket can send to any path
        dummy, peer = socket.socketpair(socket.AF_UNIX, kind & SOCKET_KIND)
        peer.close()
        dummy.setblocking(not kind & socket.SOCK_NONBLOCK)
        self._dummies[os.readlink(f"/proc/self/fd/{dummy.fileno()}")] = kind & SOCKET_KIND
        if len(self._dummies) > _MOST_DUMMIES:
            del self._dummies[next(iter(self._dummies))]
        return AddFd(dummy.detach(), bool(kind & socket.SOCK_CLOEXEC))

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
            return _as_add_fd(thread, handle, made)

    def connect(self, thread: int, handle: int, address: bytes) -> Answer:
        name = _unix_name(address) or fail(errno.EINVAL)
        if name.startswith(b"\0"):
            if self._by_hand and name not in self._bound:
                return errno.ECONNREFUSED
            return self._connect(thread, handle, name)
        path = self._target(thread, name, follow=True)
        rule = self._permissions.layout.decide(path)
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
        if is_stale_socket(rule, path):
            return errno.ECONNREFUSED
        self._permissions.refusal(thread, path, "write")
        return errno.EACCES

    def _connect(self, thread: int, handle: int, name: bytes) -> Answer:
        if not self._by_hand:
            return None
        with self._in_place_of(thread, handle) as made:
            made.setblocking(False)
            made.connect(name)
            return _as_add_fd(thread, handle, made)

    def _target(self, thread: int, name: bytes, *, follow: bool) -> str:
        return paths.resolve(thread, paths.absolute(thread, AT_CWD, name), follow=follow).path

    def _place_for(self, thread: int, name: bytes) -> str:
        target = self._target(thread, name, follow=False)
        if os.path.lexists(target):
            fail(errno.EADDRINUSE)
        place = self._permissions.for_changing(thread, target, "create")
        if place.is_claimed or self._permissions.shared.owns(target):  # Landlock could grant that only for all of /tmp
            raise self._permissions.refusal(thread, target, "write")
        self._named.add(place.path)
        return place.path

    def _in_place_of(self, thread: int, handle: int) -> socket.socket:
        kind = self._dummies.get(read_link(f"/proc/{thread}/fd/{handle & 0xFFFFFFFF}"))
        check_still_waiting()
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


def _as_add_fd(thread: int, handle: int, made: socket.socket) -> AddFd:
    handle &= 0xFFFFFFFF
    flags = procfs.field(f"/proc/{thread}/fdinfo/{handle}", b"flags", 8) or 0
    made.setblocking(not flags & os.O_NONBLOCK)
    return AddFd(made.detach(), bool(flags & os.O_CLOEXEC), replaces=handle)


def _identity(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_dev, status.st_ino, status.st_mtime_ns  # inode numbers get reused
