"""Where the person has looked, and where they should look next."""

import time

from confine.model.updates import Worker
from tui.look import needs
from tui.screens.steering import Steering

_WATCHING_SECONDS = 2
"""For so long after a key, the person is taken to be looking."""


class Attention:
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
        name, finished = worker.name, worker.status.finished
        may_be_going = self._steering.is_acting_on(name)
        if finished and self._marked_read.get(name) != finished and not may_be_going:
            self._marked_read[name] = finished
            self._steering.mark_read(name, finished)
