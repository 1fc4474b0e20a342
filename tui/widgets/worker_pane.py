"""Everything about the selected worker, in tabs."""

import time
from functools import partial
from typing import NamedTuple

from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.content import Content

from confine.model.profile import Profile
from confine.model.status import Status
from confine.model.text import one_line
from tui.asking import Answers
from tui.board import Board
from tui.conversation.blocks import Block, fact_blocks
from tui.conversation.window import Window
from tui.look import words
from tui.look.tones import Span
from tui.widgets import pages
from tui.widgets.bars import Tabs
from tui.widgets.output import Output
from tui.widgets.pager import Pager

TABS = ["Output", "Details", "Profile", "Changes"]
_MEASURE_SECONDS = 3
_REREAD_SECONDS = 10
_MOST_PATCH_LINES = 20_000


class _Launch(NamedTuple):
    profile: Profile | None
    modes: dict[str, int]


class WorkerPane(Vertical):
    def __init__(self, board: Board) -> None:
        super().__init__()
        self.output = Output()
        self._board = board
        self._host = board.host
        self._status: Status | None = None
        self._tabs = Tabs(TABS)
        self._page = Pager(id="page")
        self._beside = Pager(id="beside")
        self._beside.can_focus = False
        self._launches: Answers[_Launch] = Answers(self, self._fill, keep=64)
        self._uses: Answers[list[tuple[str, str]]] = Answers(self, self._fill)
        self._changes: Answers[list[Block]] = Answers(self, self._fill, keep=1)
        self._openings = 0

    def compose(self) -> ComposeResult:
        yield self._tabs
        yield Horizontal(self.output, self._page, self._beside)

    @property
    def active(self) -> Pager:
        return self.output if self._tabs.active == "Output" else self._page

    def show(self, status: Status | None) -> None:
        before, self._status = self._status, status
        another = (before and _identity(before)) != (status and _identity(status))
        if another or (before and status and before.folder != status.folder):
            page = self._board.first_pages.get(status.name) if status else None
            self._board.first_pages = {}
            self.output.open(Window(self._host, status.name, status.folder, page) if status else None)
        elif before and status and (before.newest_flag, before.asks) != (status.newest_flag, status.asks):
            self.output.poll_at_once()
        session = f" · {one_line(status.session_id, 60)}" if status and status.session_id else ""
        title = Content(f"{status.name}{session}" if status else "")
        if (self.border_title or "") != title.markup:
            self.border_title = title
        self._fill(from_top=another)
        self.update_position()

    def open_tab(self, name: str) -> None:
        had_focus, self._tabs.active = self.active.has_focus, name
        self._openings += 1
        self.set_class(name != "Output", "-paging")
        self._fill(from_top=True)
        self.update_position()
        if had_focus:
            self.active.focus()

    def clear_search(self) -> None:
        for pager in (self.output, self._page):
            pager.sought = ""
            pager.refresh()

    def on_output_scrolled(self) -> None:
        self.update_position()

    def update_position(self) -> None:
        aside: list[Span] = []
        if self.active is self.output and self.output.top is not None:
            new = self.output.new_lines
            aside = [(f"↓ {words.plural(new, 'new line')}" if new else "paused", "warn"), (" · F follows", "dim")]
        self._tabs.aside = aside
        self._tabs.update()

    def _fill(self, *, from_top: bool = False) -> None:
        status = self._status
        if status is None:
            self._page.show([])
            self._beside.show([])
        elif self._tabs.active != "Output":
            page = {"Details": self._details, "Profile": self._rules, "Changes": self._patches}[self._tabs.active]
            self._page.show(page(status), from_top=from_top)
        elif self.screen.has_class("-wide"):
            self._beside.show(self._as_blocks(self._facts(status)))

    def _launch(self, status: Status) -> _Launch | None:
        def read() -> _Launch:
            holder = self._host.holder_of(status.name)
            return _Launch(holder.profile(status.name), holder.modes(status.prepared_folders))

        version = status.state, status.runs, status.prepared_folders, status.stale_since
        return self._launches.get(_identity(status), read, version)

    def _facts(self, status: Status) -> list[tuple[str, str]]:
        launch = self._launch(status)
        return words.facts(status, launch.profile, launch.modes) if launch else words.facts(status, None, None)

    def _as_blocks(self, facts: list[tuple[str, str]]) -> list[Block]:
        home = self._board.machine.home + "/"
        return fact_blocks([(label, value.replace(home, "~/")) for label, value in facts])

    def _details(self, status: Status) -> list[Block]:
        def measure() -> list[tuple[str, str]]:
            return pages.use_facts(self._host.use(status.name), self._host.run_output(status.name))

        moment = time.monotonic() // _MEASURE_SECONDS if status.is_live or status.serving else self._openings
        use = self._uses.get(_identity(status), measure, moment) or []
        return self._as_blocks([*self._facts(status), *use, *pages.guarantee_facts(status)])

    def _rules(self, status: Status) -> list[Block]:
        launch, problem = self._launch(status), self._launches.problem(_identity(status))
        if launch is None:
            return pages.saying(problem.with_fix if problem else "Reading its profile…")
        return pages.rules(launch.profile, self._board.machine)

    def _patches(self, status: Status) -> list[Block]:
        moment = time.monotonic() // _REREAD_SECONDS if status.is_busy else None
        version = (status.state, status.work, status.size, status.finished, moment, self._openings)
        blocks = self._changes.get(_identity(status), partial(self._read_changes, status), version)
        problem = self._changes.problem(_identity(status))
        return blocks or pages.saying(problem.with_fix if problem else "Reading the checkout…")

    def _read_changes(self, status: Status) -> list[Block]:
        """A large change is only listed here. The review reads it a page at a time."""
        found = self._host.changes(status.name, with_patches=False)
        is_small = sum(file.added + file.removed for file in found.files) <= _MOST_PATCH_LINES
        if is_small:
            found = self._host.changes(status.name)
        return pages.changes(found, can_land="land" in status.actions, with_patches=is_small)


def _identity(status: Status) -> tuple[str, float]:
    """A name may be used again."""
    return status.name, status.created
