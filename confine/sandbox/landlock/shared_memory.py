"""System V's shared memory and semaphores, which PostgreSQL needs. A worker uses only those that it made."""

import ctypes
import errno
from contextlib import suppress

from confine.sandbox.linux.observer import Answer, Result
from confine.sandbox.linux.syscalls import call

_PRIVATE, _CREATE, _EXCLUSIVE, _REMOVE = 0, 0o1000, 0o2000, 0


class SharedMemory:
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
