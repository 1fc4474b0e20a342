"""Says whose conversation a path belongs to. It reads a title, and never a word of the conversation itself."""

import os
from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct

from confine import files
from confine.model.paths import within
from confine.model.text import one_line
from confine.policy.places import Places
from confine.policy.session import is_session_id

_TITLE_RECORDS = (b'"custom-title"', b'"ai-title"', b'"summary"')
"""The user's own name for it comes first."""
_SEARCHED = 4 * 2**20


class _Title(Struct, rename="camel"):
    type: str
    custom_title: str = ""
    ai_title: str = ""
    summary: str = ""


def describe(places: Places, path: str, whose: Callable[[str], str]) -> str | None:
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
