"""What a person is told of a worker while they are away: by the `notify` command, and in a summary afterwards."""

from typing import Literal

from msgspec import Struct

from confine.model.events import Flag
from confine.model.shown import Worker
from confine.model.status import Status
from confine.model.text import one_line, plain_line

Kind = Literal["asks", "failed", "finished"]


class Happened(Struct, frozen=True):
    """One worker's part in a summary."""

    worker: Worker
    kind: Kind | Literal["working"] | None
    """None if it has only spent something, or been blocked."""
    flags: list[Flag]
    cost_usd: float
    tokens: int
    is_removed: bool = False


def kind_of(status: Status) -> Kind | None:
    """None while it goes on by itself, and for what the person did: their own kill has no `detail`."""
    if status.asks:
        return "asks"
    if status.state in ("failed", "refused", "lost") or (status.state == "killed" and status.detail):
        return "failed"
    if status.state not in ("idle", "done") or status.attached or status.background:
        return None
    if status.check == "failed" or status.outcome == "errored":
        return "failed"
    return "asks" if status.question and status.check not in ("passed", "stale") else "finished"


def sentence(status: Status) -> str:
    """How it stands, to follow its name."""
    if status.asks:
        return f"needs your answer: {one_line(status.asks[-1].summary, 200)}"
    if status.state not in ("idle", "done"):
        said = "has failed" if status.state == "failed" else f"{'is' if status.is_live else 'was'} {status.state}"
    elif status.check in ("passed", "failed"):
        return f"{status.check} its check"
    elif status.outcome == "errored":
        said = "stopped on an error"
    else:
        return f"asks: {plain_line(status.question)}" if kind_of(status) == "asks" else "has finished"
    return f"{said}: {one_line(status.detail, 200)}" if status.detail else said
