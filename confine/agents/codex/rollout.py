"""Reads the conversations that Codex saves in a worker's home. The worker writes there, so no link is followed."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec import Struct

from confine import files
from confine.agents.reading import saved_lines
from confine.policy.conversations import is_session_id

_ID_LENGTH = 36


class Record(Struct):
    type: str = ""
    payload: dict[str, Any] = {}


def sizes(home: str) -> dict[str, int]:
    """The length of each thread's file, by the thread's id."""
    return {thread: size for thread, _, _, size in _files(home)}


def exists(home: str, thread: str) -> bool:
    return thread in sizes(home)


def records(home: str, thread: str, offset: int = 0) -> Iterator[tuple[Record, int]]:
    """Each with the offset at which the next begins. A last line that is still being written is left out."""
    for found, folder, name, _ in _files(home):
        if found == thread:
            for line, following in saved_lines(name, offset, folder):
                yield files.decode(line, Record) or Record(), following
            return


def messages_held(home: str, thread: str, ids: set[str]) -> frozenset[str]:
    """Those of these messages that a resumed Codex will have."""
    if not ids:
        return frozenset()
    items = (record.payload.get("item", record.payload) for record, _ in records(home, thread))
    return frozenset(ids & {str(item.get("client_id")) for item in items if isinstance(item, dict)})


def _files(home: str) -> Iterator[tuple[str, int, str, int]]:
    """A thread's id, its folder's descriptor, its file's name and its length."""
    with suppress(OSError, RecursionError):
        for _, _, names, folder in os.fwalk(f"{home}/sessions"):
            for name in names:
                thread = name.removesuffix(".jsonl")[-_ID_LENGTH:]
                if name.endswith(".jsonl") and is_session_id(thread):
                    status = os.lstat(name, dir_fd=folder)
                    if stat.S_ISREG(status.st_mode):
                        yield thread, folder, name, status.st_size
