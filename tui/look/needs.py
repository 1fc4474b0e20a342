"""What a worker needs from a person, and why an action does not apply to it."""

from collections.abc import Iterable
from typing import NamedTuple

from confine.model.errors import CrewError
from confine.model.shown import Worker
from confine.model.status import Status
from confine.model.text import one_line


class Need(NamedTuple):
    rank: int
    """The lowest is the most pressing."""
    name: str
    text: str


def has_failed(status: Status) -> bool:
    return status.state in ("failed", "refused", "lost") or (status.state == "done" and status.check == "failed")


def _was_cut_short(status: Status) -> bool:
    """By a cap or a limit. A person's own kill needs no reason, and has none."""
    return status.state == "killed" and bool(status.detail)


def need_of(worker: Worker) -> Need | None:
    status, name = worker.status, worker.name
    if status.stale_since:
        return None
    if status.asks:
        return Need(0, name, f"{name} needs your answer: press a")
    if worker.unreviewed_high:
        return Need(1, name, f"{name} has a high flag: press f")
    if status.is_busy or status.held or status.blocked or status.work == "landed":
        return None
    if "send_back" in status.actions:
        return Need(2, name, f"{name} failed its check: press B to send that back")
    if has_failed(status) or _was_cut_short(status):
        return Need(2, name, f"{name} {ending(status)}")
    if status.work == "conflicts":
        return Need(3, name, f"{name} conflicts with your branch: press R to see how, or U to have it resolved")
    if status.work == "ready":
        return Need(3, name, f"{name} has work to review: press R")
    return Need(4, name, f"{name} {ending(status)}") if worker.unread else None


def needs_of(workers: Iterable[Worker]) -> list[Need]:
    oldest_first = sorted(workers, key=lambda worker: (worker.status.created, worker.name))
    return sorted(filter(None, map(need_of, oldest_first)), key=lambda need: need.rank)


def ending(status: Status) -> str:
    if status.state == "done" and status.check in ("passed", "failed"):
        return f"{status.check} its check"
    if status.state in ("idle", "done"):
        return "has finished"
    said = "has failed" if status.state == "failed" else f"was {status.state}"
    return f"{said}: {one_line(status.detail, 200)}" if status.detail else said


def title(workers: Iterable[Worker]) -> str:
    """For the terminal's tab."""
    workers = list(workers)
    counts = {
        "waiting for you": sum(bool(worker.status.asks) for worker in workers),
        "flagged": sum(bool(worker.unreviewed_high) for worker in workers),
        "finished": sum(worker.unread for worker in workers),
        "working": sum(worker.status.state == "working" for worker in workers),
    }
    said = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
    return f"crew: {said}" if said else "crew"


def why_not(action: str, status: Status) -> str:
    """For an action that is not among the worker's own."""
    name = status.name
    state = "waiting for your answer" if status.asks else status.state
    if status.stale_since:
        return f"{status.host} does not answer. {name} goes on without it, and crew keeps trying."
    if (
        status.host
        and status.branch
        and not status.repository
        and action in ("land", "update", "branch", "pull_request")
    ):
        return f"{name} was not started from this machine. Merge it where it was started."
    if action in ("land", "update", "branch", "pull_request", "review") and status.branch is None:
        return f"{name} has no checkout of its own. It works in {status.folder}: use git there."
    if action in ("land", "update", "branch", "pull_request"):
        return f"{name} is still {state}. Let it finish, or press i to interrupt it."
    if action in ("resume", "cap", "send") and status.foreground:
        return f"{name} was run by crew exec, in a terminal of its own."
    if action in ("send", "interrupt", "attach") and status.check == "running":
        return f"{name} is running its check. Try again after that."
    if action in ("interrupt", "attach") and status.attached:
        return f"{name} is open in another terminal."
    reasons = {
        "answer": f"{name} is not waiting for an answer.",
        "resume": f"{name} is already {state}.",
        "send": f"{name} is a command, and takes no messages.",
        "interrupt": f"{name} has no turn to interrupt." + " Press x to kill it." * status.is_live,
        "kill": f"{name} is not running. Press D to remove it.",
        "attach": f"{name} has no conversation that its agent can open. Press ! for a shell.",
        "send_back": f"{name} has no failed check that it could be told of.",
        "browse": f"{name} has no server running." + " Press S to start the project's." * ("run" in status.actions),
        "compare": f"{name} has no copies. The form for a new worker (n) starts several tries at one task.",
    }
    return reasons.get(action, f"{name} has not run yet.")


# What came of starting a worker, or of waiting for one, in the same words for the commands and the dashboard.


def check_started(status: Status) -> None:
    """Raise if a worker that was started, resumed or sent a message came back stopped."""
    name = status.name
    if status.state == "refused":
        refusal = status.refusals[-1]
        raise CrewError(f"{name} was refused: {refusal.reason}", refusal.fix)
    if status.state in ("killed", "lost"):
        detail = f": {status.detail}" if status.detail else "."
        raise CrewError(f"{name} was {status.state}{detail}", f"Run: crew resume {name}")
    ran_as_command = status.engine == "command" and status.exit_code is not None
    if status.state == "failed" and not ran_as_command:
        raise CrewError(f"{name} failed: {status.detail}", f"Run: crew logs {name}")


def delay(status: Status) -> str | None:
    """What to say of a worker that is on its way, and not yet running."""
    name = status.name
    if status.state == "starting":
        return f"{name} is still starting. Follow it with: crew logs -f {name}"
    if status.state == "queued":
        return f"{name} is queued: {status.detail or status.activity or 'waits for its turn'}"
    return None


def check_succeeded(status: Status) -> None:
    """Raise unless the work is finished, and has passed any check."""
    name = status.name
    if status.state == "refused":
        check_started(status)
    if status.unfinished:
        cause = f" {status.detail}" if status.detail else ""
        raise CrewError(f"{name} has not finished: {status.unfinished}.{cause}", _how_to_finish(status))
    if status.check == "failed":
        raise CrewError(f"{name} failed its check.", f"See the check's output: crew show {name}")
    if status.check not in (None, "passed"):
        raise CrewError(f"{name}'s check has not run to its end.", f"Run: crew resume {name}")


def _how_to_finish(status: Status) -> str:
    name = status.name
    if status.asks:
        return f"See what it asks: crew show {name}"
    if status.state == "killed" and "cap" in status.detail:
        return f"Raise the cap: crew resume {name} --max-cost USD, or --max-time TIME"
    if "resume" in status.actions and (status.waiting or status.outcome in (None, "cut_off")):
        return f"Run: crew resume {name}"
    if "send" in status.actions:
        return f"Read crew logs {name}, then tell it how to go on: crew send {name} TEXT"
    return f"Run: crew logs {name}"
