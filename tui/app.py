"""The dashboard. It holds no worker's state: it reads their files and asks their keepers."""

import importlib
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar

from textual import work
from textual.app import App, SystemCommand
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.screen import Screen
from textual.theme import Theme

from confine import files
from confine.host.client import Client
from confine.model.errors import CrewError
from tui.board import Board, Change
from tui.look import Look
from tui.screens.base import View
from tui.screens.workers import WorkersView

_TICK = 1.0


class CrewApp(App[None]):
    TITLE = "crew"
    CSS_PATH = "crew.tcss"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("question_mark", "help", "help", tooltip="Show these keys"),
        Binding("q", "quit", "quit", tooltip="Quit. The workers keep running"),
    ]

    class Changed(Message):
        def __init__(self, change: Change) -> None:
            super().__init__()
            self.change = change

    def __init__(self, client: Client, folder: str | None = None, notice: str = "") -> None:
        """`folder` is where new workers start by default. `notice` stays on every screen."""
        super().__init__()
        self.client = client
        self.board = Board(client)
        self.folder = folder or os.getcwd()
        self.notice = notice
        self.home = WorkersView()
        self._theme_file = f"{client.places.data}/theme.json"
        if (theme := files.load(self._theme_file, str)) in self.available_themes:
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
        if theme.name != (files.load(self._theme_file, str) or "textual-dark"):
            with suppress(OSError, CrewError):
                self.client.store.create()
                files.save(self._theme_file, theme.name)

    @work(thread=True)
    def _examine_machine(self) -> None:
        from confine.host.doctor import why_no_worker_can_start

        if problem := why_no_worker_can_start(self.client.places):
            self.call_from_thread(self.home.show_banner, f"⊘ {problem.reason} Fix: {problem.fix}")

    def perform(self, action: Callable[[], str | None], done: str = "") -> None:
        """Carry out an action without holding up the keys, then say in one line what came of it."""

        def carry_out() -> None:
            try:
                result = action() or done
            except (CrewError, OSError) as error:
                self.call_from_thread(self.report, error)
            else:
                self.call_from_thread(lambda: self.view.flash(result))

        self.run_worker(carry_out, thread=True)

    def report(self, error: CrewError | OSError) -> None:
        problem = CrewError.of(error)
        self.view.flash(f"{problem.reason}\nFix: {problem.fix}", "error")

    def action_open(self, name: str) -> None:
        view = getattr(importlib.import_module(f"tui.screens.{name}"), f"{name.capitalize()}View")()
        if self.screen is self.home:
            self.push_screen(view)
        else:
            self.switch_screen(view)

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
