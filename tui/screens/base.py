"""The frame that every view shares: the summary, a line for results, a search box and the keys."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, ClassVar, Generic, TypeVar, cast

from msgspec import Struct
from textual import actions, events
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.content import Content
from textual.screen import Screen
from textual.timer import Timer
from textual.widget import Widget
from textual.widgets import Static

from confine.model import actions as worker_actions
from confine.model.shown import Worker
from confine.model.text import clean, one_line
from tui.board import Board
from tui.conversation.blocks import Block, fact_blocks
from tui.look import keys
from tui.messages import FlashKind, GoTo
from tui.screens.attention import Attention
from tui.screens.steering import Steering
from tui.widgets.bars import Keys, Summary
from tui.widgets.pager import Pager
from tui.widgets.table import Table

if TYPE_CHECKING:
    from textual.widgets import Input

_ACTIONS_OF_COMMANDS: dict[str | None, str] = {
    "update": "update", "send": "send", "resume": "resume", "cap": "cap", "kill": "kill", "branch": "branch",
    "diff": "review", "retry": "send_back", "check": "check",
}  # fmt: skip
ANYWHERE = {"escape": "back", "N": "next", "a": "answer", "f": "app.open('flags')", "w": "app.open('summary')"}
LISTING = ANYWHERE | {"/": "search"}
"""Each view lists all of its keys, so that it decides their order in the bottom line."""
Row = TypeVar("Row")


class Desk(Struct, frozen=True):
    """What every view works with."""

    board: Board
    steering: Steering
    attention: Attention
    notice: str
    """Stays on every screen."""


class View(Screen[None]):
    SEARCH_HINT = "Filter"

    def __init__(self, desk: Desk) -> None:
        super().__init__()
        self.board = desk.board
        self.host = desk.board.host
        self.steering = desk.steering
        self._notice = desk.notice
        self.attention = desk.attention
        self._lines: dict[str, Static] = {}
        self._flash_timer: Timer | None = None
        self._keys = Keys()
        self.search_box: Input | None = None

    def compose(self) -> ComposeResult:
        self._summary = Summary(self.board)
        yield self._summary
        if self._notice:
            yield Static(Content(self._notice), id="notice")
        yield from self.body()
        yield self._keys

    def body(self) -> Iterable[Widget]:
        raise NotImplementedError

    def update_body(self) -> None:
        raise NotImplementedError

    def on_journals_grew(self) -> None:
        """Called far more often than `update`."""

    def update(self) -> None:
        if self.is_mounted and self.app.is_running and self in self.app.screen_stack:  # an answer may outlast its view
            self.update_body()
            self._summary.update()
            self.update_keys()

    def show_line(self, id: str, text: str, before: Widget) -> Static | None:
        """A line that is there only while it has a text. It is mounted when it first has one."""
        line, content = self._lines.get(id), Content(clean(text))
        if line is None and text:
            line = self._lines[id] = Static(content, id=id)
            self.mount(line, before=before)
        elif line and line.content != content:
            line.update(content)
            line.display = bool(text)
        return line

    @property
    def is_typing(self) -> bool:
        return self.focused is not None and self.focused.check_consume_key("a", "a")

    @property
    def selected(self) -> Worker | None:
        return None

    def _to_answer(self) -> Worker | None:
        """The selected worker if it waits for an answer, or else the first that does."""
        candidates = (self.selected, *self.board.everyone)
        return next((worker for worker in candidates if worker and worker_actions.applies("answer", worker)), None)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "answer":
            return self._to_answer() is not None
        if action == "next":
            return self.attention.is_needed
        return True

    def action_answer(self) -> None:
        if worker := self._to_answer():
            self.app.post_message(GoTo(worker.name))
            self.steering.answer(worker)

    def action_next(self) -> None:
        if need := self.attention.next_need():
            home = cast(View, self.app.screen_stack[0])
            home.pop_until_active()
            self.app.post_message(GoTo(need.name))
            home.flash(need.text)

    def update_keys(self) -> None:
        self._keys.update()

    def on_screen_resume(self) -> None:
        self.on_journals_grew()
        self.update()

    def on_descendant_focus(self, event: events.DescendantFocus) -> None:
        self.update_keys()

    def on_key(self, event: events.Key) -> None:
        """A key that does not apply now is left out of the bottom line, and says why if it is pressed."""
        if self.is_typing or event.key in self.active_bindings:
            return
        bindings = self._bindings.key_to_bindings.get(event.key, ())
        for binding in bindings:
            _, action, parameters = actions.parse(binding.action)
            if self.check_action(action, parameters) is False:
                self.flash(self.why_not(action, parameters))
        if event.is_printable and not bindings:
            self.flash(f"{event.character if event.key != 'space' else 'Space'} does nothing here. ? lists the keys.")

    def why_not(self, action: str, parameters: tuple[object, ...]) -> str:
        reasons = {"answer": "No worker is waiting for an answer.", "next": "No worker needs you."}
        return reasons.get(action, "There is no row for that key to act on.")

    def flash(self, text: str, kind: FlashKind = "plain", command: str | None = None) -> None:
        """Say what came of an action."""
        if kind == "aside" and self._flash_timer:
            return
        if self._flash_timer:
            self._flash_timer.stop()
        here = " (here: ,)" if "crew accept " in text and kind == "error" else self._key_for(command)
        if line := self.show_line("flash", text[:1000] + here, self._keys):
            line.set_classes(f"-{kind}")
        self._flash_timer = self.set_timer(12 if kind == "error" else 5, partial(self.flash, "")) if text else None

    def _key_for(self, command: str | None) -> str:
        """A host's fixes name commands. Where this view has a key for the same, it is named too."""
        for key, binding in self._bindings if command in _ACTIONS_OF_COMMANDS else ():
            if binding.action == f"steer('{_ACTIONS_OF_COMMANDS[command]}')":
                return f" (here: {self.app.get_key_display(binding.with_key(key))})"
        return ""

    async def action_search(self) -> None:
        await self.open_search(self.SEARCH_HINT)

    async def open_search(self, hint: str, text: str = "") -> None:
        from textual.widgets import Input

        if self.search_box is None:
            self.search_box = Input(text, placeholder=hint, compact=True, id="search")
            await self.mount(self.search_box, before=self._keys)
        self.set_focus(self.search_box)

    async def close_search(self) -> bool:
        box, self.search_box = self.search_box, None
        if box:
            await box.remove()
            self.update()
        return box is not None

    async def action_back(self) -> None:
        if not await self.close_search():
            self.leave()

    def leave(self) -> None:
        if self.app.screen is self:  # Textual would close whichever screen is on top
            self.dismiss()


