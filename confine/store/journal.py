"""The journal: append-only JSON Lines. Readers skip a torn line, a garbled one and a kind they don't know."""

import os
from typing import cast

import msgspec

from confine import files
from confine.model.events import Event

_CHUNK = 256 * 1024
_LONGEST_LINE = 4 * 2**20
_DECODER = msgspec.json.Decoder(Event)

Entry = tuple[int, Event]
"""An event and the offset of its line."""


class JournalWriter:
    def __init__(self, path: str) -> None:
        self._handle = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        self.size = os.fstat(self._handle).st_size
        self._torn = self.size > 0 and _read(path, self.size - 1, 1) != b"\n"

    def append(self, event: Event) -> None:
        data = (b"\n" if self._torn else b"") + files.encode(event) + b"\n"
        while data:
            written = os.write(self._handle, data)
            self.size += written
            self._torn = bool(data := data[written:])

    def close(self) -> None:
        os.close(self._handle)


def size(path: str) -> int:
    try:
        return os.path.getsize(path)
    except OSError:
        return 0


def read_forward(path: str, start: int, limit: int = _CHUNK) -> tuple[list[Entry], int]:
    """About `limit` bytes of whole lines from `start`, and the offset to go on from."""
    data = _read(path, start, limit)
    if len(data) == limit and b"\n" not in data:
        data = _read(path, start, _LONGEST_LINE)
        if len(data) == _LONGEST_LINE and b"\n" not in data:
            return [], start + len(data)  # no event is this long
    whole = data[: data.rfind(b"\n") + 1]
    return _entries(whole, start), start + len(whole)


def read_backward(path: str, end: int, limit: int = _CHUNK) -> tuple[list[Entry], int]:
    """About `limit` bytes of whole lines before the line start `end`, and the offset at which they begin."""
    start = line_start(path, max(end - limit, 0))
    return _entries(_read(path, start, end - start), start), start


def line_start(path: str, offset: int) -> int:
    """The start of the line that holds `offset`."""
    for reach in (4096, _CHUNK, _LONGEST_LINE):
        start = max(offset - reach, 0)
        newline = _read(path, start, offset - start).rfind(b"\n")
        if newline >= 0 or start == 0:
            break
    return start + newline + 1


def _entries(data: bytes, offset: int) -> list[Entry]:
    entries = []
    for line in data.split(b"\n")[:-1]:
        try:
            entries.append((offset, _DECODER.decode(line)))
        except (ValueError, RecursionError):
            if event := files.decode(line, cast("type[Event]", Event)):
                entries.append((offset, event))
        offset += len(line) + 1
    return entries


def _read(path: str, start: int, count: int) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            file.seek(start)
            return file.read(count)
    except OSError:
        return b""
