"""Whether an action applies to a worker. The dashboard, the commands, a lead's tools and the life cycle all ask here.

Each action has a function that yields its obstacles, the most telling first.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, Protocol

from confine.model import checks
from confine.model.checks import Verdict
from confine.model.errors import CrewError, Suggestion, suggest
from confine.model.events import Ask, State
from confine.model.shown import Worker

LifeCycleAction = Literal["resume", "send", "clear", "interrupt", "answer", "attach"]
Action = LifeCycleAction | Literal[
    "kill", "remove", "land", "update", "branch", "pull_request", "review", "shell", "edit", "browse", "run",
    "stop_run", "cap", "send_back", "compare", "check", "feedback", "turns", "rewind", "fork",
]  # fmt: skip
_PUBLISHED: tuple[Action, ...] = (
    "resume", "send", "interrupt", "answer", "kill", "remove", "land", "update", "attach", "shell", "run", "stop_run",
    "cap", "send_back",
)  # fmt: skip
"""Those that `actions` lists in a worker's JSON."""


class Needless(CrewError):
    """Asking now would do nothing, or nothing yet. The action is not offered, but it is no error either."""


class Standing(Protocol):
    """What a `Worker` and the life cycle's `Phase` both know."""

    @property
    def name(self) -> str: ...
    @property
    def state(self) -> State: ...
    @property
    def is_live(self) -> bool: ...
    @property
    def check(self) -> Verdict | None: ...
    @property
    def asks(self) -> Sequence[Ask]: ...
    @property
    def background(self) -> Sequence[str]: ...
    @property
    def attached(self) -> bool: ...
    @property
    def attaches(self) -> bool: ...
    @property
    def converses(self) -> bool: ...
    @property
    def foreground(self) -> bool: ...


def obstacle(action: Action, worker: Worker) -> CrewError | None:
    """Why an action does not apply now, or None if it does."""
    if worker.stale_since and action not in ("review", "compare"):
        return CrewError(f"{worker.host} does not answer.", f"{worker.name} goes on without it, and crew keeps trying.")
    return next(_OBSTACLES[action](worker), None)


def applies(action: Action, worker: Worker) -> bool:
    return obstacle(action, worker) is None


def available(worker: Worker) -> list[Action]:
    return [action for action in _PUBLISHED if applies(action, worker)]


def check(action: Action, worker: Worker) -> None:
    found = obstacle(action, worker)
    if found and not isinstance(found, Needless):
        raise found


def rejection(action: LifeCycleAction, standing: Standing) -> CrewError | None:
    """For the life cycle, which decides with the worker's lock held."""
    found = next(_OBSTACLES[action](standing), None)
    return None if isinstance(found, Needless) else found


def doubt(worker: Worker, command: Literal["merge", "pr"] = "merge") -> CrewError | None:
    """Why its work lands only if the person insists."""
    name = worker.name
    # One that has failed on other files than would land now is checked again as it lands.
    is_checked_again = command == "merge" and worker.checks and not checks.run_on(worker.checks, worker.tree)
    if (worker.check == "failed" and not is_checked_again) or worker.check == "pending":
        return CrewError(f"{name} has not passed its check.", suggest(f"{command} --force", name, "To go on anyway"))
    if worker.unfinished and worker.converses:
        fix = suggest(f"{command} --force", name, f"Let it finish (crew show {name}), or go on anyway")
        return CrewError(f"{name}'s work is not finished: {worker.unfinished}.", fix)
    return None


def no_checkout(name: str, folder: str) -> CrewError:
    return CrewError(f"{name} has no checkout of its own.", f"It works in {folder}: use git there.")


def no_work_yet(name: str) -> CrewError:
    return CrewError(f"{name} has not started, so it has no work yet.", suggest("show", name))


def no_check(name: str) -> CrewError:
    return CrewError(f"{name} has no check.", 'Give every checkout one in .crew/project.toml: check = "make test"')


def no_checkpoints(name: str) -> CrewError:
    reason = f"crew keeps no checkpoints for {name}."
    return CrewError(reason, "There are none under crew exec, in place under read-only, or with checkpoints = false.")


