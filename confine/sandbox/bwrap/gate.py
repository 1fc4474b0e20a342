"""The gate: a file system that applies the profile by name, and reports each refusal with its process.

Deciding by name lets it allow one transcript before the file exists, and keeps it right whatever the host replaces.
Its paths mirror the host's. It follows no link: links go back to the kernel, which resolves them in the worker's
view, under the same rules. It is also a layer of each home, for which `overlay.py` has the answers.
"""

import errno
import os
import stat
import time
from collections.abc import Callable
from operator import attrgetter
from typing import Any, NoReturn

from confine.model.denial import Operation
from confine.model.paths import parents, within
from confine.model.profile import Access, Rule
from confine.policy.verdicts import Verdicts, Visibility
from confine.sandbox.bwrap.overlay import AS_LAYER, WHITEOUT, Layer
from confine.sandbox.bwrap.view import View
from confine.sandbox.linux import procfs
from confine.sandbox.linux.anchor import Anchor, fail, make_folders
from confine.sandbox.linux.callers import Callers

_OPEN_FLAGS = os.O_ACCMODE | os.O_APPEND | os.O_CREAT | os.O_EXCL | os.O_TRUNC
_A_MOMENT, _AN_HOUR = 0.01, 3600
_PLAIN_FIELDS = ("st_mode", "st_nlink", "st_uid", "st_gid", "st_size", "st_blocks")
_TIME_FIELDS = ("st_atime", "st_mtime", "st_ctime")
_READ_FIELDS = attrgetter(*_PLAIN_FIELDS, *(name + "_ns" for name in _TIME_FIELDS))


def _named(path: str | None) -> str:
    """libfuse gives no path for a file that was removed while open."""
    return fail(errno.ENOENT) if path is None else path


def _in_layer(path: str) -> str | None:
    """The host's path for a name in the layer."""
    return path.removeprefix(AS_LAYER) or "/" if within(path, AS_LAYER) else None


