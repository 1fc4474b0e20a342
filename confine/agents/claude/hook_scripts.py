"""Guesses from the text of a hook's or helper's script what it needs, in whatever language it is written."""

import glob
import os
import re
from collections.abc import Iterator, Mapping

from confine.model.paths import within
from confine.policy import mentions

_VARIABLE = re.compile(r"(?:\$\{?|\benviron\W+(?:get\W+)?|\b[gG]etenv\W+|\bprocess\.env\W+)(\w+)")
_REDIRECTED_TO = re.compile(r""">>?\s*["']?[~$/][^\s;&|]*""")
_WRITES_FILES = re.compile(
    r"""\btee\b|>>?\s*"?\$\{?\w+\}?"?(?![\w/}"])|["'][wa]b?\+?["']|write_(text|bytes)|(write|append)File|\blogging\b"""
)
_READS = re.compile(r"(?m)(?:\b(?:cat|source) |^\s*\. |<)([^\n|;&)]+)")


class Script:
    def __init__(self, path: str) -> None:
        self._path = path
        text = mentions.text_of(path)
        self._text = "" if "\0" in text else re.sub(r"(?m)^\s*(#|//).*", "", text)

    @property
    def variables(self) -> list[str]:
        return _VARIABLE.findall(self._text)

    @property
    def may_write(self) -> bool:
        """Whether it writes to a file whose name is kept in a variable, which could be any that it names."""
        return _WRITES_FILES.search(self._text) is not None

    def files_named_in(self, config: str) -> set[str]:
        """It may join a path from parts, so a file counts if each part of its name is somewhere in the text."""
        is_about_it = within(self._path, config) or ".claude" in self._text or "CLAUDE_CONFIG_DIR" in self._text
        return set(_spelled_from(self._text if is_about_it else "", config))

    def files_written_in(self, config: str) -> set[str]:
        return set(_spelled_from(" ".join(_REDIRECTED_TO.findall(self._text)), config))

    def files_read(self, variables: Mapping[str, str]) -> Iterator[str]:
        """Only those that a shell reads by their whole path."""
        return filter(os.path.isfile, mentions.paths_in(" ".join(_READS.findall(self._text)), "/none", variables))


def _spelled_from(text: str, config: str) -> Iterator[str]:
    words = set(re.findall(r"[\w.-]+", text))

    def named(folder: str) -> list[str]:
        return [path for path in glob.glob(f"{glob.escape(folder)}/*") if os.path.basename(path) in words]

    for entry in named(config) if words else []:
        yield from filter(os.path.isfile, (entry, *named(entry)))
