"""A thread that is asked about each call that a seccomp filter picks, while the caller waits.

The caller can swap a path after it was read. So a call that is left to the kernel must be safe whatever it names.
"""

import errno
import fcntl
import os
import select
import signal
import struct
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import NamedTuple

from confine.syscalls import NAMES

_RECEIVE, _SEND, _ADD_DESCRIPTOR, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_ID_VALID = 0x40082102
_SAME_CPU_WAKE_UP = 1
_NOTICE = struct.Struct("8xI4xi12x6Q")  # the thread, the call's number and its arguments
_REPLY = struct.Struct("8sqiI")  # the request_id, the value, the error and the flags
_ADD_FD_REQUEST = struct.Struct("8sIIII")  # the request_id, the flags, our descriptor, theirs, and its flags
_GO_ON, _IN_ITS_PLACE, _AS_THE_RESULT = 1, 1, 2


class AddFd(NamedTuple):
    """A descriptor to hand to the caller, and then close."""

    handle: int
    closes_on_exec: bool
    replaces: int | None = None
    """Without one, the descriptor is the call's result."""


class Result(NamedTuple):
    """What a call that has been carried out returns."""

    value: int


Answer = int | Result | AddFd | Callable[[], AddFd | int] | None
"""An error number; 0, a result or a descriptor if the call has been carried out; a function that may take a while to
give one of those; or None, which leaves the call to the kernel."""
Judge = Callable[[int, str, list[int]], Answer]
"""Given the thread, the call's name and its arguments. An `OSError` that it raises fails the call."""


class Observer(threading.Thread):
    def __init__(self, listener: int, judge: Judge, prepare: Callable[[], None] = lambda: None) -> None:
        """`prepare` is called first, on the observer's own thread."""
        super().__init__(name="observer", daemon=True)
        self.outlived_worker = False
        self._listener = listener
        self._request_id = b""
        # Not bytes: for those, `ioctl` raises and catches an error of its own on every call.
        self._blank = bytearray(_NOTICE.size)
        self._judge = judge
        self._prepare = prepare

    def run(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # one could interrupt an AddFd halfway
        with suppress(OSError):  # Linux 6.6; without it each call costs a little more
            fcntl.ioctl(self._listener, _SET_FLAGS, _SAME_CPU_WAKE_UP)
        hang_up = select.poll()
        hang_up.register(self._listener, select.POLLHUP)
        try:
            self._prepare()
            while not self.outlived_worker:
                try:
                    self._serve()
                except OSError:  # the caller was killed meanwhile, or was the last process
                    self.outlived_worker = bool(hang_up.poll(0))
        finally:
            os.close(self._listener)

    def _serve(self) -> None:
        """Wait for one call, look at it, and answer."""
        notice = fcntl.ioctl(self._listener, _RECEIVE, self._blank, False)
        self._request_id = notice[:8]
        thread, number, *arguments = _NOTICE.unpack(notice)
        try:
            answer = self._judge(thread, NAMES[number], arguments)
        except OSError as error:
            answer = error.errno or errno.EIO
        except CancelledError:  # the worker is being ended
            answer = errno.EPERM
        except (OverflowError, ValueError):  # Python checks some arguments before the kernel can
            answer = errno.EINVAL
        _reply(self._listener, self._request_id, answer)

    def check_request(self) -> None:
        fcntl.ioctl(self._listener, _ID_VALID, bytearray(self._request_id))


def check_still_waiting() -> None:
    """Raises OSError unless the caller that is being judged still waits. Call it between reading and acting.

    A caller can be killed while it is judged, and its id can then go to another process. What was read under that id,
    from memory or from /proc, is then the other's. An answer needs no such check, since it reaches only its own caller.
    """
    observer = threading.current_thread()
    assert isinstance(observer, Observer)
    observer.check_request()


def _reply(listener: int, request_id: bytes, answer: Answer) -> None:
    if answer is None:
        fcntl.ioctl(listener, _SEND, bytearray(_REPLY.pack(request_id, 0, 0, _GO_ON)))
    elif isinstance(answer, int):
        fcntl.ioctl(listener, _SEND, bytearray(_REPLY.pack(request_id, 0, -answer, 0)))
    elif isinstance(answer, Result):
        fcntl.ioctl(listener, _SEND, bytearray(_REPLY.pack(request_id, answer.value, 0, 0)))
    elif isinstance(answer, AddFd):
        _add_fd(listener, request_id, answer)
    else:
        threading.Thread(target=_reply_later, args=(os.dup(listener), request_id, answer), daemon=True).start()


def _add_fd(listener: int, request_id: bytes, added: AddFd) -> None:
    how = _AS_THE_RESULT if added.replaces is None else _IN_ITS_PLACE
    request = _ADD_FD_REQUEST.pack(
        request_id, how, added.handle, added.replaces or 0, os.O_CLOEXEC * added.closes_on_exec
    )
    try:
        fcntl.ioctl(listener, _ADD_DESCRIPTOR, bytearray(request))
    except OSError as error:  # such as too many open files
        _reply(listener, request_id, error.errno)
        return
    finally:
        os.close(added.handle)
    if added.replaces is not None:
        _reply(listener, request_id, 0)


def _reply_later(listener: int, request_id: bytes, slow: Callable[[], AddFd | int]) -> None:
    answer: Answer
    try:
        answer = slow()
    except OSError as error:
        answer = error.errno or errno.EIO
    with suppress(OSError):
        _reply(listener, request_id, answer)
    os.close(listener)
