"""Where the person has looked, what they have put off, and where they should look next."""

import time
from contextlib import suppress
from functools import partial

from confine.host.summaries import AWAY_SECONDS
from confine.model.errors import CrewError
from confine.model.shown import Worker
from tui.look import needs
from tui.screens.requests import Requests

_WATCHING_SECONDS = 2
"""For so long after a key, the person is taken to be looking."""
_NOTING_SECONDS = 60


class Attention:
    def __init__(self, requests: Requests) -> None:
        self._requests = requests
        self._board = board = requests.board
        self._visited: set[tuple[str, int]] = set()
        self._last_input = self._noted = 0.0
        self._marked_read: dict[str, float] = {}
        self._left_unread: str | None = None
        self.away_since = board.last_looked
        """When they last looked, before they came back this time."""

    def _needs(self) -> list[needs.Need]:
        return needs.needs_of(worker for worker in self._board.everyone if not self._board.is_put_off(worker))

    @property
    def is_needed(self) -> bool:
        return any(needs.need_of(worker) and not self._board.is_put_off(worker) for worker in self._board.everyone)

    def next_need(self) -> needs.Need | None:
        """The most pressing one that has not been given yet. After the last, it starts again."""
        pressing = self._needs()
        self._visited &= {(need.name, need.rank) for need in pressing}
        if len(self._visited) == len(pressing):
            self._visited = set()
        need = next((each for each in pressing if (each.name, each.rank) not in self._visited), None)
        if need:
            self._visited.add((need.name, need.rank))
        return need

    def person_acted(self) -> bool:
        """Returns whether they have just come back."""
        now, before = time.time(), self._last_input
        self._last_input = now
        if now - self._noted > _NOTING_SECONDS:
            self._noted = now
            self._requests.in_order(("looked",), partial(self._board.host.summaries.note_use, now))
        has_come_back = bool(before) and now - before > AWAY_SECONDS
        if has_come_back:
            self.away_since = before
        return has_come_back

    def read_summary(self) -> None:
        if all(host.state == "connected" for host in self._board.hosts.values()):
            self._requests.in_order(("looked",), partial(self._board.host.summaries.note_look, time.time()))

    def showing(self, worker: Worker | None) -> None:
        """A worker that finishes while it is selected stays unread until somebody is there to read it."""
        if worker is None or worker.name == self._left_unread:
            return
        self._left_unread = None
        is_watching = time.time() - self._last_input <= _WATCHING_SECONDS
        may_be_going = self._requests.is_acting_on(worker.name)
        if worker.unread and is_watching and self._marked_read.get(worker.name) != worker.finished and not may_be_going:
            self.mark(worker, is_read=True)

    def toggle_read(self, worker: Worker) -> bool:
        """Returns whether it is unread now. Looking at a row has marked it as read."""
        is_read = self._left_unread == worker.name
        self._left_unread = None if is_read else worker.name
        self.mark(worker, is_read=is_read)
        return not is_read

    def mark(self, worker: Worker, *, is_read: bool) -> None:
        finished = self._marked_read[worker.name] = (worker.finished or 0.0) if is_read else 0.0
        self._requests.in_order(("read",), partial(self._mark, worker.name, finished))

    def _mark(self, name: str, finished: float) -> None:
        with suppress(CrewError, OSError):  # the worker may just have gone
            self._board.host.workers.mark_read(name, finished)
            self._board.refresh(name)

    def toggle_put_off(self, worker: Worker) -> bool:
        """Returns whether it is put off now."""
        self._requests.remember("put-off", self._board.toggle_put_off(worker))
        return self._board.is_put_off(worker)
