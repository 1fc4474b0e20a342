"""Carries out what a person asks of a host, without holding up the keys, and says what came of it."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from textual.app import App

from confine.model.errors import CrewError
from confine.model.shown import Worker
from tui.asking import begin
from tui.board import Board
from tui.drafts import Drafts
from tui.look import outcomes
from tui.messages import Flash

Call = Callable[[], str]
"""Asks something of the host, and says in a line what came of it."""
Then = Callable[[], object] | None
"""What follows on the screen if a call succeeds."""


class Requests:
    def __init__(self, app: App[None], board: Board, drafts: Drafts) -> None:
        self.app = app
        self.drafts = drafts
        self.board = board
        self.host = board.host
        self._threads = ThreadPoolExecutor(32)
        self._under_way: dict[tuple[str, str], Future[str]] = {}
        self._lanes: dict[Hashable, ThreadPoolExecutor] = defaultdict(lambda: ThreadPoolExecutor(1))

    def remember(self, key: str, value: str) -> None:
        self.in_order(("preferences",), partial(self.host.machine.set_preference, key, value))

    def perform(self, name: str, what: str, call: Call, then: Then = None) -> None:
        """Asking again for a call that is under way does nothing."""

        def call_and_look() -> str:
            try:
                return call()
            finally:  # so that the next key finds the actions that apply after this one
                self.board.refresh(name)

        self._under_way = {key: future for key, future in self._under_way.items() if not future.done()}
        if (name, what) not in self._under_way:
            self._under_way[name, what] = self.submit(call_and_look, then)

    def finish(self) -> None:
        """Wait for the calls under way. Once Python has begun to exit, they could start no threads."""
        for threads in (self._threads, *self._lanes.values()):
            threads.shutdown()

    def is_acting_on(self, name: str) -> bool:
        return any(other == name and not future.done() for (other, _), future in self._under_way.items())

    def submit(self, call: Call, then: Then = None) -> Future[str]:
        return self._report(self._threads.submit(call), then)

    def in_order(self, lane: Hashable, call: Callable[[], str | None], then: Then = None) -> None:
        """After the earlier calls of this lane."""
        self._report(self._lanes[lane].submit(lambda: call() or ""), then)

    def confirm(self, name: str, question: str, text: str, call: Call, then: Then = None) -> None:
        self.choose(question, text, {"y": "yes"}, lambda _: self.perform(name, question + text, call, then))

    def choose(self, question: str, text: str, options: dict[str, str], chosen: Callable[[str], object]) -> None:
        from tui.screens.dialogs import Choice  # Textual's text editor would slow the first frame

        def decided(key: str | None) -> None:
            if key:
                chosen(key)

        self.app.push_screen(Choice(question, text, options), decided)

    def _report(self, future: Future[str], then: Then) -> Future[str]:
        async def report() -> None:
            try:
                line = await asyncio.shield(asyncio.wrap_future(future))  # quitting does not take a request back
            except (CrewError, OSError) as error:
                self.app.post_message(Flash.of(error))
                return
            if line:
                self.app.post_message(Flash(line))
            if then:
                then()

        begin(self.app, report)
        return future


def started(worker: Worker, verb: str) -> str:
    outcomes.check_started(worker)
    return outcomes.delay(worker) or f"{verb} {worker.name}."
