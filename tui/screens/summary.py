"""What finished, failed, was blocked and was spent since the person last looked, by crew."""

import textwrap
import time
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

from textual.binding import BindingType

from confine.model.news import Happened
from tui.asking import Answers
from tui.look import keys, summary, words
from tui.messages import READ_PATIENCE, HoldKeys
from tui.screens.acting import STEERING, Acting
from tui.screens.base import LISTING, Desk, Listing
from tui.widgets.table import Column, Heading, Table

_HOURS_BACK = (1, 4, 12, 24, 72, 168)
_REREAD_SECONDS = 10


class SummaryView(Listing[Happened], Acting):
    BINDINGS: ClassVar[list[BindingType]] = keys.bindings(
        STEERING | LISTING | {"[": "period(-1)", "]": "period(1)"}, "a R M B m [ ] f escape"
    )

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self._since = since = self.attention.away_since
        self._periods = sorted({0.0, since, *(time.time() - 3600 * hours for hours in _HOURS_BACK)})
        self._answers: Answers[list[Happened]] = Answers(self, self.update)

    @property
    def selected_name(self) -> str | None:
        row = self.table.current
        return row.worker.name if row and not row.is_removed else None

    def on_mount(self) -> None:
        self.update_body()
        self.attention.read_summary()
        self.post_message(HoldKeys(lambda: not self._answers.is_waiting, READ_PATIENCE))

    def make_table(self) -> Table[Happened]:
        columns: list[Column[Happened]] = [
            Column("WORKER", 14, lambda row: (row.worker.name, "strong"), is_path=True),
            Column("OUTCOME", 10, lambda row: summary.KINDS[row.kind]),
            Column("BLOCKED", 7, summary.blocked),
            Column("SPENT", 6, lambda row: (summary.spent(row), "plain"), right=True),
            Column("TOKENS", 6, lambda row: (summary.tokens(row), "plain"), right=True),
            Column("WHAT", 0, lambda row: (summary.what(row), "plain")),
        ]
        return Table(columns, lambda row: (row.worker.name, row.worker.created))

    def rows(self) -> tuple[str, Sequence[Any]]:
        workers, since = self.board.everyone, self._since
        moment = time.monotonic() // _REREAD_SECONDS if any(each.is_busy for each in workers) else None
        version = (
            moment,
            [(each.name, each.state, each.finished, each.work, each.check, each.flags) for each in workers],
        )
        found = self._answers.get(since, partial(self.host.summaries.since, since), version)
        problem = self._answers.problem(since)
        nothing = "Reading…" if found is None else "Nothing has happened. [ looks further back."
        self.table.empty = problem.with_fix if problem else nothing
        rows: list[Happened | Heading] = []
        for crew, members in summary.by_crew([row for row in found or [] if self.passes(row)]).items():
            heading = summary.heading(crew, members, self.board.machine.abbreviate)
            rows += [*map(Heading, textwrap.wrap(heading, self.app.size.width - 4)), *members]
        return summary.period(since), rows

    def matching(self, rows: Sequence[Any]) -> tuple[Sequence[Any], int]:
        return rows, sum(isinstance(row, Happened) for row in rows)

    def facts(self, row: Happened) -> list[tuple[str, str]]:
        worker = row.worker
        return [
            ("task", worker.task),
            ("why", worker.detail),
            ("check", f"{worker.check}\n{worker.check_output}" if worker.check == "failed" else ""),
            ("blocked", "\n".join(dict.fromkeys(map(words.wanted, row.flags)))),
            ("says", worker.result.strip()),
        ]

    def action_period(self, direction: int) -> None:
        self._since = self._periods[max(0, min(self._periods.index(self._since) + direction, len(self._periods) - 1))]
        self.update()

    def on_table_chosen(self) -> None:
        if self.selected_name:
            self.leave_for(self.selected_name)
