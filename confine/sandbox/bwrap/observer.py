"""Reports the writes that read-only mounts refuse, since the kernel tells nobody.

It only watches. Every call goes on to the kernel unchanged, so a path swapped after it was read can cost a flag and
nothing more.
"""

import fcntl
import os
import select
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from confine.model.denial import Operation
from confine.model.profile import Profile
from confine.sandbox.bwrap.write_forecast import WriteForecast

_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_SAME_CPU_WAKE_UP = 1
_NOTICE = struct.Struct("8xI4xi12x6Q")  # the thread, the call's number and its arguments
_ENTRY_NOTICE = struct.Struct("8s32sQQ24x")  # the ticket, all from the thread to the folder, the path, flags or mode
_GO_ON = struct.pack("QqiI", 0, 0, 0, 1)  # room for the ticket, no value, no error, FLAG_CONTINUE
_SHORT_PATH = 256
_TRUST_SECONDS = 0.001
"""How long a streak's working folder, or folder descriptor, is taken to be the same without looking."""


class Observer(threading.Thread):
    def __init__(self, listener: int, profile: Profile, on_refusal: Callable[[int, str, Operation], None]) -> None:
        super().__init__(name="observer", daemon=True)
        self.outlived_worker = False
        self._listener = listener
        # Not bytes: for those, `ioctl` raises and catches an error of its own on every call.
        self._blank, self._reply = bytearray(_NOTICE.size), bytearray(_GO_ON)
        self._forecast = WriteForecast(profile, on_refusal)

    def run(self) -> None:
        with suppress(OSError):  # Linux 6.6; without it each call costs a little more
            fcntl.ioctl(self._listener, _SET_FLAGS, _SAME_CPU_WAKE_UP)
        hang_up = select.poll()
        hang_up.register(self._listener, select.POLLHUP)
        try:
            while not self.outlived_worker:
                try:
                    self._serve()
                except OSError:  # the caller was killed meanwhile, or was the last process
                    self.outlived_worker = bool(hang_up.poll(0))
        finally:
            os.close(self._listener)

    def _serve(self) -> None:
        notice = self._receive()
        while True:
            thread, number, *arguments = _NOTICE.unpack(notice)
            self._check_and_pass(notice, thread, number, arguments)
            notice = self._serve_streak(thread) if self._forecast.adds_entry(number, arguments) else self._receive()

    def _check_and_pass(self, notice: bytes, thread: int, number: int, arguments: list[int]) -> None:
        try:
            self._forecast.check(thread, number, arguments)
        finally:
            self._reply[:8] = notice[:8]
            fcntl.ioctl(self._listener, _SEND, self._reply)

    def _receive(self) -> bytes:
        return fcntl.ioctl(self._listener, _RECEIVE, self._blank, False)

    def _serve_streak(self, thread: int) -> bytes:
        """Serve a thread that is making files and folders, for as long as they go in writable places.

        Returns the first call that it left unanswered. Unpacking waits here for each of its files, so every call in
        this loop shows in the benchmark.
        """
        listener, blank, reply, ticket = self._listener, self._blank, self._reply, memoryview(self._reply)[:8]
        ioctl, unpack, read, now = fcntl.ioctl, _ENTRY_NOTICE.unpack, os.pread, time.monotonic
        last_caller = last_flags = last_head = None
        memory = os.open(f"/proc/{thread}/mem", os.O_RDONLY)
        try:
            while True:
                ticket[:], caller, address, flags = unpack(notice := ioctl(listener, _RECEIVE, blank, False))
                if caller != last_caller or flags != last_flags:
                    sender, number, *arguments = _NOTICE.unpack(notice)
                    if sender != thread:
                        return notice
                    if not self._forecast.adds_entry(number, arguments):
                        self._check_and_pass(notice, thread, number, arguments)
                        last_caller = None
                        continue
                    last_caller, last_flags, trusted_until = caller, flags, 0.0
                try:
                    path, ended, _ = read(memory, _SHORT_PATH, address).partition(b"\0")
                except (OSError, OverflowError):
                    return notice
                if not ended:
                    return notice
                if (head := path[: path.rfind(b"/") + 1]) != last_head or now() > trusted_until:
                    if not self._forecast.is_writable(thread, arguments[0], head):
                        return notice
                    last_head, trusted_until = head, now() + _TRUST_SECONDS
                ioctl(listener, _SEND, reply)
        finally:
            os.close(memory)
