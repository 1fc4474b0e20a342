"""The main view: the workers above, the selected one below."""

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from textual import events
from textual.binding import Binding, BindingType
from textual.widget import Widget

from confine.model.errors import CrewError
from confine.model.text import clean, one_line
from tui.asking import ask_then
from tui.conversation import window
from tui.conversation.blocks import Key
from tui.look import keys, words
from tui.screens.acting import STEERING, Acting
from tui.screens.base import ANYWHERE
from tui.widgets.pager import Pager
from tui.widgets.worker_pane import TABS, WorkerPane
from tui.widgets.worker_table import WorkerTable

if TYPE_CHECKING:
    from textual.widgets import Input

_WIDE = 150
_WELCOME = """\
No workers yet.

Press n to start one, or ? for all the keys.
To look around with no account, run: crew demo"""
_KEYS = {
    "n": "new", "L": "land_all", "u": "undo", "l": "filter", "ctrl+g": "group", "/": "search", "e": "expand",
    "C": "copy", "I": "copy_session", "F": "follow", "[": "pick(-1)", "]": "pick(1)", "tab": "switch",
    "v": "toggle_read", "*": "read_all", "-": "put_off", "T": "app.open('tiles')", "r": "app.open('refusals')",
    "p": "app.open('projects')", "Z": "app.open('archive')", "K": "app.open('allowances')",
    **{str(number): f"tab('{tab}')" for number, tab in enumerate(TABS, 1)},
}  # fmt: skip
_OF_A_WORKER = (
    "toggle_read",
    "put_off",
    "land_all",
    "search",
    "expand",
    "copy",
    "copy_session",
    "follow",
    "pick",
    "tab",
)


