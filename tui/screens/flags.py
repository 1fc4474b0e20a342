"""Review of blocked attempts: the high ones first, and the low ones folded by worker and folder."""

import os
from collections.abc import Hashable, Sequence
from functools import partial
from typing import ClassVar, NamedTuple

from textual.binding import BindingType

from confine.model.events import Flag
from confine.model.shown import Review
from tui.asking import Answers
from tui.conversation.blocks import flag_mark
from tui.look import keys, words
from tui.look.tones import Span
from tui.messages import READ_PATIENCE, HoldKeys
from tui.screens.base import LISTING, Desk, Listing
from tui.widgets.table import Column, Table

_SOURCES = {
    "sandbox": "the sandbox refused it",
    "agent": "the agent's own guard refused it",
    "watcher": "a watcher noticed it",
}
_MOST_NAMED = 40


class Row(NamedTuple):
    flags: list[Flag]
    """One flag, or a fold of several with the newest first."""
    is_inner: bool = False

    @property
    def flag(self) -> Flag:
        return self.flags[0]

    @property
    def is_fold(self) -> bool:
        return len(self.flags) > 1

    @property
    def key(self) -> Hashable:
        return _fold_of(self.flag) if self.is_fold else (self.flag.worker, self.flag.id)


def _fold_of(flag: Flag) -> tuple[str, str, bool]:
    """Hosts have no folder, and so fold together."""
    return flag.worker, os.path.dirname(flag.path), flag.routine


