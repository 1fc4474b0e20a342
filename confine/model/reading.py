"""A worker's change as a person reads it: a file at a time, and a stretch of lines at a time."""

from typing import Literal

from msgspec import Struct

from confine.model.changes import Size

Group = Literal["conflict", "guarded", "changed"]
"""A `conflict` is the file as a merge would leave it. A `guarded` file is one that the user's tools will run."""
LineKind = Literal["same", "added", "removed", "hunk", "note"]


class Overview(Struct, frozen=True):
    version: str
    """Names this state of the change. Files and lines are asked for by it, so that two states are never mixed."""
    size: Size
    listed: int
    """How many files can be asked for. One that conflicts is there twice."""
    conflicts: list[str] = []
    guarded: list[str] = []
    notes: list[str] = []
    """What would stop a merge, or be left behind by one."""


class ChangedFile(Struct, frozen=True, array_like=True):
    path: str
    """With every character made visible."""
    group: Group
    how: str
    """git's letter: A, D, M, R or T."""
    blob: str
    """Changes when the file does."""
    added: int
    removed: int
    lines: int
    """The length of its diff."""


class Line(Struct, frozen=True, array_like=True):
    kind: LineKind
    text: str
    old: int = 0
    new: int = 0
    """Its numbers before and after the change, or 0 where it has none."""


class Spot(Struct, frozen=True, order=True):
    """A file by its place in the list, and a line by its place in that file's diff."""

    file: int
    line: int


class Comment(Struct, frozen=True):
    path: str
    line: Line
    text: str

    @property
    def place(self) -> str:
        if self.line.kind == "removed":
            return f"{self.path}, removed line {self.line.old}"
        return f"{self.path}:{self.line.new}" if self.line.new else self.path


class Marks(Struct, frozen=True):
    """How far a person has got with a change."""

    viewed: dict[str, str] = {}
    """The blob that each path had when it was marked."""
    comments: list[Comment] = []
    """Those that are not sent yet."""
    commented_on: str | None = None
    """The version that the last comments were about."""


def as_message(comments: list[Comment]) -> str:
    """Each quotes its line, since the numbers are those after a merge, and the worker's own may differ."""
    parts = ["I have reviewed your changes. Please deal with each of these comments."]
    for number, comment in enumerate(comments, 1):
        quote = f"\n> {comment.line.text.strip()[:200]}" if comment.line.old or comment.line.new else ""
        parts.append(f"{number}. {comment.place}{quote}\n{comment.text}")
    return "\n\n".join(parts)
