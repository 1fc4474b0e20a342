"""The dashboard. It holds no worker's state: it shows what a host says, and passes on what a person asks."""

import os
from collections import deque
from collections.abc import Iterable
from functools import partial
from typing import Any, ClassVar

from textual import events
from textual.app import App, SystemCommand
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.screen import Screen
from textual.theme import Theme

from confine.host.host import Host
from confine.model.errors import CrewError
from tui.asking import ask, begin
from tui.board import Board, Change
from tui.input_queue import InputQueue
from tui.look import needs
from tui.look.tones import Look
from tui.messages import Flash, GoTo, HandOver, HoldKeys, OpenReview
from tui.screens.base import Desk, View
from tui.screens.steering import Steering
from tui.screens.workers import WorkersView
from tui.terminal import Notifier

_TICK = 1.0


class CrewApp(App[None]):
    TITLE = "crew"
    CSS_PATH = "look/crew.tcss"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("question_mark", "help", "help", tooltip="Show these keys"),
        Binding("q", "quit", "quit", tooltip="Quit. The workers keep running"),
    ]

    class Changed(Message):
        pass

    def __init__(self, host: Host, folder: str | None = None, notice: str = "") -> None:
        """`folder` is where new workers start by default. `notice` stays on every screen."""
        super().__init__()
        self.host = host
        self.board = Board(host)
        self.input_queue = InputQueue(self)
        self._desk = Desk(self.board, Steering(self, self.board, folder or os.getcwd()), notice)
        self.home = WorkersView(self._desk)
        self.notifier = Notifier(self._write)
        self._changes: deque[Change] = deque()
        self._is_told = False
        theme = self._saved_theme = self.board.preferences.get("theme") or "textual-dark"
        if theme in self.available_themes:
            self.theme = theme
        self.look = Look(self)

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

    def on_unmount(self) -> None:
        self.notifier.restore_title()
        self.board.stop()

    def _write(self, sequence: str) -> None:
        if self._driver:  # Textual has no public way to send a sequence of one's own
            self._driver.write(sequence)

    async def on_event(self, event: events.Event) -> None:
        if self.input_queue.admits(event) and not self._pages_a_list_with_no_room(event):
            await super().on_event(event)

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
        where = "" if self.view is self.home else " in the list"
        alerts = [f"{alert.text}: press {alert.key}{where}" for change in changes for alert in change.alerts]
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
        except (CrewError, OSError) as error:
            problem = CrewError.of(error)
            self.home.show_banner(f"⊘ {problem.reason} Fix: {problem.fix}")

    def on_flash(self, message: Flash) -> None:
        if self.is_running:
            self.view.flash(message.text, message.kind, message.command)

    def on_go_to(self, message: GoTo) -> None:
        if self.is_running:
            self.home.go_to(message.name, message.offset)

    def action_open(self, name: str) -> None:
        if self.screen is self.home:
            self.push_screen(self._view_named(name))
        elif self.screen is self.view:
            self.switch_screen(self._view_named(name))

    def _view_named(self, name: str) -> View:
        from tui.screens import views  # the first frame needs none of them

        return views.make(name, self._desk, self.home.selected)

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

        self.push_screen(Help(self._described_bindings(self.view)))

    def _described_bindings(self, view: Screen[Any]) -> list[Binding]:
        declared = [binding for owner in (*type(view).__mro__, CrewApp) for binding in vars(owner).get("BINDINGS", ())]
        described: dict[str, Binding] = {}
        for binding in Binding.make_bindings(declared):  # one for each key; the first key stands for the rest
            described.setdefault(binding.tooltip, binding)
        return [binding for tooltip, binding in described.items() if tooltip]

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
