"""Reads a worker's own transcript, to learn how far a launch got. The worker wrote it, so it proves nothing more."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct

from confine import files
from confine.policy.session import Session

_LONGEST_RECORD = 16 * 2**20


class _Attachment(Struct):
    source_uuid: str | None = None


class _Record(Struct):
    type: str = ""
    uuid: str | None = None
    attachment: _Attachment | None = None
    """How a message is saved that arrived in the middle of a turn."""


def messages_held(session: Session, ids: set[str], end: int | None = None) -> frozenset[str]:
    """Those of these messages that a resumed Claude will have."""
    if not ids:
        return frozenset()
    held = set()
    for record in _records(session, end):
        if record.type == "user":
            held.add(record.uuid)
        elif record.attachment:
            held.add(record.attachment.source_uuid)
    return frozenset(ids & held)


def has_conversation(session: Session, end: int | None = None) -> bool:
    return any(record.type in ("user", "assistant") for record in _records(session, end))


def lines_from(session: Session, offset: int, end: int | None = None) -> Iterator[bytes]:
    """Leaves out a last line that is still being written. One that is too long comes in pieces."""
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    with suppress(OSError), open(os.open(session.transcript, flags), "rb") as file:
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            file.seek(offset)
            for line in iter(lambda: file.readline(_LONGEST_RECORD), b""):
                is_unfinished = not line.endswith(b"\n") and len(line) < _LONGEST_RECORD
                if is_unfinished or (end is not None and file.tell() > end):
                    return
                yield line


def _records(session: Session, end: int | None) -> Iterator[_Record]:
    return (files.decode(line, _Record) or _Record() for line in lines_from(session, 0, end))
