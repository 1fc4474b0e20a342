"""What a person can do to a worker from the dashboard: the dialog for it, the call, and the line that results.

The dialogs are imported when they open, since Textual's text editor would slow the first frame.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor

from textual.app import App

from confine.model.errors import CrewError
from confine.model.events import Answer, Flag
from confine.model.spec import Spec
from confine.model.status import Status
from tui.board import Board
from tui.look import outcomes
from tui.screens.messages import Flash, GoTo, HoldKeys

Call = Callable[[], str]
"""Asks something of the host, and says in a line what came of it."""
_START_PATIENCE = 5
"""A large checkout takes long to make, and the other workers must stay in reach meanwhile."""


class Steering:
    def __init__(self, app: App[None], board: Board, folder: str) -> None:
        """`folder` is where new workers start by default."""
        self._app = app
        self._board = board
        self._host = board.host
        self._folder = folder
        self._threads = ThreadPoolExecutor(32)
        self._under_way: dict[Hashable, Future[str]] = {}
        self._outboxes: dict[str, ThreadPoolExecutor] = defaultdict(lambda: ThreadPoolExecutor(1))
        """One thread for each worker's messages, which keeps them in order."""
        self._unsent: dict[str, str] = {}
        """Each worker's last message, if it was turned down. It is offered again."""

    def new(self) -> None:
        from tui.screens.new_worker import NewWorker

        def start(spec: Spec) -> str:
            status = self._host.start(spec)
            self._board.refresh(status.name)
            self._app.post_message(GoTo(status.name))
            return _started(status, "Started")

        def submitted(spec: Spec | None) -> None:
            if spec:
                starting = self._threads.submit(start, spec)
                self._app.post_message(HoldKeys(starting.done, _START_PATIENCE))  # the next key is for the new row
                self._report(starting)

        self._app.push_screen(NewWorker(self._host, self._folder), submitted)

    def resume(self, status: Status) -> None:
        verb = "Resumed" if status.session_id else "Started"
        self._perform(status.name, "resume", lambda: _started(self._host.resume(status.name), verb))

    def send(self, status: Status) -> None:
        from tui.screens.dialogs import Compose

        name = status.name

        def deliver(text: str) -> str:
            try:
                after = self._host.send(name, text)
            except (CrewError, OSError):
                self._unsent[name] = text
                raise
            return _started(after, "Sent to")

        def written(text: str | None) -> None:
            if text:
                self._report(self._outboxes[name].submit(deliver, text))

        self._app.push_screen(Compose(f"Message to {name}", self._unsent.pop(name, "")), written)

    def interrupt(self, status: Status) -> None:
        def interrupt() -> str:
            self._host.interrupt(status.name)
            return f"Interrupted {status.name}."

        self._perform(status.name, "interrupt", interrupt)

    def answer(self, status: Status) -> None:
        from tui.screens.answer import Approval, Questions

        ask = status.asks[0]

        def deliver(answer: Answer) -> str:
            self._host.answer(status.name, ask.id, answer)
            return f"{'Answered' if answer.allow else 'Denied'} {status.name}."

        def decided(answer: Answer | None) -> None:
            if answer:
                self._perform(status.name, f"answer {ask.id}", lambda: deliver(answer))

        dialog = Questions if ask.questions else Approval
        self._app.push_screen(dialog(status.name, ask), decided)

    def kill(self, status: Status) -> None:
        name = status.name
        text = "All its processes end. Nothing is deleted, and it can be resumed."
        self._confirm(name, f"Kill {name}?", text, lambda: f"{name}: {self._host.kill(name).state}.")

    def remove(self, status: Status) -> None:
        def remove() -> str:
            self._host.remove(status.name)
            return f"Removed {status.name}."

        text = "Its journal, flags and checkout go. Its transcript stays, and work that is not merged stops this."
        self._confirm(status.name, f"Remove {status.name}?", text, remove)

    def land(self, status: Status) -> None:
        name = status.name
        text = "Its work, committed or not, goes to your current branch. A conflict changes nothing."
        self._confirm(name, f"Merge {name}?", text, lambda: self._host.land(name))

    def update(self, status: Status) -> None:
        name = status.name
        text = "Your current branch is merged into its checkout. A conflict goes to the worker as a message."
        self._confirm(name, f"Update {name}?", text, lambda: self._host.update(name))

    def allow(self, flag: Flag) -> None:
        name = flag.worker
        try:
            allowance = self._host.propose_allowance(name, flag.id)
        except (CrewError, OSError) as error:
            self._app.post_message(Flash.of(error))
            return
        text = f"It may then {allowance}\n\nIt is stopped and resumed. Other workers are not affected."
        self._confirm(name, f"Allow this for {name}?", text, lambda: _started(self._host.allow(allowance), "Resumed"))

    def _confirm(self, name: str, question: str, text: str, call: Call) -> None:
        from tui.screens.dialogs import Confirm

        def decided(yes: bool | None) -> None:
            if yes:
                self._perform(name, question + text, call)

        self._app.push_screen(Confirm(question, text), decided)

    def _perform(self, name: str, what: str, call: Call) -> None:
        """Make a call without holding up the keys. Asking again for one that is under way does nothing."""

        def call_and_look() -> str:
            try:
                return call()
            finally:  # so that the next key finds the actions that apply after this one
                self._board.refresh(name)

        self._under_way = {key: future for key, future in self._under_way.items() if not future.done()}
        if (name, what) not in self._under_way:
            future = self._threads.submit(call_and_look)
            self._under_way[name, what] = future
            self._report(future)

    def _report(self, future: Future[str]) -> None:
        async def report() -> None:
            try:
                line = await asyncio.shield(asyncio.wrap_future(future))  # quitting does not take a request back
            except (CrewError, OSError) as error:
                self._app.post_message(Flash.of(error))
            else:
                self._app.post_message(Flash(line))

        self._app.run_worker(report())


def _started(status: Status, verb: str) -> str:
    outcomes.check_started(status)
    return outcomes.delay(status) or f"{verb} {status.name}."
