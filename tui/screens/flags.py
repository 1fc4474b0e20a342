"""Review of blocked attempts."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from textual.binding import Binding, BindingType

from confine.model.errors import CrewError
from confine.model.events import Flag
from confine.model.review import Review
from tui.look import words
from tui.look.tones import Span
from tui.screens.base import Desk
from tui.screens.listing import Listing
from tui.screens.messages import Flash
from tui.widgets.table import Column, Table

_SOURCES = {
    "sandbox": "the sandbox refused it",
    "agent": "Claude's own guard refused it",
    "watcher": "a watcher noticed it",
}


class _Loaded(NamedTuple):
    version: object
    review: Review


class FlagsView(Listing[Flag]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "jump", "output", priority=True, tooltip="Go to this place in the output"),
        Binding("v,space", "review", "reviewed", tooltip="Mark this flag as reviewed"),
        Binding("a", "allow", "allow", tooltip="Allow this path or host for this worker, and resume it"),
        Binding("w", "one_worker", "worker", tooltip="Show only this worker's flags, or everyone's"),
        Binding("h", "routine", "routine", tooltip="Show or hide routine probes"),
        Binding("V", "review_all", "all reviewed", tooltip="Mark every flag in the list as reviewed"),
    ]

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self._only: str | None = None
        self._routine = False
        self._loaded: dict[str, _Loaded] = {}

    def make_table(self) -> Table[Flag]:
        columns: list[Column[Flag]] = [
            Column("", 1, self._mark),
            Column("TIME", 8, lambda flag: (words.clock(flag.time), "dim")),
            Column("WORKER", 12, lambda flag: (flag.worker, "strong")),
            Column("PROCESS", 8, lambda flag: (flag.process, "plain")),
            Column("COUNT", 5, lambda flag: (str(flag.count), "dim"), right=True),
            Column("PATH", 0, lambda flag: (self.board.machine.abbreviate(flag.path), "plain"), keep_end=True),
            Column("ABOUT", 44, lambda flag: (flag.about, "dim"), needs=130),
        ]
        return Table(columns, lambda flag: (flag.worker, flag.id))

    def _is_reviewed(self, flag: Flag) -> bool:
        return flag.worker in self._loaded and flag.id in self._loaded[flag.worker].review.reviewed

    def _mark(self, flag: Flag) -> Span:
        if flag.routine:
            return "·", "dim"
        if self._is_reviewed(flag):
            return "✓", "good"
        return ("⚑", "alarm") if flag.severity == "high" else ("▫", "warn")

    def rows(self) -> tuple[str, Sequence[Flag]]:
        board, flags = self.board, []
        for name, worker in board.workers.items():
            if self._only in (None, name) and (worker.status.flags or self._routine):
                version = (worker.status.created, worker.status.flags_version, worker.unreviewed)
                if name not in self._loaded or self._loaded[name].version != version:
                    self._loaded[name] = _Loaded(version, self.host.flags(name))
                flags += [flag for flag in self._loaded[name].review.flags if self._routine or not flag.routine]
        self.table.empty = "; ".join(board.problems) or "No blocked attempts."
        title = f"Flags of {self._only or 'all workers'}" + ", with routine probes" * self._routine
        return title, sorted(flags, key=lambda flag: (flag.severity != "high", -flag.time))

    def facts(self, flag: Flag) -> list[tuple[str, str]]:
        fix = "Press a to allow it for this worker." if flag.allowable else ""
        return [
            (flag.operation, flag.path),
            (flag.severity, flag.about),
            ("why", flag.reason if flag.reason != flag.about else ""),
            ("rule", flag.rule),
            ("tool call", flag.call_summary),
            ("process", flag.command or flag.process),
            ("source", f"{_SOURCES[flag.source]}, {words.plural(flag.count, 'time')}"),
            ("fix", "None is needed: this is housekeeping." if flag.routine else fix),
        ]

    def searchable(self, flag: Flag) -> str:
        return f"{flag.worker} {flag.path} {flag.command} {flag.process} {flag.reason} {flag.about} {flag.severity}"

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        flag = self.table.current
        if action == "allow":
            return flag is not None and flag.allowable and not flag.routine
        if action == "jump" and self.search_box and self.search_box.has_focus:
            return False
        return flag is not None or action not in ("jump", "review", "review_all")

    def on_table_chosen(self) -> None:
        self.action_jump()

    def action_jump(self) -> None:
        if flag := self.table.current:
            self.leave_for(flag.worker, flag.offset)

    def action_review(self) -> None:
        flag = self.table.current
        self._review([flag] if flag else [])
        self.table.action_move(1)

    def action_review_all(self) -> None:
        self._review([row for row in self.table.rows if isinstance(row, Flag)])

    def _review(self, flags: list[Flag]) -> None:
        names = {flag.worker for flag in flags}
        try:
            for name in names:
                self.host.mark_reviewed(name, [flag.id for flag in flags if flag.worker == name])
        except (CrewError, OSError) as error:
            self.post_message(Flash.of(error))
        self.board.refresh(*names)
        self.update()

    def action_allow(self) -> None:
        if flag := self.table.current:
            self.steering.allow(flag)

    def action_one_worker(self) -> None:
        flag = self.table.current
        self._only = flag.worker if flag and self._only is None else None
        self.update()

    def action_routine(self) -> None:
        self._routine = not self._routine
        self.update()
