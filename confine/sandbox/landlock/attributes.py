"""Changes to a file's mode, owner, times, length and attributes.

Landlock does not cover these, so the warden leaves none to the kernel. It takes hold of the file, judges what it
holds, and makes the change itself.
"""

import ctypes
import errno
import os
import stat
import struct
from collections.abc import Iterator
from contextlib import contextmanager

from confine.sandbox.landlock.paths import Asked
from confine.sandbox.landlock.placing import Placing
from confine.sandbox.landlock.processes import Processes
from confine.sandbox.linux import procfs
from confine.sandbox.linux.anchor import fail, point_at
from confine.sandbox.linux.observer import Answer
from confine.sandbox.linux.syscalls import AT_CWD, EMPTY_PATH, NO_FOLLOW, call

_LONGEST_ATTRIBUTE = 65536
_Times = ctypes.c_long * 4


class Attributes:
    def __init__(self, placing: Placing, processes: Processes) -> None:
        self._placing = placing
        self._processes = processes

    def set_mode(self, asked: Asked, mode: int, *_: int) -> Answer:
        with self._held(asked) as file:
            os.chmod(file, mode & 0o7777)
        return 0

    def set_owner(self, asked: Asked, user: int, group: int, *_: int) -> Answer:
        with self._held(asked) as file:
            call("fchownat", -1, file.encode(), ctypes.c_uint(user), ctypes.c_uint(group), 0)
        return 0

    def set_length(self, asked: Asked, length: int, *_: int) -> Answer:
        if ctypes.c_long(length).value < 0:
            return errno.EINVAL
        with self._held(asked) as file:
            os.truncate(file, length)
        return 0

    def set_nanoseconds(self, asked: Asked, times: int, *_: int) -> Answer:
        given = struct.unpack("4q", procfs.bytes_at(asked.thread, times, 32)) if times else None
        return self._set_times(_of_the_descriptor_if_null(asked), given)

    def set_microseconds(self, asked: Asked, times: int, *_: int) -> Answer:
        given = None
        if times:
            read, read_part, written, written_part = struct.unpack("4q", procfs.bytes_at(asked.thread, times, 32))
            if not (0 <= read_part < 10**6 and 0 <= written_part < 10**6):
                return errno.EINVAL
            given = (read, read_part * 1000, written, written_part * 1000)
        return self._set_times(_of_the_descriptor_if_null(asked), given)

    def set_seconds(self, asked: Asked, times: int, *_: int) -> Answer:
        read, written = struct.unpack("2q", procfs.bytes_at(asked.thread, times, 16)) if times else (0, 0)
        return self._set_times(asked, (read, 0, written, 0) if times else None)

    def set_attribute(self, asked: Asked, name: int, value: int, length: int, how: int, *_: int) -> Answer:
        if length > _LONGEST_ATTRIBUTE:
            return errno.E2BIG
        key, data = procfs.path_at(asked.thread, name), procfs.bytes_at(asked.thread, value, length)
        with self._held(asked) as file:
            os.setxattr(file, key, data, ctypes.c_int(how).value)
        return 0

    def remove_attribute(self, asked: Asked, name: int, *_: int) -> Answer:
        key = procfs.path_at(asked.thread, name)
        with self._held(asked) as file:
            os.removexattr(file, key)
        return 0

    def _set_times(self, asked: Asked, times: tuple[int, ...] | None) -> Answer:
        with self._held(asked) as file:
            call("utimensat", -1, file.encode(), times and _Times(*times), 0)
        return 0

    @contextmanager
    def _held(self, asked: Asked) -> Iterator[str]:
        """A path that leads to the file that may be changed, whatever becomes of its name."""
        if asked.flags & ~(NO_FOLLOW | EMPTY_PATH):
            fail(errno.EINVAL)
        if asked.address is None or (asked.flags & EMPTY_PATH and not asked.as_given()):
            handle, must_be_a_folder = self._open_file(asked.thread, _descriptor(asked)), False
        else:
            path, ending = asked.file(follow=not asked.flags & NO_FOLLOW)
            is_unnamed = path.startswith("/proc/") and os.path.islink(path)
            handle = self._open_file(asked.thread, path) if is_unnamed else point_at(self._allowed(asked.thread, path))
            must_be_a_folder = bool(ending)
        try:
            if must_be_a_folder and not stat.S_ISDIR(os.fstat(handle).st_mode):
                fail(errno.ENOTDIR)
            yield f"/proc/self/fd/{handle}"
        finally:
            os.close(handle)

    def _open_file(self, thread: int, link: str) -> int:
        """For one of the worker's descriptors."""
        if not self._processes.may_see(link):
            fail(errno.ENOENT)
        handle = os.open(link, os.O_PATH)
        path = os.readlink(f"/proc/self/fd/{handle}")
        if not path.startswith("/") or not os.fstat(handle).st_nlink:  # nobody else can come to it by a name
            return handle
        os.close(handle)
        return point_at(self._allowed(thread, path))

    def _allowed(self, thread: int, path: str) -> str:
        if self._processes.owns_terminal(path):
            return path
        if path in self._placing.layout.lent:
            fail(errno.EPERM)
        return self._placing.for_changing(thread, path, "change").path


def _of_the_descriptor_if_null(asked: Asked) -> Asked:
    if asked.address or asked.folder & 0xFFFFFFFF == AT_CWD:
        return asked
    return fail(errno.EINVAL) if asked.flags else asked._replace(address=None)


def _descriptor(asked: Asked) -> str:
    """Its link in /proc. A call that takes no path refuses one that only points at a file."""
    number = asked.folder & 0xFFFFFFFF
    if number == AT_CWD and asked.address is not None:
        return f"/proc/{asked.thread}/cwd"
    flags = procfs.field(f"/proc/{asked.thread}/fdinfo/{number}", b"flags", 8)
    if flags is None or (flags & os.O_PATH and asked.address is None):
        fail(errno.EBADF)
    return f"/proc/{asked.thread}/fd/{number}"
