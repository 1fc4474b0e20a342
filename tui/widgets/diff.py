"""What a review shows: the receipt, the files of a change, and one file's diff. Only the rows in view are read."""

from collections.abc import Sequence
from typing import Any

from rich.text import Text
from textual import events
from textual.message import Message
from textual.widgets import Static

from confine.model.changes import ChangedFile, Comment, Spot
from tui.conversation.blocks import Block, Key, Note
from tui.look import words
from tui.look.tones import Span, Tone
from tui.review.change import Change, Marked, WholeFile, longest_of
from tui.review.reader import Reader
from tui.review.rows import DiffRow, Folded
from tui.widgets.pager import TOP, Pager
from tui.widgets.table import Column, Table
from tui.widgets.toned import look_of

_SIDE_BY_SIDE_FROM = 110
_MOST_ROWS_KEPT = 600
_GUTTER = 8
_REACHES = (0, 10, 50, 2**20)
_GROUPS: dict[str, Span] = {"conflict": ("✗", "alarm"), "guarded": ("!", "attention")}
_HOW: dict[str, Tone] = {"A": "good", "D": "bad"}


class Rows(Sequence[Block]):
    """A block for each line of a file's diff, made when it is wanted."""

    def __init__(
        self,
        change: Change,
        number: int,
        file: ChangedFile,
        comments: list[Comment],
        lines: list[Marked] | None,
        *,
        split: bool,
    ) -> None:
        """Without `lines`, it asks for them by the page."""
        self._lines = lines
        self._change = change
        self._number = number
        self._file = file
        self._comments = comments
        self._split = split
        self._made: dict[int, Block] = {}

    def __len__(self) -> int:
        return self._file.lines if self._lines is None else len(self._lines)

    def __getitem__(self, index: Any) -> Any:
        if not 0 <= index < len(self):
            raise IndexError(index)
        if index not in self._made:
            line = self.line(index)
            if line is None:
                return Note((index, 0), ("", "plain"), "…", "dim")
            if len(self._made) > _MOST_ROWS_KEPT:
                self._made.clear()
            self._made[index] = self._make(index, line)
        return self._made[index]

    def line(self, index: int) -> Marked | None:
        if self._lines is None:
            return self._change.line(Spot(self._number, index), self._file.path)
        return self._lines[index] if index < len(self._lines) else None

    def _make(self, index: int, line: Marked) -> Block:
        sides: list[Marked | None] = [line]
        if self._split and line.partner < 0:
            return Folded((index, 0), "")
        if self._split and line.line.kind == "removed":
            sides = [line, self.line(index + line.partner) if line.partner else None]
        elif self._split:
            sides = [None if line.line.kind == "added" else line, line]
        members = [side.line for side in sides if side]
        comments = [comment.text for comment in self._comments if comment.line in members]
        digits = max(len(str(max(line.line.old, line.line.new))), len(str(len(self))), 4)
        return DiffRow(index, sides, comments, digits, conflict=self._file.group == "conflict")


