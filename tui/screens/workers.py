"""The main view: the workers above, the selected one below."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, ClassVar

from textual import events, work
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.widget import Widget
from textual.widgets import Static
from textual.worker import get_current_worker

from confine.model.status import Action, Status
from confine.model.text import clean, one_line
from tui.conversation import window
from tui.conversation.blocks import Key
from tui.look import words
from tui.screens.base import View
from tui.widgets.worker_pane import TABS, WorkerPane
from tui.widgets.worker_table import WorkerTable

if TYPE_CHECKING:
    from textual.widgets import Input

_WIDE = 150
_WELCOME = """\
[b]No workers yet.[/b]

Press [b $text-primary]n[/] to start one, or [b $text-primary]?[/] for all the keys.
[$text-muted]To look around with no account, run: crew demo[/]"""


class WorkersView(View, inherit_bindings=False):
    AUTO_FOCUS = "WorkerTable"
    SEARCH_HINT = "Search this worker's output. Enter finds the next one up."
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("a", "answer", "answer", tooltip="Answer a waiting request or question"),
        Binding("n", "new", "new", tooltip="Start a new worker"),
        Binding("s", "steer('resume')", "start", tooltip="Start or resume this worker"),
        Binding("m", "steer('send')", "message", tooltip="Send this worker a message"),
        Binding("x", "steer('kill')", "kill", tooltip="Kill this worker"),
        Binding("f", "app.open('flags')", "flags", tooltip="Review blocked attempts"),
        Binding("r", "app.open('refusals')", "refusals", tooltip="Review refusals"),
        Binding("i", "steer('interrupt')", "interrupt", tooltip="Interrupt this worker's turn"),
        Binding("M", "steer('land')", "merge", tooltip="Merge this worker's checkout"),
        Binding("U", "steer('update')", "update", show=False, tooltip="Bring your branch into its checkout"),
        Binding("slash", "search", "search", tooltip="Search the output"),
        Binding("e", "expand", "expand", tooltip="Expand or collapse every tool call"),
        Binding("p", "app.open('projects')", "projects", tooltip="See the conversations in the projects folder"),
        Binding("w", "app.open('activity')", "whole crew", tooltip="See the whole crew's activity"),
        Binding("D", "steer('remove')", "remove", tooltip="Remove this worker from the list"),
        Binding("c", "copy", "copy", tooltip="Copy the selection, the picked block or the last answer"),
        Binding("C", "copy_session", show=False, tooltip="Copy the session id"),
        Binding("F", "follow", show=False, tooltip="Follow the end of the output"),
        Binding("left_square_bracket", "pick(-1)", show=False, tooltip="Pick the previous tool call"),
        Binding("right_square_bracket", "pick(1)", show=False, tooltip="Pick the next tool call"),
        *(Binding(str(n), f"tab('{tab}')", show=False, tooltip=f"Show the {tab} tab") for n, tab in enumerate(TABS, 1)),
        Binding("tab,shift+tab", "switch", show=False, tooltip="Move between the list and the output"),
        Binding("escape", "back", show=False),
    ]

    def body(self) -> Iterable[Widget]:
        self.table = WorkerTable()
        self.pane = WorkerPane(self.host)
        self._banner = Static(id="banner")
        self._ask = Static(id="ask")
        self._asking = ""
        self._match: Key | None = None
        return [self._banner, self.table, self.pane, self._ask, Static(_WELCOME, id="welcome")]

    def on_mount(self) -> None:
        self.update_body()

    def on_resize(self, event: events.Resize) -> None:
        self.set_class(event.size.width >= _WIDE, "-wide")
        self.call_after_refresh(self.update)

    @property
    def status(self) -> Status | None:
        worker = self.table.current
        return worker.status if worker else None

    def update_body(self) -> None:
        workers = self.board.workers
        if self.has_class("-empty") == bool(workers):
            self.set_class(not workers, "-empty")
            self.call_after_refresh(self.table.focus)
        self.table.show_workers(workers.values())
        self._show_selected()

    def on_journals_grew(self) -> None:
        self.pane.output.poll()
        self.pane.update_position()

    def on_table_moved(self) -> None:
        self._match = None
        self._show_selected()
        self.update_keys()

    def on_table_chosen(self) -> None:
        self.pane.active.focus()

    def _show_selected(self) -> None:
        status = self.status
        self.pane.show(status)
        asking = one_line(f"◆ Press a to answer: {words.doing(status)}", 400) if status and status.asks else ""
        if asking != self._asking:
            self._asking = asking
            self._ask.update(Content(asking))
            self._ask.display = bool(asking)

    def show_banner(self, text: str) -> None:
        self._banner.update(Content(clean(text)))
        self._banner.display = bool(text)

    def go_to(self, name: str, offset: int | None = None) -> None:
        self.table.show_workers(self.board.workers.values())
        self.table.select(name)
        self._show_selected()
        if offset is not None:
            self.pane.open_tab("Output")
            self.pane.output.reveal((offset, 0))

    def _latest_status(self) -> Status | None:
        """The selected worker's. The table may be a moment behind it."""
        worker = self.board.workers.get(self.status.name) if self.status else None
        return worker.status if worker else None

    def _to_answer(self) -> Status | None:
        """The selected worker if it waits for an answer, or else the first that does."""
        candidates = (self._latest_status(), *self.board.statuses)
        return next((status for status in candidates if status and "answer" in status.actions), None)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "answer":
            return self._to_answer() is not None
        if action == "steer":
            status = self._latest_status()
            return status is not None and parameters[0] in status.actions
        return self.status is not None or action in ("new", "back", "switch")

    def action_new(self) -> None:
        self.steering.new()

    def action_answer(self) -> None:
        status = self._to_answer()
        if status:
            self.go_to(status.name)
            self.steering.answer(status)

    def action_steer(self, action: Action) -> None:
        steering = self.steering
        handlers = {
            "resume": steering.resume,
            "send": steering.send,
            "interrupt": steering.interrupt,
            "kill": steering.kill,
            "remove": steering.remove,
            "land": steering.land,
            "update": steering.update,
        }
        status = self._latest_status()
        if status:
            handlers[action](status)

    def action_tab(self, name: str) -> None:
        self.pane.open_tab(name)

    def action_switch(self) -> None:
        (self.pane.active if self.table.has_focus else self.table).focus()

    def action_follow(self) -> None:
        self.pane.output.action_bottom()

    def action_expand(self) -> None:
        self.pane.output.toggle_all()

    def action_pick(self, direction: int) -> None:
        self.pane.open_tab("Output")
        self.pane.output.focus()
        self.pane.output.pick_call(direction)

    def action_copy(self) -> None:
        self._copy(self.get_selected_text() or self.pane.output.text_to_copy())

    def action_copy_session(self) -> None:
        self._copy(self.status.session_id if self.status else None)

    def _copy(self, text: str | None) -> None:
        if not text:
            self.flash("There is nothing to copy.")
            return
        text = clean(text)
        self.app.copy_to_clipboard(text)
        self.flash(f"Copied {words.plural(len(text), 'character')}.")

    async def action_back(self) -> None:
        self.pane.output.sought = ""
        self.pane.output.refresh()
        if await self.close_search():
            self.pane.active.focus()
        else:
            self.table.focus()

    def on_input_changed(self) -> None:
        self._match = None

    def on_input_submitted(self, event: "Input.Submitted") -> None:
        opened = self.pane.output.window
        if event.value and opened:
            self._search(opened.name, event.value)

    @work(thread=True, exclusive=True)
    def _search(self, name: str, text: str) -> None:
        worker = get_current_worker()
        found = window.search(self.host, name, text, self._match, lambda: worker.is_cancelled)
        if not worker.is_cancelled:
            self.app.call_from_thread(self._show_match, name, text, found)

    def _show_match(self, name: str, text: str, found: Key | None) -> None:
        output = self.pane.output
        if found is None:
            self.flash("No earlier match. Enter starts again from the end." if self._match else "No match.")
        elif output.window and output.window.name == name:
            self.pane.open_tab("Output")
            output.sought = text
            output.reveal(found)
        self._match = found
