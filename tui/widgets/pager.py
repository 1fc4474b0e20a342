"""Scrolls through blocks without ever measuring the ones that are out of view."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import ClassVar

from rich.cells import cell_len
from rich.segment import Segment
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.selection import Selection
from textual.strip import Strip
from textual.widget import Widget

from confine.model.events import TEXT_LIMIT
from tui.conversation.blocks import Block, Key, Prose
from tui.widgets.toned import look_of

Place = tuple[Key, int]
"""A block, and a line within it."""
TOP: Place = ((-1, 0), 0)


class Pager(Widget, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "lines(1)", show=False),
        Binding("up,k", "lines(-1)", show=False),
        Binding("pagedown,space", "pages(1)", show=False),
        Binding("pageup", "pages(-1)", show=False),
        Binding("home,g", "top", show=False),
        Binding("end,G", "bottom", show=False),
    ]

    def __init__(self, id: str | None = None) -> None:
        super().__init__(id=id)
        self.top: Place | None = TOP
        """The first line in view, or None to keep the last line in view."""
        self.picked: Key | None = None
        self.sought = ""
        self._found = TOP
        self._blocks: Sequence[Block] = []
        self._visible: list[tuple[Block, Strip]] = []

    @property
    def blocks(self) -> Sequence[Block]:
        return self._blocks

    def show(self, blocks: Sequence[Block], *, from_top: bool = False) -> None:
        if from_top or [block.text for block in blocks] != [block.text for block in self._blocks]:
            self._blocks, self.top = blocks, TOP if from_top else self.top
            self.refresh()

    def index_of(self, key: Key) -> int:
        return max(bisect_right(self.blocks, key, key=lambda block: block.key) - 1, 0)

    def lines_of(self, block: Block) -> list[Strip]:
        return block.lines(max(self.size.width - 1, 10), look_of(self))

    def moved(self, place: Place | None, lines: int) -> Place:
        """`lines` away from a place, or from the end, staying within the blocks."""
        blocks = self.blocks
        if not blocks:
            return TOP
        index = len(blocks) - 1 if place is None else self.index_of(place[0])
        line = (len(self.lines_of(blocks[index])) if place is None else place[1]) + lines
        while line < 0 and index > 0:
            index -= 1
            line += len(self.lines_of(blocks[index]))
        while index < len(blocks) - 1 and line >= len(self.lines_of(blocks[index])):
            line -= len(self.lines_of(blocks[index]))
            index += 1
        return blocks[index].key, max(line, 0)

    @property
    def last_page(self) -> Place:
        return self.moved(None, -self.size.height)

    def action_lines(self, lines: int) -> None:
        self.top = min(self.moved(self.top or self.last_page, lines), self.last_page)
        self.refresh()

    def action_pages(self, pages: int) -> None:
        self.action_lines(pages * max(self.size.height - 1, 1))

    def action_top(self) -> None:
        self.top = TOP
        self.refresh()

    def action_bottom(self) -> None:
        self.top = self.last_page
        self.refresh()

    def find_next(self, text: str) -> bool:
        """Mark the next line that holds `text`, going round at the end. Case does not matter."""
        after = self._found if text == self.sought else TOP
        self.sought, wanted = text, text.lower()
        found: list[Place] = []
        for block in self.blocks:
            if wanted in block.text.lower():
                lines = [n for n, strip in enumerate(self.lines_of(block)) if wanted in strip.text.lower()]
                found += [(block.key, line) for line in lines or [0]]  # wrapping may have cut the match in two
                if found[-1] > after:
                    break
        if found:
            self._found = next((place for place in found if place > after), found[0])
            self.top = min(self.moved(self._found, -2), self.last_page)
        self.refresh()
        return bool(found)

    def on_mouse_scroll_down(self) -> None:
        self.action_lines(3)

    def on_mouse_scroll_up(self) -> None:
        self.action_lines(-3)

    def block_at(self, event: events.Click) -> Block | None:
        at = event.get_content_offset(self)
        return self._visible[at.y][0] if at and at.y < len(self._visible) else None

    def get_selection(self, selection: Selection) -> tuple[str, str]:
        return selection.extract("\n".join(" " + strip.text for _, strip in self._visible)), "\n"

    def on_enter(self) -> None:
        self.refresh()

    def render_lines(self, crop: Region) -> list[Strip]:
        width, height = self.size
        earlier, self._visible = {block for block, _ in self._visible}, []
        key, skip = self.moved(self.top, 0) if self.top else self.last_page
        for index in range(self.index_of(key), len(self.blocks)):
            if (room := height - len(self._visible)) <= 0:
                break
            block = self.blocks[index]
            self._visible += [(block, strip) for strip in self.lines_of(block)[skip : skip + room]]
            skip = 0
        for block in earlier - {block for block, _ in self._visible}:
            block.forget()  # drawn lines are many times the size of their text
        self._frame = width, self.rich_style, look_of(self), self.text_selection
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        width, base, look, selection = self._frame
        if y >= len(self._visible):
            return Strip.blank(width, base)
        block, line = self._visible[y]
        segments = [Segment("▌" if block.key == self.picked else " ", look["accent"]), *line]
        segments = [Segment(text, base + style) for text, style, _ in segments]
        strip = Strip(Segment.adjust_line_length(segments, width, base), width)
        spans = []
        if self.sought and (start := strip.text.lower().find(self.sought.lower())) >= 0:
            spans.append((start, start + len(self.sought), look["match"]))
        if selection and (span := selection.get_span(y)):
            spans.append((span[0], len(strip.text) if span[1] < 0 else span[1], look["cursor"]))
        for start, end, style in spans:
            left, right = cell_len(strip.text[:start]), cell_len(strip.text[:end])
            marked = Strip(Segment.apply_style(strip.crop(left, right), post_style=style))
            strip = Strip.join([strip.crop(0, left), marked, strip.crop(right)])
        # Selecting with the mouse needs offsets, and they double the cost of a line.
        return strip.apply_offsets(0, y) if self.mouse_hover else strip


class Said(Widget):
    """Markdown, drawn as the output draws it, and as high as it needs."""

    DEFAULT_CSS = "Said { height: auto; }"

    def __init__(self, text: str = "") -> None:
        super().__init__()
        self._prose = Prose((0, 0), text)
        self._prose.gap, self._prose.longest = False, TEXT_LIMIT  # it is drawn once, and not as it grows

    def show(self, text: str) -> None:
        if text != self._prose.text:
            self._prose.text = text
            self._prose.forget()
            self.refresh(layout=True)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return len(self._prose.lines(width, look_of(self)))

    def render_line(self, y: int) -> Strip:
        lines = self._prose.lines(self.size.width, look_of(self))
        line = lines[y] if y < len(lines) else Strip([])
        return line.adjust_cell_length(self.size.width).apply_style(self.rich_style)
