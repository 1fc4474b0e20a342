"""A stretch of one worker's journal, as a client reads it."""

from msgspec import Struct

from confine.model.events import Event

Entry = tuple[int, Event]
"""An event and its cursor. A cursor counts the journal's bytes, so it stays valid as the journal grows."""
PAGE_BYTES = 256 * 1024


class Page(Struct, frozen=True):
    entries: list[Entry]
    start: int
    """The cursor from which to read further back."""
    end: int
    """The cursor from which to read on."""
