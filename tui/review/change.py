"""One version of a change, read a page at a time, with each page's syntax and changed words marked."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import lru_cache, partial
from itertools import groupby

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_for_filename
from pygments.token import _TokenType
from pygments.util import ClassNotFound
from textual.dom import DOMNode

from confine.host.host import Host
from confine.model.changes import ChangedFile, Line, Overview, Spot
from confine.model.errors import CrewError
from tui.asking import Answers

_LONGEST_MARKED = 400
"""A longer line is shown plain. Lexing and comparing take more than linear time."""
_LEAST_LIKENESS = 0.4
_WORD = re.compile(r"\w+|\s+|.")
_FILES_PER_PAGE = 100
_LINES_PER_PAGE = 100
_FILES_PER_SCAN = 2000
_MOST_LINES_SCANNED = 20_000


@dataclass
class Marked:
    line: Line
    text: str
    """With its tabs expanded. The spans below count in this."""
    tokens: list[tuple[int, int, _TokenType]] = field(default_factory=list)
    changed: list[tuple[int, int]] = field(default_factory=list)
    partner: int = 0
    """How many lines on, or back, the line is that replaces this one, or that this one replaces."""


def mark(path: str, lines: list[Line]) -> list[Marked]:
    marked = [Marked(line, line.text.expandtabs(4)) for line in lines]
    lexer = _lexer_for(os.path.basename(path))
    for is_code, group in groupby(marked, lambda each: each.line.kind not in ("hunk", "note")):
        hunk = list(group)
        if is_code and lexer:
            if any(each.line.kind == "removed" for each in hunk):
                _colour(lexer, [each for each in hunk if each.line.kind != "added"])
            _colour(lexer, [each for each in hunk if each.line.kind != "removed"])
    for old, new in _pairs(marked):
        marked[old].partner, marked[new].partner = new - old, old - new
        _compare(marked[old], marked[new])
    return marked


@lru_cache(64)
def _lexer_for(name: str) -> Lexer | None:
    try:
        return get_lexer_for_filename(name, stripnl=False)
    except ClassNotFound:
        return None


def _colour(lexer: Lexer, side: list[Marked]) -> None:
    """One side of a hunk is lexed whole, so that a string or comment of several lines comes out right."""
    side = [each for each in side if len(each.text) <= _LONGEST_MARKED]
    for each in side:
        each.tokens = []
    number = column = 0
    for _, token, text in lexer.get_tokens_unprocessed("".join(each.text + "\n" for each in side)):
        for index, piece in enumerate(text.split("\n")):
            if index:
                number, column = number + 1, 0
            if piece.strip() and number < len(side):
                side[number].tokens.append((column, column + len(piece), token))
            column += len(piece)


def _pairs(marked: list[Marked]) -> Iterator[tuple[int, int]]:
    """A run of removed lines pairs up, in order, with the added ones that follow it."""
    removed: list[int] = []
    for kind, group in groupby(range(len(marked)), lambda index: marked[index].line.kind):
        indexes = list(group)
        if kind == "added":
            yield from zip(removed, indexes, strict=False)
        removed = indexes if kind == "removed" else []


def _compare(old: Marked, new: Marked) -> None:
    if max(len(old.text), len(new.text)) > _LONGEST_MARKED:
        return
    before, after = _WORD.findall(old.text), _WORD.findall(new.text)
    matcher = SequenceMatcher(None, before, after, autojunk=False)
    if matcher.ratio() < _LEAST_LIKENESS:  # marking nearly all of a line says nothing
        return
    for tag, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        if tag != "equal":
            old.changed.append(_span(before, old_start, old_end))
            new.changed.append(_span(after, new_start, new_end))


def _span(words: list[str], start: int, end: int) -> tuple[int, int]:
    return sum(map(len, words[:start])), sum(map(len, words[:end]))


class Change:
    def __init__(self, node: DOMNode, host: Host, name: str, overview: Overview, arrived: Callable[[], object]) -> None:
        self.overview = overview
        self._host = host
        self._name = name
        self._files: Answers[list[ChangedFile]] = Answers(node, arrived)
        self._lines: Answers[list[Marked]] = Answers(node, arrived)
        self.problem: CrewError | None = None

    @property
    def is_waiting(self) -> bool:
        return self._files.is_waiting or self._lines.is_waiting

    def try_again(self) -> None:
        self.problem = None
        self._files.forget_problems()
        self._lines.forget_problems()

    def file(self, number: int) -> ChangedFile | None:
        """None until the host has answered, as with `line`."""
        page, index = divmod(number, _FILES_PER_PAGE)
        found = self._files.get(page, partial(self._read_files, page * _FILES_PER_PAGE, _FILES_PER_PAGE))
        self.problem = self._files.problem(page) or self.problem
        return found[index] if found and index < len(found) else None

    def line(self, spot: Spot, path: str) -> Marked | None:
        page, index = divmod(spot.line, _LINES_PER_PAGE)
        start = Spot(spot.file, page * _LINES_PER_PAGE)
        found = self._lines.get(start, lambda: mark(path, self._read_lines(start, _LINES_PER_PAGE)))
        self.problem = self._lines.problem(start) or self.problem
        return found[index] if found and index < len(found) else None

    # These wait for the host, so they are for a thread in the background.

    def number_of(self, file: ChangedFile) -> int | None:
        """Where a file of another version is in this one."""
        same_path = None
        for start in range(0, self.overview.listed, _FILES_PER_SCAN):
            for number, other in enumerate(self._read_files(start, _FILES_PER_SCAN), start):
                if other.path == file.path and other.group == file.group:
                    return number
                same_path = number if other.path == file.path else same_path
        return same_path

    def search(self, text: str, after: Spot) -> Spot | None:
        return self._host.work.search(self._name, self.overview.version, text, after)

    def hunk_beside(self, spot: Spot, direction: int) -> int | None:
        """The nearest hunk's heading after a line, or before it."""
        start = spot.line + 1 if direction > 0 else max(spot.line - _MOST_LINES_SCANNED, 0)
        count = _MOST_LINES_SCANNED if direction > 0 else spot.line - start
        lines = self._read_lines(Spot(spot.file, start), count)
        headings = [number for number, line in enumerate(lines, start) if line.kind == "hunk"]
        return headings[0 if direction > 0 else -1] if headings else None

    def _read_files(self, start: int, count: int) -> list[ChangedFile]:
        return self._host.work.changed_files(self._name, self.overview.version, start, count)

    def _read_lines(self, start: Spot, count: int) -> list[Line]:
        return self._host.work.changed_lines(self._name, self.overview.version, start, count)
