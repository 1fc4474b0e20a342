"""What a host tells a client that watches it. Each update holds only what changed since the last."""

import time
from typing import Literal

from msgspec import Struct

from confine.model.conversation import Conversation
from confine.model.status import Status


class Worker(Struct, frozen=True):
    status: Status
    unreviewed: int
    """How many of its flags nobody has marked as reviewed."""
    unreviewed_high: int = 0
    unread: bool = False
    """Nobody has looked at it since it finished."""

    @property
    def name(self) -> str:
        return self.status.name


class WorkersChanged(Struct, frozen=True, tag=True):
    """One that names no worker still means that a journal may have grown."""

    changed: list[Worker]
    removed: list[str]
    polling: bool
    """The host gets no file events, so changes come late."""
    spent_by_removed: float = 0.0
    """What the workers that are gone have cost today."""


class ProjectsChanged(Struct, frozen=True, tag=True):
    changed: dict[str, list[Conversation]]
    """Every conversation of each project that changed."""
    removed: list[str]
    polling: bool
    problem: str | None


class WatchFailed(Struct, frozen=True, tag=True):
    """What the client shows may be stale, until the next update of the kind that failed."""

    of_workers: bool
    problem: str


class HostChanged(Struct, frozen=True, tag=True):
    """How the connection to another machine stands."""

    host: str
    state: Literal["connecting", "connected", "lost"]
    problem: str = ""


Update = WorkersChanged | ProjectsChanged | WatchFailed | HostChanged


def spent_today(status: Status) -> float:
    today = time.strftime("%F")
    if status.day:
        return status.day_cost if status.day == today else 0.0
    # An earlier crew's keeper does not say when it spent.
    return status.cost_usd if time.strftime("%F", time.localtime(status.created)) == today else 0.0
