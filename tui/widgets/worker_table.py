"""The list of workers."""

import time
from collections.abc import Iterable

from confine.model.status import PULSE_LENGTH, PULSE_SECONDS, Status
from confine.model.updates import Worker
from tui.look import words
from tui.look.tones import STATES, Span, Tone
from tui.widgets.table import Column, Heading, Table

_BARS = "▁▂▃▄▅▆▇█"


class WorkerTable(Table[Worker]):
    def __init__(self) -> None:
        super().__init__([], lambda worker: worker.name)

    def show_workers(self, workers: Iterable[Worker]) -> None:
        """Oldest first, with each lead's workers together under its session id."""
        groups: dict[str | None, list[Worker]] = {None: []}
        for worker in sorted(workers, key=lambda worker: (worker.status.created, worker.name)):
            groups.setdefault(worker.status.lead, []).append(worker)
        rows: list[Worker | Heading] = []
        for lead, members in groups.items():
            rows += [Heading(f"lead {lead}"), *members] if lead else members
        longest = max((len(_name(worker)[0]) for members in groups.values() for worker in members), default=0)
        name_width = min(max(longest, 6), max(self.app.size.width // 5, 12))
        if not self.columns or self.columns[0].width != name_width:
            self.columns = _columns(name_width)
            self.refresh()
        self.show(rows)


def _columns(name_width: int) -> list[Column[Worker]]:
    return [
        Column("WORKER", name_width, _name),
        Column("STATE", 11, _state),
        Column("FLAGS", 5, _flags),
        Column("ENGINE", 7, lambda worker: (worker.status.engine, "dim"), needs=130),
        Column("PROFILE", 10, lambda worker: (worker.status.profile, "dim"), needs=130),
        Column("ACTIVITY", 0, _activity),
        Column("PULSE", PULSE_LENGTH, lambda worker: _pulse(worker.status), needs=70),
        Column("TIME", 6, lambda worker: (words.duration(worker.status.seconds), "dim"), right=True),
        Column("COST", 6, lambda worker: (words.money(worker.status.cost_usd), "plain"), right=True),
        Column("CTX", 4, _context, right=True, needs=70),
    ]


def _name(worker: Worker) -> Span:
    return ("  " if worker.status.lead else "") + worker.name, "strong"


def _state(worker: Worker) -> Span:
    status = worker.status
    if status.state == "done" and status.check in ("passed", "failed"):
        return ("✓ passed", "good") if status.check == "passed" else ("✗ check", "bad")
    return STATES[status.state]


def _flags(worker: Worker) -> Span:
    if not worker.status.flags and not worker.status.monitor_problems:
        return "", "plain"
    return (
        f"{'⚑' if worker.unreviewed else '⚐'} {words.flag_count(worker.status)}",
        "alarm" if worker.unreviewed else "dim",
    )


def _activity(worker: Worker) -> Span:
    status = worker.status
    is_active = status.is_busy or (status.is_live and status.background)
    tone: Tone = "warn" if status.asks or (status.detail and not status.held) else "plain" if is_active else "dim"
    return words.doing(status), tone


def _pulse(status: Status) -> Span:
    """Recent activity, newest on the right, on a scale that doubles."""
    now = int(time.time() // PULSE_SECONDS)
    counts = [status.pulse.get(moment, 0) for moment in range(now - PULSE_LENGTH + 1, now + 1)]
    return "".join(_BARS[min(count.bit_length(), 7)] for count in counts) if any(counts) else "", "accent"


def _context(worker: Worker) -> Span:
    used, window = worker.status.context_used, worker.status.context_window
    if not window:  # the window's size comes only with the end of the first turn
        return f"{used // 1000}k" if used else "", "dim"
    return f"{min(used / window, 1):.0%}", "warn" if used > 0.8 * window else "dim"
