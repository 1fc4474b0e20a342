"""What holds a worker back: its caps on cost and time, the workers it comes after, and its crew's limit."""

import hashlib
import os

from confine import files
from confine.locks import try_lock
from confine.model.errors import CrewError
from confine.model.spec import Caps, Spec
from confine.model.status import Status
from confine.store.records import Store


class Limits:
    def __init__(self, store: Store, spec: Spec, status: Status) -> None:
        self._store = store
        self._spec = spec
        self._status = status
        self._slot: int | None = None

    def _capped(self) -> list[tuple[str, Caps, list[Status]]]:
        """Each set of caps that applies, with the workers whose use counts against it."""
        capped = [("Its", self._spec.caps, [self._status])]
        if (crew := self._spec.crew) and crew.caps != Caps():
            others = [s for s in self._store.statuses() if s.crew == crew.file and s.name != self._status.name]
            capped.append(("Its crew's", crew.caps, [self._status, *others]))
        return capped

    def budget(self) -> float | None:
        """The dollars left."""
        left = [caps.cost_usd - sum(s.cost_usd for s in group) for _, caps, group in self._capped() if caps.cost_usd]
        return min(left, default=None)

    def exceeded(self) -> str | None:
        for whose, caps, group in self._capped():
            if caps.cost_usd and sum(status.cost_usd for status in group) >= caps.cost_usd:
                return f"{whose} cost cap of ${caps.cost_usd:g} is used up."
            if caps.seconds and sum(status.seconds for status in group) >= caps.seconds:
                return f"{whose} time cap of {caps.seconds:g} s is used up."
        return None

    def waiting_for(self) -> str | None:
        """Why the worker can't start yet. None means that it may, and now holds a place under its crew's limit."""
        for name in () if self._spec.launched else self._spec.after:
            earlier = self._store.record(name).status()
            if earlier and earlier.is_live:
                return f"waiting for {name}"
            if problem := _went_wrong(earlier):
                raise CrewError(f"Not started: it comes after {name}, which {problem}.", f"Mend {name}, then resume.")
        if (crew := self._spec.crew) and crew.limit and self._slot is None:
            slots = f"{self._store.places.data}/slots/{hashlib.sha256(os.fsencode(crew.file)).hexdigest()[:16]}"
            files.make_private_folder(slots)
            self._slot = next(filter(None, (try_lock(f"{slots}/{number}") for number in range(crew.limit))), None)
            if self._slot is None:
                return f"waiting for a turn ({crew.limit} at once)"
        return None


def _went_wrong(status: Status | None) -> str | None:
    if status is None:
        return "is no longer on record"
    if status.state != "done":
        return "failed" if status.state == "failed" else f"was {status.state}"
    return "failed its check" if status.check == "failed" else None
