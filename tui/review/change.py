"""One version of a change, read a page at a time, with each page's syntax and changed words marked."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import lru_cache, partial
from itertools import chain, groupby

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_for_filename
from pygments.token import _TokenType
from pygments.util import ClassNotFound
from rich.cells import cell_len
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
_MOST_LINES_WHOLE = 3000
_HUNK = re.compile(r"@@ -(\d+)\S* \+(\d+)")


@dataclass
class Marked:
    line: Line
    text: str
    """With its tabs expanded. The spans below count in this."""
    tokens: list[tuple[int, int, _TokenType]] = field(default_factory=list)
    changed: list[tuple[int, int]] = field(default_factory=list)
    partner: int = 0
    """How many lines on, or back, the line is that replaces this one, or that this one replaces."""
    index: int = 0
    """Its place in the file's diff. A line that the diff leaves out has that of the one before."""


def mark(path: str, lines: list[Line], *, is_whole: bool = False) -> list[Marked]:
    """Unless the lines are the whole file, each hunk is lexed by itself, and one that starts in a string is wrong."""
    marked = [Marked(line, line.text.expandtabs(4)) for line in lines]
    lexer = _lexer_for(os.path.basename(path))
    hunks = [list(group) for is_code, group in groupby(marked, lambda each: _is_code(each.line)) if is_code]
    for hunk in [list(chain(*hunks))] if is_whole else hunks:
        if lexer and any(each.line.kind == "removed" for each in hunk):
            _colour(lexer, [each for each in hunk if each.line.kind != "added"])
        if lexer:
            _colour(lexer, [each for each in hunk if each.line.kind != "removed"])
    for old, new in _pairs(marked):
        marked[old].partner, marked[new].partner = new - old, old - new
        _compare(marked[old], marked[new])
    return marked


def _is_code(line: Line) -> bool:
    return line.kind not in ("hunk", "note")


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


class WholeFile:
    """A file's diff together with the lines that lie between its hunks, all coloured as one text."""

    def __init__(self, path: str, diff: list[Line], text: list[str]) -> None:
        """`text` is the file after the change. It is empty if the diff has all of it."""
        lines: list[Line] = []
        indexes: list[int] = []
        self._gaps: list[range] = []
        """Where the lines are that come before each hunk's heading, and after the last hunk."""
        old = new = 1

        def add_gap(end: int, index: int) -> None:
            gap = [
                Line("same", each, old + n, new + n) for n, each in enumerate(text[max(new - 1, 0) : max(end - 1, 0)])
            ]
            self._gaps.append(range(len(lines), len(lines) + len(gap)))
            lines.extend(gap)
            indexes.extend([index] * len(gap))

        for index, line in enumerate(diff):
            if line.kind == "hunk" and (start := _HUNK.match(line.text)):
                add_gap(int(start[2]), index - 1)
                old, new = int(start[1]), int(start[2])
            lines.append(line)
            indexes.append(index)
            old, new = line.old + 1 if line.old else old, line.new + 1 if line.new else new
        add_gap(len(text) + 1, len(diff) - 1)
        self._marked = mark(path, lines, is_whole=True)
        for each, index in zip(self._marked, indexes, strict=True):
            each.index = index
        self.longest = longest_of(self.around(0))

    def around(self, reach: int) -> list[Marked]:
        """The diff, with this many more lines before and after each hunk. Hunks that meet lose their heading."""
        shown, marked, done = [], self._marked, 0
        for number, gap in enumerate(self._gaps):
            is_first, is_last = number == 0, number == len(self._gaps) - 1
            after = gap[: 0 if is_first else reach]
            before = gap[len(after) :][-reach:] if reach and not is_last else gap[:0]
            has_met = reach and not is_first and len(after) + len(before) == len(gap)
            heading = [] if is_last or has_met else [gap.stop]
            shown += [marked[place] for place in (*range(done, gap.start), *after, *heading, *before)]
            done = gap.stop + 1
        return shown


def longest_of(lines: list[Marked]) -> int:
    return max((cell_len(each.text) for each in lines if _is_code(each.line)), default=0)


class Change:
    def __init__(self, node: DOMNode, host: Host, name: str, overview: Overview, arrived: Callable[[], object]) -> None:
        self.overview = overview
        self._host = host
        self._name = name
        self._files: Answers[list[ChangedFile]] = Answers(node, arrived)
        self._lines: Answers[list[Marked]] = Answers(node, arrived)
        self._wholes: Answers[WholeFile | None] = Answers(node, arrived, keep=4)
        self.problem: CrewError | None = None

    @property
    def is_waiting(self) -> bool:
        return self._files.is_waiting or self._lines.is_waiting

    @property
    def is_reading_whole(self) -> bool:
        return self._wholes.is_waiting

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
        found, index = self.page(spot, path), spot.line % _LINES_PER_PAGE
        return found[index] if index < len(found) else None

    def page(self, spot: Spot, path: str) -> list[Marked]:
        start = Spot(spot.file, spot.line - spot.line % _LINES_PER_PAGE)
        found = self._lines.get(start, lambda: mark(path, self._read_lines(start, _LINES_PER_PAGE)))
        self.problem = self._lines.problem(start) or self.problem
        return found or []

    def whole(self, number: int, file: ChangedFile) -> WholeFile | None:
        """None for a large file, which is only ever read by the page. It takes git, so the first page goes first."""

        def read() -> WholeFile | None:
            diff = self._read_lines(Spot(number, 0), file.lines)
            has_gaps = file.how in "MR" and any(line.kind == "hunk" for line in diff)
            text = self._host.work.file_lines(self._name, file.blob) if has_gaps else []
            return None if text is None else WholeFile(file.path, diff, text)

        is_due = file.lines <= _MOST_LINES_WHOLE and self.page(Spot(number, 0), file.path)
        return self._wholes.get(number, read) if is_due else None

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
