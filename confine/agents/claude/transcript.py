"""Claude's saved conversations: where they are, whose each is, and how far a worker's own has got."""

import glob
import itertools
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime

from msgspec import Struct

from confine import files
from confine.agents.reading import saved_lines
from confine.model.errors import Refused
from confine.model.paths import within
from confine.model.text import one_line
from confine.policy.conversations import LONGEST_CERTAIN_PATH, Session, is_session_id, project_name
from confine.policy.places import Places

_FIRST_RECORDS = 50
_LONGEST_FIRST_RECORD = 2**20
_TITLE_RECORDS = (b'"custom-title"', b'"ai-title"', b'"summary"')
"""The user's own name for it comes first."""
_SEARCHED = 4 * 2**20


class _Attachment(Struct):
    source_uuid: str | None = None


class _Record(Struct):
    type: str = ""
    uuid: str | None = None
    timestamp: datetime | None = None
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


def size_at(session: Session, moment: float, end: int | None) -> int:
    """How much of it is from before that moment. Claude saves late, so the file's size then would be too little."""
    size = 0
    for line in lines_from(session, 0, end):
        record = files.decode(line, _Record)
        if record and record.timestamp and record.timestamp.timestamp() > moment:
            break
        size += len(line)
    return size


def lines_from(session: Session, offset: int, end: int | None = None) -> Iterator[bytes]:
    for line, following in saved_lines(session.transcript, offset):
        if end is not None and following > end:
            return
        yield line


def _records(session: Session, end: int | None) -> Iterator[_Record]:
    return (files.decode(line, _Record) or _Record() for line in lines_from(session, 0, end))


class _FirstRecord(Struct):
    cwd: str | None = None


def project_folder(places: Places, folder: str) -> str:
    """The folder in which Claude saves a start folder's conversations.

    Claude's versions name it differently for a long or non-ASCII path. For those, crew looks for a conversation that
    was started there, and refuses if it finds none.
    """
    guess = project_name(folder)
    if folder.isascii() and len(folder) <= LONGEST_CERTAIN_PATH:
        return f"{places.projects}/{guess}"
    start = _letters(guess[:150])
    names = os.listdir(places.projects) if os.path.isdir(places.projects) else []
    alike = [f"{glob.escape(places.projects)}/{name}/*.jsonl" for name in names if _letters(name).startswith(start)]
    transcripts = [path for pattern in alike for path in glob.glob(pattern) if os.path.isfile(path)]
    for transcript in sorted(transcripts, key=os.path.getmtime, reverse=True):
        if _started_in(transcript) == folder:
            return os.path.dirname(transcript)
    why = f"it is {len(folder)} characters long" if folder.isascii() else "it has non-ASCII characters"
    fix = "Run claude there once and send it a message; its saved conversation confirms the name. Or use --checkout."
    raise Refused("folder_name_uncertain", f"Claude's name for {folder} is uncertain: {why}.", fix, folder)


def _letters(name: str) -> str:
    return re.sub("[^A-Za-z0-9]", "", name)


def _started_in(transcript: str) -> str | None:
    with suppress(OSError), open(transcript, "rb") as file:
        for line in itertools.islice(iter(lambda: file.readline(_LONGEST_FIRST_RECORD), b""), _FIRST_RECORDS):
            record = files.decode(line, _FirstRecord)
            if record and record.cwd:
                return record.cwd
    return None


class _Title(Struct, rename="camel"):
    type: str
    custom_title: str = ""
    ai_title: str = ""
    summary: str = ""


def describe(places: Places, path: str, whose: Callable[[str], str]) -> str | None:
    """Whose conversation a path belongs to. It reads a title, and never a word of the conversation itself."""
    if not within(path, places.projects):
        return None
    project, name, *_ = [*os.path.relpath(path, places.projects).split("/"), ""]
    session_id = name.removesuffix(".jsonl").lower()
    if name == "memory":
        return "what your Claude remembers about a project"
    if not is_session_id(session_id):
        return "your saved conversations"
    transcript = f"{places.projects}/{project}/{name.removesuffix('.jsonl')}.jsonl"
    if not os.path.isfile(transcript):
        return "a conversation that does not exist"
    title = _title(transcript)
    return f"{whose(session_id)} conversation" + (f" “{one_line(title, 100)}”" if title else "")


def _title(transcript: str) -> str:
    """A title is saved again as the conversation grows, so the two ends of the file are enough."""
    with suppress(OSError, ValueError), open(transcript, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        text = file.read(_SEARCHED // 4) + b"\n" + os.pread(file.fileno(), _SEARCHED, max(size - _SEARCHED, 0))
        for mark in _TITLE_RECORDS:
            for line in reversed([line for line in text.split(b"\n") if len(line) < 4096 and mark in line]):
                record = files.decode(line, _Title)
                if record and f'"{record.type}"'.encode() == mark:
                    return record.custom_title or record.ai_title or record.summary
    return ""
