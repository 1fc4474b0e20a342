"""`Reviews`, for the workers of this machine."""

from typing import TYPE_CHECKING

from confine import files
from confine.host import editing, landing
from confine.host.client import Client
from confine.host.local_watch import read_mark
from confine.host.reviews import Reviews
from confine.model.advice import Allowance, ProjectAllowance
from confine.model.changes import ChangedFile, Changes, Landing, Line, Marks, Overview, Repository, Spot
from confine.model.errors import CrewError
from confine.model.shown import Review
from confine.model.status import Status
from confine.policy.places import Places
from confine.store import allowances

if TYPE_CHECKING:
    from confine.workspace.read.review_cache import ReviewCache


class LocalReviews(Reviews):
    def __init__(self, places: Places) -> None:
        self.places = places
        self.client = Client(places)
        self._store = self.client.store

    # Flags

    def flags(self, name: str) -> Review:
        record = self._store.record(name)
        return Review(record.flags(), record.reviewed())

    def mark_reviewed(self, name: str, flag_ids: list[int]) -> None:
        self._store.find(name).mark_reviewed(flag_ids)

    def propose_allowance(self, name: str, flag_id: int) -> Allowance:
        from confine.host.allowance import propose

        record = self._store.find(name)
        for flag in record.flags():
            if flag.id == flag_id:
                return propose(self.places, record, flag)
        raise CrewError(f"{name} has no flag {flag_id}.", f"Run: crew flags {name}")

    def allow(self, allowance: Allowance, *, for_project: bool = False) -> Status:
        from confine.host.allowance import grant

        return grant(self.client, allowance, for_project=for_project)

    def project_allowances(self) -> list[ProjectAllowance]:
        return allowances.read(self.places)

    def withdraw(self, allowance: ProjectAllowance) -> None:
        allowances.withdraw(self.places, allowance)

    # Reading a change

    def overview(self, name: str, *, fresh: bool = False, since: str | None = None) -> Overview:
        known = None if fresh or since else self._shelf(name).current()
        return known or landing.read_overview(self.places, self._store.find(name), since)

    def changed_files(self, name: str, version: str, start: int, count: int) -> list[ChangedFile]:
        return self._shelf(name).files(version, start, count)

    def changed_lines(self, name: str, version: str, start: Spot, count: int) -> list[Line]:
        return self._shelf(name).lines(version, start, count)

    def search_change(self, name: str, version: str, text: str, after: Spot) -> Spot | None:
        return self._shelf(name).search(version, text, after)

    def marks(self, name: str) -> Marks:
        return self._shelf(name).marks()

    def set_marks(self, name: str, marks: Marks) -> None:
        self._shelf(name).save_marks(marks)

    def _shelf(self, name: str) -> "ReviewCache":
        from confine.workspace.read.review_cache import ReviewCache  # a listing does without git's modules

        return ReviewCache(f"{self._store.find(name).private}/git")

    # Work in checkouts

    def changes(self, name: str, *, with_patches: bool = True) -> Changes:
        return landing.read_changes(self.places, self._store.find(name), with_patches=with_patches)

    def land(self, name: str, how: Landing | None = None) -> str:
        return landing.merge(self.places, self._store.find(name), self.client.status(name), how or Landing())

    def update(self, name: str) -> str:
        record = self._store.find(name)
        return landing.update(self.places, record, self.client.status(name), lambda text: self.client.send(name, text))

    def branch(self, name: str, branch: str | None = None) -> str:
        return landing.branch(self.places, self._store.find(name), self.client.status(name), branch)

    def pull_request(self, name: str, *, force: bool = False) -> str:
        return landing.pull_request(self.places, self._store.find(name), self.client.status(name), force=force)

    def repository_at(self, folder: str) -> Repository | None:
        return landing.repository_at(self.places, folder)

    def editor_argv(self, name: str, path: str = "", line: int = 0) -> list[str]:
        return editing.editor_argv(self.places, self.client.status(name), path, line)

    # What a client remembers

    def mark_read(self, name: str, finished: float) -> None:
        files.save(read_mark(self._store.find(name)), finished)

    def preference(self, key: str) -> str | None:
        return files.load(f"{self.places.data}/{key}.json", str)

    def set_preference(self, key: str, value: str) -> None:
        self._store.create()
        files.save(f"{self.places.data}/{key}.json", value)
