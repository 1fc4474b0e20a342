"""Changes to a file's mode, owner, times, length and attributes.

Landlock does not cover these, so the supervisor leaves none to the kernel. It takes hold of the file, judges what it
holds, and makes the change itself.
"""

import ctypes
import errno
import os
import stat
import struct
from collections.abc import Iterator
from contextlib import contextmanager

from confine.policy.places import read_link
from confine.sandbox.landlock.ownership import Processes
from confine.sandbox.landlock.paths import PathArgument
from confine.sandbox.landlock.permissions import Permissions
from confine.sandbox.linux import procfs
from confine.sandbox.linux.anchor import fail, point_at
from confine.sandbox.linux.observer import Answer, check_still_waiting
from confine.syscalls import AT_CWD, EMPTY_PATH, NO_FOLLOW, call

_LONGEST_ATTRIBUTE = 65536
_Times = ctypes.c_long * 4


class AttributeCalls:
    def __init__(self, permissions: Permissions, processes: Processes) -> None:
        self._permissions = permissions
        self._processes = processes

    def set_mode(self, argument: PathArgument, mode: int, *_: int) -> Answer:
        with self._held(argument) as file:
            os.chmod(file, mode & 0o7777)
        return 0

    def set_owner(self, argument: PathArgument, user: int, group: int, *_: int) -> Answer:
        with self._held(argument) as file:
            call("fchownat", -1, file.encode(), ctypes.c_uint(user), ctypes.c_uint(group), 0)
        return 0

    def set_length(self, argument: PathArgument, length: int, *_: int) -> Answer:
        if ctypes.c_long(length).value < 0:
            return errno.EINVAL
        with self._held(argument) as file:
            self._permissions.check_not_anothers(argument.thread, read_link(file), os.stat(file))
            os.truncate(file, length)
        return 0

    def set_nanoseconds(self, argument: PathArgument, times: int, *_: int) -> Answer:
        given = struct.unpack("4q", procfs.bytes_at(argument.thread, times, 32)) if times else None
        return self._set_times(_of_the_descriptor_if_null(argument), given)

    def set_microseconds(self, argument: PathArgument, times: int, *_: int) -> Answer:
        given = None
        if times:
            read, read_part, written, written_part = struct.unpack("4q", procfs.bytes_at(argument.thread, times, 32))
            if not (0 <= read_part < 10**6 and 0 <= written_part < 10**6):
                return errno.EINVAL
            given = (read, read_part * 1000, written, written_part * 1000)
        return self._set_times(_of_the_descriptor_if_null(argument), given)

    def set_seconds(self, argument: PathArgument, times: int, *_: int) -> Answer:
        read, written = struct.unpack("2q", procfs.bytes_at(argument.thread, times, 16)) if times else (0, 0)
        return self._set_times(argument, (read, 0, written, 0) if times else None)

    def set_attribute(self, argument: PathArgument, name: int, value: int, length: int, how: int, *_: int) -> Answer:
        if length > _LONGEST_ATTRIBUTE:
            return errno.E2BIG
        key, data = procfs.path_at(argument.thread, name), procfs.bytes_at(argument.thread, value, length)
        with self._held(argument) as file:
            os.setxattr(file, key, data, ctypes.c_int(how).value)
        return 0

    def remove_attribute(self, argument: PathArgument, name: int, *_: int) -> Answer:
        key = procfs.path_at(argument.thread, name)
        with self._held(argument) as file:
            os.removexattr(file, key)
        return 0

    def _set_times(self, argument: PathArgument, times: tuple[int, ...] | None) -> Answer:
        with self._held(argument) as file:
            call("utimensat", -1, file.encode(), times and _Times(*times), 0)
        return 0

    @contextmanager
    def _held(self, argument: PathArgument) -> Iterator[str]:
        """A path that leads to the file that may be changed, whatever becomes of its name."""
        if argument.flags & ~(NO_FOLLOW | EMPTY_PATH):
            fail(errno.EINVAL)
        if argument.address is None or (argument.flags & EMPTY_PATH and not argument.as_given()):
            handle, must_be_a_folder = self._open_file(argument.thread, _descriptor(argument)), False
        else:
            path, ending = argument.file(follow=not argument.flags & NO_FOLLOW)
            is_unnamed = path.startswith("/proc/") and os.path.islink(path)
            handle = (
                self._open_file(argument.thread, path) if is_unnamed else point_at(self._allowed(argument.thread, path))
            )
            must_be_a_folder = bool(ending)
        try:
            if must_be_a_folder and not stat.S_ISDIR(os.fstat(handle).st_mode):
                fail(errno.ENOTDIR)
            check_still_waiting()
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
        if path in self._permissions.layout.streams:
            fail(errno.EPERM)
        return self._permissions.for_changing(thread, path, "change").path


def _of_the_descriptor_if_null(argument: PathArgument) -> PathArgument:
    if argument.address or argument.folder & 0xFFFFFFFF == AT_CWD:
        return argument
    return fail(errno.EINVAL) if argument.flags else argument._replace(address=None)


def _descriptor(argument: PathArgument) -> str:
    """Its link in /proc. A call that takes no path refuses one that only points at a file."""
    number = argument.folder & 0xFFFFFFFF
    if number == AT_CWD and argument.address is not None:
        return f"/proc/{argument.thread}/cwd"
    flags = procfs.field(f"/proc/{argument.thread}/fdinfo/{number}", b"flags", 8)
    if flags is None or (flags & os.O_PATH and argument.address is None):
        fail(errno.EBADF)
    return f"/proc/{argument.thread}/fd/{number}"
