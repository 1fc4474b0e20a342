"""Textual's driver, made to outlast what a terminal does: a byte that is not UTF-8, and going away."""

import asyncio
import codecs
import os
import select
import signal
from contextlib import suppress
from typing import IO, Any

from textual._xterm_parser import XTermParser
from textual.drivers.linux_driver import LinuxDriver


class _Output:
    """After one failed write Textual's writer would be gone, and the app would wait for it for ever."""

    def __init__(self, file: IO[str]) -> None:
        self._file = file

    def write(self, text: str) -> None:
        with suppress(OSError):
            self._file.write(text)

    def flush(self) -> None:
        try:
            self._file.flush()
        except OSError:  # Python would try again as it exits, and change the exit code
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._file.fileno())


class Driver(LinuxDriver):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._file: Any = _Output(self._file)
        self._app_loop = asyncio.get_running_loop()
        for number in (signal.SIGHUP, signal.SIGTERM):  # so that drafts are saved, and the terminal is put right
            if signal.getsignal(number) is signal.SIG_DFL:
                signal.signal(number, lambda number, _: self._leave(number))

    def _leave(self, number: int) -> None:
        with suppress(RuntimeError):  # it has left already
            self._app_loop.call_soon_threadsafe(self._app.exit, None, 128 + number)

    def run_input_thread(self) -> None:
        parser, decoder = XTermParser(self._debug), codecs.getincrementaldecoder("utf-8")("replace")
        while not self.exit_event.is_set():
            if select.select([self.fileno], [], [], 0.1)[0]:
                if not (data := self._read()):
                    self._leave(signal.SIGHUP)
                    return
                if text := decoder.decode(data):  # to the parser, an empty text is the end
                    for message in parser.feed(text):
                        self.process_message(message)
            for message in parser.tick():
                self.process_message(message)

    def _read(self) -> bytes:
        try:
            return os.read(self.fileno, 4096)
        except OSError:
            return b""
