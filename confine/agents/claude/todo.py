"""Claude's to-do list. Its tools change one item at a time and the list outlasts a launch, so the files are read."""

import glob
from contextlib import suppress

from msgspec import Struct

from confine import files, no_links
from confine.agents import progress
from confine.agents.protocol import Emit, Signal
from confine.model import events

_TOOLS = ("TaskCreate", "TaskUpdate")
_MOST_ITEMS = 200
_MOST_BYTES = 2**16


class _Item(Struct):
    subject: str
    status: str


class TodoReporter:
    """Passes Claude's events on, with the list after each call that changes it."""

    def __init__(self, emit: Emit, folder: str) -> None:
        self._emit, self._folder = emit, folder
        self._calls: list[str] = []

    def emit(self, news: events.Event | Signal) -> None:
        self._emit(news)
        if isinstance(news, events.ToolCall) and news.tool in _TOOLS:
            self._calls = [*self._calls[-_MOST_ITEMS:], news.id]
        elif isinstance(news, events.ToolResult) and news.id in self._calls:
            names = sorted(glob.glob("*.json", root_dir=self._folder), key=lambda name: (len(name), name))
            items = filter(None, map(self._read, names[:_MOST_ITEMS]))
            self._emit(progress.planned((item.subject, item.status) for item in items))

    def _read(self, name: str) -> _Item | None:
        """The worker can put anything there."""
        with suppress(OSError), no_links.open_plain(f"{self._folder}/{name}") as file:
            return files.decode(file.read(_MOST_BYTES), _Item)
        return None
