"""What the dashboard does with its terminal: lends it to another program, and sets its title and notifications."""

import os
import signal
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from textual.app import App, SuspendNotSupported

from confine.model.text import one_line
from tui.messages import Flash, HandOver

_REFUSED = 125
_SAVE_TITLE, _RESTORE_TITLE = "\x1b[22;2t", "\x1b[23;2t"


def hand_over(app: App[None], request: HandOver) -> None:
    try:
        with app.suspend():
            problem = _run(request)
    except SuspendNotSupported:
        app.post_message(Flash("This terminal can't be handed to another program.", "error"))
        return
    if problem:
        app.post_message(Flash.of(problem))


def _run(request: HandOver) -> OSError | None:
    """Raises nothing, since Textual would then leave the terminal as it is."""
    # Ctrl+C is for the other program. A handler, unlike ignoring the signal, is not inherited.
    earlier = {number: signal.signal(number, lambda *_: None) for number in (signal.SIGINT, signal.SIGQUIT)}
    try:
        if request.greeting:
            print(f"\n{one_line(request.greeting)}", flush=True)
        with _modes_kept():
            code = subprocess.run(request.argv, check=False).returncode
        if code == _REFUSED or (code and not request.is_shell):
            with suppress(EOFError):  # the dashboard would cover what it said
                input(f"\nIt ended with code {code}. Press Enter to go back to crew. ")
    except OSError as error:
        return error
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
    return None


@contextmanager
def _modes_kept() -> Iterator[None]:
    """A program that is killed leaves its own, which Textual would take for the person's."""
    import termios  # Windows has none

    modes = termios.tcgetattr(0) if os.isatty(0) else None
    yield
    if modes:
        with suppress(termios.error):
            termios.tcsetattr(0, termios.TCSANOW, modes)


class Notifier:
    """Tells a person who looks elsewhere, through the terminal's title and its desktop notifications."""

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
