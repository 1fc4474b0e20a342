"""A worker's turns. `Turn` is stored, so fields may be added, with defaults, and never changed."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from confine.model.changes import Size
from confine.model.status import Outcome

Kind = Literal["start", "turn", "edits", "rewind"]
"""`edits` are changes to a checkout that no turn made. A rewind lists them first, so that it can be taken back."""


class Said(Struct, frozen=True):
    """A conversation, as far as it had come at one moment."""

    session_id: str
    until: float
    tokens: int = 0
    """What it had used by then, which a copy goes on counting from."""


class Turn(Struct, frozen=True, kw_only=True, omit_defaults=True):
    number: int
    kind: Kind
    began: float
    ended: float = 0.0
    prompt: str = ""
    """Empty if the agent went on by itself."""
    to: int | None = None
    """The turn that a rewind went back to."""
    outcome: Outcome | None = None
    size: Size | None = None
    start: str = ""
    """The checkpoint from before it."""
    end: str = ""
    """The checkpoint from after it. Empty until it has ended."""
    commit: str | None = None
    """What was checked out at its end."""
    said: Said | None = None
    dropped: bool = False
    """Its checkpoints have made room for newer ones."""

    @property
    def title(self) -> str:
        titles = {"start": "(the start)", "edits": "(changes outside a turn)", "rewind": f"(back to turn {self.to})"}
        return titles.get(self.kind) or self.prompt or "(it went on by itself)"


def lineage(turns: Sequence[Turn], number: int) -> list[int]:
    """The turns whose changes make up the end of that one, latest first. Rewinds and what they undid are left out."""
    found = []
    while number >= 0:
        to = turns[number].to
        if to is None:
            found.append(number)
        number = number - 1 if to is None else to
    return found


def has_first_task(turns: Sequence[Turn], number: int) -> bool:
    """Whether the end of that turn still holds what came of the task that the worker was started with."""
    return next((turn.number for turn in turns if turn.kind == "turn"), 0) in lineage(turns, number)


class WentBack(Struct, frozen=True, kw_only=True):
    """What came of a rewind or a fork."""

    turn: int
    forgets: bool = False
    """Its conversation is as it was then too. Otherwise an agent is told what happened."""
    converses: bool = False
    undo: int | None = None
    """The turn that holds what was there before a rewind."""
    kept: tuple[str, ...] = ()
    """Files and refs in which something of the worker's stays, because the user has changed them too."""
    skipped: tuple[str, ...] = ()
    """Files that could not be written."""
    missing: tuple[str, ...] = ()
    """Files of that turn that no checkpoint has, and that could not be brought back."""
    unstaged: tuple[str, ...] = ()
    """Files in which the user had staged a change of the worker's."""
    pushed: tuple[str, ...] = ()
    """Branches that went back past commits that a remote has."""
    set_aside: tuple[str, ...] = ()
    """Files that no checkpoint has, and that were moved to the folder `aside`."""
    aside: str = ""
