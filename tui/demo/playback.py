"""Plays a recording of the demo, on a machine where no worker can be confined. `scripts/record` makes it."""

import gzip
from importlib import resources
from itertools import cycle
from typing import ClassVar

import msgspec
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.widgets import Static

from confine.model.errors import CrewError
from tui.app import TerminalApp

Frame = tuple[float, str]
"""For how many seconds it shows, and the screen with its colours."""


def load_frames() -> list[Frame]:
    packed = resources.files("tui.demo").joinpath("recording.json.gz").read_bytes()
    return msgspec.json.decode(gzip.decompress(packed), type=list[Frame])


class Playback(TerminalApp):
    BINDINGS: ClassVar[list[BindingType]] = [("q,escape,ctrl+c", "quit", "Quit")]
    CSS = """
    #label { dock: top; background: $warning-muted; padding: 0 1; }
    #frame { text-wrap: nowrap; text-overflow: clip; }
    """

    def __init__(self, problem: CrewError) -> None:
        super().__init__()
        self._problem = problem
        self._frames = cycle(load_frames())

    def compose(self) -> ComposeResult:
        heading = ("This is a recording of a real run. No worker can run here. q quits.\n", "bold")
        yield Static(Text.assemble(heading, self._problem.reason, "\nFix: ", self._problem.fix), id="label")
        yield Static(id="frame")

    def on_mount(self) -> None:
        self._show_next()

    def _show_next(self) -> None:
        seconds, screen = next(self._frames)
        self.query_one("#frame", Static).update(Text.from_ansi(screen))
        self.set_timer(seconds, self._show_next)
