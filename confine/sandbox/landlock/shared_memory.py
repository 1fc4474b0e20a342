"""/dev/shm, where Python's multiprocessing and browsers keep semaphores and memory. A worker uses only what it made."""

import errno
import os
from collections.abc import Callable
from contextlib import suppress

from confine.sandbox.linux.anchor import fail
from confine.sandbox.linux.observer import Gift

_FOLDER = "/dev/shm"


class SharedMemory:
    def __init__(self) -> None:
        self._made: dict[str, int] = {}
        """Each name, with its inode."""

    def covers(self, path: str) -> bool:
        return os.path.dirname(path) == _FOLDER

    def owns(self, path: str) -> bool:
        with suppress(OSError):
            return path in self._made and os.lstat(path).st_ino == self._made[path]
        return False

    def open(self, path: str, flags: int, opener: Callable[[int], Gift]) -> Gift:
        """`opener` takes the flags to open it with."""
        if self.owns(path):
            return opener(flags)
        if not flags & os.O_CREAT:
            fail(errno.ENOENT)
        gift = opener(flags | os.O_EXCL)
        self._made[path] = os.fstat(gift.handle).st_ino
        return gift

    def link(self, source: str, path: str) -> int:
        if not self.owns(source):
            return errno.EXDEV
        os.link(source, path, follow_symlinks=False)
        self._made[path] = self._made[source]
        return 0

    def remove(self, path: str) -> int:
        if not self.owns(path):
            return errno.ENOENT
        os.unlink(path)
        del self._made[path]
        return 0

    def clear(self) -> None:
        for path in list(self._made):
            with suppress(OSError):
                self.remove(path)