class FlagsView(Listing[Row]):
    BINDINGS: ClassVar[list[BindingType]] = keys.bindings(
        LISTING
        | {
            "enter": "jump",
            "+": "allow",
            "v": "review",
            "*": "review_all",
            "e": "routine",
            "K": "app.open('allowances')",
        },
        "a + v * e / K N escape",
    )

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self._routine = False
        self._unfolded: set[Hashable] = set()
        self._answers: Answers[dict[str, Review]] = Answers(self, self.update)
        self._reviews: dict[str, Review] = {}
        self._read: dict[str, tuple[object, Review]] = {}

    def make_table(self) -> Table[Row]:
        columns: list[Column[Row]] = [
            Column("", 1, self._mark),
            Column("TIME", 8, lambda row: (words.clock(row.flag.time), "dim"), needs=100),
            Column("WORKER", 12, lambda row: (row.flag.worker, "strong")),
            Column("WANTED TO", 0, self._wanted),
            Column("PROCESS", 8, lambda row: (row.flag.process, "dim"), needs=120),
            Column("TRIES", 5, lambda row: (words.count(sum(each.count for each in row.flags)), "dim"), right=True),
            Column("PATH", 0, self._path, is_path=True),
        ]
        return Table(columns, lambda row: row.key)

    def _mark(self, row: Row) -> Span:
        if row.flag.routine:
            return ("○", "warn") if row.flag.missed else ("·", "dim")
        review = self._reviews.get(row.flag.worker)
        if review and all(flag.id in review.reviewed for flag in row.flags):
            return "✓", "good"
        return flag_mark(row.flag)

    def _wanted(self, row: Row) -> Span:
        text = words.wanted(row.flag)
        if row.is_fold:
            noun = "host" if row.flag.operation == "connect" else "file"
            verbs = " or ".join(sorted(set(map(words.verb, row.flags))))
            text = f"{'▾' if row.key in self._unfolded else '▸'} {verbs} {words.plural(len(row.flags), noun)}"
        is_high = row.flag.severity == "high" and not row.flag.routine
        return "  " * row.is_inner + text, "bad" if is_high else "plain"

    def _path(self, row: Row) -> Span:
        folder = os.path.dirname(row.flag.path)
        path = os.path.join(folder, "") if row.is_fold and folder else row.flag.path
        return self.board.machine.abbreviate(path), "plain"

    def _load(self) -> None:
        versions = {
            name: (worker.created, worker.flags_version, worker.unreviewed)
            for name, worker in self.board.workers.items()
            if worker.flags or worker.withheld or self._routine
        }
        stale = {worker.name for worker in self.board.everyone if worker.stale_since}
        self._reviews = self._answers.get("all", partial(self._read_flags, versions, stale), (versions, stale)) or {}
        if self._answers.is_waiting:
            self.post_message(HoldKeys(lambda: not self._answers.is_waiting, READ_PATIENCE))

    def _read_flags(self, versions: dict[str, tuple[float, int, int]], stale: set[str]) -> dict[str, Review]:
        for name, version in versions.items():
            if name not in stale and (name not in self._read or self._read[name][0] != version):
                self._read[name] = version, self.host.flags.of(name)
        return {name: self._read[name][1] for name in versions if name in self._read}

    def rows(self) -> tuple[str, Sequence[Row]]:
        self._load()
        reviews = self._reviews.values()
        flags = [
            flag for review in reviews for flag in review.flags if self._routine or flag.missed or not flag.routine
        ]
        flags = [flag for flag in flags if self.wanted in _searchable(flag)]
        flags.sort(key=lambda flag: (flag.routine and not flag.missed, flag.severity != "high", -flag.time))
        groups: dict[Hashable, list[Flag]] = {}
        for flag in flags:
            stands_alone = flag.missed or (flag.severity == "high" and not flag.routine)
            groups.setdefault((flag.worker, flag.id) if stands_alone else _fold_of(flag), []).append(flag)
        rows = []
        for key, members in groups.items():
            rows.append(Row(members))
            if key in self._unfolded and len(members) > 1:
                rows += [Row([flag], is_inner=True) for flag in members]
        problem = self._answers.problem("all")
        nothing = (
            "Reading…" if self._answers.is_waiting else "No flag matches." if self.wanted else "No blocked attempts."
        )
        self.table.empty = "; ".join([problem.with_fix] if problem else self.board.problems) or nothing
        return "Blocked attempts" + ", with the harmless ones" * self._routine, rows

    def matching(self, rows: Sequence[Row]) -> tuple[Sequence[Row], int]:
        """The filter has been applied to the flags, before they were folded."""
        return rows, sum(len(row.flags) for row in rows if not row.is_inner)

    def facts(self, row: Row) -> list[tuple[str, str]]:
        flag = row.flag
        if row.is_fold:
            names = [os.path.basename(each.path) for each in row.flags[:_MOST_NAMED]]
            return [
                ("wanted to", words.wanted(flag)),
                ("in", os.path.dirname(flag.path)),
                ("names", ", ".join(names) + ", …" * (len(row.flags) > _MOST_NAMED)),
                ("enter", "shows or hides them one by one"),
            ]
        fix = "Press + to allow it, for this worker or for its project." if flag.allowable else ""
        return [
            ("wanted to", words.wanted(flag)),
            ("path", flag.path),
            ("why", flag.reason if flag.reason != flag.about else ""),
            ("rule", flag.rule),
            ("tool call", flag.call_summary),
            ("process", flag.command or flag.process),
            ("source", f"{_SOURCES[flag.source]}, {words.plural(flag.count, 'time')}"),
            ("then", "It went on without it, and the job failed." if flag.missed else ""),
            ("fix", "None is needed: this is housekeeping." if flag.routine and not flag.withheld else fix),
        ]

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        row = self.table.current
        if action == "allow":
            return row is not None and row.flag.allowable
        return (
            row is not None if action in ("jump", "review", "review_all") else super().check_action(action, parameters)
        )

    def why_not(self, action: str, parameters: tuple[object, ...]) -> str:
        row = self.table.current
        if row is None or action != "allow":
            return super().why_not(action, parameters)
        if row.flag.routine:
            return "Nothing needs allowing: this is housekeeping."
        return f"No worker can be allowed to {words.wanted(row.flag)}."

    def on_table_chosen(self) -> None:
        self.action_jump()

    def action_jump(self) -> None:
        row = self.table.current
        if row and row.is_fold:
            self._unfolded ^= {row.key}
            self.update()
        elif row:
            self.leave_for(row.flag.worker, row.flag.offset)

    def action_review(self) -> None:
        row = self.table.current
        self._review(row.flags if row else [])
        self.table.action_move(1)

    def action_review_all(self) -> None:
        self._review([flag for row in self.table.rows if isinstance(row, Row) for flag in row.flags])

    def _review(self, flags: list[Flag]) -> None:
        def mark() -> None:
            for name in {flag.worker for flag in flags}:
                self.host.flags.mark_reviewed(name, sorted({flag.id for flag in flags if flag.worker == name}))
                self.board.refresh(name)

        self.steering.in_order(("reviewed",), mark)

    def action_allow(self) -> None:
        if self.table.current:
            self.steering.allow(self.table.current.flag)

    def action_routine(self) -> None:
        self._routine = not self._routine
        self.update()


def _searchable(flag: Flag) -> str:
    said = (flag.worker, flag.path, flag.command, flag.process, flag.reason, words.wanted(flag), flag.severity)
    return " ".join(said).casefold()
