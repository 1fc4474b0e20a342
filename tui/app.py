"""The dashboard. It holds no worker's state: it shows what a host says, and passes on what a person asks."""

import os
import sys
from collections import deque
from collections.abc import Iterable
from functools import partial
from typing import Any, ClassVar

from rich.console import RenderableType
from textual import events
from textual.app import App, SystemCommand
from textual.binding import Binding, BindingType
from textual.driver import Driver
from textual.geometry import Size
from textual.message import Message
from textual.screen import Screen
from textual.theme import Theme

from confine.host.host import Host
from confine.model.errors import CrewError
from tui import drafts
from tui.asking import ask, begin
from tui.board import Board, Change
from tui.input_queue import InputQueue
from tui.look import keys, needs, words
from tui.look.styles import Look
from tui.messages import Flash, GoTo, HandOver, HoldKeys, OpenReview
from tui.screens import views
from tui.screens.attention import Attention
from tui.screens.base import Desk, View
from tui.screens.steering import Steering
from tui.screens.workers import WorkersView
from tui.terminal import Notifier

_TICK = 1.0
_LEAST_SIZE = Size(32, 8)
"""Textual's widgets raise when they have no room. So a smaller terminal shows a corner of this much."""


class TerminalApp(App[None]):
    """Outlasts any byte and any size, ends with its terminal, and never passes a crash off as a success."""

    def get_driver_class(self) -> type[Driver]:
        if sys.platform == "win32":
            return super().get_driver_class()
        from tui import driver

        return driver.Driver

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Resize):
            size = Size(max(event.size.width, _LEAST_SIZE.width), max(event.size.height, _LEAST_SIZE.height))
            event = event if size == event.size else events.Resize(size, size)
        await super().on_event(event)

    @property
    def size(self) -> Size:
        width, height = super().size
        return Size(max(width, _LEAST_SIZE.width), max(height, _LEAST_SIZE.height))

    def panic(self, *renderables: RenderableType) -> None:
        self._return_code = 1
        super().panic(*renderables)


