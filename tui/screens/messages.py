"""What a screen asks of the app, which it does not import."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from textual.message import Message

from confine.model.errors import CrewError

FlashKind = Literal["plain", "alert", "error"]


@dataclass
class Flash(Message):
    """Say a line on whichever view is showing."""

    text: str
    kind: FlashKind = "plain"

    @classmethod
    def of(cls, error: CrewError | OSError) -> "Flash":
        problem = CrewError.of(error)
        return cls(f"{problem.reason}\nFix: {problem.fix}", "error")


@dataclass
class GoTo(Message):
    """Select a worker in the main view, and perhaps a place in its output."""

    name: str
    offset: int | None = None


@dataclass
class HoldKeys(Message):
    """Keep the next key waiting until some work is over, or for `patience` seconds if that work hangs."""

    is_over: Callable[[], bool]
    patience: float
