"""A worker's state, flags and work in a few cells, the same wherever workers are listed."""

from confine.model.shown import Worker
from tui.look import words
from tui.look.tones import STATES, Span, Tone

_WORK_TONES: dict[str, Tone] = {
    "ready": "good",
    "landed": "dim",
    "conflicts": "bad",
    "failing": "bad",
    "refused": "bad",
}


def state(worker: Worker) -> Span:
    if worker.stale_since:
        return f"stale {words.age(worker.stale_since)}", "warn"
    if worker.state == "done" and worker.check in ("passed", "failed"):
        return ("✓ passed", "good") if worker.check == "passed" else ("✗ check failed", "bad")
    if worker.state == "done" and worker.check == "stale":
        return "~ unchecked", "warn"
    if worker.attached:
        return "◉ attached", "accent"
    if worker.retry_at and worker.state == "queued":
        return "… paused", "warn"
    if worker.state in ("idle", "done") and worker.outcome == "errored":
        return "✗ error", "bad"
    if worker.is_asking:
        return "◇ asks", "warn"
    return ("● silent", "warn") if worker.is_silent else STATES[worker.state]


def flags(worker: Worker) -> Span:
    """Those that are not reviewed, high and low. Once all are, their number."""
    high = worker.unreviewed_high
    if not worker.unreviewed:
        return f"⚐ {words.flag_count(worker)}" if worker.flags or worker.monitor_problems else "", "dim"
    return flag_marks(high, worker.unreviewed - high, is_blind=bool(worker.monitor_problems))


def flag_marks(high: int, low: int, *, is_blind: bool) -> Span:
    text = " ".join(f"{mark} {count}" for mark, count in (("⚑", high), ("▫", low)) if count)
    return text + "?" * is_blind, "alarm" if high else "dim"


def work(worker: Worker) -> Span:
    word = words.work_word(worker)
    return word, _WORK_TONES.get(word, "warn")


def pull_request(worker: Worker) -> Span:
    pull, text = worker.pull_request, words.pull_request(worker)
    if pull is None or not pull.is_open:
        return text, "dim"
    if pull.has_feedback or pull.conflicts or pull.problem:
        return text, "bad" if pull.ci == "failed" else "warn"
    return text, "good" if pull.review == "approved" and pull.ci != "pending" else "plain"


def change(worker: Worker) -> Span:
    size = worker.size
    if not size or not size.files:
        return "", "plain"
    return f"+{words.count(size.added)} -{words.count(size.removed)}", "plain"


def cost(worker: Worker) -> Span:
    """Empty for an agent that reports only tokens."""
    cap = worker.caps.cost_usd
    if worker.tokens and not worker.cost_usd:
        return "", "dim"
    return words.money(worker.cost_usd), "warn" if cap and worker.cost_usd > 0.8 * cap else "plain"


def tokens(worker: Worker) -> Span:
    return words.count(worker.tokens) if worker.tokens else "", "dim"


def worked(worker: Worker) -> Span:
    return words.duration(worker.seconds), "dim"
