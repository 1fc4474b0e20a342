"""A worker's state, flags and work in a few cells, the same wherever workers are listed."""

from confine.model.changes import WorkState
from confine.model.shown import Worker
from tui.look import words
from tui.look.tones import STATES, Span, Tone

WORK_TONES: dict[WorkState, Tone] = {"none": "dim", "ready": "good", "conflicts": "bad", "landed": "dim"}


def state(worker: Worker) -> Span:
    status = worker.status
    if status.stale_since:
        return f"stale {words.age(status.stale_since)}", "warn"
    if status.state == "done" and status.check in ("passed", "failed"):
        return ("✓ passed", "good") if status.check == "passed" else ("✗ check", "bad")
    if status.attached:
        return "◉ attached", "accent"
    if status.retry_at and status.state == "queued":
        return "… paused", "warn"
    return STATES[status.state]


def flags(worker: Worker) -> Span:
    """Those that are not reviewed, high and low. Once all are, their number."""
    status, high = worker.status, worker.unreviewed_high
    if not worker.unreviewed:
        return f"⚐ {words.flag_count(status)}" if status.flags or status.monitor_problems else "", "dim"
    low = worker.unreviewed - high
    text = " ".join(f"{mark} {count}" for mark, count in (("⚑", high), ("▫", low)) if count)
    return text + "?" * bool(status.monitor_problems), "alarm" if high else "dim"


def work(worker: Worker) -> Span:
    """What was known before the turn that is under way may no longer hold."""
    status = worker.status
    if status.work in (None, "none") or status.is_busy:
        return "", "dim"
    return status.work, WORK_TONES[status.work]


def change(worker: Worker) -> Span:
    size = worker.status.size
    if not size or not size.files:
        return "", "plain"
    lines = f"+{words.count(size.added)} -{words.count(size.removed)}"
    return lines if size.added or size.removed else words.plural(size.files, "file"), "plain"


def cost(worker: Worker) -> Span:
    status, cap = worker.status, worker.status.caps.cost_usd
    if status.tokens and not status.cost_usd:
        return f"{words.count(status.tokens)} t", "dim"
    return words.money(status.cost_usd), "warn" if cap and status.cost_usd > 0.8 * cap else "plain"


def worked(worker: Worker) -> Span:
    return words.duration(worker.status.seconds), "dim"
