"""A view in which one worker is selected, and keys act on it."""

import time
from collections.abc import Callable
from typing import cast

from textual import events

from confine.model import actions
from confine.model.actions import Action
from confine.model.shown import Worker
from tui.look import needs
from tui.messages import OpenReview
from tui.screens.base import Desk, View
from tui.screens.steering import Steering

_WATCHING_SECONDS = 2
"""For so long after a key, the person is taken to be looking."""


_ONE_KEY_FOR: dict[Action, tuple[Action, ...]] = {"remove": ("kill", "remove"), "run": ("run", "stop_run")}
"""A worker that runs is stopped before it is removed, and the run line's key toggles it."""


class Attention:
    """Where the person has looked, and where they should look next."""

    def __init__(self, steering: Steering) -> None:
        self._steering = steering
        self._visited: set[needs.Need] = set()
        self._last_input = -float("inf")
        self._marked_read: dict[str, float] = {}

    @property
    def is_needed(self) -> bool:
        return any(map(needs.need_of, self._steering.board.workers.values()))

    def next_need(self) -> needs.Need | None:
        """The most pressing one that has not been given yet. After the last, it starts again."""
        pressing = needs.needs_of(self._steering.board.workers.values())
        if self._visited.issuperset(pressing):
            self._visited = set()
        need = next((each for each in pressing if each not in self._visited), None)
        if need:
            self._visited.add(need)
        return need

    def person_acted(self, selected: Worker | None) -> None:
        self._last_input = time.monotonic()
        self.showing(selected)

    def showing(self, worker: Worker | None) -> None:
        """A worker that finishes while it is selected stays unread until somebody is there to read it."""
        if worker is None or not worker.unread or time.monotonic() - self._last_input > _WATCHING_SECONDS:
            return
        name, finished = worker.name, worker.finished
        may_be_going = self._steering.is_acting_on(name)
        if finished and self._marked_read.get(name) != finished and not may_be_going:
            self._marked_read[name] = finished
            self._steering.mark_read(name, finished)


class Acting(View):
    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self._attention = Attention(self.steering)

    def on_key(self, event: events.Key) -> None:
        self._attention.person_acted(self.selected)

    def on_click(self, event: events.Click) -> None:
        self._attention.person_acted(self.selected)

    @property
    def selected_name(self) -> str | None:
        raise NotImplementedError

    @property
    def selected(self) -> Worker | None:
        """The latest, which the screen may be a moment behind."""
        return self.board.workers.get(self.selected_name or "")

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "steer" or (self.selected is not None and _applies(cast(Action, parameters[0]), self.selected))

    def why_not(self, action: str, parameters: tuple[object, ...]) -> str:
        if self.selected is None:
            return "No worker is selected."
        return needs.why_not(cast(Action, parameters[0] if action == "steer" else action), self.selected)

    def action_steer(self, action: Action) -> None:
        steering, landings = self.steering, self.steering.landings
        handlers: dict[Action, Callable[[Worker], object]] = {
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
            "check": landings.check,
            "update": landings.update,
            "branch": landings.branch,
            "pull_request": landings.pull_request,
            "feedback": landings.send_feedback,
            "review": lambda worker: self.app.post_message(OpenReview(worker.name)),
            "compare": lambda _: self.app.call_later(self.app.run_action, "open('copies')"),
            "turns": lambda _: self.app.call_later(self.app.run_action, "open('timeline')"),
        }
        worker = self.selected
        if worker and _applies(action, worker):
            handlers[action](worker)

    def land(self, worker: Worker) -> None:
        self.steering.landings.land(worker)


def _applies(action: Action, worker: Worker) -> bool:
    return any(actions.applies(each, worker) for each in _ONE_KEY_FOR.get(action, (action,)))
