"""The work in a checkout, as a client is shown it."""

import re
from typing import Literal

from msgspec import Struct

WorkState = Literal["none", "ready", "conflicts", "landed"]

_UNSEEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class Landing(Struct, frozen=True, kw_only=True):
    """How work is to be merged."""

    force: bool = False
    """Although its turn was cut off, or its check has not passed."""
    squash: bool = False
    message: str | None = None
    trust: bool = False
    """Although it changes files that the user's own tools will run."""
    verify: bool = True
    """Whether the user's hooks run."""
    reviewed: str | None = None
    """Only if the change is still this version, which a person has read."""
    passed: frozenset[str] | None = None
    """Only if the result is one of these trees, which have passed its checks."""


class Landed(Struct, frozen=True):
    """What came of a merge."""

    worker: str
    branch: str
    commit: str | None
    """Where the branch is now, or None if there was nothing to merge."""
    had_to_squash: bool = False
    """Its history has commits that the branch has squashed or rewritten."""
    guarded: tuple[str, ...] = ()
    """The changed files that the user's tools will run."""
    moves_submodule: bool = False
    has_other_work: bool = False
    """Nothing was merged, and the checkout has work on a branch that the worker has left."""
    unfinished: str | None = None
    """Why the work can't be taken for finished."""
    notes: tuple[str, ...] = ()
    """What stays behind in the checkout."""
    is_checked: bool = False
    """Its checks have passed on exactly what has landed."""
    high_flags: tuple[str, ...] = ()
    """What its high flags are about, of those that nobody has reviewed."""


class LeftOut(Struct, frozen=True):
    """A worker that could not land, of several that were to."""

    worker: str
    reason: str
    fix: str


class Undone(Struct, frozen=True):
    worker: str
    branch: str
    revert: str | None
    """The new commit, if the branch could not simply go back."""
    kept: str | None
    """The ref that keeps the work, if its worker is gone."""


class Receipt(Struct, frozen=True):
    """What a review says of the work, beyond what a `Worker` does."""

    commits: list[str]
    """Their subjects, oldest first."""
    has_uncommitted: bool
    tests: list[str]
    """The tests, and the scripts and settings of checks, that it has changed."""
    high_flags: list[str]
    low_flags: int


class Branched(Struct, frozen=True):
    worker: str
    branch: str
    unfinished: str | None


class PullRequest(Struct, frozen=True):
    url: str
    is_new: bool
    has_additions: bool = False
    """Others had added commits to its branch, which the checkout now has too."""
    has_commit_of_crews: bool = False
    """crew had to commit some of the work."""


class Updated(Struct, frozen=True):
    """What came of bringing the user's branch into a checkout."""

    worker: str
    branch: str
    was_behind: bool
    conflicts: tuple[str, ...] = ()


class Repository(Struct, frozen=True):
    top: str
    branch: str | None
    """The one that is checked out."""
    branches: list[str]


class Size(Struct, frozen=True):
    files: int
    added: int
    removed: int


class FileChange(Struct, frozen=True):
    path: str
    added: int
    removed: int
    guarded: bool
    """The user's own tools would run it, so landing it takes `--trust`."""


class Changes(Struct, frozen=True):
    branch: str
    merged: bool
    commits: list[str]
    committed: str
    uncommitted: str
    untracked: str
    files: list[FileChange] = []
    conflicts: list[str] = []
    notes: list[str] = []
    """What would stop a merge, or be left behind by one."""

    def sections(self) -> list[tuple[str, str]]:
        """The parts that are not empty, with titles, and with every character made visible."""
        parts = self._warnings() | {"Commits": "\n".join(self.commits), "Committed": self.committed}
        parts |= {"Uncommitted": self.uncommitted, "Untracked": self.untracked}
        return [(title, spell_out(text)) for title, text in parts.items() if text]

    def summary(self) -> list[tuple[str, str]]:
        """Like `sections`, with a line for each file in place of the patches."""
        lines = [f"{f'+{file.added}':>7} {f'-{file.removed}':>7}  {spell_out_name(file.path)}" for file in self.files]
        if lines:
            added, removed = sum(file.added for file in self.files), sum(file.removed for file in self.files)
            lines.append(f"{f'+{added}':>7} {f'-{removed}':>7}  in {len(lines)} file{'s' * (len(lines) > 1)}")
        parts = self._warnings() | {"Files": "\n".join(lines)}
        return [(title, spell_out(text)) for title, text in parts.items() if text]

    def _warnings(self) -> dict[str, str]:
        guarded = [file.path for file in self.files if file.guarded]
        return {
            "Notes": "\n".join(self.notes),
            "Conflicts": "\n".join(map(spell_out_name, self.conflicts)),
            "Run by your own tools (needs --trust)": "\n".join(map(spell_out_name, guarded)),
        }


def spell_out(text: str) -> str:
    """Write each control, direction mark and undecodable byte as an escape. Nothing is dropped, so nothing hides."""
    return _UNSEEN.sub(_escape, text)


def spell_out_name(path: str) -> str:
    return spell_out(path).replace("\n", "\\n")


def name_some(paths: list[str] | tuple[str, ...], most: int = 10) -> str:
    """Paths for a message of one line."""
    named = ", ".join(map(spell_out_name, paths[:most]))
    return named if len(paths) <= most else f"{named} and {len(paths) - most:,} more"


def _escape(found: re.Match[str]) -> str:
    code = ord(found.group())
    if 0xDC80 <= code <= 0xDCFF:  # stands for a byte that is not UTF-8
        code -= 0xDC00
    return f"\\x{code:02x}" if code < 0x100 else f"\\u{code:04x}"


# A worker's change as a person reads it: a file at a time, and a stretch of lines at a time.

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
