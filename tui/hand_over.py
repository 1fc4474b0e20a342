"""Lends the terminal to another program, and takes it back."""

import signal
import subprocess
from contextlib import suppress

from textual.app import App, SuspendNotSupported

from confine.model.text import one_line
from tui.messages import Flash, HandOver

_REFUSED = 125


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
