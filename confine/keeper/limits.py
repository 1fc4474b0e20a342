"""A worker's caps on cost and time, and its crew's."""

from confine.keeper import liveness
from confine.model.spec import Caps, Spec
from confine.model.status import Status
from confine.store.records import Store


class Limits:
    def __init__(self, store: Store, spec: Spec, status: Status) -> None:
        self._store = store
        self._spec = spec
        self._status = status

    def reload(self) -> None:
        self._spec = self._store.record(self._spec.name).spec()

    def budget(self) -> float | None:
        """The dollars left."""
        left = [caps.cost_usd - sum(s.cost_usd for s in group) for _, caps, group in self._capped() if caps.cost_usd]
        return min(left, default=None)

    def exceeded(self) -> str | None:
        for whose, caps, group in self._capped():
            if caps.cost_usd and sum(status.cost_usd for status in group) >= caps.cost_usd:
                places = 2 if round(caps.cost_usd, 2) == caps.cost_usd else 4
                return f"{whose} cost cap of ${caps.cost_usd:.{places}f} is used up."
            if caps.seconds and sum(status.seconds for status in group) >= caps.seconds:
                return f"{whose} time cap of {caps.seconds:g} s is used up."
        return None

    def _capped(self) -> list[tuple[str, Caps, list[Status]]]:
        """Each set of caps that applies, with the workers whose use counts against it."""
        capped = [("Its", self._spec.caps, [self._status])]
        crew = self._spec.crew
        if crew and crew.caps != Caps():
            everyone = liveness.statuses(self._store)
            others = [status for status in everyone if status.crew == crew.file and status.name != self._status.name]
            capped.append(("Its crew's", crew.caps, [self._status, *others]))
        return capped
