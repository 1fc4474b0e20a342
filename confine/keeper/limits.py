"""A worker's caps on cost, time and tokens, and its crew's."""

from contextlib import suppress

from confine.keeper import liveness
from confine.model.events import TurnEnded
from confine.model.spec import Caps, Spec
from confine.model.status import Status
from confine.store.records import Store
from confine.store.tally import Sheet, Spent, Tally, key_of


class Limits:
    def __init__(self, store: Store, spec: Spec, status: Status) -> None:
        self._store = store
        self._spec = spec
        self._status = status
        self._tally = Tally(store, spec.crew.file) if spec.crew else None
        self._summed: tuple[Sheet, Spent] | None = None

    def reload(self) -> None:
        self._spec = self._store.record(self._spec.name).spec()

    def budget(self) -> float | None:
        """The dollars left."""
        left = [caps.cost_usd - spent.cost_usd for _, caps, spent in self._capped() if caps.cost_usd]
        return min(left, default=None)

    def exceeded(self) -> str | None:
        for whose, caps, spent in self._capped():
            if caps.cost_usd and spent.cost_usd >= caps.cost_usd:
                places = 2 if round(caps.cost_usd, 2) == caps.cost_usd else 4
                return f"{whose} cost cap of ${caps.cost_usd:.{places}f} is used up."
            if caps.seconds and spent.seconds >= caps.seconds:
                return f"{whose} time cap of {caps.seconds:g} s is used up."
            if caps.tokens and spent.tokens >= caps.tokens:
                return f"{whose} cap of {caps.tokens:,} tokens is used up."
        return None

    def after(self, turn: TurnEnded) -> str | None:
        """Only a whole turn shows that an agent does not report what it uses."""
        caps = self._spec.any_caps
        is_counted = caps.seconds or self._status.tokens or self._status.cost_usd
        if caps.tokens and not is_counted and not (turn.error or turn.local or turn.interrupted):
            return "Its agent reports no tokens, so only a cap on time can hold it."
        return self.exceeded()

    def _capped(self) -> list[tuple[str, Caps, Spent]]:
        """Each set of caps that applies, with what counts against it."""
        capped = [("Its", self._spec.caps, Spent.sum_of([self._status]))]
        crew, tally = self._spec.crew, self._tally
        if crew and tally:
            if self._status.is_live and self._status.name not in tally.read().running:
                with suppress(OSError):  # a full disk stops the worker by way of its journal
                    tally.join(self._status.name)  # also with no cap, since the crew's file may be given one later
            if crew.caps != Caps():
                capped.append(("Its crew's", crew.caps, self._spent_by_crew(tally)))
        return capped

    def _spent_by_crew(self, tally: Tally) -> Spent:
        sheet = tally.read()
        names = [name for name in sheet.running if name != self._status.name]
        found = (liveness.status_of(self._store.record(name)) for name in names)
        others = [status for status in found if status and status.crew == self._status.crew]
        if sum(status.is_live for status in others) < len(names):
            with suppress(OSError):
                tally.settle()
        if tally.read() is not sheet:  # one of them may have been removed just now, with its share
            return self._spent_by_crew(tally)
        if self._summed is None or self._summed[0] is not sheet:
            read_anew = {key_of(status) for status in (self._status, *others)}
            self._summed = sheet, Spent.sum_of(share for key, share in sheet.shares.items() if key not in read_anew)
        return Spent.sum_of([self._summed[1], self._status, *others])
