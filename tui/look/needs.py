"""What a worker needs from a person, and why an action does not apply to it."""

from collections.abc import Iterable
from typing import NamedTuple

from confine.model import actions, news
from confine.model.shown import Worker
from tui.look import words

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


def need_of(worker: Worker) -> Need | None:
    name = worker.name
    if worker.stale_since:
        return None
    if worker.asks:
        return Need(0, name, f"{name} needs your answer: press a")
    if worker.unreviewed_high:
        return Need(1, name, f"{name} was blocked from something that matters: press f")
    if worker.is_silent:
        return Need(2, name, f"{name} has been silent for {words.duration(worker.silent_seconds)}: i interrupts it")
    if worker.is_busy:
        return None
    if worker.held:
        return Need(6, name, f"{name} waits for you to start it: press s")
    if worker.work != "landed" and not worker.blocked and (need := _trouble(worker) or _of_work(worker)):
        return need
    if worker.unread:
        return Need(4, name, f"{name} {news.sentence(worker)}")
    return Need(5, name, f"{name} was blocked from something: press f") if worker.unreviewed else None


def _trouble(worker: Worker) -> Need | None:
    name, said = worker.name, f"{worker.name} {news.sentence(worker)}"
    if worker.check == "failed" and actions.applies("send_back", worker):
        return Need(2, name, f"{name} failed its check: press B to send that back")
    if worker.to_mend and actions.applies("send_back", worker):
        return Need(2, name, f"{name}'s work was refused: press B to send that back")
    if worker.state == "refused" and worker.refusals and words.file_to_accept(worker.refusals[-1].fix):
        return Need(2, name, f"{name} needs a file to be accepted: press , to see what it grants")
    if news.kind_of(worker) == "failed":
        return Need(2, name, said)
    return Need(2, name, f"{name} has asked a question: press m to reply") if worker.is_asking else None


def _of_work(worker: Worker) -> Need | None:
    name = worker.name
    if worker.pull_request and worker.pull_request.has_feedback and actions.applies("feedback", worker):
        return Need(3, name, f"{name}'s pull request has feedback: press E to send it, or P to push what is mended")
    if worker.work == "conflicts":
        return Need(3, name, f"{name} conflicts with your branch: press R to see how, or U to have it resolved")
    if worker.work == "ready" and worker.unfinished:
        return Need(3, name, f"{name}'s work is not finished: {worker.unfinished}. R shows it")
    return Need(3, name, f"{name} has work to review: press R") if worker.work == "ready" else None


def needs_of(workers: Iterable[Worker]) -> list[Need]:
    oldest_first = sorted(workers, key=lambda worker: (worker.created, worker.name))
    return sorted(filter(None, map(need_of, oldest_first)), key=lambda need: need.rank)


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
