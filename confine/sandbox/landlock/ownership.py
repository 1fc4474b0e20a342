"""Tells a worker's own processes, terminals, shared memory and temp files from the user's, with no namespaces."""

import ctypes
import errno
import glob
import os
import pwd
import re
from collections.abc import Iterable
from contextlib import suppress

from confine import files
from confine.policy.given.tools import catalogue
from confine.policy.places import read_link
from confine.sandbox.linux import procfs
from confine.sandbox.linux.anchor import fail
from confine.sandbox.linux.observer import Answer, Result
from confine.syscalls import AT_CWD, NO_FOLLOW, call

_OF_A_PROCESS = re.compile(r"/proc/(\d+)(?:/|$)")
_TERMINAL = re.compile(r"/dev/pts/(\d+)")
_PRIVATE, _CREATE, _EXCLUSIVE, _REMOVE = 0, 0o1000, 0o2000, 0
_MEMORY = "/dev/shm"
_INODE_AND_BIRTH = 0x900


class Processes:
    def __init__(self, reaper: int) -> None:
        """All that descends from the reaper is the worker's. The reaper itself is not confined, so it is not."""
        self._reaper = reaper

    def affect(self, thread: int, target: int) -> Answer:
        """For a call that signals, limits or reschedules a process, or a group if the id is negative."""
        number = ctypes.c_int(target).value
        if number == 0:  # itself or its own group, and its session is its own
            return None
        if number > 0:
            return None if self._is_own(number) else errno.ESRCH
        return None if any(_group_of(process) == -number for process in self._all_own()) else errno.ESRCH

    def may_see(self, path: str) -> bool:
        """For a path in /proc."""
        about = _OF_A_PROCESS.match(path)
        return about is None or self._is_own(int(about[1]))

    def owns_terminal(self, path: str) -> bool:
        """Whether one of its processes holds that terminal's master end."""
        terminal = _TERMINAL.fullmatch(path)
        if terminal is None:
            return False
        held = (link for process in self._all_own() for link in glob.glob(f"/proc/{process}/fd/*"))
        masters = (link.replace("/fd/", "/fdinfo/") for link in held if read_link(link).endswith("/ptmx"))
        return any(procfs.field(master, b"tty-index") == int(terminal[1]) for master in masters)

    def socket_inodes(self) -> set[int]:
        """Of all the sockets that its processes have open."""
        held = (read_link(link) for process in self._all_own() for link in glob.glob(f"/proc/{process}/fd/*"))
        return {int(target[8:-1]) for target in held if target.startswith("socket:[")}

    def _is_own(self, process: int) -> bool:
        try:
            while process > 1:
                process = procfs.parent_of(process)
                if process == self._reaper:
                    return True
        except OSError:
            pass
        return False

    def _all_own(self) -> list[int]:
        return [int(name) for name in os.listdir("/proc") if name.isdecimal() and self._is_own(int(name))]


def _group_of(process: int) -> int | None:
    try:
        return os.getpgid(process)
    except OSError:
        return None


class SharedMemory:
    """System V's shared memory or semaphores, which PostgreSQL needs. A worker uses only those that it made."""

    def __init__(self, kind: str) -> None:
        """`kind` is how its calls' names start: `shm` or `sem`."""
        self._kind = kind
        self._made: set[int] = set()

    def get(self, thread: int, key: int, size: int, flags: int) -> Answer:
        key, flags = ctypes.c_int(key).value, flags & 0xFFFF
        try:
            made = self._get(key, size, flags | _EXCLUSIVE) if key == _PRIVATE or flags & _CREATE else None
        except FileExistsError:
            if flags & _EXCLUSIVE:
                raise
            made = None
        if made is not None:
            self._made.add(made)
            return Result(made)
        found = self._get(key, size, flags & ~_CREATE)
        return Result(found) if found in self._made else errno.EACCES

    def use(self, thread: int, number: int) -> Answer:
        """The id is in a register, so it can't be swapped before the kernel reads it."""
        return None if ctypes.c_int(number).value in self._made else errno.EINVAL

    def clear(self) -> None:
        for number in self._made:
            with suppress(OSError):
                call(f"{self._kind}ctl", number, _REMOVE, _REMOVE, None)
        self._made.clear()

    def _get(self, key: int, size: int, flags: int) -> int:
        return call(f"{self._kind}get", key, ctypes.c_size_t(size), flags)


class SharedNames:
    """/tmp, /var/tmp and /dev/shm. With no mounts a worker can't have its own, so it gets what another user would.

    It makes new names there, and uses only those. They are removed when it ends.
    """

    def __init__(self, temp_folders: Iterable[str]) -> None:
        self.folders = frozenset({*temp_folders, _MEMORY})
        self._made: dict[str, bytes | None] = {}
        """Each name, with the identity of its file."""
        user = [str(os.getuid())]
        with suppress(KeyError):
            user.append(re.escape(pwd.getpwuid(os.getuid()).pw_name))
        self._reserved = re.compile(f"{catalogue().trusted_in_temp}|[-_.]({'|'.join(user)})$")

    def owns(self, path: str) -> bool:
        """Whether this is, or lies in, something that the worker made."""
        for folder in self.folders if self._made else ():
            if path.startswith(f"{folder}/"):
                top = f"{folder}/{path[len(folder) + 1 :].partition('/')[0]}"
                return top in self._made and self._made[top] == _identity(top)
        return False

    def may_claim(self, path: str) -> bool:
        folder, name = os.path.split(path)
        if folder not in self.folders or os.path.lexists(path):
            return False
        return folder == _MEMORY or not (self._reserved.search(name) or name in catalogue().sought_upwards)

    def settle(self, path: str) -> None:
        """After the supervisor has made, replaced or removed a name that the worker may have."""
        if os.path.dirname(path) not in self.folders:
            return
        self._made.pop(path, None)
        if os.path.islink(path):  # the user's tools would follow it, since it is not another user's
            os.unlink(path)
            fail(errno.EPERM)
        if identity := _identity(path):
            self._made[path] = identity

    def clear(self) -> None:
        for path in filter(self.owns, list(self._made)):
            with suppress(OSError):
                files.remove(path)


def _identity(path: str) -> bytes | None:
    """The inode's number and its time of birth, since a number alone is soon used again."""
    status = ctypes.create_string_buffer(256)
    try:
        call("statx", ctypes.c_uint(AT_CWD), os.fsencode(path), NO_FOLLOW, _INODE_AND_BIRTH, status)
    except OSError:
        return None
    return status.raw[32:40] + status.raw[80:96]
