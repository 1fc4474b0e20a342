"""What a worker needs from a person, and why an action does not apply to it."""

from collections.abc import Iterable
from typing import NamedTuple

from confine.model import actions
from confine.model.shown import Worker
from confine.model.text import one_line

_KEYS_FOR_COMMANDS = {
    "kill": "Press x to kill it.",
    "rm": "Press D to remove it.",
    "shell": "Press ! for a shell.",
    "run": "Press S to start the project's.",
    "pr": "Press P to open one.",
    "wait": "Let it finish, or press i to interrupt it.",
}


class Need(NamedTuple):
    rank: int
    """The lowest is the most pressing."""
    name: str
    text: str


def has_failed(worker: Worker) -> bool:
    return worker.state in ("failed", "refused", "lost") or (worker.state == "done" and worker.check == "failed")


def _was_cut_short(worker: Worker) -> bool:
    """By a cap or a limit. A person's own kill needs no reason, and has none."""
    return worker.state == "killed" and bool(worker.detail)


def need_of(worker: Worker) -> Need | None:
    name = worker.name
    if worker.stale_since:
        return None
    if worker.asks:
        return Need(0, name, f"{name} needs your answer: press a")
    if worker.unreviewed_high:
        return Need(1, name, f"{name} has a high flag: press f")
    if worker.is_busy or worker.held or worker.blocked or worker.work == "landed":
        return None
    if worker.check == "failed" and actions.applies("send_back", worker):
        return Need(2, name, f"{name} failed its check: press B to send that back")
    if worker.to_mend and actions.applies("send_back", worker):
        return Need(2, name, f"{name}'s work was refused: press B to send that back")
    if has_failed(worker) or _was_cut_short(worker):
        return Need(2, name, f"{name} {ending(worker)}")
    if worker.is_asking and worker.unread:
        return Need(2, name, f"{name} {ending(worker)}: press m to reply")
    if worker.pull_request and worker.pull_request.has_feedback and actions.applies("feedback", worker):
        return Need(3, name, f"{name}'s pull request has feedback: press E to send it, or P to push what is mended")
    if worker.work == "conflicts":
        return Need(3, name, f"{name} conflicts with your branch: press R to see how, or U to have it resolved")
    if worker.work == "ready":
        return Need(3, name, f"{name} has work to review: press R")
    return Need(4, name, f"{name} {ending(worker)}") if worker.unread else None


def needs_of(workers: Iterable[Worker]) -> list[Need]:
    oldest_first = sorted(workers, key=lambda worker: (worker.created, worker.name))
    return sorted(filter(None, map(need_of, oldest_first)), key=lambda need: need.rank)


def ending(worker: Worker) -> str:
    if worker.state == "done" and worker.check in ("passed", "failed"):
        return f"{worker.check} its check"
    if worker.state in ("idle", "done"):
        return "has asked a question" if worker.is_asking else "has finished"
    said = "has failed" if worker.state == "failed" else f"was {worker.state}"
    return f"{said}: {one_line(worker.detail, 200)}" if worker.detail else said


def title(workers: Iterable[Worker]) -> str:
    """For the terminal's tab."""
    workers = list(workers)
    counts = {
        "waiting for you": sum(bool(worker.asks) for worker in workers),
        "flagged": sum(bool(worker.unreviewed_high) for worker in workers),
        "finished": sum(worker.unread for worker in workers),
        "working": sum(worker.state == "working" for worker in workers),
    }
    said = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
    return f"crew: {said}" if said else "crew"


def why_not(action: actions.Action, worker: Worker) -> str:
    """Where a command would be the fix, the key for it is named instead."""
    obstacle = actions.obstacle(action, worker)
    if obstacle is None:
        return ""
    if obstacle.suggestion is None:
        return obstacle.with_fix
    return f"{obstacle.reason} {_KEYS_FOR_COMMANDS.get(obstacle.suggestion.command or '', '')}".rstrip()
