"""A pty for one confined program, and the relay between it and the person's terminal.

The program never holds the person's terminal, so it can't push keys into it, and it can't read it after it has ended.
"""

import asyncio
import os
import re
import select
import signal
import termios
import time
import tty
from contextlib import suppress

from confine.model.errors import CrewError

_IN, _OUT = 0, 1
_MOST_HANDLES = 4096
_PLAIN_MODES = (
    b"\x18\x1b[0m\x1b[?25h\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?1004l\x1b[?2004l\x1b[?2026l\x1b[?2031l"
    b"\x1b[<u\x1b[>4m\x1b[?1l\x1b>\x1b[?7h\x1b(B\x1b7\x1b[r\x1b8"
)
"""Ends a half-sent sequence, and turns off what a killed program may have left on: mouse, focus and key reports,
a scrolling region and the like."""
_SCREEN_SWITCH = re.compile(rb"\x1b\[\?(?:1049|1047|47)([hl])")
_MAIN_SCREEN = b"\x18\x1b[<u\x1b[?1049l"
"""Sent only if it is needed, since it also moves the cursor."""
_ENDING = (signal.SIGHUP, signal.SIGTERM, signal.SIGINT, signal.SIGQUIT)
_ASK_STATUS, _STATUS = b"\x1b[5n", b"\x1b[0n"
_LAST_ANSWER, _QUIET = 1.0, 0.05
_SUSPEND_KEY = re.compile(rb"\x1a|\x1b\[122;5u|\x1b\[27;5;122~")


def is_at_terminal() -> bool:
    return os.isatty(_IN) and os.isatty(_OUT)


class Pty:
    def __init__(self) -> None:
        if not is_at_terminal():
            raise CrewError("This needs a terminal.", "Run it in one; over SSH, with ssh -t.")
        self._modes = termios.tcgetattr(_IN)
        self._ours, self.theirs = os.openpty()
        termios.tcsetattr(self.theirs, termios.TCSANOW, self._modes)
        os.set_blocking(self._ours, False)
        self._typed = bytearray()
        self._last_shown, self._is_on_other_screen = b"", False
        self._over = asyncio.Event()
        self.closed = asyncio.Event()
        """All that the program printed has been shown, and the person's terminal is as it was."""
        self._resize()

    async def relay(self, *, has_job_control: bool) -> None:
        """Until the program has ended or the person has gone. Either way, the pty is then hung up.

        Without job control, Ctrl+Z is held back, since nothing would wake the program again.
        """
        self._loop = asyncio.get_running_loop()
        self._has_job_control = has_job_control
        os.close(self.theirs)
        self._loop.add_signal_handler(signal.SIGWINCH, self._resize)
        for number in _ENDING:
            self._loop.add_signal_handler(number, self._over.set)
        guard, lifeline = self._start_guard()
        try:
            with suppress(termios.error):
                tty.setraw(_IN, termios.TCSANOW)
                self._resize()
                self._loop.add_reader(_IN, self._take_keys)
                self._loop.add_reader(self._ours, self._show)
                await self._over.wait()
        finally:
            self._loop.remove_reader(_IN)
            self._loop.remove_reader(self._ours)
            self._loop.remove_writer(self._ours)
            self._loop.remove_signal_handler(signal.SIGWINCH)
            os.close(self._ours)
            with suppress(OSError, termios.error):
                self._restore()
            os.kill(guard, signal.SIGKILL)
            os.waitpid(guard, 0)
            os.close(lifeline)
            self.closed.set()

    def _start_guard(self) -> tuple[int, int]:
        """A process that puts the terminal right if this one is killed. Returns it, and the pipe that it waits on."""
        waited_on, lifeline = os.pipe()
        if guard := os.fork():
            os.close(waited_on)
            return guard, lifeline
        try:
            signal.set_wakeup_fd(-1)
            for number in (*_ENDING, signal.SIGTTOU):
                signal.signal(number, signal.SIG_IGN)
            os.dup2(waited_on, 2)
            os.closerange(3, _MOST_HANDLES)  # or it would hold the pty and the locks
            os.read(2, 1)
            _write_all(_MAIN_SCREEN + _PLAIN_MODES)
            if not termios.tcgetattr(_IN)[tty.OFLAG] & termios.OPOST:  # unless a shell has already set its own modes
                termios.tcsetattr(_IN, termios.TCSANOW, self._modes)
        finally:
            os._exit(0)

    def _resize(self) -> None:
        with suppress(termios.error):
            termios.tcsetwinsize(self._ours, termios.tcgetwinsize(_OUT))

    def _take_keys(self) -> None:
        keys = self._read(_IN)
        self._typed += keys if self._has_job_control else _SUSPEND_KEY.sub(b"", keys)
        if self._typed:
            self._loop.add_writer(self._ours, self._pass_keys)

    def _pass_keys(self) -> None:
        with suppress(OSError):
            del self._typed[: os.write(self._ours, self._typed)]
        if not self._typed:
            self._loop.remove_writer(self._ours)

    def _show(self) -> None:
        shown = self._read(self._ours)
        if switches := _SCREEN_SWITCH.findall(self._last_shown + shown):
            self._is_on_other_screen = switches[-1] == b"h"
        self._last_shown = (self._last_shown + shown[-8:])[-8:]
        try:
            _write_all(shown)
        except OSError:
            self._over.set()

    def _read(self, handle: int) -> bytes:
        try:
            data = os.read(handle, 2**16)
        except BlockingIOError:
            return b""
        except OSError:  # how Linux says that the other end has closed
            data = b""
        if not data:
            self._over.set()
        return data

    def _restore(self) -> None:
        """A terminal answers a program's queries as if they were typed. No late answer may reach the person's shell."""
        try:
            _write_all(_MAIN_SCREEN * self._is_on_other_screen + _PLAIN_MODES + _ASK_STATUS)
            heard, deadline = b"", time.monotonic() + _LAST_ANSWER
            while time.monotonic() < deadline:
                if select.select([_IN], [], [], _QUIET)[0]:
                    heard = heard[-len(_STATUS) :] + os.read(_IN, 4096)
                elif heard.endswith(_STATUS):
                    break
        finally:
            termios.tcsetattr(_IN, termios.TCSAFLUSH, self._modes)


def _write_all(data: bytes) -> None:
    while data:
        select.select([], [_OUT], [])
        with suppress(BlockingIOError):
            data = data[os.write(_OUT, data) :]
