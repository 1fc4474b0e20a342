"""The conversations in the projects folder: whose each is, and which are closed to the selected worker."""

import os
from collections.abc import Sequence
from functools import partial

from confine.model.profile import Access, Profile
from confine.model.shown import Conversation, Worker
from tui.asking import Answers, ask_then
from tui.look import words
from tui.look.tones import Span
from tui.screens.base import Desk, Listing
from tui.widgets.table import Column, Table


class ProjectsView(Listing[Conversation]):
    def __init__(self, desk: Desk, selected: Worker | None) -> None:
        super().__init__(desk)
        self._selected = selected
        self._profile: Profile | None = None
        self._subagents: Answers[int] = Answers(self, self.update)
        self._owners: dict[str, str] = {}
        self._sorted: list[Conversation] = []
        self._sorted_from: object = None

    def on_mount(self) -> None:
        if self._selected:
            ask_then(self, partial(self.host.workers.profile, self._selected.name), self._take_profile)

    def _take_profile(self, profile: Profile | None) -> None:
        self._profile = profile
        self.update()

    def make_table(self) -> Table[Conversation]:
        columns: list[Column[Conversation]] = [
            Column("ACCESS", 8, self._access),
            Column("OWNER", 12, self._owner),
            Column("SESSION", 36, lambda row: (row.session_id, "plain")),
            Column("PROJECT", 0, lambda row: (row.project, "dim"), is_path=True),
            Column("SIZE", 7, lambda row: (words.size(row.size), "dim"), right=True, needs=100),
            Column("CHANGED", 12, lambda row: (words.clock(row.modified), "dim"), needs=100),
        ]
        return Table(columns, lambda row: (row.project, row.file))

    def _path(self, row: Conversation) -> str:
        return os.path.join(self.board.machine.projects, row.project, row.file)

    def _access(self, row: Conversation) -> Span:
        if row.is_link:
            return "! link", "attention"
        is_open = self._profile and self._profile.decide(self._path(row)).access is not Access.CLOSED
        return ("○ open", "good") if is_open else ("● closed", "dim")

    def _owner(self, row: Conversation) -> Span:
        return (self._owners[row.session_id], "strong") if row.session_id in self._owners else ("you", "dim")

    def rows(self) -> tuple[str, Sequence[Conversation]]:
        workers = self.board.everyone
        self._owners = {worker.lead: "lead" for worker in workers if worker.lead}
        self._owners |= {id: s.name for s in workers for id in (s.session_id, *s.earlier_session_ids) if id}
        projects = self.board.projects
        if projects is not None and projects is not self._sorted_from:
            found = (row for rows in projects.values() for row in rows)
            self._sorted = sorted(found, key=lambda row: -row.modified)
            self._sorted_from = projects
        none_found = "Looking…" if projects is None else "There are no conversations yet."
        self.table.empty = self.board.projects_problem or none_found
        viewer = self._selected.name if self._selected and self._profile else "a new worker"
        return f"Conversations, as {viewer} finds them", self._sorted

    def searchable(self, row: Conversation) -> str:
        return f"{self._owner(row)[0]} {row.project} {row.file}"

    def facts(self, row: Conversation) -> list[tuple[str, str]]:
        subagents = self._subagents.get(
            (row.project, row.file), partial(self.host.machine.subagent_count, row), row.modified
        )
        return [
            ("path", self._path(row)),
            ("rule", self._profile.decide(self._path(row)).reason if self._profile else ""),
            ("size", f"{words.size(row.size)}, changed {words.clock(row.modified)}"),
            ("subagents", words.plural(subagents, "transcript") if subagents else ""),
            ("warning", "What a link points to is closed only if that has a rule of its own." if row.is_link else ""),
        ]
