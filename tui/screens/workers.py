"""The main view: the workers above, the selected one below."""

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from textual import events
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.widget import Widget
from textual.widgets import Static

from confine.model import actions
from confine.model.shown import Worker
from confine.model.text import clean, one_line
from tui.asking import ask_then
from tui.conversation import window
from tui.conversation.blocks import Key
from tui.look import words
from tui.screens.acting import Acting
from tui.widgets.worker_pane import TABS, WorkerPane
from tui.widgets.worker_table import WorkerTable

if TYPE_CHECKING:
    from textual.widgets import Input

_WIDE = 150
_WELCOME = """\
[b]No workers yet.[/b]

Press [b $text-primary]n[/] to start one, or [b $text-primary]?[/] for all the keys.
[$text-muted]To look around with no account, run: crew demo[/]"""


class WorkersView(Acting, inherit_bindings=False):
    AUTO_FOCUS = "WorkerTable"
    SEARCH_HINT = "Search this tab. Enter finds the next match."
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("a", "answer", "answer", tooltip="Answer a waiting request or question"),
        Binding("N", "next", "next", tooltip="Go to the next worker that needs you"),
        Binding("n", "new", "new", tooltip="Start a new worker"),
        Binding("B", "steer('send_back')", "send back", tooltip="Send back what keeps its work from landing"),
        Binding("E", "steer('feedback')", "feedback", tooltip="Send it its pull request's failed CI and comments"),
        Binding("R", "steer('review')", "review", tooltip="Review this worker's change"),
        Binding("equals_sign", "steer('compare')", "compare", tooltip="Compare the copies of this worker"),
        Binding("s", "steer('resume')", "start", tooltip="Start or resume this worker"),
        Binding("m", "steer('send')", "message", tooltip="Send this worker a message"),
        Binding("x", "steer('kill')", "kill", tooltip="Kill this worker"),
        Binding("f", "app.open('flags')", "flags", tooltip="Review blocked attempts"),
        Binding("A", "steer('attach')", "attach", tooltip="Take over, in the agent's own interface"),
        Binding("T", "app.open('tiles')", "tiles", tooltip="Watch several workers at once"),
        Binding("i", "steer('interrupt')", "interrupt", tooltip="Interrupt this worker's turn"),
        Binding("M", "steer('land')", "merge", tooltip="Merge this worker's checkout"),
        Binding(
            "L", "land_all", show=False, tooltip="Merge all that are ready in its repository, each on a passing check"
        ),
        Binding("V", "steer('check')", show=False, tooltip="Run its checks again, on what would land"),
        Binding("u", "undo", show=False, tooltip="Take back the last landing in its repository"),
        Binding("U", "steer('update')", "update", show=False, tooltip="Bring your branch into its checkout"),
        Binding("P", "steer('pull_request')", "PR", show=False, tooltip="Open or update its pull request"),
        Binding("exclamation_mark", "steer('shell')", "shell", tooltip="Open a confined shell in its folder"),
        Binding("o", "steer('edit')", show=False, tooltip="Open its folder in your editor"),
        Binding("O", "steer('browse')", "open", tooltip="Open its server in your browser"),
        Binding("S", "steer('run')", show=False, tooltip="Start or stop the project's run line in its folder"),
        Binding("dollar_sign", "steer('cap')", show=False, tooltip="Change its cost and time caps"),
        Binding("H", "steer('turns')", show=False, tooltip="See its turns, and rewind or fork from one"),
        Binding("l", "filter", "filter", tooltip="Filter the list"),
        Binding("b", "group", show=False, tooltip="Group the list by repository, or by lead"),
        Binding("r", "app.open('refusals')", "refusals", tooltip="Review refusals"),
        Binding("slash", "search", "search", tooltip="Search the tab that is showing"),
        Binding("e", "expand", "expand", tooltip="Expand or collapse every tool call"),
        Binding("p", "app.open('projects')", "projects", tooltip="See the conversations in the projects folder"),
        Binding("w", "app.open('activity')", "whole crew", tooltip="See the whole crew's activity"),
        Binding("D", "steer('remove')", "remove", tooltip="Remove this worker from the list"),
        Binding("Z", "app.open('archive')", show=False, tooltip="See the removed workers, and restore one"),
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
        self.set_class(self.app.size.width >= _WIDE, "-wide")  # now, so that no widget is styled twice
        self.table = WorkerTable(lambda path: self.board.machine.abbreviate(path))
        self.table.by_repository = self.board.preferences.get("grouping") == "repository"
        self.pane = WorkerPane(self.board)
        self._banner = Static(id="banner")
        self._notice = self._in_banner = ""
        self._ask = Static(id="ask")
        self._asking = ""
        self._match: Key | None = None
        self._searches = 0
        self._is_filtering = False
        return [self._banner, self.table, self.pane, self._ask, Static(_WELCOME, id="welcome")]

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
        self._update_banner()
        self.table.show_workers(workers)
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
        self._attention.showing(self.table.current)
        self.pane.show(worker)
        asking = one_line(f"◆ Press a to answer: {words.doing(worker)}", 400) if worker and worker.asks else ""
        if asking != self._asking:
            self._asking = asking
            self._ask.update(Content(asking))
            self._ask.display = bool(asking)

    def show_banner(self, text: str) -> None:
        self._notice = text
        self._update_banner()

    def _update_banner(self) -> None:
        lost = [f"⊘ {host.problem}" for host in self.board.hosts.values() if host.state == "lost"]
        text = "\n".join(filter(None, (self._notice, *lost[:2])))
        if text != self._in_banner:
            self._in_banner = text
            self._banner.update(Content(clean(text)))
            self._banner.display = bool(text)

    def go_to(self, name: str, offset: int | None = None) -> None:
        self.table.show_workers(self.board.workers)
        self.table.select(name)
        if self.selected_name != name and self.table.wanted:
            self.table.wanted = ""
            self.call_later(self.close_search)
            self.table.show_workers(self.board.workers)
            self.table.select(name)
        self._show_selected()
        if offset is not None:
            self.pane.open_tab("Output")
            self.pane.output.reveal((offset, 0))

    def _to_answer(self) -> Worker | None:
        """The selected worker if it waits for an answer, or else the first that does."""
        candidates = (self.selected, *self.board.everyone)
        return next((worker for worker in candidates if worker and actions.applies("answer", worker)), None)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "answer":
            return self._to_answer() is not None
        if action == "next":
            return self._attention.is_needed
        if action == "steer":
            return super().check_action(action, parameters)
        return self.selected is not None or action in ("new", "back", "switch", "filter", "undo")

    def why_not(self, action: str, parameters: tuple[object, ...]) -> str:
        reasons = {"answer": "No worker is waiting for an answer.", "next": "No worker needs you."}
        return reasons.get(action) or super().why_not(action, parameters)

    def action_land_all(self) -> None:
        self.steering.landings.land_all(self.selected.repository if self.selected else None)

    def action_undo(self) -> None:
        self.steering.landings.undo((self.selected and self.selected.repository) or self.steering.folder)

    def action_next(self) -> None:
        need = self._attention.next_need()
        if need:
            self.go_to(need.name)
            self.flash(need.text)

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

    def action_answer(self) -> None:
        worker = self._to_answer()
        if worker:
            self.go_to(worker.name)
            self.steering.answer(worker)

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

    async def action_back(self) -> None:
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