def no_pull_request(name: str) -> CrewError:
    return CrewError(f"{name} has no pull request.", suggest("pr", name, "To open one"))


def started_elsewhere(name: str) -> CrewError:
    reason = f"{name} was not started from this machine, so no repository here is known to be its own."
    return CrewError(reason, "Review and merge it where it was started.")


# Steering


def _resume(worker: Standing) -> Iterator[CrewError]:
    name = worker.name
    if worker.is_live:
        yield CrewError(f"{name} is already running.", suggest("send", name, "Send it a message", "TEXT"))
    if worker.foreground:
        yield CrewError(f"{name} ran in the foreground.", "Run it again with crew exec.")


def _send(worker: Standing) -> Iterator[CrewError]:
    if not worker.converses:
        again: str | Suggestion = suggest("resume", worker.name, "To run it again")
        again = "Run it again with crew exec." if worker.foreground else again
        yield CrewError(f"{worker.name} is a command, and takes no messages.", again)
    yield from _while_checking(worker)


def _clear(worker: Standing) -> Iterator[CrewError]:
    yield from _send(worker)
    yield from _while_attached(worker)


def _interrupt(worker: Standing) -> Iterator[CrewError]:
    name, kill = worker.name, suggest("kill", worker.name, "Kill it instead")
    if not worker.is_live:
        yield CrewError(f"{name} is not running, and has no turn to interrupt.", suggest("resume", name))
    if not worker.converses:
        yield CrewError(f"{name} is a command, and has no turn to interrupt.", kill)
    yield from _while_checking(worker)
    yield from _while_attached(worker)
    if worker.state in ("queued", "starting"):
        yield CrewError(f"{name} is still {worker.state}, and has no turn to interrupt.", kill)
    if worker.state == "idle" and not worker.background:
        yield Needless(f"{name} has no turn to interrupt.", kill)


def _answer(worker: Standing) -> Iterator[CrewError]:
    if not worker.asks:
        yield CrewError(f"{worker.name} is not waiting for an answer.", suggest("show", worker.name))


def _kill(worker: Worker) -> Iterator[CrewError]:
    if not worker.is_live:
        yield Needless(f"{worker.name} is not running.", suggest("rm", worker.name, "To remove it"))


def _remove(worker: Worker) -> Iterator[CrewError]:
    if worker.is_live:
        yield CrewError(f"{worker.name} is still running or queued.", suggest("kill", worker.name, "Kill it first"))


def _cap(worker: Worker) -> Iterator[CrewError]:
    if worker.foreground:
        yield Needless(f"{worker.name} was run by crew exec, in a terminal of its own.", "End it there.")


def _send_back(worker: Worker) -> Iterator[CrewError]:
    if worker.check != "failed" and worker.work != "conflicts" and not worker.to_mend:
        yield CrewError(f"{worker.name} has not failed a check, and has no conflict.", suggest("show", worker.name))
    yield from _send(worker)
    if worker.is_busy or worker.asks:
        yield CrewError(f"{worker.name} is already at work again.", _wait_for(worker))


def _check(worker: Worker) -> Iterator[CrewError]:
    name = worker.name
    if worker.check is None and worker.branch is None:
        yield no_check(name)
    yield from _shell(worker)
    yield from _while_attached(worker)
    if worker.is_busy or worker.has_work_in_hand:
        yield CrewError(f"{name} is still at work.", _wait_for(worker))


def _compare(worker: Worker) -> Iterator[CrewError]:
    if worker.copy_of is None:
        yield CrewError(f"{worker.name} has no copies.", "The form for a new worker starts several tries at one task.")


# Going back


def _turns(worker: Worker) -> Iterator[CrewError]:
    if worker.foreground:
        yield no_checkpoints(worker.name)
    yield from _shell(worker)


def _rewind(worker: Worker) -> Iterator[CrewError]:
    yield from _turns(worker)
    yield from _while_attached(worker)
    yield from _while_checking(worker)
    if worker.is_busy or worker.has_work_in_hand:
        command = "interrupt" if applies("interrupt", worker) else "kill"
        yield CrewError(f"{worker.name} is still at work.", suggest(command, worker.name, "Wait for it, or run"))


# Going into a worker


