"""A table that draws only its visible rows. Textual's DataTable takes most of a core at this rate of change."""

from collections.abc import Callable, Hashable, Sequence
from typing import ClassVar, Generic, TypeVar

from msgspec import Struct
from rich.cells import cell_len, set_cell_size
from rich.segment import Segment
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from confine.model.text import one_line
from tui.look.tones import Span
from tui.look.words import in_the_middle
from tui.widgets.toned import look_of

Row = TypeVar("Row")
_ROOMY = 140


class Column(Struct, Generic[Row], frozen=True):
    title: str
    width: int
    """Zero shares out what the others leave."""
    cell: Callable[[Row], Span]
    needs: int = 0
    """The table width from which this column is shown."""
    right: bool = False
    is_path: bool = False
    """Long text is cut in the middle."""


class Heading(Struct, frozen=True):
    """A row that titles the rows below it, and that the cursor passes over."""

    text: str


class Table(ScrollView, Generic[Row], can_focus=True):
    ALLOW_SELECT = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "move(1)", show=False),
        Binding("up,k", "move(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("home,g", "move(-1000000)", show=False),
        Binding("end,G", "move(1000000)", show=False),
        Binding("enter", "choose", "open", show=False),
    ]

    class Moved(Message):
        pass

    class Chosen(Message):
        pass

    def __init__(
        self, columns: Sequence[Column[Row]], key: Callable[[Row], Hashable], empty: str = "", id: str | None = None
    ) -> None:
        super().__init__(id=id)
        self.columns = columns
        self.empty = empty
        self.rows: Sequence[Row | Heading] = []
        self._key = key
        self._cursor = 0
        self._drawn: dict[int, object] = {}

    @property
    def current(self) -> Row | None:
        row = self.rows[self._cursor] if self.rows else None
        return None if isinstance(row, Heading) else row

    def show(self, rows: Sequence[Row | Heading]) -> None:
        """The cursor stays on the same thing, wherever that has moved to."""
        before = None if (current := self.current) is None else self._key(current)
        self.rows = rows
        if self.virtual_size.height != len(rows) + 1:
            self.virtual_size = Size(1, len(rows) + 1)
        self._cursor = min(self._cursor, max(len(rows) - 1, 0))
        if (current := self.current) is None or self._key(current) != before:
            found = self._index_of(before)
            self._go(self._cursor if found is None else found, 1)
        self.repaint_changes()

    def select(self, key: Hashable) -> None:
        if (index := self._index_of(key)) is not None:
            self._go(index, 1)

    def _index_of(self, key: Hashable) -> int | None:
        return next(
            (n for n, row in enumerate(self.rows) if not isinstance(row, Heading) and self._key(row) == key), None
        )

    def _go(self, index: int, direction: int) -> None:
        index = max(0, min(index, len(self.rows) - 1))
        while self.rows and isinstance(self.rows[index], Heading):
            direction = direction if index else 1
            index += direction
        self._cursor = index
        self._reveal_cursor()
        self.repaint_changes()
        self.post_message(self.Moved())

    def _reveal_cursor(self) -> None:
        top, height = self.scroll_offset.y, max(self.size.height - 1, 1)
        wanted = 0 if self._cursor <= 1 < height else max(min(top, self._cursor), self._cursor - height + 1)
        if wanted != top and self.size.height:
            self.scroll_to(y=wanted, animate=False, immediate=True)

    def on_resize(self) -> None:
        self.call_after_refresh(self._reveal_cursor)

    def action_move(self, rows: int) -> None:
        self._go(self._cursor + rows, 1 if rows > 0 else -1)

    def action_page(self, direction: int) -> None:
        self.action_move(direction * max(self.size.height - 2, 1))

    def action_choose(self) -> None:
        self.post_message(self.Chosen())

    def on_click(self, event: events.Click) -> None:
        if (at := event.get_content_offset(self)) and 0 < at.y <= len(self.rows) - self.scroll_offset.y:
            self._go(self.scroll_offset.y + at.y - 1, 1)
            if event.chain > 1:
                self.action_choose()

    def repaint_changes(self) -> None:
        layout = self._layout()
        for y in range(self.size.height):
            if self._content(y, layout) != self._drawn.get(y):
                self.refresh(Region(0, y, self.size.width, 1))

    @property
    def _gap(self) -> str:
        return "  " if self.app.size.width >= _ROOMY and len(self.columns) > 5 else " "

    def _layout(self) -> list[tuple[Column[Row], int]]:
        width = self.scrollable_content_region.width
        columns = [column for column in self.columns if width >= column.needs]
        spare = width - 1 - sum(column.width + len(self._gap) for column in columns)
        share = max(spare // max(sum(not column.width for column in columns), 1), 1)
        return [(column, column.width or share) for column in columns]

    def _content(self, y: int, layout: list[tuple[Column[Row], int]]) -> tuple[bool, list[Span] | str]:
        """Whether the line has the cursor, and its cells or its one text."""
        index = self.scroll_offset.y + y - 1
        if y == 0:
            return False, [(column.title, "dim") for column, _ in layout]
        if index >= len(self.rows):
            return False, self.empty if index == 0 else ""
        if isinstance(row := self.rows[index], Heading):
            return False, row.text
        return index == self._cursor, [column.cell(row) for column, _ in layout]

    def render_lines(self, crop: Region) -> list[Strip]:
        self._frame = (
            self._layout(),
            look_of(self),
            self.rich_style,
            self.size.width,
            self._gap,
        )  # each is slow to work out
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        layout, look, base, full_width, gap = self._frame
        self._drawn[y] = selected, cells = self._content(y, layout)
        base += look["cursor" if selected else "plain"]
        segments = [Segment("▌" if selected else " ", base + look["accent"])]
        if isinstance(cells, str):
            segments.append(Segment(one_line(cells), base + look["dim"]))
        else:
            for (column, width), (text, tone) in zip(layout, cells, strict=True):
                text = _fit(one_line(text), width, column.is_path)
                padding = " " * (width - cell_len(text))
                before, after = (padding, gap) if column.right else ("", padding + gap)
                style = base + look[tone]
                around = base if style.reverse else style  # one style for a whole cell makes a third of the segments
                segments += [Segment(before, around), Segment(text, style), Segment(after, around)]
        return Strip(Segment.adjust_line_length(list(Segment.simplify(segments)), full_width, base), full_width)


def _fit(text: str, width: int, is_path: bool) -> str:
    if cell_len(text) <= width:
        return text
    if not is_path:
        return set_cell_size(text, width - 1) + "…"
    cuts = (in_the_middle(text, length) for length in range(width, 0, -1))  # a character may take two cells
    return next((cut for cut in cuts if cell_len(cut) <= width), "…")
