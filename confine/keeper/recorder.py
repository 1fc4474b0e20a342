"""A keeper's pen: every event goes to the journal, and updates the status and the flags that readers list."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from confine import files
from confine.model import events
from confine.model.denial import Denial
from confine.model.events import Event, Flag, State
from confine.model.status import PULSE_LENGTH, PULSE_SECONDS, Status
from confine.model.text import clip, one_line
from confine.policy.places import Places
from confine.store.journal import JournalWriter
from confine.store.records import Record
from confine.watch.ledger import MOST_ROWS, Ledger

_LAZY_SAVE = 1.0
_SETTLE = 0.025
"""How long a denial waits, so that the tool call that caused it has been read first."""
_RESERVE = 256 * 1024
_MOST_ASKS = 64


class Recorder:
    def __init__(
        self, record: Record, status: Status, places: Places, on_disk_error: Callable[[OSError], None]
    ) -> None:
        self.status = status
        self.ledger = Ledger(record.name, places, record.flags())
        self._record = record
        self._on_disk_error = on_disk_error
        self._loop = asyncio.get_running_loop()
        self._journal = JournalWriter(record.journal)
        self._denials: deque[Denial] = deque()
        self._draining = False
        self._flags_changed = False
        self._timer: asyncio.TimerHandle | None = None
        with suppress(OSError), open(record.reserve, "wb") as reserve:
            reserve.write(bytes(_RESERVE))
        self.record(events.Opened(events.FORMAT))

    def record(self, event: Event) -> None:
        if isinstance(event, events.ToolResult | events.TurnEnded | events.GuardRefused | events.Ended):
            self._drain()
        offset, before = self._journal.size, (self.status.state, len(self.status.asks))
        self._write(lambda: self._journal.append(event))
        self._apply(event, offset)
        if before != (self.status.state, len(self.status.asks)):
            self.save()
        else:
            self._save_within(_LAZY_SAVE)

    def enter(self, state: State, activity: str = "") -> None:
        self.status.enter(state, time.time())
        self.status.activity = activity
        self.save()

    def denied(self, denial: Denial) -> None:
        """Called from the monitors' threads."""
        self._denials.append(denial)
        if not self._draining:
            self._draining = True
            with suppress(RuntimeError):  # the keeper is leaving
                self._loop.call_soon_threadsafe(self._loop.call_later, _SETTLE, self._drain)

    def noticed(self, path: str, reason: str) -> None:
        self._flagged(self.ledger.noticed(path, reason, self._journal.size))

    def save(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if self._flags_changed:
            self._flags_changed, flags = False, self.ledger.flags
            raised = [flag.id for flag in flags if not flag.routine]
            self.status.flags, self.status.newest_flag = len(raised), max(raised, default=0)
            self.status.flags_version += 1
            self._write(lambda: files.save(self._record.flags_path, flags))
        self._write(lambda: files.save(self._record.status_path, self.status))

    def close(self, ending: events.Ended) -> None:
        files.remove(self._record.reserve)
        self.record(ending)
        self.save()
        self._journal.close()

    def _write(self, action: Callable[[], None]) -> None:
        try:
            action()
        except OSError as error:
            self._on_disk_error(error)

    def _save_within(self, delay: float) -> None:
        if self._timer is None or self._timer.when() > self._loop.time() + delay:
            if self._timer:
                self._timer.cancel()
            self._timer = self._loop.call_later(delay, self.save)

    def _drain(self) -> None:
        self._draining = False
        for _ in range(len(self._denials)):
            self._flagged(self.ledger.denied(self._denials.popleft(), self._journal.size))

    def _flagged(self, new: Flag | None) -> None:
        self._flags_changed = True
        if new is None or new.routine:
            self._save_within(_LAZY_SAVE)
            return
        if new.id <= MOST_ROWS:
            self._write(lambda: self._journal.append(events.Flagged(new)))
        self._save_within(min(new.id / MOST_ROWS, 1) * _LAZY_SAVE)  # a long table costs more to write

    def _apply(self, event: Event, offset: int) -> None:
        status = self.status
        match event:
            case events.Output(text) | events.Text(text):
                self._pulse(event.time)
                if isinstance(event, events.Text):
                    status.activity = "writing"
                elif line := text[-400:].rstrip().rpartition("\n")[2]:
                    status.activity = one_line(line, 200)
            case events.ToolCall():
                self._pulse(event.time)
                self.ledger.call_started(event, offset)
                status.activity = one_line(f"{event.tool} {event.summary}", 200)
            case events.ToolResult():
                self.ledger.call_ended(event.id)
                status.activity = "thinking"
            case events.GuardRefused():
                self._flagged(self.ledger.guard_refused(event.id, offset))
            case events.Asked(ask):
                status.asks = [*status.asks, ask][-_MOST_ASKS:]
                status.enter("needs_input", event.time)
            case events.Answered():
                status.asks = [ask for ask in status.asks if ask.id != event.id]
                if status.state == "needs_input" and not status.asks:
                    status.enter("working", event.time)
            case events.Usage():
                self._use(event)
            case events.TurnStarted() if not status.asks:
                if status.state != "working":
                    status.activity, status.detail = "thinking", ""
                status.enter("working", event.time)
            case events.TurnEnded():
                self.ledger.calls_ended()
                status.result, status.detail = event.result or status.result, event.error
                status.asks, status.activity = [], ""
            case events.Notice(text, "warning"):
                status.activity = one_line(text, 200)
            case events.Checked(passed, output):
                status.check, status.check_output = "passed" if passed else "failed", clip(output, 4000)
            case events.Ended():
                status.enter(event.state, event.time)
                status.detail, status.exit_code = event.detail, event.exit_code
                if event.refusal:
                    status.refusals = [*status.refusals[-19:], event.refusal]

    def _use(self, usage: events.Usage) -> None:
        status = self.status
        status.context_used = usage.context_used or status.context_used
        status.context_window = usage.context_window or status.context_window
        if (cost := usage.session_cost) is not None and 0 < cost < 1e9:
            # The agent's figure is a running total, which starts again when a killed session is resumed.
            status.cost_usd += cost - status.session_cost if cost >= status.session_cost else cost
            status.session_cost = cost

    def _pulse(self, at: float) -> None:
        now = int(at // PULSE_SECONDS)
        if now not in self.status.pulse:
            self.status.pulse = {key: count for key, count in self.status.pulse.items() if key > now - PULSE_LENGTH}
        self.status.pulse[now] = self.status.pulse.get(now, 0) + 1
