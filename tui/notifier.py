"""Tells a person who looks elsewhere, through the terminal's title and its desktop notifications."""

import os
from collections.abc import Callable

from confine.model.text import one_line

_SAVE_TITLE, _RESTORE_TITLE = "\x1b[22;2t", "\x1b[23;2t"


class Notifier:
    def __init__(self, write: Callable[[str], object]) -> None:
        self._write = write
        self._title: str | None = None

    def set_title(self, title: str) -> None:
        if title != self._title:
            self._write(f"{_SAVE_TITLE if self._title is None else ''}\x1b]2;{one_line(title, 100)}\x1b\\")
            self._title = title

    def restore_title(self) -> None:
        if self._title is not None:
            self._write(_RESTORE_TITLE)
            self._title = None

    def notify(self, text: str) -> None:
        """Some terminals know both sequences, and would show the text twice if they got both."""
        text = one_line(text, 200).replace(";", ",")
        knows_777 = "VTE_VERSION" in os.environ or os.environ.get("TERM", "").startswith(("foot", "rxvt"))
        sequence = f"\x1b]777;notify;crew;{text}\x1b\\" if knows_777 else f"\x1b]9;crew: {text}\x1b\\"
        if "TMUX" in os.environ:
            sequence = "\x1bPtmux;" + sequence.replace("\x1b", "\x1b\x1b") + "\x1b\\"
        self._write(sequence)