class Listing(View, Generic[Row]):
    """A view that is a table, with the detail of its current row below."""

    AUTO_FOCUS = "Table"
    CSS_PATH = "../look/listing.tcss"
    BINDINGS: ClassVar[list[BindingType]] = keys.bindings(LISTING, "a N / escape")

    def make_table(self) -> Table[Row]:
        raise NotImplementedError

    def rows(self) -> tuple[str, Sequence[Row]]:
        """The view's title, and its rows."""
        raise NotImplementedError

    def facts(self, row: Row) -> list[tuple[str, str]]:
        raise NotImplementedError

    def detail(self, row: Row) -> Sequence[Block]:
        return fact_blocks([fact for fact in self.facts(row) if fact[1]])

    def searchable(self, row: Row) -> str:
        return " ".join(column.cell(row)[0] for column in self.table.columns)

    @property
    def wanted(self) -> str:
        return self.search_box.value.casefold() if self.search_box else ""

    def matching(self, rows: Sequence[Row]) -> tuple[Sequence[Row], int]:
        """The rows that pass the filter, and how many things they stand for."""
        found = list(filter(self.passes, rows)) if self.wanted else rows
        return found, len(found)

    def passes(self, row: Row) -> bool:
        return self.wanted in self.searchable(row).casefold()

    def body(self) -> Iterable[Widget]:
        self.table = self.make_table()
        self._detail = Pager(id="detail")
        return [self.table, self._detail]

    def update_body(self) -> None:
        title, rows = self.rows()
        rows, count = self.matching(rows)
        heading = Content(one_line(f"{title} ({count:,})"))
        if self.table.border_title != heading.markup:
            self.table.border_title = heading
        self.table.show(rows)
        self._show_detail(from_top=False)

    def on_table_moved(self) -> None:
        self._show_detail(from_top=True)
        self.update_keys()

    def _show_detail(self, *, from_top: bool) -> None:
        row = self.table.current
        self._detail.show([] if row is None else self.detail(row), from_top=from_top)

    def on_input_changed(self) -> None:
        self.update()

    def on_input_submitted(self) -> None:
        self.table.focus()

    def leave_for(self, name: str, offset: int | None = None) -> None:
        self.app.post_message(GoTo(name, offset))
        self.leave()
