"""A watch, passed on to the client with the newest events of each journal.

With those at hand, the client shows a worker's output without a round trip.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from confine.host.calls import Part, Watch, call
from confine.host.host import Host
from confine.model.shown import Page, Update, WorkersChanged
from confine.model.status import Status
from confine.remote.wire import News

_TAIL_BYTES, _FOLLOWED_BYTES = 16 * 1024, 64 * 1024
_UNHURRIED = 2.0
"""How often the output of a worker that is not on show is sent."""
_INTEREST = 3.0


class Feed(Part):
    def __init__(self, host: Host, send: Callable[[News], None]) -> None:
        super().__init__(host.places)
        self._host = host
        self._send = send
        self._watch: Watch | None = None
        self._statuses: dict[str, Status] = {}
        self._sent: dict[str, tuple[int, float]] = {}
        """How far each journal has been sent, and when."""
        self._followed: dict[str, float] = {}
        self._latest: WorkersChanged | None = None
        self._turn = threading.Lock()

    @call("quick")
    def watch(self) -> None:
        self._watch = self._host.workers.watch(self._take)
        self._watch.refresh()
        self._watch.start()
        threading.Thread(target=self._keep_up, daemon=True).start()

    @call("quick")
    def refresh(self, names: list[str]) -> None:
        if self._watch:
            self._watch.refresh(names)

    @call("quick")
    def follow(self, name: str) -> None:
        """Its output is sent as it comes: for a while, and for as long as no other is asked for."""
        self._followed = self._followed | {name: time.monotonic()}
        self._send_tails()

    def _keep_up(self) -> None:
        while True:
            time.sleep(_UNHURRIED / 2)
            with suppress(OSError):
                self._send_tails()

    def _send_tails(self) -> None:
        with self._turn:
            tails = self._tails(set())
            if tails and self._latest:
                self._send(News(WorkersChanged([], [], self._latest.polling, self._latest.spent_by_removed), tails))

    def _take(self, update: Update) -> None:
        if not isinstance(update, WorkersChanged):
            return
        with self._turn:
            urgent = set()
            for name in update.removed:
                del self._statuses[name]
                self._sent.pop(name, None)
            for status in update.changed:
                before, self._statuses[status.name] = self._statuses.get(status.name), status
                if before is None or before.created != status.created:
                    self._sent.pop(status.name, None)
                elif (before.state, before.flags) != (status.state, status.flags):
                    urgent.add(status.name)
            news = News(update, self._tails(urgent), is_first=self._latest is None)
            if news.is_first or news.tails or update.changed or update.removed:
                self._send(news)
            self._latest = update

    def _tails(self, urgent: set[str]) -> dict[str, Page]:
        now, followed, tails = time.monotonic(), self._followed, {}
        since = min(now - _INTEREST, max(followed.values(), default=now))
        for name in self._statuses:
            is_followed = name in followed and followed[name] >= since
            end, sent = self._sent.get(name, (None, 0.0))
            if end is not None and not (is_followed or name in urgent or now - sent >= _UNHURRIED):
                continue
            size, limit = self._host.journals.size(name), _FOLLOWED_BYTES if is_followed else _TAIL_BYTES
            if end is not None and 0 <= size - end <= limit:
                page = self._host.journals.read_forward(name, end, limit) if size > end else None
            else:
                page = self._host.journals.read_backward(name, size, limit)
            if page and page.end != end:
                tails[name], self._sent[name] = page, (page.end, now)
        return tails
