"""Changes to a file's mode, owner, times, length and attributes.

Landlock does not cover these, so the warden leaves none to the kernel. It takes hold of the file, judges what it
holds, and makes the change itself.
"""

import ctypes
import errno
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager

from confine.sandbox.landlock import paths
from confine.sandbox.landlock.calls import EMPTY_PATH, NO_FOLLOW
from confine.sandbox.landlock.paths import Paths, Target
from confine.sandbox.landlock.processes import Processes
from confine.sandbox.landlock.shared_memory import SharedMemory
from confine.sandbox.landlock.verdicts import Verdicts
from confine.sandbox.linux import procfs
from confine.sandbox.linux.anchor import fail, point_at
from confine.sandbox.linux.observer import Answer

_LONGEST_ATTRIBUTE = 65536
_libc = ctypes.CDLL(None, use_errno=True)


class Attributes:
    def __init__(self, verdicts: Verdicts, resolver: Paths, processes: Processes, memory: SharedMemory) -> None:
        self._verdicts = verdicts
        self._paths = resolver
        self._processes = processes
        self._memory = memory

    def set_mode(self, thread: int, folder: int, address: int, flags: int, mode: int) -> Answer:
        with self._held(thread, folder, address, flags) as file:
            os.chmod(file, mode & 0o7777)
        return 0

    def set_owner(self, thread: int, folder: int, address: int, flags: int, user: int, group: int) -> Answer:
        with self._held(thread, folder, address, flags) as file:
            os.chown(file, ctypes.c_int(user).value, ctypes.c_int(group).value)
        return 0

    def set_length(self, thread: int, folder: int, address: int, flags: int, length: int) -> Answer:
        with self._held(thread, folder, address, flags) as file:
            os.truncate(file, ctypes.c_long(length).value)
        return 0

    def set_times(self, thread: int, folder: int, address: int, flags: int, times: int, unit: int) -> Answer:
        """`unit` is the nanoseconds in a fraction of a second, or 0 for the call that has no fractions."""
        given = None
        if times and unit:
            read, read_part, written, written_part = struct.unpack("4q", procfs.bytes_at(thread, times, 32))
            given = (ctypes.c_long * 4)(read, read_part * unit, written, written_part * unit)
        elif times:
            read, written = struct.unpack("2q", procfs.bytes_at(thread, times, 16))
            given = (ctypes.c_long * 4)(read, 0, written, 0)
        with self._held(thread, folder, address, flags) as file:
            return ctypes.get_errno() if _libc.utimensat(-1, file.encode(), given, 0) else 0

    def set_attribute(
        self, thread: int, folder: int, address: int, flags: int, name: int, value: int, length: int, how: int
    ) -> Answer:
        if length > _LONGEST_ATTRIBUTE:
            fail(errno.E2BIG)
        with self._held(thread, folder, address, flags) as file:
            os.setxattr(file, procfs.string_at(thread, name), procfs.bytes_at(thread, value, length), how & 0xFF)
        return 0

    def remove_attribute(self, thread: int, folder: int, address: int, flags: int, name: int) -> Answer:
        with self._held(thread, folder, address, flags) as file:
            os.removexattr(file, procfs.string_at(thread, name))
        return 0

    @contextmanager
    def _held(self, thread: int, folder: int, address: int, flags: int) -> Iterator[str]:
        """A path that leads to the file that may be changed, whatever becomes of its name."""
        if address and not (flags & EMPTY_PATH and not procfs.string_at(thread, address)):
            target = self._paths.resolve(thread, paths.asked(thread, folder, address), follow=not flags & NO_FOLLOW)
            is_unnamed = target.path.startswith("/proc/") and os.path.islink(target.path)
            handle = self._open_file(thread, target.path) if is_unnamed else point_at(self._allowed(thread, target))
        else:
            number = folder & 0xFFFFFFFF
            handle = self._open_file(thread, f"/proc/{thread}/{'cwd' if number == procfs.AT_CWD else f'fd/{number}'}")
        try:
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
        return point_at(self._allowed(thread, Target(path)))

    def _allowed(self, thread: int, target: Target) -> str:
        if self._memory.owns(target.path) or self._processes.owns_terminal(target.path):
            return target.path
        if target.path in self._verdicts.layout.lent:
            fail(errno.EPERM)
        return self._verdicts.for_changing(thread, target, "change").path
