"""Reads the TOML that people write: forgiving about how it was saved, exact about where it is wrong."""

import difflib
import os
import re
import stat
import tomllib
from collections.abc import Iterable
from typing import Any

from confine.model.errors import CrewError

MAX_BYTES = 256 * 1024
MAX_ITEMS = 256
_MOST_PARTS = 100
_KEY_PART = r"""(?:(?<![\w-])[\w-]++|(?<!\\)"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_DEEP_KEY = re.compile(rf"(?:{_KEY_PART}[ \t]*+\.[ \t]*+){{{_MOST_PARTS}}}")
"""tomllib takes time and memory by the square of a key's parts."""
NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"
_PASTED = {
    NO_BREAK_SPACE: "The file has no-break spaces, as text from a web page does: type plain ones.",
    "```": "A Markdown fence (```) around the text has to go.",
}


def read_bytes(path: str) -> bytes:
    try:
        with open(os.open(path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0)), "rb") as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise CrewError(f"{path} is not a regular file.", "Name a TOML file.")
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise CrewError(f"Can't read {path}: {error.strerror}.", "Name a TOML file that you can read.") from None
    if len(data) > MAX_BYTES:
        raise CrewError(f"{path} is larger than {MAX_BYTES // 1024} KiB.", "Make it smaller.")
    return data


def parse(path: str, data: bytes) -> "Table":
    try:
        text = re.sub(r"\r+\n?", "\n", data.decode("utf-8-sig"))
        if _DEEP_KEY.search(text):
            raise CrewError(f"{path} has a key of more than {_MOST_PARTS} dotted parts.", "Mend that line.")
        return Table(tomllib.loads(text + "\n"), path)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        fix = "Save the file as UTF-8. One in UTF-16, as PowerShell writes, converts with: iconv -f UTF-16 -t UTF-8"
        raise CrewError(f"{path}, line {line}: the text is not UTF-8.", fix) from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = next((hint for mark, hint in _PASTED.items() if mark in text), 'Text needs "straight quotes".')
        if str(error).startswith(("Cannot declare", "Cannot overwrite")):
            hint = "A table or a key may stand only once."
        raise CrewError(f"{path} is not valid TOML: {error}.", f"Mend that line. {hint}") from None
    except ValueError:  # Python converts no number of thousands of digits
        raise CrewError(f"{path} has a number that is too long.", "Write a smaller one.") from None


def nearest(word: str, choices: Iterable[str]) -> str:
    """A fix that names the closest choice, or all of them."""
    choices = list(choices)
    close = difflib.get_close_matches(word.lower(), choices, n=1, cutoff=0.5)
    return f"Did you mean {close[0]!r}?" if close else f"Use one of: {', '.join(choices)}."


class Table:
    """One TOML table, read key by key with errors that name the place."""

    def __init__(self, values: dict[str, Any], place: str) -> None:
        self.values = values
        self.place = place

    def error(self, key: str, problem: str, fix: str) -> CrewError:
        return CrewError(f"{self.place}: {key!r} {problem}.", fix)

    def allow_only(self, keys: Iterable[str]) -> None:
        keys = list(keys)
        for key in self.values:
            if key not in keys:
                raise self.error(key, "is not a known key", nearest(key, keys))

    def text(self, key: str, choices: Iterable[str] | None = None) -> str | None:
        value = self.values.get(key)
        if value is None:
            return None
        if not isinstance(value, str) or "\0" in value:
            raise self.error(key, "must be text", f'Write {key} = "…".')
        if choices is not None and value not in choices:
            raise self.error(key, f"can't be {value!r}", nearest(value, choices))
        return value

    def texts(self, key: str) -> tuple[str, ...]:
        """A list of texts. A lone text reads as a list of one."""
        value = self.values.get(key, [])
        items = [value] if isinstance(value, str) else value
        if not isinstance(items, list) or not all(isinstance(i, str) and i.strip() and "\0" not in i for i in items):
            fix = f'Write {key} = ["…", "…"], with quotes around numbers too.'
            raise self.error(key, "must be a list of texts, none of them empty", fix)
        if len(items) > MAX_ITEMS:
            raise self.error(key, f"has more than {MAX_ITEMS} entries", "Use fewer, wider entries.")
        return tuple(item.strip() for item in items)

    def switch(self, key: str) -> bool | None:
        value = self.values.get(key)
        if value is not None and not isinstance(value, bool):
            raise self.error(key, "must be true or false", f"Write {key} = true, without quotes.")
        return value

    def number(self, key: str) -> float | None:
        value = self.values.get(key)
        if value is None:
            return None
        if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < 2**63:
            raise self.error(key, "must be a number above zero", f"Write {key} = 5, without quotes or units.")
        return float(value)

    def whole_number(self, key: str, least: int, most: int) -> int | None:
        value = self.values.get(key)
        if value is None:
            return None
        if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value <= most or value % 1:
            raise self.error(key, f"must be a whole number from {least} to {most:,}", f"Write {key} = 3, unquoted.")
        return int(value)

    def table(self, key: str) -> "Table":
        value = self.values.get(key, {})
        if not isinstance(value, dict):
            raise self.error(key, "must be a table", f"Put its entries under a [{key}] line.")
        return Table(value, f"{self.place}, [{key}]")
