"""The removed workers, and the way to bring one back."""

from collections.abc import Sequence
from functools import partial
from typing import ClassVar

from textual.binding import BindingType

from confine.model.removed import Archived, Removed
from tui.asking import Answers
from tui.look import keys, removed, words
from tui.screens.base import LISTING, Desk, Listing
from tui.widgets.table import Column, Table


class ArchiveView(Listing[Removed]):
    BINDINGS: ClassVar[list[BindingType]] = keys.bindings(
        LISTING | {"s": "restore", "D": "purge"}, "s D / escape", {"s": "bring back", "D": "remove for good"}
    )

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self._listed: Answers[list[Removed]] = Answers(self, self.update)
        self._details: Answers[Archived] = Answers(self, self.update)
        self._purged = 0

    def make_table(self) -> Table[Removed]:
        columns: list[Column[Removed]] = [
            Column("REMOVED", 7, lambda row: (words.short_clock(row.time), "dim")),
            Column("NAME", 20, lambda row: (row.reference, "strong"), is_path=True),
            Column("STATE", 7, lambda row: (row.worker.state, "plain"), needs=100),
            Column("WORK", 10, lambda row: (words.work_word(row.worker), "dim")),
            Column("FLAGS", 5, lambda row: (words.flag_count(row.worker), "warn" if row.worker.flags else "dim")),
            Column("TASK", 0, lambda row: (row.worker.task, "plain")),
        ]
        return Table(columns, lambda row: row.reference)

    def rows(self) -> tuple[str, Sequence[Removed]]:
        version = self._purged, len(self.board.workers)  # a command may remove or restore one meanwhile
        found = self._listed.get("all", lambda: self.host.archive.all()[::-1], version)
        problem = self._listed.problem("all")
        self.table.empty = problem.with_fix if problem else "Reading…" if found is None else "The archive is empty."
        return "Removed workers", found or []

    def facts(self, row: Removed) -> list[tuple[str, str]]:
        worker = row.worker
        archived = self._details.get((row.reference, row.time), partial(self.host.archive.get, worker.name, row.number))
        return [
            ("task", worker.task),
            ("work", words.extent(worker.size) if worker.size and worker.size.files else ""),
            ("check", worker.check or ""),
            ("ended", f"{worker.state}, after {words.duration(worker.seconds)} and {words.spent(worker)}"),
            *(removed.facts(archived) if archived else ()),
            ("output", archived.last_output if archived else ""),
        ]

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return bool(self.table.current) if action in ("restore", "purge") else super().check_action(action, parameters)

    def action_restore(self) -> None:
        row, names = self.table.current, []

        def restore() -> str:
            assert row is not None
            restored = self.host.archive.restore(row.worker.name, row.number)
            names.append(restored.worker.name)
            self.board.refresh(restored.worker.name)
            return removed.of_restore(restored)

        if row:
            self.steering.perform(row.worker.name, f"restore {row.number}", restore, lambda: self.leave_for(names[0]))

    def action_purge(self) -> None:
        row = self.table.current

        def purge() -> str:
            assert row is not None
            self.host.archive.purge(row.worker.name, row.number)
            return f"Deleted {row.reference}."

        def purged() -> None:
            self._purged += 1
            self.update()

        if row:
            text = "Its output, flags and files go, and it can't be restored. Its transcript stays."
            text += " Its work was never merged." * (row.worker.work in ("ready", "conflicts"))
            self.steering.confirm(row.worker.name, f"Delete {row.reference} for good?", text, purge, purged)
