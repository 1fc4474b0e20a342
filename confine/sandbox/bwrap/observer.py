"""Reports the writes that read-only mounts refuse, since the kernel tells nobody.

It only watches. Every call goes on to the kernel unchanged, so a path swapped after it was read can cost a flag and
nothing more.
"""

import fcntl
import os
import select
import struct
import threading
from collections.abc import Callable
from contextlib import suppress

from confine.model.denial import Operation
from confine.model.profile import Profile
from confine.sandbox.bwrap.write_forecast import WriteForecast

_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_SAME_CPU_WAKE_UP = 1
_NOTICE = struct.Struct("8xI4xi12x6Q")  # the thread, the call's number and its arguments
_GO_ON = struct.pack("QqiI", 0, 0, 0, 1)  # room for the ticket, no value, no error, FLAG_CONTINUE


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
        """Wait for one call, look at it, and let it go on."""
        notice = fcntl.ioctl(self._listener, _RECEIVE, self._blank, False)
        thread, number, *arguments = _NOTICE.unpack(notice)
        try:
            self._forecast.check(thread, number, arguments)
        finally:
            self._reply[:8] = notice[:8]
            fcntl.ioctl(self._listener, _SEND, self._reply)
