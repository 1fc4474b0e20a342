"""A view in which one worker is selected, and keys act on it."""

from collections.abc import Callable

from textual import events

from confine.model.status import Status
from tui.look import needs
from tui.messages import OpenReview
from tui.screens.attention import Attention
from tui.screens.base import Desk, View


class Acting(View):
    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self._attention = Attention(self.steering)

    def on_key(self, event: events.Key) -> None:
        self._attention.person_acted(self.board.workers.get(self.selected_name or ""))

    def on_click(self, event: events.Click) -> None:
        self._attention.person_acted(self.board.workers.get(self.selected_name or ""))

    @property
    def selected_name(self) -> str | None:
        raise NotImplementedError

    @property
    def status(self) -> Status | None:
        """The latest, which the screen may be a moment behind."""
        worker = self.board.workers.get(self.selected_name or "")
        return worker.status if worker else None

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "steer" or (self.status is not None and _applies(str(parameters[0]), self.status))

    def why_not(self, action: str, parameters: tuple[object, ...]) -> str:
        if self.status is None:
            return "No worker is selected."
        return needs.why_not(str(parameters[0]) if action == "steer" else action, self.status)

    def action_steer(self, action: str) -> None:
        steering, landings = self.steering, self.steering.landings
        handlers: dict[str, Callable[[Status], object]] = {
            "resume": steering.resume,
            "send": steering.send,
            "send_back": steering.send_back,
            "answer": steering.answer,
            "interrupt": steering.interrupt,
            "kill": steering.kill,
            "remove": steering.remove,
            "cap": steering.cap,
            "attach": steering.attach,
            "shell": steering.shell,
            "edit": steering.edit,
            "browse": steering.browse,
            "run": steering.run,
            "land": self.land,
            "update": landings.update,
            "branch": landings.branch,
            "pull_request": landings.pull_request,
            "review": lambda status: self.app.post_message(OpenReview(status.name)),
            "compare": lambda _: self.app.call_later(self.app.run_action, "open('copies')"),
        }
        status = self.status
        if status and _applies(action, status):
            handlers[action](status)

    def land(self, status: Status) -> None:
        self.steering.landings.land(status)


def _applies(action: str, status: Status) -> bool:
    """The host says, but for the few that the dashboard builds from the host's actions."""
    built = {
        "remove": True,  # one that runs is stopped first
        "edit": True,
        "browse": bool(status.urls),
        "review": status.branch is not None,
        "compare": status.copy_of is not None,
        "run": "run" in status.actions or "stop_run" in status.actions,
        "branch": "land" in status.actions,
        "pull_request": "land" in status.actions,
    }
    return built.get(action, action in status.actions)
