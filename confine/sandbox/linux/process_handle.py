"""A pidfd. Pythons built against an old C library, as conda's are, have no wrappers for these calls."""

import os
import select
from contextlib import suppress

from confine.sandbox.linux.syscalls import call


class ProcessHandle:
    """Unlike a process id, it can't come to mean another process."""

    def __init__(self, process: int) -> None:
        self._handle = call("pidfd_open", process, 0)

    def signal(self, number: int) -> None:
        """Does nothing if the process has ended."""
        with suppress(OSError):
            call("pidfd_send_signal", self._handle, int(number), None, 0)

    def descriptor(self, number: int) -> int:
        """A duplicate of one of its own. Containers usually forbid this."""
        return call("pidfd_getfd", self._handle, number, 0)

    def has_exited(self, within: float = 0) -> bool:
        waiting = select.poll()
        waiting.register(self._handle, select.POLLIN)
        return bool(waiting.poll(within * 1000))

    def close(self) -> None:
        os.close(self._handle)
