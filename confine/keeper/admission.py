"""What a worker may have to wait for: the workers that it comes after, and a turn under its crew's limit."""

import hashlib
import os
from collections.abc import Container

from msgspec import Struct

from confine import files
from confine.keeper import liveness
from confine.locks import try_lock
from confine.model.errors import Blocked
from confine.model.spec import Crew, Spec
from confine.model.status import Status
from confine.policy.places import Places
from confine.store.records import Store


class Wait(Struct, frozen=True):
    reason: str


class Go(Struct, frozen=True):
    locks: tuple[int, ...] = ()
    """Its turn under the crew's limit, for the keeper to hold."""


def crew_folder(places: Places, crew: Crew | None) -> str:
    """Holds the locks that are a crew's turns, and its queue's lock and socket. Workers of no crew share one."""
    name = hashlib.sha256(os.fsencode(crew.file)).hexdigest()[:16] if crew else "no-crew"
    folder = f"{places.data}/slots/{name}"
    files.make_private_folder(folder)
    return folder


class Admission:
    """One look at the crew. It asks each question once, however many workers wait on the answer."""

    def __init__(self, store: Store, queued: Container[str] = ()) -> None:
        self._store = store
        self._queued = queued
        self._seen: dict[str, Status | None] = {}
        self._full: set[Crew] = set()

    def decide(self, spec: Spec) -> Wait | Go:
        """Raises Blocked if a worker that it waits for has gone wrong."""
        earlier = () if spec.launched or spec.checkout else spec.after
        unfinished = [name for name in earlier if not self._is_done(name)]
        if unfinished:
            return Wait(f"waiting for {unfinished[0]}")
        if spec.crew is None or spec.crew.limit is None:
            return Go()
        if spec.crew not in self._full:
            folder = crew_folder(self._store.places, spec.crew)
            for number in range(spec.crew.limit):
                turn = try_lock(f"{folder}/{number}")
                if turn is not None:
                    return Go((turn,))
            self._full.add(spec.crew)
        return Wait(f"waiting for a turn ({spec.crew.limit} at once)")

    def _is_done(self, name: str) -> bool:
        if name in self._queued:
            return False
        if name not in self._seen:
            self._seen[name] = liveness.status_of(self._store.record(name))
        status = self._seen[name]
        if status and status.is_live:
            return _has_finished_alone(status)
        problem = _went_wrong(status)
        if problem:
            fix = "Mend or resume the first worker that went wrong. This one starts once that has passed."
            raise Blocked(f"Not started: it comes after {name}, which {problem}.", fix)
        return True


def _has_finished_alone(status: Status) -> bool:
    """A worker with no crew and no check is never `done`. It waits for the next message."""
    ends_by_itself = status.crew or status.check
    return status.state == "idle" and not (ends_by_itself or status.attached or status.unfinished)


def _went_wrong(status: Status | None) -> str | None:
    if status is None:
        return "is no longer on record"
    if status.state != "done":
        return "failed" if status.state == "failed" else f"was {status.state}"
    return "failed its check" if status.check == "failed" else None