class WorkersView(Acting, inherit_bindings=False):
    AUTO_FOCUS = "WorkerTable"
    SEARCH_HINT = "Search this tab. Enter finds the next match."
    BINDINGS: ClassVar[list[BindingType]] = [
        *keys.bindings(ANYWHERE | STEERING | _KEYS, "a N W n m B E R = s i x f w M O H A T / e D"),
        Binding("shift+tab", "switch", show=False),
    ]

    def body(self) -> Iterable[Widget]:
        self.set_class(self.app.size.width >= _WIDE, "-wide")  # now, so that no widget is styled twice
        self.table = WorkerTable(self.board)
        self.pane = WorkerPane(self.board)
        self._problem: CrewError | None = None
        self._hint = ""
        self._match: Key | None = None
        self._searches = 0
        self._is_filtering = False
        return [self.table, self.pane]

    @property
    def reading(self) -> Pager:
        return self.pane.active

    def on_mount(self) -> None:
        self.update_body()

    def on_resize(self, event: events.Resize) -> None:
        self.set_class(event.size.width >= _WIDE, "-wide")
        self.call_after_refresh(self.update)

    @property
    def selected_name(self) -> str | None:
        return self.table.current.name if self.table.current else None

    def update_body(self) -> None:
        workers = self.board.workers
        if self.has_class("-empty") == bool(workers):
            self.set_class(not workers, "-empty")
            self.call_after_refresh(self.table.focus)
        lost = [host.problem for host in self.board.hosts.values() if host.state == "lost"]
        problems = [f"{self._problem.reason} Fix: {self._problem.fix}"] if self._problem else []
        self.show_line("banner", "\n".join(f"⊘ {problem}" for problem in (*problems, *lost[:2])), self.table)
        self.show_line("hint", self._hint, self.table)
        self.show_line("welcome", "" if workers else _WELCOME, self.table)
        self.table.show_workers()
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
        worker = self.selected
        self.attention.showing(self.table.current)
        self.pane.show(worker, is_writing=self._reply is not None)
        key = "Esc, then a" if self.is_typing else "a"
        asking = one_line(f"◆ Press {key} to answer: {words.doing(worker)}", 400) if worker and worker.asks else ""
        self.show_line("ask", asking, self._keys)

    def show_problem(self, problem: CrewError) -> None:
        self._problem = problem
        self.update()

    def show_hint(self, text: str) -> None:
        self._hint = text
        self.update()

    def action_set_up(self) -> None:
        """What the screen has asked for comes before the selected worker's project."""
        fixes = [self._problem.fix if self._problem else "", *(host.problem for host in self.board.hosts.values())]
        if path := next(filter(None, map(words.file_to_accept, fixes)), ""):
            self.steering.accept(path)
            self._problem = None
        else:
            self.steering.set_up(None if self._hint else self.selected)
            self._hint = ""

    def go_to(self, name: str, offset: int | None = None) -> None:
        self.table.show_workers()
        self.table.select(name)
        if self.selected_name != name and self.table.wanted:
            self.table.wanted = ""
            self.call_later(self.close_search)
            self.table.show_workers()
            self.table.select(name)
        self._show_selected()
        if offset is not None:
            self.pane.open_tab("Output")
            self.pane.output.reveal((offset, 0))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return self.selected is not None if action in _OF_A_WORKER else super().check_action(action, parameters)

    def action_toggle_read(self) -> None:
        if (worker := self.selected) and worker.finished:
            self.flash(f"Marked {worker.name} as {'not seen' if self.attention.toggle_read(worker) else 'seen'}.")
        elif worker:
            self.flash(f"{worker.name} has not finished, so there is nothing to mark.")

    def action_read_all(self) -> None:
        for worker in self.board.everyone:
            if worker.unread:
                self.attention.mark(worker, is_read=True)

    def action_put_off(self) -> None:
        if worker := self.selected:
            is_off = self.attention.toggle_put_off(worker)
            self.flash(f"N passes over {worker.name} until it has news." if is_off else f"{worker.name} is back.")
            self.update()

    def action_land_all(self) -> None:
        self.steering.landings.land_all(self.selected.repository if self.selected else None)

    def action_undo(self) -> None:
        self.steering.landings.undo((self.selected and self.selected.repository) or self.steering.folder)

    def action_group(self) -> None:
        self.table.by_repository = not self.table.by_repository
        self.steering.remember("grouping", "repository" if self.table.by_repository else "lead")
        self.update()

    async def action_filter(self) -> None:
        await self._open_box(is_filtering=True)

    async def action_search(self) -> None:
        await self._open_box(is_filtering=False)

    async def _open_box(self, *, is_filtering: bool) -> None:
        if is_filtering != self._is_filtering:
            self.table.wanted = ""  # a filter lasts only while its box shows
            await self.close_search()
        self._is_filtering = is_filtering
        if is_filtering:
            await self.open_search("Filter by name, state, repository or task. Esc clears.", self.table.wanted)
        else:
            await self.open_search(self.SEARCH_HINT)

    def action_new(self) -> None:
        self.steering.new()

    def action_tab(self, name: str) -> None:
        self.pane.open_tab(name)

    def action_switch(self) -> None:
        (self.pane.active if self.table.has_focus else self.table).focus()

    def action_follow(self) -> None:
        self.pane.output.action_bottom()

    def action_expand(self) -> None:
        self.pane.show_more()

    def action_pick(self, direction: int) -> None:
        self.pane.open_tab("Output")
        self.pane.output.focus()
        self.pane.output.pick_call(direction)

    def action_copy(self) -> None:
        selected = self.get_selected_text()
        if selected:
            self._copy(selected)
        else:
            self.pane.output.copy(self._copy)

    def action_copy_session(self) -> None:
        self._copy(self.selected.session_id if self.selected else None)

    def _copy(self, text: str | None) -> None:
        if not text:
            self.flash("There is nothing to copy.")
            return
        text = clean(text)
        self.app.copy_to_clipboard(text)
        self.flash(f"Copied {words.plural(len(text), 'character')}.")

    def action_send_reply(self) -> None:
        super().action_send_reply()
        self.pane.open_tab("Output")
        self.action_follow()

    async def action_back(self) -> None:
        await self.action_close_reply()
        self.pane.clear_search()
        was_searching = await self.close_search() and not self._is_filtering
        if was_searching:
            self.pane.active.focus()
        else:
            self.table.wanted = ""
            self.table.focus()
            self.update()

    def on_input_changed(self, event: "Input.Changed") -> None:
        self._match = None
        if self._is_filtering and event.input is self.search_box:
            self.table.wanted = event.value
            self.update()

    def on_input_submitted(self, event: "Input.Submitted") -> None:
        opened, page = self.pane.output.window, self.pane.active
        if self._is_filtering:
            self.table.focus()
        elif event.value and page is not self.pane.output:
            if not page.find_next(event.value):
                self.flash("No match.")
        elif event.value and opened:
            self._search(opened.name, event.value)

    def _search(self, name: str, text: str) -> None:
        self._searches += 1
        number = self._searches

        def is_cancelled() -> bool:
            return number != self._searches

        def show(found: Key | None) -> None:
            if not is_cancelled():
                self._show_match(name, text, found)

        ask_then(self, partial(window.search, self.host, name, text, self._match, is_cancelled), show)

    def _show_match(self, name: str, text: str, found: Key | None) -> None:
        output = self.pane.output
        if found is None:
            self.flash("No earlier match. Enter starts again from the end." if self._match else "No match.")
        elif output.window and output.window.name == name:
            self.pane.open_tab("Output")
            output.sought = text
            output.reveal(found)
        self._match = found
