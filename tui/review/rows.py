"""Draws one line of a diff, or two side by side. Long lines wrap, so that no part of a change is out of sight."""

from collections.abc import Iterator
from functools import cache
from itertools import zip_longest

from pygments.styles import get_style_by_name
from pygments.token import Error, _TokenType
from rich.cells import cell_len, chop_cells
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual.strip import Strip

from tui.conversation.blocks import Block, labelled
from tui.look.styles import Look
from tui.look.tones import Tone
from tui.review.change import Marked

_SIGNS: dict[str, tuple[str, Tone, Tone, Tone]] = {
    "added": ("+", "good", "added", "added_word"),
    "removed": ("-", "bad", "removed", "removed_word"),
    "same": (" ", "plain", "plain", "plain"),
}
"""The sign and its tone, then the tones of the line and of its changed words."""
_CONFLICT_MARKS = ("<<<<<<<", "=======", ">>>>>>>", "|||||||")


class Folded(Block):
    """A line that is drawn beside an earlier one."""

    def lines(self, width: int, look: Look) -> list[Strip]:
        return []


class DiffRow(Block):
    def __init__(
        self, index: int, sides: list[Marked | None], comments: list[str], digits: int, *, conflict: bool
    ) -> None:
        """`sides` is one line, or the old one and the new one. `digits` is the width of a line's number."""
        self.subject = next(side for side in reversed(sides) if side).line
        """The line that a comment here is about."""
        super().__init__((index, 0), self.subject.text)
        self.members = [side.line for side in sides if side]
        self.comments = comments
        self._sides = sides
        self._digits = digits
        self._conflict = conflict

    def draw(self, width: int, look: Look) -> Iterator[list[Segment]]:
        line = self.subject
        if line.kind in ("hunk", "note"):
            yield from labelled(("", "plain"), (line.text, "accent" if line.kind == "hunk" else "warn"), width, look)
        elif len(self._sides) == 1:
            yield from self._side(self._sides[0], [line.old, line.new], width, look)
        else:
            old, new = self._sides
            half = (width - 1) // 2
            left = self._side(old, [old.line.old if old else 0], half, look)
            right = self._side(new, [new.line.new if new else 0], width - 1 - half, look)
            for first, second in zip_longest(left, right):
                yield [*(first or [Segment(" " * half)]), Segment("│", look["dim"]), *(second or [])]
        for comment in self.comments:
            yield from labelled((" " * self._digits + " ✎ ", "warn"), (comment, "warn"), width, look)

    def _side(self, side: Marked | None, numbers: list[int], width: int, look: Look) -> Iterator[list[Segment]]:
        if side is None:
            return
        sign, sign_tone, wash, word_wash = _SIGNS[side.line.kind]
        text = Text(side.text, look[wash], end="")
        if self._conflict and side.text.startswith(_CONFLICT_MARKS):
            text.stylize(look["attention"])
        else:
            for start, end, token in side.tokens:
                text.stylize(_syntax(token, look.dark), start, end)
        for start, end in side.changed:
            text.stylize(look[word_wash], start, end)
        gutter = "".join(f"{number or '':>{self._digits}} " for number in numbers)
        room, start = max(width - len(gutter) - 2, 4), 0
        for piece in _wrapped(side.text, room):
            part = text[start : start + len(piece)]
            yield [
                Segment(" " * len(gutter) if start else gutter, look["dim"]),
                Segment("↪ " if start else f"{sign} ", look[wash] + look[sign_tone]),
                *Segment.apply_style(part.render(look.console), look[wash]),
                Segment(" " * (room - cell_len(piece)), look[wash]),
            ]
            start += len(piece)


def _wrapped(text: str, room: int) -> Iterator[str]:
    """Broken after a space where there is one. Nothing is dropped, since spaces may be the change."""
    while cell_len(text) > room:
        piece = chop_cells(text[: 2 * room], room)[0]
        space = piece.rfind(" ")
        piece = piece[: space + 1] if piece[: max(space, 0)].strip() else piece
        yield piece
        text = text[len(piece) :]
    yield text


@cache
def _syntax(token: _TokenType, dark: bool) -> Style:
    """Only the letters' colour, since the background says what was added. A hunk cut in mid-token is no error."""
    style = get_style_by_name("github-dark" if dark else "default")
    while token.parent and not style.styles_token(token):
        token = token.parent
    colour = style.style_for_token(token)["color"]
    return Style(color=f"#{colour}") if colour and token is not Error else Style()
