"""What the dashboard's own widgets share."""

from typing import Protocol, cast

from rich.cells import cell_len
from rich.segment import Segment
from textual import events
from textual.geometry import Size
from textual.strip import Strip
from textual.widget import Widget

from tui.drafts import Drafts
from tui.look.styles import Look
from tui.look.tones import Span

Parts = list[tuple[list[Span], str | None]]
"""Each part's spans, and the action that a click on it runs."""


class Toned(Protocol):
    """What these widgets need of the app that they are in."""

    look: Look
    drafts: Drafts


def look_of(widget: Widget) -> Look:
    return cast(Toned, widget.app).look


def drafts_of(widget: Widget) -> Drafts:
    return cast(Toned, widget.app).drafts


def spans_width(spans: list[Span]) -> int:
    return sum(cell_len(text) for text, _ in spans)


class Bar(Widget):
    """One line of spans, made to fit its width. Parts of it may be clicked."""

    ALLOW_SELECT = False

    def __init__(self, id: str | None = None) -> None:
        super().__init__(id=id)
        self._parts: Parts | None = None

    def parts(self, width: int) -> Parts:
        raise NotImplementedError

    def update(self) -> None:
        """Repaint only if something changed, so that an idle dashboard draws nothing."""
        if self._parts is not None and self.parts(self.size.width) != self._parts:
            self.refresh()

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return 1

    def render_line(self, y: int) -> Strip:
        look, base = look_of(self), self.rich_style
        self._parts = self.parts(self.size.width)
        segments = [Segment(text, base + look[tone]) for spans, _ in self._parts for text, tone in spans]
        return Strip(segments).adjust_cell_length(self.size.width, base)

    async def on_click(self, event: events.Click) -> None:
        edge = 0
        for spans, action in self._parts or ():
            edge += spans_width(spans)
            if event.x < edge:
                if action:
                    await self.app.run_action(action, self.screen)
                return
