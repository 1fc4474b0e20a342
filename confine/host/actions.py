"""Which actions apply to a worker now. Clients offer these and no others."""

from confine.model.status import Action, Status


def actions_for(status: Status, *, converses: bool) -> list[Action]:
    applies: dict[Action, bool] = {
        "resume": not status.is_live and not status.foreground,
        "send": converses and status.check != "running",
        "interrupt": converses and status.state in ("working", "needs_input") and status.check != "running",
        "answer": bool(status.asks),
        "kill": status.is_live,
        "remove": not status.is_live,
        "land": status.branch is not None and not status.is_busy,
        "update": status.branch is not None and not status.is_busy and not status.asks,
    }
    return [action for action, does in applies.items() if does]
