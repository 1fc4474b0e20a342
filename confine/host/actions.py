"""Which actions apply to a worker now. Clients offer these and no others."""

from confine.model.status import Action, Status


def actions_for(status: Status, *, converses: bool, attaches: bool = False) -> list[Action]:
    is_checking = status.check == "running"
    has_run = bool(status.branch or status.outcome or status.session_id)
    is_waiting = status.state in ("queued", "starting") and status.retry_at is None
    applies: dict[Action, bool] = {
        "resume": not status.is_live and not status.foreground,
        "send": converses and not is_checking,
        "interrupt": converses and status.state in ("working", "needs_input") and not (is_checking or status.attached),
        "answer": bool(status.asks),
        "kill": status.is_live,
        "remove": not status.is_live,
        "land": status.branch is not None and not status.is_busy,
        "update": status.branch is not None and not status.is_busy and not status.asks,
        "attach": attaches and status.session_id is not None and not (is_checking or is_waiting or status.attached),
        "shell": has_run,
        "run": has_run and not status.serving,
        "stop_run": status.serving,
        "cap": not status.foreground,
        "send_back": converses and status.check == "failed" and not status.is_live,
    }
    return [action for action, does in applies.items() if does]