class CrewApp(TerminalApp):
    TITLE = "crew"
    CSS_PATH = "look/crew.tcss"
    BINDINGS: ClassVar[list[BindingType]] = keys.bindings({"?": "help", "q": "quit"}, "? q")

    class Changed(Message):
        pass

    def __init__(self, host: Host, folder: str | None = None, notice: str = "") -> None:
        """`folder` is where new workers start by default. `notice` stays on every screen."""
        super().__init__()
        self.host = host
        self.board = Board(host)
        self.input_queue = InputQueue(self)
        self.drafts = drafts.Drafts(host, self.board.preferences.get(drafts.PREFERENCE))
        steering = Steering(self, self.board, self.drafts, folder or os.getcwd())
        self._desk = Desk(self.board, steering, Attention(steering), notice)
        self.home = WorkersView(self._desk)
        self.notifier = Notifier(self._write)
        self._changes: deque[Change] = deque()
        self._is_told = False
        theme = self._saved_theme = self.board.preferences.get("theme") or "textual-dark"
        if theme in self.available_themes:
            self.theme = theme
        self.look = Look(self)

    def run(self, **options: Any) -> None:
        super().run(**options)
        self._desk.steering.finish()

    def get_default_screen(self) -> Screen[None]:
        return self.home

    def on_mount(self) -> None:
        self.theme_changed_signal.subscribe(self, self._theme_changed)

    def on_ready(self) -> None:
        """Whatever can wait until after the first frame."""
        self.board.follow(self._take)
        self.set_interval(_TICK, self._update)
        begin(self, self._examine_machine)
        self.notifier.set_title(needs.title(self.board.workers.values()))
        self._welcome_back()

    def on_unmount(self) -> None:
        self.notifier.restore_title()
        self.board.stop(self.drafts.save)

    def _write(self, sequence: str) -> None:
        if self._driver:  # Textual has no public way to send a sequence of one's own
            self._driver.write(sequence)

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.MouseDown) and self._desk.attention.person_acted():
            self._welcome_back()
        if self.input_queue.admits(event) and not self._pages_a_list_with_no_room(event):
            await super().on_event(event)

    def _welcome_back(self) -> None:
        since = self._desk.attention.away_since
        ended = sum(worker.unread and (worker.finished or 0) > since for worker in self.board.everyone)
        if since and ended:
            self.view.flash(f"{words.plural(ended, 'worker')} stopped while you were away. w sums it up.", "aside")

    def on_hold_keys(self, message: HoldKeys) -> None:
        self.input_queue.hold(message)

    def _pages_a_list_with_no_room(self, event: events.Event) -> bool:
        """Textual's option lists, as in the palette, raise if they are paged before they are drawn."""
        if not isinstance(event, events.Key) or event.key not in ("pageup", "pagedown"):
            return False
        lists = self.screen.query("CommandList, OptionList:focus")
        return any(not options.scrollable_content_region for options in lists)

    @property
    def view(self) -> View:
        """The view that is showing, perhaps under a dialog."""
        return next((screen for screen in reversed(self.screen_stack) if isinstance(screen, View)), self.home)

    def _take(self, change: Change) -> None:
        """On the watch's thread. While another program has the terminal, changes gather behind one message."""
        if change.urgent or change.alerts or change.endings:
            self._changes.append(change)
        if not self._is_told:
            self._is_told = True
            self.post_message(self.Changed())

    def on_crew_app_changed(self) -> None:
        self._is_told = False
        changes = [self._changes.popleft() for _ in range(len(self._changes))]
        if not self.is_running:
            return
        self.view.on_journals_grew()
        if changes:
            self._update()
        first = "Esc, then " if self.view.is_typing else ""
        alerts = [f"{alert.text}: press {first}{alert.key}" for change in changes for alert in change.alerts]
        if alerts:
            self.bell()
            self.view.flash(" · ".join(alerts[:3]), "alert")
        news = alerts + [ending for change in changes for ending in change.endings]
        if news:
            self.notifier.notify(" · ".join(news[:3]))

    def _update(self) -> None:
        if self.is_running:
            self.view.update()
            self.notifier.set_title(needs.title(self.board.workers.values()))

    def _theme_changed(self, theme: Theme) -> None:
        self.look = Look(self)
        self.screen.refresh()
        if theme.name != self._saved_theme:
            self._saved_theme = theme.name
            self._desk.steering.remember("theme", theme.name)

    async def _examine_machine(self) -> None:
        try:
            await ask(self.host.machine.check_can_start)
            await ask(self.host.summaries.notify_command)
        except (CrewError, OSError) as error:
            self.home.show_problem(CrewError.of(error))
        try:
            if proposal := await ask(self.host.projects.propose, self._desk.steering.folder):
                self.home.show_hint(f"There is a {proposal.lock_files[0]}, and no set-up line. Press , to write one.")
        except (CrewError, OSError) as error:
            if words.file_to_accept(CrewError.of(error).fix):  # a start says whatever else is wrong
                self.home.show_hint(".crew/project.toml is not accepted yet. Press , to see what it grants.")

    def on_flash(self, message: Flash) -> None:
        if self.is_running:
            self.view.flash(message.text, message.kind, message.command)

    def on_go_to(self, message: GoTo) -> None:
        if self.is_running and not self.home.is_typing:
            self.home.go_to(message.name, message.offset)

    def action_open(self, name: str) -> None:
        if self.screen is self.home:
            self.push_screen(self._view_named(name))
        elif self.screen is self.view:
            self.switch_screen(self._view_named(name))

    def _view_named(self, name: str) -> View:
        return views.make(name, self._desk, self.view.selected or self.home.selected)

    def on_open_review(self, message: OpenReview) -> None:
        from tui.screens.review import ReviewView

        if self.screen is self.view:
            self.push_screen(ReviewView(self._desk, message.name))

    def on_hand_over(self, message: HandOver) -> None:
        from tui.terminal import hand_over

        self.notifier.restore_title()
        hand_over(self, message)

    def action_help(self) -> None:
        from tui.screens.dialogs import Help

        self.push_screen(Help({binding.tooltip: binding for binding in self._described_bindings(self.view)}))

    def _described_bindings(self, view: Screen[Any]) -> list[Binding]:
        return [binding for binding in Binding.make_bindings([*view.BINDINGS, *self.BINDINGS]) if binding.tooltip]

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        active = {found.binding.action for found in screen.active_bindings.values()}
        for binding in self._described_bindings(screen):
            if binding.action in active:
                owner = self if binding.action in ("help", "quit") else screen
                key = f"Key: {self.get_key_display(binding)}".replace("[", r"\[")
                yield SystemCommand(binding.tooltip, key, partial(self.run_action, binding.action, owner))
        yield SystemCommand("Change the theme", "Light and dark themes", self.action_change_theme)
        if screen is self.home:
            for name, worker in self.board.workers.items():
                yield SystemCommand(f"Go to {name}", worker.state, partial(self.home.go_to, name), discover=False)
