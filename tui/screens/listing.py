"""A view that is a table, with the detail of its current row below."""

from collections.abc import Iterable, Sequence
from typing import ClassVar, Generic, TypeVar

from textual.binding import Binding, BindingType
from textual.content import Content
from textual.widget import Widget

from confine.model.text import one_line
from tui.conversation.blocks import fact_blocks
from tui.messages import GoTo
from tui.screens.base import View
from tui.widgets.pager import Pager
from tui.widgets.table import Table

Row = TypeVar("Row")


class Listing(View, Generic[Row]):
    AUTO_FOCUS = "Table"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("slash", "search", "filter", tooltip="Filter the rows")]

    def make_table(self) -> Table[Row]:
        raise NotImplementedError

    def rows(self) -> tuple[str, Sequence[Row]]:
        """The view's title, and its rows."""
        raise NotImplementedError

    def facts(self, row: Row) -> list[tuple[str, str]]:
        raise NotImplementedError

    def searchable(self, row: Row) -> str:
        return " ".join(column.cell(row)[0] for column in self.table.columns)

    @property
    def wanted(self) -> str:
        return self.search_box.value.casefold() if self.search_box else ""

    def matching(self, rows: Sequence[Row]) -> tuple[Sequence[Row], int]:
        """The rows that pass the filter, and how many things they stand for."""
        wanted = self.wanted
        found = [row for row in rows if wanted in self.searchable(row).casefold()] if wanted else rows
        return found, len(found)

    def body(self) -> Iterable[Widget]:
        self.table = self.make_table()
        self._detail = Pager(id="detail")
        return [self.table, self._detail]

    def update_body(self) -> None:
        title, rows = self.rows()
        rows, count = self.matching(rows)
        heading = Content(one_line(f"{title} ({count:,})"))
        if self.table.border_title != heading.markup:
            self.table.border_title = heading
        self.table.show(rows)
        self._show_detail(from_top=False)

    def on_table_moved(self) -> None:
        self._show_detail(from_top=True)
        self.update_keys()

    def _show_detail(self, *, from_top: bool) -> None:
        row = self.table.current
        facts = [] if row is None else self.facts(row)
        self._detail.show(fact_blocks([fact for fact in facts if fact[1]]), from_top=from_top)

    def on_input_changed(self) -> None:
        self.update()

    def on_input_submitted(self) -> None:
        self.table.focus()

    def leave_for(self, name: str, offset: int | None = None) -> None:
        self.app.post_message(GoTo(name, offset))
        self.leave()
