"""The gate: a file system that applies the profile by name, and reports each refusal with its process.

Deciding by name lets it allow one transcript before the file exists, and keeps it right whatever the host replaces.
Its paths mirror the host's. It follows no link: links go back to the kernel, which resolves them in the worker's
view, under the same rules.
"""

import errno
import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter
from typing import Any, NoReturn

from confine.model.denial import Operation
from confine.model.paths import parents
from confine.model.profile import Access, Profile, Rule
from confine.sandbox.bwrap.view import is_gated
from confine.sandbox.linux.anchor import Anchor, fail

_OPEN_FLAGS = os.O_ACCMODE | os.O_APPEND | os.O_CREAT | os.O_EXCL | os.O_TRUNC
_A_MOMENT, _AN_HOUR = 0.01, 3600
_PLAIN_FIELDS = ("st_mode", "st_nlink", "st_uid", "st_gid", "st_size", "st_blocks")
_TIME_FIELDS = ("st_atime", "st_mtime", "st_ctime")
_READ_FIELDS = attrgetter(*_PLAIN_FIELDS, *(name + "_ns" for name in _TIME_FIELDS))


def _named(path: str | None) -> str:
    """libfuse gives no path for a file that was removed while open."""
    return fail(errno.ENOENT) if path is None else path


def _is_own(rule: Rule, path: str) -> bool:
    return rule.own_mark is not None and rule.own_mark in os.path.basename(path)