class DiffView(Pager):
    class Moved(Message):
        pass

    def __init__(self) -> None:
        super().__init__()
        self.cursor = 0
        self.prefers_split: bool | None = None
        """None leaves it to whether the lines fit."""
        self._source: tuple[Change, int, ChangedFile, list[Comment]] | None = None
        self.is_split = False
        self._whole: WholeFile | None = None
        self._widened: list[Marked] | None = None
        """The rows, if they are more than the lines of the diff."""
        self._reach = 0
        self._drawn_as: object = None
        self._must_reveal = False

    def _fits_split(self, change: Change, number: int, file: ChangedFile) -> bool:
        if file.how in "AD" or file.group == "conflict" or self.size.width < _SIDE_BY_SIDE_FROM:
            return False
        longest = self._whole.longest if self._whole else longest_of(change.page(Spot(number, 0), file.path))
        return longest <= self.size.width // 2 - _GUTTER

    @property
    def line_in_diff(self) -> int:
        return self._widened[self.cursor].index if self._widened else self.cursor

    def go_to_line(self, line: int) -> None:
        """By its place in the diff."""
        places = [each.index for each in self._widened or ()]
        self.go_to(next((row for row, place in enumerate(places) if place >= line), line), near_top=True)

    def widen(self) -> bool:
        """Show more lines around each hunk, and after all of them, none again. Returns whether it can."""
        if self._whole is None:
            return False
        rows = self._widened or self._whole.around(0)
        at, top = rows[self.cursor], self.cursor - (self.top or TOP)[0][0]
        longer = (reach for reach in _REACHES if reach > self._reach and len(self._whole.around(reach)) > len(rows))
        self._reach = next(longer, 0)
        self._widened = self._whole.around(self._reach) if self._reach else None
        self.cursor = next((row for row, each in enumerate(self._widened or ()) if each is at), max(at.index, 0))
        self.top = ((max(self.cursor - max(top, self.size.height // 2 * bool(self._reach)), 0), 0), 0)
        self.redraw()
        return True

    @property
    def row(self) -> DiffRow | None:
        block = self.blocks[self._owner(self.cursor)] if self._source and self.blocks else None
        return block if isinstance(block, DiffRow) else None

    def index_of(self, key: Key) -> int:
        return max(min(key[0], len(self.blocks) - 1), 0)

    def show_file(self, change: Change, number: int, file: ChangedFile, comments: list[Comment]) -> None:
        """The cursor stays where it is in another version of the same file."""
        before = self._source[2] if self._source else None
        if self._source is None or self._source[:2] != (change, number):
            self.cursor, self._whole, self._widened, self._reach = max(self.line_in_diff, 0), None, None, 0
        self._source = change, number, file, comments
        self._whole = self._whole or change.whole(number, file)
        if before is None or (before.path, before.group) != (file.path, file.group):
            self.cursor, self.top = 0, TOP
        self.redraw()

    def say(self, text: str) -> None:
        if self._source:
            self._blocks = []
        self._source = self._drawn_as = self.picked = self._whole = self._widened = None
        self.top = TOP
        self.show([Note((0, 0), ("", "plain"), text, "dim")])

    def redraw(self) -> None:
        if self._source is None:
            return
        self.is_split = self._fits_split(*self._source[:3]) if self.prefers_split is None else self.prefers_split
        drawn_as = self._source, self.is_split, self._whole, self._reach
        if self._drawn_as != drawn_as:
            self._drawn_as = drawn_as
            lines = self._whole.around(self._reach) if self._whole else None
            self._blocks = Rows(*self._source, lines, split=self.is_split)
            self.cursor, self._must_reveal = self.index_of((self.cursor, 0)), True
        self.picked = (self._owner(self.cursor), 0)
        if self._must_reveal and self.size.height and self.row:
            self._must_reveal = False
            self._reveal()
        self.refresh()

    def on_resize(self) -> None:
        self.redraw()

    def go_to(self, index: int, *, near_top: bool = False) -> None:
        self.cursor, self._must_reveal = self.index_of((index, 0)), True
        if near_top:
            self.top = ((max(self.cursor - 3, 0), 0), 0)
        self.redraw()
        self.post_message(self.Moved())

    def _owner(self, index: int) -> int:
        """The line on whose row this one is drawn."""
        line = self._blocks.line(index) if isinstance(self._blocks, Rows) and self.is_split else None
        return index + min(line.partner, 0) if line else index

    def _reveal(self) -> None:
        key = (self._owner(self.cursor), 0)
        height = len(self.lines_of(self.blocks[key[0]]))
        lowest_top = min(self.moved((key, 0), height - self.size.height), (key, 0))
        self.top = min(max(self.top or TOP, lowest_top), (key, 0))
        self._fill_the_page()

    def _fill_the_page(self) -> None:
        if self.top and len(self.blocks) - self.top[0][0] < 2 * self.size.height:
            self.top = min(self.top, self.last_page)

    def action_lines(self, lines: int) -> None:
        """The arrows move the cursor. The wheel and the page keys scroll, and take it along."""
        if self._source is None:
            return
        if abs(lines) > 1:
            self._scroll(lines)
            return
        index = self._owner(self.cursor) + lines
        while 0 <= index < len(self.blocks) and isinstance(self.blocks[index], Folded):
            index += lines
        if 0 <= index < len(self.blocks):
            self.go_to(index)

    def _scroll(self, lines: int) -> None:
        before = self.moved(self.top or TOP, 0)
        self.top = self.moved(before, lines)
        self._fill_the_page()
        bottom = self.moved(self.top, self.size.height - 1)
        at_the_edge = len(self.blocks) - 1 if lines > 0 else 0
        self.cursor = at_the_edge if self.top == before else min(max(self.cursor, self.top[0][0]), bottom[0][0])
        self.redraw()
        self.post_message(self.Moved())

    def action_top(self) -> None:
        self.go_to(0)

    def action_bottom(self) -> None:
        self.go_to(len(self.blocks) - 1)

    def on_click(self, event: events.Click) -> None:
        block = self.block_at(event)
        if block and not self.text_selection:
            self.go_to(block.key[0])


class FileList(Table[int]):
    """A row is only a file's number. The file itself is asked for when its row is drawn."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        columns: list[Column[int]] = [
            Column("", 1, self._progress),
            Column("", 1, self._kind),
            Column("FILE", 0, self._path, is_path=True),
            Column("", 5, lambda number: self._count(number, "+"), right=True),
            Column("", 5, lambda number: self._count(number, "-"), right=True),
        ]
        super().__init__(columns, lambda number: number)

    def file(self, number: int | None) -> ChangedFile | None:
        change = self._reader.change
        return change.file(number) if change and number is not None else None

    def is_viewed(self, file: ChangedFile) -> bool:
        return self._reader.marks.viewed.get(viewed_key(file)) == file.blob

    def _progress(self, number: int) -> Span:
        file = self.file(number)
        if file and any(comment.path == file.path for comment in self._reader.marks.comments):
            return "✎", "warn"
        return "✓" if file and self.is_viewed(file) else "", "good"

    def _kind(self, number: int) -> Span:
        file = self.file(number)
        return _GROUPS.get(file.group, (file.how, _HOW.get(file.how, "dim"))) if file else ("", "dim")

    def _path(self, number: int) -> Span:
        file = self.file(number)
        if file is None:
            return "…", "dim"
        if file.group != "changed":
            return file.path, "bad" if file.group == "conflict" else "warn"
        return file.path, "dim" if self.is_viewed(file) else "plain"

    def _count(self, number: int, sign: str) -> Span:
        file = self.file(number)
        count = (file.added if sign == "+" else file.removed) if file and file.group != "conflict" else 0
        return sign + words.count(count) if count else "", "good" if sign == "+" else "bad"


def viewed_key(file: ChangedFile) -> str:
    """A file that conflicts is listed twice. No path begins with a slash."""
    return "/" * (file.group == "conflict") + file.path


class ReceiptPanel(Static):
    def __init__(self) -> None:
        super().__init__()
        self.border_title = "Receipt"
        self._rows: list[tuple[str, Span]] = []

    def show(self, rows: list[tuple[str, Span]]) -> None:
        """Each row is a label and what is said beside it, or a heading with no label."""
        if rows != self._rows:
            self._rows, look, text = rows, look_of(self), Text(no_wrap=True, overflow="ellipsis")
            for label, (said, tone) in rows:
                text.append(f"{label:<9}" if label else "", look["dim"]).append(said, look[tone]).append("\n")
            self.update(text[:-1])