def _attach(worker: Standing) -> Iterator[CrewError]:
    name = worker.name
    if not worker.attaches:
        yield CrewError(f"{name} has no interface of its own.", suggest("shell", name, "Open a shell in it"))
    yield from _while_attached(worker)
    yield from _while_checking(worker)
    if isinstance(worker, Worker):  # the life cycle knows more of a start that is under way, and may wait for it
        if worker.session_id is None:
            yield CrewError(f"{name} has no conversation yet.", suggest("show", name))
        if worker.state in ("queued", "starting") and worker.retry_at is None:
            yield Needless(f"{name} is still {worker.state}.", _wait_for(worker))


def _shell(worker: Worker) -> Iterator[CrewError]:
    if not (worker.branch or worker.outcome or worker.session_id):
        yield CrewError(f"{worker.name} has not run yet.", suggest("show", worker.name))


def _edit(worker: Worker) -> Iterator[CrewError]:
    name = worker.name
    if worker.host:
        yield CrewError(f"{name}'s files are on {worker.host}.", suggest("shell", name, "Open a shell there"))


def _browse(worker: Worker) -> Iterator[CrewError]:
    if not worker.urls:
        yield CrewError(f"{worker.name} has no server running.", suggest("run", worker.name, "Start the project's"))


def _run(worker: Worker) -> Iterator[CrewError]:
    yield from _shell(worker)
    if worker.serving:
        yield CrewError(f"{worker.name}'s run line is already running.", suggest("run --stop", worker.name))


def _stop_run(worker: Worker) -> Iterator[CrewError]:
    if not worker.serving:
        yield Needless(f"{worker.name}'s run line is not running.", suggest("run", worker.name))


# Its work


def _review(worker: Worker) -> Iterator[CrewError]:
    if worker.branch is None and worker.state == "refused":
        yield CrewError(f"{worker.name} was refused, and has no work.", suggest("show", worker.name))
    if worker.branch is None and worker.outcome is None and (worker.state == "queued" or worker.blocked):
        yield no_work_yet(worker.name)
    if worker.branch is None:
        yield no_checkout(worker.name, worker.folder)


def _land(worker: Worker) -> Iterator[CrewError]:
    yield from _review(worker)
    if worker.host and not worker.repository:
        yield started_elsewhere(worker.name)
    if worker.is_busy:
        yield CrewError(f"{worker.name} is still {worker.state}.", _wait_for(worker))


def _update(worker: Worker) -> Iterator[CrewError]:
    yield from _land(worker)
    if worker.asks:
        yield CrewError(f"{worker.name} is waiting for an answer.", suggest("show", worker.name))


def _feedback(worker: Worker) -> Iterator[CrewError]:
    name, pull = worker.name, worker.pull_request
    if pull is None:
        yield no_pull_request(name)
    elif not pull.is_open:
        yield CrewError(f"{name}'s pull request is {pull.state}.", suggest("pr", name, "To open another"))
    yield from _send(worker)


def _while_checking(worker: Standing) -> Iterator[CrewError]:
    if worker.is_live and worker.check == "running":
        yield CrewError(f"{worker.name} is running its check.", "Try again after that.")


def _while_attached(worker: Standing) -> Iterator[CrewError]:
    if worker.attached:
        yield CrewError(f"{worker.name} is open in another terminal.", "Do it there, or leave that first.")


def _wait_for(worker: Standing) -> Suggestion:
    return suggest("wait", worker.name, "Wait for it")


_OBSTACLES: dict[Action, Callable[[Any], Iterator[CrewError]]] = {
    "resume": _resume,
    "send": _send,
    "clear": _clear,
    "interrupt": _interrupt,
    "answer": _answer,
    "kill": _kill,
    "remove": _remove,
    "cap": _cap,
    "send_back": _send_back,
    "compare": _compare,
    "turns": _turns,
    "rewind": _rewind,
    "fork": _turns,
    "check": _check,
    "attach": _attach,
    "shell": _shell,
    "edit": _edit,
    "browse": _browse,
    "run": _run,
    "stop_run": _stop_run,
    "review": _review,
    "land": _land,
    "branch": _land,
    "pull_request": _land,
    "feedback": _feedback,
    "update": _update,
}
