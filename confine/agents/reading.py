"""Reads what an agent keeps on disk. Its settings may have any form, and a worker can put anything in its own files."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

Json = dict[str, Any]
_LONGEST_LINE = 16 * 2**20
_ASSIGNMENT = re.compile(
    r"""(?m)^[ \t]*(?:export[ \t]+)?([A-Za-z_]\w*)[ \t]*=[ \t]*(?:"([^"]*)"|'([^']*)'|([^\s#]*))"""
)


def table(settings: object, *keys: str) -> Json:
    """The table that these keys lead to, or an empty one if there is anything else."""
    for key in keys:
        settings = settings.get(key) if isinstance(settings, dict) else None
    return settings if isinstance(settings, dict) else {}


def listed(value: object, kind: type[Any] = object) -> list[Any]:
    """The items of this kind in a list. Anything but a list has none."""
    return [item for item in value if isinstance(item, kind)] if isinstance(value, list) else []


def assignments(text: str) -> dict[str, str]:
    """The variables that a `.env` file sets. Nothing in a value is expanded."""
    found = {name: "".join(value) for name, *value in _ASSIGNMENT.findall(text)}
    return {name: value for name, value in found.items() if "\0" not in value}


def saved_lines(path: str, offset: int, folder: int | None = None) -> Iterator[tuple[bytes, int]]:
    """The lines of a file that a worker writes, each with the offset of the next. No link is followed.

    A last line that is still being written is left out, and one that is too long comes in pieces.
    """
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    with suppress(OSError), open(os.open(path, flags, dir_fd=folder), "rb") as file:
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            file.seek(offset)
            while (line := file.readline(_LONGEST_LINE)).endswith(b"\n") or len(line) == _LONGEST_LINE:
                yield line, file.tell()
