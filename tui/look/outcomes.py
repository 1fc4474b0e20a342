"""What came of starting a worker, or of waiting for one, in the same words for the commands and the dashboard."""

from confine.model.errors import CrewError
from confine.model.status import Status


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
