"""Review of why workers were refused."""

from collections.abc import Sequence
from typing import ClassVar

from textual.binding import BindingType

from confine.host.reports import all_refusals
from confine.model import actions
from confine.model.events import Refusal
from confine.model.shown import Worker
from tui.look import keys, words
from tui.screens.base import LISTING, Listing
from tui.widgets.table import Column, Table


class RefusalsView(Listing[Refusal]):
    BINDINGS: ClassVar[list[BindingType]] = keys.bindings(
        LISTING | {"s": "retry", "comma": "accept"}, "s comma / escape", {"comma": "read and accept"}
    )

    def make_table(self) -> Table[Refusal]:
        columns: list[Column[Refusal]] = [
            Column("TIME", 8, lambda refusal: (words.clock(refusal.time), "dim")),
            Column("WORKER", 12, lambda refusal: (refusal.worker, "strong")),
            Column("REASON", 0, lambda refusal: (refusal.reason, "plain")),
        ]
        return Table(columns, lambda refusal: (refusal.worker, refusal.time), "No worker has been refused.")

    def rows(self) -> tuple[str, Sequence[Refusal]]:
        return "Refusals", all_refusals(self.board.everyone)[::-1]

    def facts(self, refusal: Refusal) -> list[tuple[str, str]]:
        worker = self.board.workers.get(refusal.worker)
        since = worker.state if worker and worker.state != "refused" else ""
        return [
            ("reason", refusal.reason),
            ("path", refusal.path or ""),
            ("fix", refusal.fix),
            ("now", since),
            ("code", refusal.code),
        ]

    def _to_retry(self) -> Worker | None:
        refusal = self.table.current
        worker = self.board.workers.get(refusal.worker) if refusal else None
        if worker and worker.state == "refused" and actions.applies("resume", worker):
            return worker
        return None

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "accept":
            return bool((worker := self._to_retry()) and words.file_to_accept(worker.refusals[-1].fix))
        return self._to_retry() is not None if action == "retry" else super().check_action(action, parameters)

    def why_not(self, action: str, parameters: tuple[object, ...]) -> str:
        reasons = {
            "retry": "It does not stand refused any more.",
            "accept": "No file waits to be accepted for this one.",
        }
        return reasons.get(action) or super().why_not(action, parameters)

    def action_accept(self) -> None:
        self.steering.set_up(self._to_retry())

    def action_retry(self) -> None:
        worker = self._to_retry()
        if worker:
            self.steering.resume(worker)

    def on_table_chosen(self) -> None:
        if refusal := self.table.current:
            self.leave_for(refusal.worker)
