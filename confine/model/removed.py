"""What a client is shown of the archive of removed workers, of a search, and of the disk."""

from typing import Literal

from msgspec import Struct

from confine.model.changes import Receipt
from confine.model.profile import Profile
from confine.model.shown import Review, Worker

DAY = 24 * 3600
Kind = Literal["workers", "archive", "exec", "mirrors", "copies", "code"]


def split_reference(reference: str) -> tuple[str, int | None]:
    """`w@2` is the second worker named w that was removed, and `w` is the latest."""
    name, at, number = reference.rpartition("@")
    is_numbered = at and number.isascii() and number.isdecimal() and len(number) < 10
    return (name, int(number)) if is_numbered else (reference, None)


class Removed(Struct, frozen=True):
    worker: Worker
    """As it stood."""
    number: int
    time: float

    @property
    def reference(self) -> str:
        return f"{self.worker.name}@{self.number}"


class Archived(Struct, frozen=True):
    """One removed worker in full, but for its journal and its diff."""

    removed: Removed
    profile: Profile | None
    review: Review
    receipt: Receipt | None
    left_out: list[str]
    """The folders of its checkout that were not kept, because a tool can make them again."""
    last_output: str


class Restored(Struct, frozen=True):
    worker: Worker
    was_renamed: bool
    left_out: list[str]
    sets_up_again: bool
    """The project's set-up line runs at its next start."""


class Found(Struct, frozen=True):
    """The lines of one worker's task and output that hold a text."""

    worker: str
    """A removed one has its number."""
    lines: list[str]
    has_more: bool


class Holding(Struct, frozen=True):
    """One kind of thing that takes up disk, and how much of it a pruning frees."""

    kind: Kind
    count: int
    size: int
    freed_count: int = 0
    freed_size: int = 0
    host: str | None = None
