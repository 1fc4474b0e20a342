"""Keeps a review current: the version on show, the person's marks on it, and what is said of it as a whole."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec import structs
from textual.dom import DOMNode

from confine.host.host import Host
from confine.model.changes import ChangedFile, Marks, Overview, name_some
from confine.model.errors import CrewError
from confine.model.shown import Worker
from confine.model.text import clean
from tui.asking import ask
from tui.look import cells, words
from tui.look.tones import Span
from tui.messages import Flash
from tui.review.change import Change

_MOST_READINGS = 3
_LEAST_PAUSE = 3.0
_PAUSE_PER_SECOND_READ = 10
_GROUPS = {"conflict": " · as a merge would leave it", "guarded": " · your tools will run this", "changed": ""}
_HOW = {"A": " · new", "D": " · deleted", "R": " · renamed"}


class Reader:
    def __init__(self, node: DOMNode, host: Host, name: str, changed: Callable[[], object]) -> None:
        self.marks = Marks()
        self.whole: Overview | None = None
        """All that a merge would bring."""
        self.change: Change | None = None
        """What is on show: the whole, or what is new in it."""
        self.shows_new = False
        self.wants_new = False
        """Only what has changed since the last comments were sent."""
        self.problem: CrewError | None = None
        self.current_file: ChangedFile | None = None
        self.moved_to: int | None = None
        """Where the current file is in a version that has just come, for the view to take."""
        self._node = node
        self._host = host
        self._name = name
        self._changed = changed
        self._wake = asyncio.Event()

    @property
    def is_waiting(self) -> bool:
        return self.change.is_waiting if self.change else self.problem is None

    def look_again(self) -> None:
        self._wake.set()

    async def follow(self) -> None:
        """What the host has laid out is shown at once. Then the checkout is read again, less often if that is slow."""
        is_first = True
        while True:
            self._wake.clear()
            started = time.monotonic()
            try:
                await (self._open() if self.whole is None else self._read())
                self.problem = None
            except (CrewError, OSError) as error:
                self.problem = CrewError.of(error)
            self._changed()
            pause = max(_LEAST_PAUSE, _PAUSE_PER_SECOND_READ * (time.monotonic() - started))
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wake.wait(), 0.5 if is_first else pause)
            is_first = False

    async def _open(self) -> None:
        self.marks, whole = await ask(lambda: (self._host.work.marks(self._name), self._host.work.overview(self._name)))
        self.wants_new = self.marks.commented_on not in (None, whole.version)
        await (self._read() if self.wants_new else self._take(whole, whole, shows_new=False))

    async def _read(self) -> None:
        since = self.marks.commented_on if self.wants_new else None
        if since is None:
            whole = await ask(self._host.work.overview, self._name, fresh=True)
            await self._take(whole, whole, shows_new=False)
            return
        try:
            whole, new = await ask(self._read_since, since)
        except CrewError:
            self.wants_new = False
            raise
        await self._take(whole, new, shows_new=True)

    def _read_since(self, since: str) -> tuple[Overview, Overview]:
        """A merge is held to the whole's version, so that must never be newer than what is on show."""
        whole = self._host.work.overview(self._name)
        for _ in range(_MOST_READINGS):
            before, new = whole, self._host.work.overview(self._name, since=since)
            whole = self._host.work.overview(self._name)
            if whole.version == before.version:
                break
        return structs.replace(before, notes=new.notes), new

    async def _take(self, whole: Overview, shown: Overview, *, shows_new: bool) -> None:
        if self.change and self.change.overview.version == shown.version:
            self.change.try_again()
        else:
            change = Change(self._node, self._host, self._name, shown, self._changed)
            number = await ask(change.number_of, self.current_file) if self.current_file else None
            self.change, self.moved_to = change, number or 0
        if self.whole and self.whole.version != whole.version and whole.listed and not shows_new:
            self._node.post_message(Flash("The work has changed, and this is how it stands now.", "aside"))
        self.whole, self.shows_new = whole, shows_new


def summary(worker: Worker, reader: Reader) -> list[Span]:
    marks = reader.marks
    parts: list[Span] = [(worker.name, "strong"), cells.state(worker), cells.work(worker)]
    if reader.shows_new:
        parts.append(("since your comments", "attention"))
    if reader.change:
        parts.append((words.extent(reader.change.overview.size), "plain"))
    if marks.comments:
        parts.append((f"✎ {len(marks.comments)} to send with B", "warn"))
    if worker.contacted:
        parts.append((f"reached {name_some(list(map(words.host_of, worker.contacted)), 4)}", "dim"))
    return [part for span in parts if span[0] for part in ((" ", "plain"), span, (" ", "plain"))]


def warnings(reader: Reader) -> str:
    whole, said = reader.whole, []
    problem = reader.problem or (reader.change.problem if reader.change else None)
    if problem and reader.change:
        said.append(f"⊘ {problem.with_fix}")
    if whole and whole.conflicts:
        said.append(f"✗ Conflicts in {name_some(whole.conflicts, 3)}. U has the worker resolve that.")
    if whole and whole.guarded:
        said.append(f"! Your own tools will run {name_some(whole.guarded, 3)}.")
    return clean("\n".join([*said, *(whole.notes if whole else [])]))


def why_empty(reader: Reader) -> str:
    if reader.change is None:
        return reader.problem.with_fix if reader.problem else "Reading the checkout…"
    if reader.shows_new:
        return "Nothing has changed since your comments. Press d for the whole change."
    return "Your branch has all of this worker's work."


def file_title(file: ChangedFile, number: int, count: int) -> str:
    return f"{number + 1:,}/{count:,} {file.path}{_HOW.get(file.how, '')}{_GROUPS[file.group]}"