class Gate:
    """The operations that mfusepy calls. One that is not defined here (mknod, xattrs) is not supported."""

    use_ns = True

    def __init__(self, verdicts: Verdicts, view: View, callers: Callers, asker: Callable[[], int]) -> None:
        """`asker` gives the thread whose request is being answered."""
        self._verdicts = verdicts
        self._profile = profile = verdicts.profile
        self._callers = callers
        self._asker = asker
        self._layer = Layer(verdicts, view.homes, view.mounted, callers)
        # Mount points and the folders above them get made-up attributes, which say nothing about the real files. Each
        # keeps the type that it had at the launch, since the kernel drops a mount whose point changes type.
        self._blanks = dict.fromkeys(profile.waypoints.union(*map(parents, view.mounted)), stat.S_IFDIR)
        for path, kind in view.mounted.items():
            if path not in view.served or profile.decide(path).access is Access.CLOSED:
                self._blanks[path] = kind
        self._busy = {rule.path for rule in profile.rules if rule.busy}
        self._started = time.time_ns()
        self._fuse_config: Any = None

    def init_with_config(self, connection: object, config: Any) -> None:
        self._fuse_config = config

    def _let_kernel_cache(self, present: float, absent: float) -> None:
        """Sets for how many seconds the kernel may remember that the name in this answer is present, or absent.

        An agent looks at a few hundred names in its config folder for each command, which is most of the gate's cost.
        So a name that only the worker changes is cached. For a name that the user's agent changes too, only its absence
        is, and only for one burst of looks. A refusal is never cached, since each one has to be reported.

        libfuse has one setting for all paths, but reads it after each answer, and the gate answers one at a time.
        """
        if config := self._fuse_config:
            config.entry_timeout = config.attr_timeout = present
            config.negative_timeout = absent

    # Deciding

    def _rule(self, path: str, operation: Operation, *, only_looks: bool = False) -> Rule:
        """The rule that lets this through. Every operation on a name starts here."""
        visibility, rule, _ = self._verdicts.look(path)
        if visibility is Visibility.GIVEN:
            if rule.engine_only and not only_looks and not self._callers.is_sign_in_code(self._asker(), path):
                self._refuse(path, operation, errno.EACCES)
            if operation != "read" and rule.access in (Access.READ, Access.COPY):
                self._refuse(path, operation, errno.EROFS)
        elif operation != "read" or visibility in (Visibility.REFUSED, Visibility.PASSAGE):
            self._refuse(path, operation, errno.EACCES)
        elif visibility is Visibility.WITHHELD:
            self._refuse(path, operation, errno.ENOENT)
        elif visibility is Visibility.ABSENT:
            fail(errno.ENOENT)
        return rule

    def _refuse(self, path: str, operation: Operation, error: int) -> NoReturn:
        asked, wanted = procfs.attempt(self._asker(), path)
        operation = wanted if operation == "read" else operation
        self._callers.report(self._asker(), asked, operation, path, went_on=error == errno.ENOENT)
        fail(error)

    def _at(self, path: str, operation: Operation = "read", *, creating: bool = False) -> Anchor:
        real = self._rule(path, operation).real_path(path)
        if creating:
            make_folders(self._verdicts.swept_folders(path))
        return Anchor(real)

    # Looking

    def getattr(self, path: str | None, handle: int | None = None) -> dict[str, int]:
        self._let_kernel_cache(0, _A_MOMENT)
        if path is None:
            return _attributes(os.fstat(handle)) if handle else fail(errno.ENOENT)
        if host_path := _in_layer(path):
            return self._attributes_in_layer(host_path)
        if path in self._blanks:
            self._let_kernel_cache(_AN_HOUR, _AN_HOUR)
            return self._blank(self._blanks[path])
        if self._verdicts.look(path).visibility is Visibility.PASSAGE:
            return self._blank(stat.S_IFDIR)
        rule = self._rule(path, "read", only_looks=True)
        if rule.engine_only:
            self._callers.is_engine(self._asker())  # a look is enough to show which process the agent is
        if rule.backing is not None and not (rule.access is Access.OWN and os.path.dirname(path) == rule.path):
            self._let_kernel_cache(_AN_HOUR, _AN_HOUR)
        elif path in self._busy:
            self._let_kernel_cache(1, 0)
        try:
            with Anchor(rule.real_path(path)) as (folder, name):
                return _attributes(os.stat(name, dir_fd=folder, follow_symlinks=False))
        except FileNotFoundError:
            if self._verdicts.is_replaced(path) and procfs.attempt(self._asker(), path)[1] == "read":
                self._refuse(path, "read", errno.ENOENT)
            raise

    def _attributes_in_layer(self, path: str) -> dict[str, int]:
        self._let_kernel_cache(0, 0)
        kind = self._layer.kind_of(path, self._asker())
        if kind == WHITEOUT:
            return self._blank(kind)
        self._let_kernel_cache(_AN_HOUR, 0)
        rule = self._profile.decide(path)
        return _attributes(os.stat(rule.stand_in(path))) if rule.is_settings else self._blank(kind)

    def _blank(self, kind: int) -> dict[str, int]:
        """Attributes that say nothing about the real thing."""
        times = dict.fromkeys(_TIME_FIELDS, self._started)
        mode = kind | (0o600 if kind in (stat.S_IFREG, WHITEOUT) else 0o700)
        return {"st_mode": mode, "st_nlink": 1, "st_uid": os.getuid(), "st_gid": os.getgid(), **times}

    def access(self, path: str, mode: int) -> None:
        rule = self._profile.decide(path)
        if mode & os.W_OK and (rule.access is Access.READ or rule.withheld) and not _in_layer(path):
            fail(errno.EROFS)

    def readlink(self, path: str) -> str:
        host_path = _in_layer(path)
        with Anchor(host_path) if host_path else self._at(path) as (folder, name):
            return os.readlink(name, dir_fd=folder)

    def opendir(self, path: str) -> int:
        # bubblewrap opens the folders above a mount point. Listing a closed one is still refused, in readdir.
        if not (self._verdicts.may_pass_through(path) or _in_layer(path) or self._shows_the_way(path)):
            self._rule(path, "read")
        return 0

    def readdir(self, path: str, handle: int) -> list[str] | list[tuple[str, dict[str, int], int]]:
        if host_path := _in_layer(path):
            entries = self._layer.entries(host_path, self._asker())
            return [(name, {"st_mode": kind}, 0) for name, kind in entries.items()]
        if self._shows_the_way(path):
            return [".", "..", *self._verdicts.listing(path)[0]]
        with self._at(path) as (folder, name):
            listing = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
        try:
            names = set(os.listdir(listing))
        finally:
            os.close(listing)
        for rule in self._profile.rules:
            parent, name = os.path.split(rule.path)
            # A closed name is listed only if a look at it is no attempt, or a plain `ls -l` would raise a flag.
            is_shown = rule.access is not Access.CLOSED or rule.path in self._blanks
            if parent == path and is_shown and os.path.lexists(rule.real_path(rule.path)):
                names.add(name)
        names.update(os.path.basename(way) for way in self._profile.waypoints if os.path.dirname(way) == path)
        return [".", "..", *sorted(names)]

    def _shows_the_way(self, path: str) -> bool:
        visibility, rule, _ = self._verdicts.look(path)
        return visibility is Visibility.PASSAGE and rule.withheld

    def statfs(self, path: str) -> dict[str, int]:
        top = self._profile.decide(_in_layer(path) or path).path
        real = os.statvfs(next(folder for folder in (top, *parents(top)) if os.path.isdir(folder)))
        return {name: getattr(real, name) for name in dir(real) if name.startswith("f_") and name != "f_fsid"}

    # Files

    def open(self, path: str, flags: int, mode: int = 0o600) -> int:
        writes = flags & (os.O_ACCMODE | os.O_TRUNC | os.O_CREAT)
        if host_path := _in_layer(path):
            return self._open_settings(host_path)
        if not writes and self._callers.is_its_tool(self._asker(), self._profile.decide(path)):
            self._callers.report(self._asker(), path, "read", path, went_on=True)
            return os.open(os.devnull, os.O_RDONLY)
        safe = flags & _OPEN_FLAGS & ~os.O_TRUNC | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_CLOEXEC
        try:
            with self._at(path, "write" if writes else "read", creating=bool(flags & os.O_CREAT)) as (folder, name):
                handle = os.open(name, safe, mode & 0o777, dir_fd=folder)
        except FileNotFoundError:
            # The kernel's cached entry is out of date. This answer makes it look again, and create the file if asked.
            fail(errno.ESTALE if path in self._busy and not flags & os.O_CREAT else errno.ENOENT)
        if self._verdicts.may_be_anothers(path, os.fstat(handle)):
            os.close(handle)
            self._refuse(path, "read", errno.EACCES)
        if flags & os.O_TRUNC and flags & os.O_ACCMODE:
            os.ftruncate(handle, 0)
        return handle

    def _open_settings(self, path: str) -> int:
        rule = self._profile.decide(path)
        if rule.redacted:
            self._callers.report(self._asker(), path, "read", path, went_on=True)
        return os.open(rule.stand_in(path), os.O_RDONLY | os.O_NOFOLLOW) if rule.is_settings else fail(errno.EACCES)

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
        self._rule(old, "write")
        self._rule(new, "write")
        if not self._verdicts.may_move(old, new):
            fail(errno.EXDEV)
        with self._at(old, "write") as (old_folder, old_name), self._at(new, "write") as (new_folder, new_name):
            os.rename(old_name, new_name, src_dir_fd=old_folder, dst_dir_fd=new_folder)

    def symlink(self, path: str, target: str) -> None:
        if self._verdicts.is_shared_by_name(path):
            self.link(path, target)
        with self._at(path, "write") as (folder, name):
            os.symlink(target, name, dir_fd=folder)

    def link(self, path: str, target: str) -> NoReturn:
        self._rule(path, "write")
        if self._verdicts.is_shared_by_name(path):
            self._refuse(path, "write", errno.EPERM)
        fail(errno.EPERM)


def _attributes(status: os.stat_result) -> dict[str, int]:
    return dict(zip(_PLAIN_FIELDS + _TIME_FIELDS, _READ_FIELDS(status), strict=True))
