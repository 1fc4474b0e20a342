"""Works out which real file a worker's call names, and fails where the kernel would."""

import errno
import os
import stat
from functools import partial
from typing import NamedTuple

from confine.model.paths import MOST_LINKS, follow_links
from confine.no_links import has_links
from confine.policy.places import read_link
from confine.sandbox.linux import procfs
from confine.sandbox.linux.anchor import fail
from confine.sandbox.linux.observer import check_still_waiting
from confine.syscalls import FileArgument


class Target(NamedTuple):
    path: str
    """Absolute, with no links."""
    ending: str = ""
    """`/` if it was spelled with one at the end, and `.` if its last component was `.` or `..`."""


class PathArgument(NamedTuple):
    """A file as one call names it."""

    thread: int
    folder: int
    address: int | None
    """Of the path. None for a call that takes only a descriptor, which is then in `folder`."""
    flags: int = 0

    @classmethod
    def by(cls, name: FileArgument, thread: int, arguments: list[int]) -> "PathArgument":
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
    """`follow` is about a link in the last place. The supervisor acts on the result, so the caller must still wait."""
    check_still_waiting()
    path = os.fsdecode(spelled)
    is_dot = path.rstrip("/").rpartition("/")[2] in (".", "..", "")
    ending = "." if is_dot else "/" if path.endswith("/") else ""
    if not has_links(spelled) and "/.." not in path:
        return Target("/" + os.path.normpath(path).lstrip("/"), ending)
    end, links, ends_with_slash = follow_links(
        path, partial(_read_link, thread), follow_last=follow or is_dot, before_going_up=_check_is_folder
    )
    if len(links) > MOST_LINKS:
        fail(errno.ELOOP)
    return Target(end, ending or ("/" if ends_with_slash else ""))


def _check_is_folder(path: str) -> None:
    """The kernel goes up only from a folder that is there."""
    if not stat.S_ISDIR(os.stat(f"{path}/").st_mode):
        fail(errno.ENOTDIR)


def _read_link(thread: int, path: str) -> str:
    if path in ("/proc/self", "/proc/thread-self"):
        process = procfs.process_of(thread)
        return f"{process}" if path == "/proc/self" else f"{process}/task/{thread}"
    target = read_link(path)
    is_nameless = path.startswith("/proc/") and (":[" in target or target.endswith(" (deleted)"))  # such as a pipe
    return "" if is_nameless else target
