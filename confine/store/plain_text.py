"""A worker's task and output as plain text, for searching.

The journal can't be searched as it is: its text is escaped, has colour codes, and comes in pieces that end anywhere. So
the first search writes the text beside it, and later ones add what is new.
"""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import IO

from confine import files
from confine.model import events
from confine.model.spec import Spec
from confine.model.text import clean
from confine.store import journal
from confine.store.records import Record

MOST_LINES = 20
_HEAD = 20
"""The file begins with how much of the journal it covers, in so many bytes."""
_BLOCK = 2**17
_CONTEXT = 120
_LAST_LINES = 8


def path_of(record: Record) -> str:
    return f"{record.folder}/text"


def catch_up(record: Record) -> None:
    """The file is replaced whole, so searches need not take turns."""
    path, draft = path_of(record), f"{path_of(record)}.{os.urandom(4).hex()}.tmp"
    cursor = _covered(path)
    if cursor is not None and cursor >= journal.size(record.journal):
        return
    try:
        if cursor is None:
            spec = files.load(record.spec_path, Spec)
            files.write_anew(draft, b" " * _HEAD + clean(f"{spec.task}\n" if spec else "\n").encode())
        else:
            shutil.copy(path, draft)
        with open(draft, "r+b") as file:
            _extend(file, record, _covered(draft) or 0)
        os.replace(draft, path)
    finally:
        files.remove(draft)


def last_lines(record: Record) -> str:
    """The first line that is read is the task's, or is cut."""
    with suppress(OSError), open(path_of(record), "rb") as file:
        start = max(file.seek(0, os.SEEK_END) - 2000, _HEAD)
        file.seek(start)
        return "\n".join(file.read().decode(errors="replace").splitlines()[1:][-_LAST_LINES:])
    return ""


def lines_with(path: str, text: str) -> list[str]:
    """Whatever the case, and each line once. It stops at one more than `MOST_LINES`."""
    found: dict[str, None] = {}
    folded = text.casefold()
    sought = folded.encode() if text.isascii() else None
    for block in _blocks(path, len(text) * 4):
        # Folding the case of bytes is several times quicker, and the same for a text in ASCII.
        if _holds(block.lower(), sought) if sought else folded in block.decode(errors="replace").casefold():
            for line in block.decode(errors="replace").split("\n"):
                if (at := line.casefold().find(folded)) >= 0:
                    start, end = max(at - _CONTEXT, 0), at + len(text) + _CONTEXT
                    found["…" * bool(start) + line[start:end].strip() + "…" * (end < len(line))] = None
                    if len(found) > MOST_LINES:
                        return list(found)
    return list(found)


def _holds(block: bytes, sought: bytes) -> bool:
    return _memmem()(block, len(block), sought, len(sought)) is not None


@cache
def _memmem() -> Callable[[bytes, int, bytes, int], int | None]:
    """The C library's search is several times quicker than Python's."""
    import ctypes

    kinds = (ctypes.c_char_p, ctypes.c_size_t)
    return ctypes.CFUNCTYPE(ctypes.c_void_p, *kinds, *kinds)(("memmem", ctypes.CDLL(None)))


def _blocks(path: str, overlap: int) -> Iterator[bytes]:
    """Each ends with a line. A line that fills a whole block is cut, and the next one repeats its last bytes."""
    handle, offset = os.open(path, os.O_RDONLY), _HEAD
    try:
        while len(block := os.pread(handle, _BLOCK, offset)) == _BLOCK:
            end = block.rfind(b"\n") + 1
            yield block[:end] if end else block
            offset += end or _BLOCK - overlap
        yield block
    finally:
        os.close(handle)


def _covered(path: str) -> int | None:
    try:
        with open(path, "rb", buffering=0) as file:
            return int(file.read(_HEAD))
    except (OSError, ValueError):
        return None


def _extend(file: IO[bytes], record: Record, cursor: int) -> None:
    file.seek(-1, os.SEEK_END)
    mid_line = file.read(1) != b"\n"
    while (page := journal.read_forward(record.journal, cursor))[1] != cursor:
        pieces, cursor = [], page[1]
        for _, event in page[0]:
            if text := _text_of(event):
                flows = isinstance(event, events.Output) or (isinstance(event, events.Text) and event.continues)
                pieces.append(text if flows or not mid_line else f"\n{text}")
                mid_line = not text.endswith("\n")
        file.write(clean("".join(pieces)).encode())
    file.seek(0)
    file.write(b"%*d\n" % (_HEAD - 1, cursor))


def _text_of(event: events.Event) -> str:
    match event:
        case events.Output() | events.Text():
            return event.text
        case events.Prompt() | events.Notice():
            return f"{event.text}\n"
        case events.ToolCall():
            return f"{event.tool} {event.summary}\n{event.detail}".rstrip() + "\n"
        case events.ToolResult():
            return f"{event.diff or event.text}\n"
        case events.Checked():
            return f"{event.output}\n"
        case events.TurnEnded(error=text) | events.Ended(detail=text):
            return text and f"{text}\n"
    return ""
