"""What a screen asks of the app, which it does not import."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from textual.message import Message

from confine.model.errors import CrewError
from confine.model.text import clip

FlashKind = Literal["plain", "aside", "alert", "error"]
"""An aside comes unbidden, and gives way to whatever is showing."""
READ_PATIENCE = 1.0
"""How long a key waits for the rows that it is meant for."""


@dataclass
class Flash(Message):
    """Say a line on whichever view is showing."""

    text: str
    kind: FlashKind = "plain"
    command: str | None = None
    """The command that an error's fix names."""

    @classmethod
    def of(cls, error: CrewError | OSError) -> "Flash":
        problem = CrewError.of(error)
        command = problem.suggestion.command if problem.suggestion else None
        return cls(f"{clip(problem.reason, 600)}\nFix: {problem.fix}", "error", command)


@dataclass
class GoTo(Message):
    """Select a worker in the main view, and perhaps a place in its output."""

    name: str
    offset: int | None = None


@dataclass
class OpenReview(Message):
    name: str


@dataclass
class HandOver(Message):
    """Give the terminal to another program until it ends."""

    argv: list[str]
    is_shell: bool = False
    """Its exit code is that of the person's last command, and so no sign of trouble."""
    greeting: str = ""
    """Printed first, for a program that would not show where the person is."""


@dataclass
class HoldKeys(Message):
    """Keep the next key waiting until some work is over, or for `patience` seconds if that work hangs."""

    is_over: Callable[[], bool]
    patience: float
