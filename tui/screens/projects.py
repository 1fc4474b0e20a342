"""The conversations in the projects folder: whose each is, and which are closed to the selected worker."""

import os
from collections.abc import Sequence

from confine.model.profile import Access, Profile
from confine.watch.projects import Conversation, Projects, subagent_count
from tui import words
from tui.look import Span
from tui.screens.listing import Listing
from tui.widgets.table import Column, Table


class ProjectsView(Listing[Conversation]):
    def __init__(self) -> None:
        super().__init__()
        self._owners: dict[str, str] = {}
        self._sorted: tuple[Projects | None, list[Conversation]] = None, []

    def make_table(self) -> Table[Conversation]:
        status = self.app.home.status
        self._profile: Profile | None = self.app.client.store.record(status.name).profile() if status else None
        self._viewer = status.name if status and self._profile else "a new worker"
        columns: list[Column[Conversation]] = [
            Column("ACCESS", 8, self._access),
            Column("OWNER", 12, self._owner),
            Column("SESSION", 36, lambda row: (row.session_id, "plain")),
            Column("PROJECT", 0, lambda row: (row.project, "dim"), keep_end=True),
            Column("SIZE", 7, lambda row: (words.size(row.size), "dim"), right=True, needs=100),
            Column("CHANGED", 12, lambda row: (words.clock(row.modified), "dim"), needs=100),
        ]
        return Table(columns, lambda row: row[:2])

    def _path(self, row: Conversation) -> str:
        return os.path.join(self.app.client.places.projects, row.project, row.file)

    def _access(self, row: Conversation) -> Span:
        if row.is_link:
            return "! link", "attention"
        is_open = self._profile and self._profile.decide(self._path(row)).access is not Access.CLOSED
        return ("○ open", "good") if is_open else ("● closed", "dim")

    def _owner(self, row: Conversation) -> Span:
        return (self._owners[row.session_id], "strong") if row.session_id in self._owners else ("you", "dim")

    def rows(self) -> tuple[str, Sequence[Conversation]]:
        statuses = [worker.status for worker in self.app.board.workers.values()]
        self._owners = {status.lead: "lead" for status in statuses if status.lead}
        self._owners |= {id: s.name for s in statuses for id in (s.session_id, *s.earlier_session_ids) if id}
        projects = self.app.board.projects
        if projects and projects is not self._sorted[0]:
            found = (row for rows in projects.by_project.values() for row in rows)
            self._sorted = projects, sorted(found, key=lambda row: -row.modified)
        self.table.empty = (projects.problem or "There are no conversations yet.") if projects else "Looking…"
        return f"Conversations, as {self._viewer} finds them", self._sorted[1]

    def searchable(self, row: Conversation) -> str:
        return f"{self._owner(row)[0]} {row.project} {row.file}"

    def facts(self, row: Conversation) -> list[tuple[str, str]]:
        subagents = subagent_count(self.app.client.places.projects, row)
        return [
            ("path", self._path(row)),
            ("rule", self._profile.decide(self._path(row)).reason if self._profile else ""),
            ("size", f"{words.size(row.size)}, changed {words.clock(row.modified)}"),
            ("subagents", words.plural(subagents, "transcript") if subagents else ""),
            ("warning", "What a link points to is closed only if that has a rule of its own." if row.is_link else ""),
        ]
