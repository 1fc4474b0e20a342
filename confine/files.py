"""JSON on disk: written whole or not at all, and tolerant of text that is not valid Unicode."""

import json
import os
import shutil
import stat
from contextlib import suppress
from typing import TypeVar

import msgspec

T = TypeVar("T")


def encode(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:  # a file name that is not UTF-8: keep it exactly, as \udcXX escapes
        return json.dumps(msgspec.to_builtins(value), separators=(",", ":")).encode()


def decode(data: bytes, kind: type[T]) -> T | None:
    """The value that `data` holds, or None if it is not JSON of that type."""
    try:
        return msgspec.json.decode(data, type=kind)
    except (ValueError, RecursionError):
        pass
    try:  # msgspec rejects lone surrogates and bad UTF-8, which both occur in real output
        return msgspec.convert(json.loads(data.decode(errors="replace")), kind)
    except (ValueError, RecursionError):
        return None


def load(path: str, kind: type[T]) -> T | None:
    """The value stored at `path`, or None if it is missing or garbled."""
    try:
        with open(path, "rb") as file:
            return decode(file.read(), kind)
    except OSError:
        return None


def save(path: str, value: object) -> None:
    """Replace `path` in one step, so that a reader sees the old value or the new one."""
    draft = f"{path}.{os.getpid()}.tmp"
    try:
        remove(draft)
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(encode(value))
        os.replace(draft, path)
    except OSError:
        remove(draft)
        raise


def write_anew(path: str, data: bytes) -> None:
    """For a place where a worker could have left a link: whatever is there is removed, and never written through."""
    remove(path)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(data)


def make_real_folder(path: str) -> None:
    """For the same kind of place: a folder that is there stays and is made usable, and anything else is replaced."""
    if os.path.islink(path) or not os.path.isdir(path):
        remove(path)
        os.mkdir(path, 0o700)
    elif not os.access(path, os.R_OK | os.W_OK | os.X_OK):
        os.chmod(path, 0o700)


def append_line(path: str, line: str) -> None:
    """Add to a list that several processes write."""
    with open(path, "ab", buffering=0) as file:
        file.write(encode(line) + b"\n")


def read_lines(path: str) -> list[str]:
    """The list that `append_line` built."""
    try:
        with open(path, "rb") as file:
            return [line for raw in file if (line := decode(raw, str)) is not None]
    except OSError:
        return []


def make_private_folder(path: str) -> None:
    """Make a folder and its missing parents, each with mode 0700."""
    if not os.path.isdir(path):
        make_private_folder(os.path.dirname(path))
        os.makedirs(path, 0o700, exist_ok=True)


def remove_empty(folders: list[str]) -> None:
    """Take back folders that were just made, parents first in the list. One that is in use by now stays."""
    for folder in reversed(folders):
        with suppress(OSError):
            os.rmdir(folder)


def remove(path: str) -> None:
    """Remove a file, link or tree if it is there, read-only folders included."""
    try:
        is_folder = stat.S_ISDIR(os.lstat(path).st_mode)
    except FileNotFoundError:
        return
    if not is_folder:
        os.unlink(path)
        return
    os.chmod(path, 0o700)
    for parent, folders, _ in os.walk(path):
        for folder in folders:
            if not os.path.islink(inner := os.path.join(parent, folder)):
                os.chmod(inner, 0o700)
    shutil.rmtree(path)
