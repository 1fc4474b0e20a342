"""The live output of several workers at once."""

from collections.abc import Iterable
from typing import ClassVar

from textual import events
from textual.binding import Binding, BindingType
from textual.containers import Container, Grid
from textual.content import Content
from textual.widget import Widget

from confine.host.host import Host
from confine.model.shown import Worker
from tui.conversation.window import Window
from tui.look import cells, keys, words
from tui.messages import GoTo
from tui.screens.acting import STEERING, Acting
from tui.screens.base import ANYWHERE, Desk
from tui.widgets.bars import Line
from tui.widgets.output import Output

_MOST = 9


class Tile(Container):
    def __init__(self, host: Host) -> None:
        self.output = Output()
        self.output.can_focus = False
        self._line = Line()
        super().__init__(self._line, self.output)
        self._host = host
        self._shown: tuple[str, float, str] | None = None
        self.worker_name: str | None = None

    def show(self, worker: Worker | None) -> None:
        self.display = worker is not None
        shown = (worker.name, worker.created, worker.folder) if worker else None
        if shown != self._shown:
            self._shown, self.worker_name = shown, worker.name if worker else None
            self.output.open(Window(self._host, worker.name, worker.folder) if worker else None)
            self.border_title = Content(self.worker_name or "")
        if worker:
            spans = (cells.state(worker), cells.flags(worker), cells.work(worker), cells.cost(worker))
            self._line.show([part for span in spans if span[0] for part in ((" ", "plain"), span, (" ", "plain"))])
            self.set_class(bool(worker.asks), "-asking")


class TilesView(Acting):
    DEFAULT_CSS = """
    TilesView {
        Grid { height: 1fr; }
        Tile { border: round $foreground 25%; border-title-color: $foreground; border-title-style: bold; }
        Tile.-asking { border: round $warning; }
        Tile.-selected { border: heavy $primary; }
        Output { height: 1fr; }
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        *keys.bindings(
            ANYWHERE | STEERING | {"enter": "go", "[": "page(-1)", "]": "page(1)"}, "enter a m R i x escape"
        ),
        Binding("right,tab", "move(1, 0)", show=False),
        Binding("left,shift+tab", "move(-1, 0)", show=False),
        Binding("down,j", "move(0, 1)", show=False),
        Binding("up,k", "move(0, -1)", show=False),
        Binding("pagedown", "page(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
    ]
    AUTO_FOCUS = ""

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self._names: list[str] = []
        self._index = 0
        self._shape = (0, 0)
        self._tiles = [Tile(self.host) for _ in range(_MOST)]
        self._grid = Grid(*self._tiles)
        self._position = Line(id="position")

    def body(self) -> Iterable[Widget]:
        return [self._grid, self._position]

    @property
    def selected_name(self) -> str | None:
        return self._names[self._index] if self._names else None

    def on_resize(self) -> None:
        self.update()

    def update_body(self) -> None:
        """Those that run come first. A tile then keeps its place, so that nothing jumps while it is read."""
        workers, selected = self.board.workers, self.selected_name
        fresh = [worker for name, worker in workers.items() if name not in self._names]
        fresh.sort(key=lambda worker: (not worker.is_live, worker.created))
        self._names = [name for name in self._names if name in workers] + [worker.name for worker in fresh]
        self._index = self._names.index(selected) if selected and selected in self._names else 0
        columns, rows = self._fit()
        first = self._index - self._index % (columns * rows)
        names = self._names[first : first + columns * rows]
        for number, tile in enumerate(self._tiles):
            tile.show(workers[names[number]] if number < len(names) else None)
            tile.set_class(first + number == self._index, "-selected")
        said = words.plural(len(self._names), "worker")
        if len(names) < len(self._names):
            said = f"{first + 1} to {first + len(names)} of {said}. ] and [ turn the page."
        self._position.show([(f" {said}", "dim")])

    def _fit(self) -> tuple[int, int]:
        count, (width, height) = len(self._names), self.app.size
        columns = 3 if count > 4 and width >= 132 else 2 if count > 1 else 1
        rows = 3 if count > 2 * columns and height >= 36 else 2 if count > columns else 1
        if (columns, rows) != self._shape:
            self._shape = columns, rows
            self._grid.styles.grid_size_columns, self._grid.styles.grid_size_rows = columns, rows
        return columns, rows

    def on_journals_grew(self) -> None:
        for tile in self._tiles:
            tile.output.poll()

    def action_move(self, across: int, down: int) -> None:
        self._index = max(min(self._index + across + down * self._shape[0], len(self._names) - 1), 0)
        self.update()

    def action_page(self, direction: int) -> None:
        self.action_move(0, direction * self._shape[1])

    def action_go(self) -> None:
        if self.selected_name:
            self.app.post_message(GoTo(self.selected_name))
        self.leave()

    def on_click(self, event: events.Click) -> None:
        for tile in self._tiles:
            if tile.worker_name in self._names and tile.region.contains_point(event.screen_offset):
                self.action_move(self._names.index(tile.worker_name) - self._index, 0)
                if event.chain > 1:
                    self.action_go()
