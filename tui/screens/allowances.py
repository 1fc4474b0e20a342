"""What has been allowed for whole projects, and the way to take it back."""

from collections.abc import Sequence
from functools import partial
from typing import ClassVar

from textual.binding import BindingType

from confine.model.advice import ProjectAllowance
from tui.asking import Answers
from tui.look import keys
from tui.screens.base import LISTING, Desk, Listing
from tui.widgets.table import Column, Table


class AllowancesView(Listing[ProjectAllowance]):
    BINDINGS: ClassVar[list[BindingType]] = keys.bindings(LISTING | {"D": "withdraw"}, "D / escape")

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self._answers: Answers[list[ProjectAllowance]] = Answers(self, self.update)
        self._withdrawn = 0

    def make_table(self) -> Table[ProjectAllowance]:
        abbreviate = self.board.machine.abbreviate
        columns: list[Column[ProjectAllowance]] = [
            Column("PROJECT", 0, lambda row: (_on_host(row, abbreviate(row.project)), "strong"), is_path=True),
            Column("PROFILE", 10, lambda row: (row.profile, "dim")),
            Column("MAY", 10, lambda row: (row.verb, "plain")),
            Column("WHAT", 0, lambda row: (abbreviate(row.target), "plain"), is_path=True),
        ]
        return Table(columns, lambda row: row)

    def rows(self) -> tuple[str, Sequence[ProjectAllowance]]:
        found = self._answers.get("all", self.host.flags.project_allowances, self._withdrawn)
        problem = self._answers.problem("all")
        nothing = "Reading…" if found is None else "Nothing has been allowed for a whole project."
        self.table.empty = problem.with_fix if problem else nothing
        return "Allowed for new workers", found or []

    def facts(self, row: ProjectAllowance) -> list[tuple[str, str]]:
        return [
            ("project", _on_host(row, row.project)),
            ("may", f"{row.verb} {row.target}"),
            ("note", "Workers that have it keep it."),
        ]

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return self.table.current is not None if action == "withdraw" else super().check_action(action, parameters)

    def action_withdraw(self) -> None:
        def withdrawn() -> None:
            self._withdrawn += 1
            self.update()

        row = self.table.current
        if row:
            call = partial(
                self.steering.in_order, ("allowances",), partial(self.host.flags.withdraw, row, row.host), withdrawn
            )
            text = f"New workers in {_on_host(row, row.project)} will no longer be allowed to {row.verb} {row.target}"
            self.steering.choose("Withdraw this?", text, {"y": "yes"}, lambda _: call())


def _on_host(allowance: ProjectAllowance, path: str) -> str:
    return f"{allowance.host}:{allowance.project}" if allowance.host else path