class Gate:
    """The operations that mfusepy calls. One that is not defined here (mknod, xattrs) is not supported."""

    use_ns = True

    def __init__(self, profile: Profile, on_refusal: Callable[[str, Operation], None]) -> None:
        self._profile = profile
        self._on_refusal = on_refusal
        # A closed name keeps the type it had at launch, so that the mount on it stays valid.
        self._closed_roots = {
            rule.path: stat.S_IFDIR if os.path.isdir(rule.path) else stat.S_IFREG
            for rule in profile.rules
            if rule.access is Access.CLOSED and not is_gated(profile.enclosing(rule))
        }
        self._passable = profile.waypoints.union(*map(parents, self._closed_roots))
        self._busy = {rule.path for rule in profile.rules if rule.busy}
        self._started = time.time_ns()
        self._fuse_config: Any = None

    def init_with_config(self, connection: object, config: Any) -> None:
        self._fuse_config = config

    def _let_kernel_cache(self, present: float, absent: float) -> None:
        """An agent looks at a few hundred names in its config folder for each command, so this is most of the cost.

        What the worker alone changes is cached. Of a shared name only its absence is, for the length of one burst of
        looks. A refusal never is. libfuse has one setting for all paths, but reads it after each answer, and the gate
        gives one answer at a time.
        """
        if config := self._fuse_config:
            config.entry_timeout = config.attr_timeout = present
            config.negative_timeout = absent

    # Deciding

    def _rule(self, path: str, operation: Operation) -> Rule:
        """The rule that lets this through. Every operation on a name starts here."""
        rule = self._profile.decide(path)
        if rule.access is Access.CLOSED or (rule.access is Access.OWN and self._is_anothers(rule, path)):
            self._on_refusal(path, operation)
            fail(errno.EACCES)
        # A copy is a mount of its own. Should that drop off, the gate must not write to the real files in its stead.
        if operation != "read" and rule.access in (Access.READ, Access.COPY):
            self._on_refusal(path, operation)
            fail(errno.EROFS)
        return rule

    def _is_anothers(self, rule: Rule, path: str) -> bool:
        if os.path.dirname(path) != rule.path or _is_own(rule, path):
            return False
        return os.path.lexists(path) and not os.path.lexists(rule.real_path(path))

    def _at(self, path: str, operation: Operation = "read", *, creating: bool = False) -> Anchor:
        real = self._rule(path, operation).real_path(path)
        if creating and self._profile.among_conversations(path):  # the lead may have swept empty folders away
            for folder in reversed(parents(path)):
                if self._profile.among_conversations(folder) and folder in self._profile.waypoints:
                    with suppress(FileExistsError), Anchor(folder) as (parent, name):
                        os.mkdir(name, 0o700, dir_fd=parent)
        return Anchor(real)

    # Looking

    def getattr(self, path: str | None, handle: int | None = None) -> dict[str, int]:
        self._let_kernel_cache(0, _A_MOMENT)
        if path is None:
            return _attributes(os.fstat(handle)) if handle else fail(errno.ENOENT)
        if path in self._closed_roots or path in self._passable:
            self._let_kernel_cache(_AN_HOUR, _AN_HOUR)
            return self._blank(self._closed_roots.get(path, stat.S_IFDIR))
        rule = self._profile.decide(path)
        beside_others = rule.access is Access.OWN and os.path.dirname(path) == rule.path and not _is_own(rule, path)
        if (rule.backing is not None and not beside_others) or (rule.access is Access.COPY and rule.path == path):
            self._let_kernel_cache(_AN_HOUR, _AN_HOUR)
        elif path in self._busy:
            self._let_kernel_cache(1, 0)
        with self._at(path) as (folder, name):
            return _attributes(os.stat(name, dir_fd=folder, follow_symlinks=False))

    def _blank(self, kind: int) -> dict[str, int]:
        """Attributes that say nothing about the real thing."""
        times = dict.fromkeys(_TIME_FIELDS, self._started)
        mode = kind | (0o700 if kind == stat.S_IFDIR else 0o600)
        return {"st_mode": mode, "st_nlink": 1, "st_uid": os.getuid(), "st_gid": os.getgid(), **times}

    def access(self, path: str, mode: int) -> None:
        if mode & os.W_OK and self._profile.decide(path).access is Access.READ:
            fail(errno.EROFS)

    def readlink(self, path: str) -> str:
        with self._at(path) as (folder, name):
            return os.readlink(name, dir_fd=folder)

    def opendir(self, path: str) -> int:
        # bubblewrap opens the folders above a mount point. Listing one is still refused, in readdir.
        if path not in self._passable or self._profile.among_conversations(path):
            self._rule(path, "read")
        return 0

    def readdir(self, path: str, handle: int) -> list[str]:
        with self._at(path) as (folder, name):
            listing = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
        try:
            names = set(os.listdir(listing))
        finally:
            os.close(listing)
        # A closed name stays out of the listing, or a plain `ls -l` would count as an attempt on it.
        for rule in self._profile.rules:
            parent, name = os.path.split(rule.path)
            if parent == path and rule.access is not Access.CLOSED and os.path.lexists(rule.real_path(rule.path)):
                names.add(name)
        names.update(os.path.basename(way) for way in self._profile.waypoints if os.path.dirname(way) == path)
        return [".", "..", *sorted(names)]

    def statfs(self, path: str) -> dict[str, int]:
        top = self._profile.decide(path).path
        real = os.statvfs(next(folder for folder in (top, *parents(top)) if os.path.isdir(folder)))
        return {name: getattr(real, name) for name in dir(real) if name.startswith("f_") and name != "f_fsid"}

    # Files

    def open(self, path: str, flags: int, mode: int = 0o600) -> int:
        writes = flags & (os.O_ACCMODE | os.O_TRUNC | os.O_CREAT)
        safe = flags & _OPEN_FLAGS & ~os.O_TRUNC | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_CLOEXEC
        try:
            with self._at(path, "write" if writes else "read", creating=bool(flags & os.O_CREAT)) as (folder, name):
                handle = os.open(name, safe, mode & 0o777, dir_fd=folder)
        except FileNotFoundError:
            # The kernel's cached entry is out of date. This answer makes it look again, and create the file if asked.
            fail(errno.ESTALE if path in self._busy and not flags & os.O_CREAT else errno.ENOENT)
        # A second hard link means that this name may be another conversation's file.
        if self._profile.among_conversations(path) and os.fstat(handle).st_nlink > 1:
            os.close(handle)
            self._on_refusal(path, "read")
            fail(errno.EACCES)
        if flags & os.O_TRUNC and flags & os.O_ACCMODE:
            os.ftruncate(handle, 0)
        return handle

    def create(self, path: str, mode: int, flags: int) -> int:
        return self.open(path, flags | os.O_CREAT, mode)

    def read(self, path: str | None, size: int, offset: int, handle: int) -> bytes:
        return os.pread(handle, size, offset)

    def write(self, path: str | None, data: bytes, offset: int, handle: int) -> int:
        return os.pwrite(handle, data, offset)

    def fsync(self, path: str | None, data_only: int, handle: int) -> None:
        os.fsync(handle)

    def release(self, path: str | None, handle: int) -> None:
        os.close(handle)

    def truncate(self, path: str | None, length: int) -> None:
        handle = self.open(_named(path), os.O_WRONLY)
        try:
            os.ftruncate(handle, length)
        finally:
            os.close(handle)

    def chmod(self, path: str | None, mode: int) -> None:
        with self._at(_named(path), "write") as (folder, name):
            target = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
        try:  # by descriptor, since chmod by name follows links
            if not stat.S_ISLNK(os.fstat(target).st_mode):
                os.chmod(f"/proc/self/fd/{target}", mode & 0o777)
        finally:
            os.close(target)

    def chown(self, path: str | None, uid: int, gid: int) -> None:
        self._rule(_named(path), "write")
        if uid not in (-1, os.getuid()) or gid not in (-1, os.getgid()):
            fail(errno.EPERM)

    def utimens(self, path: str | None, times: tuple[int, int] | None = None) -> None:
        # UTIME_NOW and UTIME_OMIT arrive as a fraction of a second after 1970.
        options: dict[str, Any] = {"ns": times} if times and min(times) >= 2**30 else {}
        with self._at(_named(path), "write") as (folder, name):
            os.utime(name, dir_fd=folder, follow_symlinks=False, **options)

    # Names

    def mkdir(self, path: str, mode: int) -> None:
        with self._at(path, "mkdir", creating=True) as (folder, name):
            os.mkdir(name, mode & 0o777, dir_fd=folder)

    def rmdir(self, path: str) -> None:
        with self._at(path, "write") as (folder, name):
            os.rmdir(name, dir_fd=folder)

    def unlink(self, path: str) -> None:
        with self._at(path, "write") as (folder, name):
            os.unlink(name, dir_fd=folder)

    def rename(self, old: str, new: str) -> None:
        source, target = self._rule(old, "write"), self._rule(new, "write")
        # Across rules, a rename could carry links into a real folder. `mv` falls back to a copy, which can't.
        if source is not target and not (source.backing and target.backing):
            fail(errno.EXDEV)
        with self._at(old, "write") as (old_folder, old_name), self._at(new, "write") as (new_folder, new_name):
            os.rename(old_name, new_name, src_dir_fd=old_folder, dst_dir_fd=new_folder)

    def symlink(self, path: str, target: str) -> None:
        # The lead follows links in the real folders, unconfined.
        if self._rule(path, "write").backing is None:
            self.link(path, target)
        with self._at(path, "write") as (folder, name):
            os.symlink(target, name, dir_fd=folder)

    def link(self, path: str, target: str) -> NoReturn:
        if self._rule(path, "write").backing is None:
            self._on_refusal(path, "write")
        fail(errno.EPERM)


def _attributes(status: os.stat_result) -> dict[str, int]:
    return dict(zip(_PLAIN_FIELDS + _TIME_FIELDS, _READ_FIELDS(status), strict=True))
