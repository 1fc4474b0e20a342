"""Works out which real file a worker's call names."""

import errno
import os
from typing import NamedTuple

from confine.sandbox.linux import procfs
from confine.sandbox.linux.anchor import fail, has_links

_MOST_LINKS = 40


class Target(NamedTuple):
    path: str
    """Absolute, with no links."""
    by_way_of_a_copy: bool = False
    """The last link on the way led from the worker's copy of a folder to the real one."""
    must_be_a_folder: bool = False


def asked(thread: int, folder: int, address: int) -> bytes:
    """The path at an address, made absolute. A call whose path can't be read fails, since it could not be flagged."""
    path = procfs.string_at(thread, address)
    if not path:
        fail(errno.ENOENT)
    return absolute(thread, folder, path)


def absolute(thread: int, folder: int, path: bytes) -> bytes:
    if path.startswith(b"/"):
        return path
    base = procfs.folder_of(thread, folder)
    if not base.startswith(b"/"):
        fail(errno.ENOTDIR if base else errno.EBADF)
    return base + b"/" + path


class Paths:
    def __init__(self, copies: str) -> None:
        self._copies = copies

    def resolve(self, thread: int, spelled: bytes, *, follow: bool) -> Target:
        """`follow` is about a link in the last place."""
        path = os.fsdecode(spelled)
        has_a_slash = path.endswith(("/", "/."))
        if has_links(spelled) or "/.." in path:
            return self._walk(thread, path, follow=follow or path.endswith("/."))._replace(must_be_a_folder=has_a_slash)
        return Target("/" + os.path.normpath(path).lstrip("/"), must_be_a_folder=has_a_slash)

    def _walk(self, thread: int, path: str, *, follow: bool) -> Target:
        done, ahead, links, by_copy = "", path.rstrip("/").split("/")[::-1], 0, False
        while ahead:
            step = ahead.pop()
            if step == "..":
                os.stat(f"{done}/.")  # the kernel goes up only from a folder that is there
                done = done.rpartition("/")[0]
            elif step not in ("", "."):
                done += "/" + step
                target = _link(thread, done) if ahead or follow else ""
                if not target:
                    continue
                links += 1
                if links > _MOST_LINKS:
                    fail(errno.ELOOP)
                by_copy = done == self._copies + target
                done = "" if target.startswith("/") else done.rpartition("/")[0]
                ahead += target.split("/")[::-1]
        return Target(done or "/", by_copy)


def _link(thread: int, path: str) -> str:
    if path in ("/proc/self", "/proc/thread-self"):
        process = procfs.field(f"/proc/{thread}/status", b"Tgid")
        return f"{process}" if path == "/proc/self" else f"{process}/task/{thread}"
    target = procfs.link(path)
    is_nameless = path.startswith("/proc/") and (":[" in target or target.endswith(" (deleted)"))  # such as a pipe
    return "" if is_nameless else target
