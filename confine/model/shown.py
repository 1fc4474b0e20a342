"""What a host shows to a client."""

import os
import time
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from confine.model.changes import Size, WorkState
from confine.model.events import Event, Flag, Refusal
from confine.model.forge import PullStatus
from confine.model.paths import within
from confine.model.spec import Spec
from confine.model.status import LONG_SILENCE, Status

Entry = tuple[int, Event]
"""An event and its cursor. A cursor counts the journal's bytes, so it stays valid as the journal grows."""
PAGE_BYTES = 256 * 1024


class Worker(Status, frozen=True, kw_only=True, omit_defaults=True):  # type: ignore[misc]  # msgspec allows frozen here
    """A stored status, with what a host works out as it reads one. None of these fields is ever stored."""

    converses: bool = False
    """It takes messages."""
    attaches: bool = False
    """Its agent has an interface of its own."""
    work: WorkState | None = None
    """How its checkout stands against the user's branch."""
    size: Size | None = None
    """How much its work changes."""
    work_id: str = ""
    """Changes when its checkout's commit or files do."""
    tree: str = ""
    """git's name for the files that a merge would give. Empty while its work conflicts with the user's branch."""
    own_tree: str = ""
    """The same for its own files."""
    overlaps: tuple[str, ...] = ()
    """The other workers whose unlanded work conflicts with its own."""
    to_mend: str = ""
    """Why its work, as it is now, was refused when it was to land, in words for the worker."""
    only_undoes: bool = False
    """It was rewound to before what has landed of its work, and has done nothing since."""
    serving: bool = False
    """The project's run line runs in its folder. `ports` then includes those of that line."""
    host: str | None = None
    """The other machine that it is on."""
    pull_request: PullStatus | None = None

    # Only a watch fills in the rest.
    unreviewed: int = 0
    """How many of its flags nobody has marked as reviewed."""
    unreviewed_high: int = 0
    unread: bool = False
    """Nobody has looked at it since it finished."""
    is_forwarded: bool = False
    """It is on another machine, and its `ports` are this machine's, which lead there."""
    stale_since: float | None = None
    """When that machine was last heard from, if it no longer answers."""
    is_removed: bool = False
    """It stands for a worker of a crew that had passed, and is no longer on record."""

    @classmethod
    def done_and_removed(cls, spec: Spec) -> "Worker":
        return cls(name=spec.name, state="done", engine=spec.engine, folder="", profile="", created=0, is_removed=True)

    @property
    def rivals(self) -> list[str]:
        """Its overlaps, but for the other tries at its task. Only one of those is meant to land."""
        return [name for name in self.overlaps if name.rpartition("-")[0] != self.copy_of]

    @property
    def lands_with_all(self) -> bool:
        """Whether it is merged without being named."""
        return not (self.is_in_review or self.only_undoes)

    @property
    def is_asking(self) -> bool:
        """It rests on a question in prose, and nothing shows that its work is finished all the same."""
        is_judged = self.check in ("passed", "failed", "stale") or self.work == "landed"
        return bool(self.question) and self.state in ("idle", "done") and not (is_judged or self.attached)

    @property
    def is_silent(self) -> bool:
        """A command may well print nothing, and a background task is shown as such."""
        return self.converses and not self.background and self.silent_seconds >= LONG_SILENCE

    @property
    def is_in_review(self) -> bool:
        """Its work is on its way through a pull request, and so not among all that is merged here."""
        return self.pull_request is not None and self.pull_request.is_open

    @property
    def urls(self) -> list[str]:
        """Where a browser on this machine finds its servers."""
        return [f"http://localhost:{port}" for port in self.ports] if self.is_forwarded or not self.host else []


class Conversation(Struct, frozen=True):
    """What can be said of a conversation in the projects folder without opening it."""

    project: str
    file: str
    size: int
    modified: float
    is_link: bool

    @property
    def session_id(self) -> str:
        return self.file.removesuffix(".jsonl")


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
"""What a host tells a client that watches it. Each update holds only what changed since the last."""


def with_work_for(repository: str | None, workers: Iterable[Worker]) -> list[Worker]:
    """Those that have something to merge into one work tree, or into any, oldest first."""
    found = (worker for worker in workers if worker.work in ("ready", "conflicts") and worker.repository)
    return sorted(
        (worker for worker in found if repository in (None, worker.repository)), key=lambda each: each.created
    )


def spent_today(status: Status) -> float:
    return status.day_cost if status.day == time.strftime("%F") else 0.0


class Machine(Struct, frozen=True):
    """What a client needs to know of a host's machine, to read and write its paths as a person does."""

    home: str
    projects: str
    """Where Claude keeps its conversations."""

    def expand(self, written: str, relative_to: str) -> str:
        first, slash, rest = written.partition("/")
        path = self.home + slash + rest if first == "~" else written
        return os.path.normpath(os.path.join(relative_to, path))

    def abbreviate(self, path: str) -> str:
        if self.home == "/" or not within(path, self.home):
            return path
        return "~" + path.removeprefix(self.home)


class Move(Struct, frozen=True):
    """What `crew up` does about one worker."""

    name: str
    action: Literal["start", "amend", "leave", "drop"]
    """To `start` is also to try again, or to resume a lost agent. One that waits and has left the file is dropped."""
    unapplied: tuple[str, ...] = ()
    """The keys of the file that the worker does not follow, since it has begun."""
    refusal: Refusal | None = None


class Page(Struct, frozen=True):
    """A stretch of one worker's journal."""

    entries: list[Entry]
    start: int
    """The cursor from which to read further back."""
    end: int
    """The cursor from which to read on."""


class Review(Struct, frozen=True):
    """One worker's flags, and how far a person has got with them."""

    flags: list[Flag]
    reviewed: set[int]
    """The ids of the flags that are marked as reviewed."""

    @property
    def unreviewed(self) -> list[Flag]:
        return [flag for flag in self.flags if not flag.routine and flag.id not in self.reviewed]


class Use(Struct, frozen=True, omit_defaults=True):
    """What a worker takes of the machine at one moment. All but `disk` is zero if it has no process."""

    cpu: float = 0.0
    """In cores, since it was last measured."""
    memory: int = 0
    processes: int = 0
    disk: int = 0
    """The bytes in its private places: temp files, its agent's state, and its changes to the home."""
    max_memory: int | None = None
    max_processes: int | None = None


class SlashCommand(Struct, frozen=True):
    """What a task may begin with, to run one of the user's own prompts."""

    name: str
    """Without its slash."""
    description: str = ""
    hint: str = ""
    """What it takes after its name."""
