"""`Reviews`, for the workers of this machine."""

from confine import files
from confine.host import landing
from confine.host.client import Client
from confine.host.reviews import Reviews
from confine.model.advice import Allowance
from confine.model.changes import Changes, Landing
from confine.model.errors import CrewError
from confine.model.review import Review
from confine.model.status import Status
from confine.policy.places import Places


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

    def allow(self, allowance: Allowance) -> Status:
        from confine.host.allowance import grant

        return grant(self.client, allowance)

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

    # What a client remembers

    def preference(self, key: str) -> str | None:
        return files.load(f"{self.places.data}/{key}.json", str)

    def set_preference(self, key: str, value: str) -> None:
        self._store.create()
        files.save(f"{self.places.data}/{key}.json", value)
