"""Review of why workers were refused."""

from collections.abc import Sequence
from typing import ClassVar

from textual.binding import Binding, BindingType

from confine.host.reports import all_refusals
from confine.model.events import Refusal
from tui import words
from tui.screens.listing import Listing
from tui.steering import Steering
from tui.widgets.table import Column, Table


class RefusalsView(Listing[Refusal]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("s", "retry", "try again", tooltip="Try to start this worker again")
    ]

    def make_table(self) -> Table[Refusal]:
        columns: list[Column[Refusal]] = [
            Column("TIME", 8, lambda refusal: (words.clock(refusal.time), "dim")),
            Column("WORKER", 12, lambda refusal: (refusal.worker, "strong")),
            Column("CODE", 22, lambda refusal: (refusal.code, "warn")),
            Column("REASON", 0, lambda refusal: (refusal.reason, "plain")),
        ]
        return Table(columns, lambda refusal: (refusal.worker, refusal.time), "No worker has been refused.")

    def rows(self) -> tuple[str, Sequence[Refusal]]:
        return "Refusals", all_refusals([worker.status for worker in self.app.board.workers.values()])[::-1]

    def facts(self, refusal: Refusal) -> list[tuple[str, str]]:
        worker = self.app.board.workers.get(refusal.worker)
        since = worker.status.state if worker and worker.status.state != "refused" else ""
        return [("reason", refusal.reason), ("path", refusal.path or ""), ("fix", refusal.fix), ("now", since)]

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        worker = self.app.board.workers.get(refusal.worker) if (refusal := self.table.current) else None
        return action != "retry" or (worker is not None and worker.status.state == "refused")

    def action_retry(self) -> None:
        if refusal := self.table.current:
            Steering(self.app).resume(self.app.board.workers[refusal.worker].status)

    def on_table_chosen(self) -> None:
        if refusal := self.table.current:
            self.leave_for(refusal.worker)
