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

from confine.model.denial import Actor, Denial, Operation, Report
from confine.model.paths import parents
from confine.model.profile import Access, Rule
from confine.policy.verdicts import reads_its_own_credentials
from confine.sandbox.base import Launch
from confine.sandbox.linux import procfs
from confine.sandbox.linux.syscalls import NAMES

_RECEIVE, _SEND, _ADD_DESCRIPTOR, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_SAME_CPU_WAKE_UP = 1
_NOTICE = struct.Struct("8xI4xi12x6Q")  # the thread, the call's number and its arguments
_REPLY = struct.Struct("8sqiI")  # the ticket, the value, the error and the flags
_GIFT = struct.Struct("8sIIII")  # the ticket, the flags, our descriptor, theirs, and its flags
_GO_ON, _IN_ITS_PLACE, _AS_THE_RESULT = 1, 1, 2


class Gift(NamedTuple):
    """A descriptor to hand to the caller, and then close."""

    handle: int
    closes_on_exec: bool
    replaces: int | None = None
    """Without one, the descriptor is the call's result."""


class Result(NamedTuple):
    """What a call that has been carried out returns."""

    value: int


Answer = int | Result | Gift | Callable[[], Gift | int] | None
"""An error number, 0 or a result if the call has been carried out, a gift, one that may take a while, or None to leave
the call to the kernel."""
Judge = Callable[[int, str, list[int]], Answer]
"""Given the thread, the call's name and its arguments. An `OSError` that it raises fails the call."""


class Observer(threading.Thread):
    def __init__(self, listener: int, judge: Judge, prepare: Callable[[], None] = lambda: None) -> None:
        """`prepare` is called first, on the observer's own thread."""
        super().__init__(name="observer", daemon=True)
        self.outlived_worker = False
        self._listener = listener
        # Not bytes: for those, `ioctl` raises and catches an error of its own on every call.
        self._blank = bytearray(_NOTICE.size)
        self._judge = judge
        self._prepare = prepare

    def run(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # one would cut a gift off halfway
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
        thread, number, *arguments = _NOTICE.unpack(notice)
        try:
            answer = self._judge(thread, NAMES[number], arguments)
        except OSError as error:
            answer = error.errno or errno.EIO
        except CancelledError:  # the worker is being ended
            answer = errno.EPERM
        except (OverflowError, ValueError):  # Python checks some arguments before the kernel can
            answer = errno.EINVAL
        _reply(self._listener, notice[:8], answer)


def _reply(listener: int, ticket: bytes, answer: Answer) -> None:
    if answer is None:
        fcntl.ioctl(listener, _SEND, bytearray(_REPLY.pack(ticket, 0, 0, _GO_ON)))
    elif isinstance(answer, int):
        fcntl.ioctl(listener, _SEND, bytearray(_REPLY.pack(ticket, 0, -answer, 0)))
    elif isinstance(answer, Result):
        fcntl.ioctl(listener, _SEND, bytearray(_REPLY.pack(ticket, answer.value, 0, 0)))
    elif isinstance(answer, Gift):
        _give(listener, ticket, answer)
    else:
        threading.Thread(target=_reply_later, args=(os.dup(listener), ticket, answer), daemon=True).start()


def _give(listener: int, ticket: bytes, gift: Gift) -> None:
    how = _AS_THE_RESULT if gift.replaces is None else _IN_ITS_PLACE
    request = _GIFT.pack(ticket, how, gift.handle, gift.replaces or 0, os.O_CLOEXEC * gift.closes_on_exec)
    try:
        fcntl.ioctl(listener, _ADD_DESCRIPTOR, bytearray(request))
    except OSError as error:  # such as too many open files
        _reply(listener, ticket, error.errno)
        return
    finally:
        os.close(gift.handle)
    if gift.replaces is not None:
        _reply(listener, ticket, 0)


def _reply_later(listener: int, ticket: bytes, slow: Callable[[], Gift | int]) -> None:
    answer: Answer
    try:
        answer = slow()
    except OSError as error:
        answer = error.errno or errno.EIO
    with suppress(OSError):
        _reply(listener, ticket, answer)
    os.close(listener)


# Tells who is asking, for the gate, the observer and the warden, and reports what they refuse.


class Witness:
    def __init__(self, launch: Launch, report: Report) -> None:
        self.main: int | None = None
        """The process that crew started."""
        self._report = report
        self._profile = launch.profile
        self._stdin = procfs.link(f"/proc/self/fd/{launch.stdio[0]}")
        self._speaks_protocol = launch.speaks_protocol
        self._engine: tuple[int, int] | None = None

    def actor(self, thread: int) -> Actor:
        return procfs.actor(thread, self._stdin if self._speaks_protocol else None)

    def refused(
        self, thread: int, path: str, operation: Operation, stopped_at: str | None = None, *, went_on: bool = False
    ) -> None:
        if procfs.process_of(thread) != os.getpid():  # the keeper looks into the sandbox too
            self._report(Denial(path, operation, self.actor(thread), stopped_at, went_on))

    def is_its_tool(self, thread: int, rule: Rule) -> bool:
        """Whether the thread is of a program whose own credentials this rule closes."""
        return bool(rule.readers) and reads_its_own_credentials(rule, self.actor(thread))

    def is_sign_in_code(self, thread: int, path: str) -> bool:
        """Whether the agent itself asks for this file, by its own name.

        The agent also loads skills and instructions from the worker's folder, where any of them may be a link.
        """
        if not self.is_engine(thread):
            return False
        spelled = procfs.being_opened(thread)
        if spelled is None:
            return True
        links = (place for place in (spelled, *parents(spelled)) if os.path.islink(place))
        places = (os.path.join(os.path.realpath(os.path.dirname(link)), os.path.basename(link)) for link in links)
        is_planted = any(self._profile.decide(place).access is Access.WRITE for place in places)
        return os.path.isabs(spelled) and os.path.realpath(spelled) == path and not is_planted

    def is_engine(self, thread: int) -> bool:
        """Whether the thread is the agent's own, and none of its tools'.

        A version manager's shim may stand between crew and the agent. So the agent is the first process with the
        launch's stdin that asks: it looks for its sign-in before it runs anything. No later process can take its place.
        """
        process = procfs.process_of(thread)
        if process is None:
            return False
        asker = process, procfs.start_of(process)
        if self._engine is None and (process == self.main or procfs.stdin_of(process) == self._stdin):
            self._engine = asker
        return asker == self._engine
