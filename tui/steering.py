"""What a person can do to a worker from the dashboard: the dialog for it, the call, and the line that results."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from confine.host.client import check_not_refused
from confine.model.errors import CrewError
from confine.model.events import Answer, Flag
from confine.model.spec import Spec
from confine.model.status import Status

if TYPE_CHECKING:
    from tui.app import CrewApp


def started(status: Status, verb: str) -> str:
    check_not_refused(status)
    if status.state == "failed":
        raise CrewError(f"{status.name} failed.", status.detail)
    return f"{verb} {status.name}."


class Steering:
    def __init__(self, app: "CrewApp") -> None:
        self._app = app
        self._client = app.client
        self._unsent: dict[str, str] = {}
        """Each worker's last message, if it was turned down. It is offered again."""

    def new(self) -> None:
        from tui.screens.new_worker import NewWorker

        def start(spec: Spec) -> str:
            status = self._client.start(spec)
            self._app.board.reload([status.name])
            self._app.call_from_thread(self._app.home.go_to, status.name)
            return started(status, "Started")

        self._app.push_screen(
            NewWorker(self._client, self._app.folder),
            lambda spec: self._app.perform(lambda: start(spec)) if spec else None,
        )

    def resume(self, status: Status) -> None:
        verb = "Resumed" if status.session_id else "Started"
        self._app.perform(lambda: started(self._client.resume(status.name), verb))

    def message(self, status: Status) -> None:
        from tui.screens.dialogs import Compose

        def send(text: str) -> str:
            try:
                after = self._client.send(status.name, text)
            except (CrewError, OSError):
                self._unsent[status.name] = text
                raise
            return started(after, "Sent to")

        self._app.push_screen(
            Compose(f"Message to {status.name}", self._unsent.pop(status.name, "")),
            lambda text: self._app.perform(lambda: send(text)) if text else None,
        )

    def interrupt(self, status: Status) -> None:
        self._app.perform(lambda: self._client.interrupt(status.name), f"Interrupted {status.name}.")

    def answer(self, status: Status) -> None:
        from tui.screens.answer import Approval, Questions

        ask = status.asks[0]

        def reply(answer: Answer | None) -> None:
            if answer:
                done = f"{'Answered' if answer.allow else 'Denied'} {status.name}."
                self._app.perform(lambda: self._client.answer(status.name, ask.id, answer), done)

        self._app.push_screen((Questions if ask.questions else Approval)(status.name, ask), reply)

    def kill(self, status: Status) -> None:
        text = "All its processes end. Nothing is deleted, and it can be resumed."
        self._confirm(f"Kill {status.name}?", text, lambda: f"{status.name}: {self._client.kill(status.name).state}.")

    def remove(self, status: Status) -> None:
        text = "Its journal, flags and checkout go. Its transcript stays, and work that is not merged stops this."
        self._confirm(
            f"Remove {status.name}?", text, lambda: self._client.remove(status.name), f"Removed {status.name}."
        )

    def merge(self, status: Status) -> None:
        from confine.host.landing import merge

        text = "Its work, committed or not, goes to your current branch. A conflict changes nothing."
        self._confirm(
            f"Merge {status.name}?",
            text,
            lambda: merge(self._client.places, self._client.store.find(status.name), self._client.status(status.name)),
        )

    def allow(self, flag: Flag) -> None:
        from confine.host import allowance

        try:
            proposal = allowance.propose(self._client.places, self._client.store.find(flag.worker), flag)
        except CrewError as error:
            self._app.report(error)
            return
        text = f"It may then {proposal}\n\nIt is stopped and resumed. Other workers are not affected."
        self._confirm(
            f"Allow this for {flag.worker}?", text, lambda: started(allowance.grant(self._client, proposal), "Resumed")
        )

    def _confirm(self, title: str, text: str, action: Callable[[], str | None], done: str = "") -> None:
        from tui.screens.dialogs import Confirm

        self._app.push_screen(Confirm(title, text), lambda yes: self._app.perform(action, done) if yes else None)
