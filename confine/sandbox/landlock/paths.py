"""Works out which real file a worker's call names, and fails where the kernel would."""

import errno
import os
import stat
from typing import NamedTuple

from confine.sandbox.linux import procfs
from confine.sandbox.linux.anchor import fail, has_links
from confine.sandbox.linux.syscalls import Name

_MOST_LINKS = 40


class Target(NamedTuple):
    path: str
    """Absolute, with no links."""
    ending: str = ""
    """`/` if it was spelled with one at the end, and `.` if its last component was `.` or `..`."""


class Asked(NamedTuple):
    """A file as one call names it."""

    thread: int
    folder: int
    address: int | None
    """Of the path. None for a call that takes only a descriptor, which is then in `folder`."""
    flags: int = 0

    @classmethod
    def by(cls, name: Name, thread: int, arguments: list[int]) -> "Asked":
        address = None if name.path is None else arguments[name.path]
        return cls(thread, name.folder_in(arguments), address, name.flags_in(arguments))

    def as_given(self) -> bytes:
        """A call whose path can't be read fails, since it could not be flagged."""
        return procfs.path_at(self.thread, self.address or 0)

    def spelled(self) -> bytes:
        return absolute(self.thread, self.folder, self.as_given() or fail(errno.ENOENT))

    def entry(self) -> Target:
        """For a call that makes, moves or removes the name itself."""
        return resolve(self.thread, self.spelled(), follow=False)

    def file(self, *, follow: bool) -> Target:
        """For a call that uses the file. A slash at the end makes it follow a link, whatever its flags say."""
        spelled = self.spelled()
        return resolve(self.thread, spelled, follow=follow or spelled.endswith(b"/"))


def absolute(thread: int, folder: int, path: bytes) -> bytes:
    if path.startswith(b"/"):
        return path
    base = procfs.folder_of(thread, folder)
    if not base.startswith(b"/"):
        fail(errno.ENOTDIR if base else errno.EBADF)
    return base + b"/" + path


def resolve(thread: int, spelled: bytes, *, follow: bool) -> Target:
    """`follow` is about a link in the last place."""
    path = os.fsdecode(spelled)
    is_dot = path.rstrip("/").rpartition("/")[2] in (".", "..", "")
    ending = "." if is_dot else "/" if path.endswith("/") else ""
    if has_links(spelled) or "/.." in path:
        return _walk(thread, path, ending, follow=follow or is_dot)
    return Target("/" + os.path.normpath(path).lstrip("/"), ending)


def _walk(thread: int, path: str, ending: str, *, follow: bool) -> Target:
    done, ahead, links = "", path.rstrip("/").split("/")[::-1], 0
    while ahead:
        step = ahead.pop()
        if step == "..":
            if not stat.S_ISDIR(os.stat(f"{done}/").st_mode):  # the kernel goes up only from a folder that is there
                fail(errno.ENOTDIR)
            done = done.rpartition("/")[0]
        elif step not in ("", "."):
            done += "/" + step
            target = _link(thread, done) if ahead or follow else ""
            if not target:
                continue
            links += 1
            if links > _MOST_LINKS:
                fail(errno.ELOOP)
            if not ahead and not ending and target.endswith(("/", "/.")):
                ending = "/"
            done = "" if target.startswith("/") else done.rpartition("/")[0]
            ahead += (target.rstrip("/") or "/").split("/")[::-1]
    return Target(done or "/", ending)


def _link(thread: int, path: str) -> str:
    if path in ("/proc/self", "/proc/thread-self"):
        process = procfs.process_of(thread)
        return f"{process}" if path == "/proc/self" else f"{process}/task/{thread}"
    target = procfs.link(path)
    is_nameless = path.startswith("/proc/") and (":[" in target or target.endswith(" (deleted)"))  # such as a pipe
    return "" if is_nameless else target
