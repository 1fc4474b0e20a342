"""A pidfd. Pythons built against an old C library, as conda's are, have no wrappers for these calls."""

import ctypes
import os
import select

_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = ctypes.c_long(424), ctypes.c_long(434)
_syscall = ctypes.CDLL(None, use_errno=True).syscall


class ProcessHandle:
    """Unlike a process id, it can't come to mean another process."""

    def __init__(self, process: int) -> None:
        self._handle: int = _syscall(_PIDFD_OPEN, process, 0)
        if self._handle < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def signal(self, number: int) -> None:
        """Does nothing if the process has ended."""
        _syscall(_PIDFD_SEND_SIGNAL, self._handle, int(number), None, 0)

    def has_exited(self, within: float = 0) -> bool:
        waiting = select.poll()
        waiting.register(self._handle, select.POLLIN)
        return bool(waiting.poll(within * 1000))

    def close(self) -> None:
        os.close(self._handle)
