"""Works out how a page of a diff is to be shown: its syntax, the lines that pair up, and the words that changed."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import groupby

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_for_filename
from pygments.token import _TokenType
from pygments.util import ClassNotFound

from confine.model.reading import Line

_LONGEST_MARKED = 400
"""A longer line is shown plain. Lexing and comparing take more than linear time."""
_LEAST_LIKENESS = 0.4
_WORD = re.compile(r"\w+|\s+|.")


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
