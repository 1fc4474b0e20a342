"""The tries at one task, side by side."""

from collections.abc import Sequence
from typing import ClassVar

from textual.binding import BindingType

from confine.model.shown import Worker
from tui.look import cells, keys, words
from tui.look.tones import Span
from tui.screens.acting import STEERING, Acting
from tui.screens.base import LISTING, Desk, Listing
from tui.widgets.table import Column, Table


class CopiesView(Listing[Worker], Acting):
    BINDINGS: ClassVar[list[BindingType]] = keys.bindings(STEERING | LISTING, "R M B D m escape")

    def __init__(self, desk: Desk, selected: Worker | None) -> None:
        super().__init__(desk)
        self._one = selected

    @property
    def selected_name(self) -> str | None:
        return self.table.current.name if self.table.current else None

    def make_table(self) -> Table[Worker]:
        columns: list[Column[Worker]] = [
            Column("COPY", 13, lambda worker: (worker.name, "strong"), is_path=True),
            Column("STATE", 14, cells.state),
            Column("WORK", 10, cells.work),
            Column("FILES", 5, _files, right=True),
            Column("CHANGE", 9, cells.change),
            Column("COST", 6, cells.cost, right=True),
            Column("TIME", 6, cells.worked, right=True),
            Column("FLAGS", 5, cells.flags),
            Column("SAYS", 0, lambda worker: (words.doing(worker), "dim"), needs=100),
        ]
        return Table(columns, lambda worker: worker.name, "No copies are left.")

    def rows(self) -> tuple[str, Sequence[Worker]]:
        return (f"Copies of {self._one.copy_of}", self.board.copies_of(self._one)) if self._one else ("Copies", [])

    def facts(self, worker: Worker) -> list[tuple[str, str]]:
        return [
            ("says", worker.result.strip() or words.doing(worker)),
            ("check", f"{worker.check}\n{worker.check_output}".strip() if worker.check else ""),
            ("retries", f"{worker.retried} of {worker.retries} used" if worker.retries else ""),
            ("task", worker.task),
        ]

    def on_table_chosen(self) -> None:
        if self.selected_name:
            self.leave_for(self.selected_name)


def _files(worker: Worker) -> Span:
    return words.count(worker.size.files) if worker.size else "", "plain"
