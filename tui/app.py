"""The dashboard. It holds no worker's state: it shows what a host says, and passes on what a person asks."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar

from textual import events, work
from textual.app import App, SystemCommand
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.screen import Screen
from textual.theme import Theme

from confine.host.base import Host
from confine.model.errors import CrewError
from tui.board import Board, Change
from tui.input_queue import InputQueue
from tui.look.tones import Look
from tui.screens.activity import ActivityView
from tui.screens.base import Desk, View
from tui.screens.flags import FlagsView
from tui.screens.messages import Flash, GoTo, HoldKeys
from tui.screens.projects import ProjectsView
from tui.screens.refusals import RefusalsView
from tui.screens.steering import Steering
from tui.screens.workers import WorkersView

_TICK = 1.0


class CrewApp(App[None]):
    TITLE = "crew"
    CSS_PATH = "look/crew.tcss"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("question_mark", "help", "help", tooltip="Show these keys"),
        Binding("q", "quit", "quit", tooltip="Quit. The workers keep running"),
    ]

    class Changed(Message):
        def __init__(self, change: Change) -> None:
            super().__init__()
            self.change = change

    def __init__(self, host: Host, folder: str | None = None, notice: str = "") -> None:
        """`folder` is where new workers start by default. `notice` stays on every screen."""
        super().__init__()
        self.host = host
        self.board = Board(host)
        self.input_queue = InputQueue(self)
        self._desk = Desk(self.board, Steering(self, self.board, folder or os.getcwd()), notice)
        self.home = WorkersView(self._desk)
        theme = host.preference("theme")
        if theme in self.available_themes:
            self.theme = theme
        self.look = Look(self)

    def get_default_screen(self) -> Screen[None]:
        return self.home

    def on_mount(self) -> None:
        self.theme_changed_signal.subscribe(self, self._theme_changed)

    def on_ready(self) -> None:
        """Whatever can wait until after the first frame."""
        self.board.follow(lambda change: self.post_message(self.Changed(change)))
        self.set_interval(_TICK, self._update)
        self._examine_machine()

    def on_unmount(self) -> None:
        self.board.stop()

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

    def on_crew_app_changed(self, message: Changed) -> None:
        if not self.is_running:
            return
        self.view.on_journals_grew()
        if message.change.urgent:
            self._update()
        if message.change.alerts:
            self.bell()
            self.view.flash(" · ".join(message.change.alerts[:3]), "alert")

    def _update(self) -> None:
        if self.is_running:
            self.view.update()

    def _theme_changed(self, theme: Theme) -> None:
        self.look = Look(self)
        self.screen.refresh()
        if theme.name != (self.host.preference("theme") or "textual-dark"):
            with suppress(OSError, CrewError):
                self.host.set_preference("theme", theme.name)

    @work(thread=True)
    def _examine_machine(self) -> None:
        try:
            self.host.check_can_start()
        except (CrewError, OSError) as error:
            problem = CrewError.of(error)
            self.call_later(self.home.show_banner, f"⊘ {problem.reason} Fix: {problem.fix}")

    def on_flash(self, message: Flash) -> None:
        if self.is_running:
            self.view.flash(message.text, message.kind)

    def on_go_to(self, message: GoTo) -> None:
        if self.is_running:
            self.home.go_to(message.name, message.offset)

    def action_open(self, name: str) -> None:
        views: dict[str, Callable[[Desk], View]] = {
            "activity": ActivityView,
            "flags": FlagsView,
            "projects": partial(ProjectsView, selected=self.home.status),
            "refusals": RefusalsView,
        }
        if self.screen is self.home:
            self.push_screen(views[name](self._desk))
        elif self.screen is self.view:
            self.switch_screen(views[name](self._desk))

    def action_help(self) -> None:
        from tui.screens.help import Help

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
                yield SystemCommand(
                    f"Go to {name}", worker.status.state, partial(self.home.go_to, name), discover=False
                )
