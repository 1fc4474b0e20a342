"""Reports the writes that read-only mounts refuse, since the kernel tells nobody.

Mounts do the confining. The few calls that it answers itself are those that would otherwise seem to work, and the
harmless ones that it carries out. A path swapped after it was read can get a call past it, but not past a mount.
"""

import fcntl
import os
import select
import struct
import threading
from contextlib import suppress

from confine.sandbox.bwrap.write_forecast import WriteForecast

_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_SAME_CPU_WAKE_UP = 1
_NOTICE = struct.Struct("8xI4xi12x6Q")  # the thread, the call's number and its arguments
_REPLY = struct.Struct("8sqiI")  # the ticket, the value, the error and the flags
_GO_ON = 1


class Observer(threading.Thread):
    def __init__(self, listener: int, forecast: WriteForecast) -> None:
        super().__init__(name="observer", daemon=True)
        self.outlived_worker = False
        self._listener = listener
        # Not bytes: for those, `ioctl` raises and catches an error of its own on every call.
        self._blank, self._reply = bytearray(_NOTICE.size), bytearray(_REPLY.size)
        self._forecast = forecast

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
        """Wait for one call, look at it, and answer."""
        notice = fcntl.ioctl(self._listener, _RECEIVE, self._blank, False)
        thread, number, *arguments = _NOTICE.unpack(notice)
        answer = None
        try:
            answer = self._forecast.check(thread, number, arguments)
        finally:
            _REPLY.pack_into(self._reply, 0, notice[:8], 0, -(answer or 0), _GO_ON if answer is None else 0)
            fcntl.ioctl(self._listener, _SEND, self._reply)
