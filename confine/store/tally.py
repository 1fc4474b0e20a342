"""What a crew has spent, and which of its workers finished and were removed. It outlasts their records.

A keeper asks twice a second what its crew has spent. With the tally that reads only the workers that are running.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from msgspec import Struct

from confine import files
from confine.locks import turn
from confine.model.spec import Spec
from confine.model.status import Status
from confine.store.records import Record, Store


class Spent(Struct, frozen=True, omit_defaults=True):
    cost_usd: float = 0.0
    seconds: float = 0.0
    tokens: int = 0

    @classmethod
    def sum_of(cls, parts: "Iterable[Spent | Status]") -> "Spent":
        cost, seconds, tokens = 0.0, 0.0, 0
        for part in parts:
            cost, seconds, tokens = cost + part.cost_usd, seconds + part.seconds, tokens + part.tokens
        return cls(cost, seconds, tokens)


class Finished(Struct, frozen=True):
    """A worker that had passed when it was removed."""

    task: str
    """A digest, since a purged worker's words are not kept."""
    commit: str | None = None
    """In the user's repository, with its work. A checkout that was to start from the worker starts from this."""

    @classmethod
    def of(cls, spec: Spec, commit: str | None = None) -> "Finished":
        return cls(_digest(spec.task), commit)


class Sheet(Struct):
    running: list[str] = []
    """Those that may still be spending, and whose share is read from their status."""
    shares: dict[str, Spent] = {}
    """Of the others, by `key_of`."""
    finished: dict[str, Finished] = {}


def key_of(status: Status) -> str:
    """Tells apart two workers of one name, and stays when a restored worker is given another."""
    return repr(status.created)


class Tally:
    def __init__(self, store: Store, crew_file: str) -> None:
        self._store = store
        self._crew_file = crew_file
        self._path = f"{store.places.data}/tallies/{_digest(crew_file)}.json"
        self._known: tuple[object, Sheet] | None = None

    def read(self) -> Sheet:
        """The same object, for as long as nothing has changed."""
        try:
            found = os.stat(self._path)
            version = found.st_ino, found.st_mtime_ns, found.st_size
        except OSError:
            version = None
        if self._known is None or self._known[0] != version:
            self._known = version, self._load()
        return self._known[1]

    def join(self, name: str) -> None:
        """Before the worker spends anything."""
        with self._changing() as sheet:
            sheet.running = sorted({*sheet.running, name})

    def member(self, name: str) -> Status | None:
        status = self._store.record(name).stored_status()
        return status if status and status.crew == self._crew_file else None

    def settle(self) -> None:
        """Note the shares of those that have ended, which then need not be read again."""
        with self._changing() as sheet:
            members = list(filter(None, map(self.member, sheet.running)))
            sheet.running = [status.name for status in members if status.is_live]
            sheet.shares |= {key_of(status): Spent.sum_of([status]) for status in members if not status.is_live}

    def note_removal(self, status: Status, finished: Finished | None) -> None:
        with self._changing() as sheet:
            sheet.running = [name for name in sheet.running if name != status.name]
            sheet.shares[key_of(status)] = Spent.sum_of([status])
            sheet.finished.pop(status.name, None)
            if finished:
                sheet.finished[status.name] = finished

    def forget_removed(self) -> None:
        """From now on only the workers on record count."""
        if os.path.exists(self._path):
            with turn(f"{self._path}.lock"):
                files.save(self._path, self._from_records())

    @contextmanager
    def _changing(self) -> Iterator[Sheet]:
        with turn(f"{self._path}.lock"):
            sheet = self._load()
            before = files.encode(sheet) if os.path.exists(self._path) else None
            yield sheet
            if files.encode(sheet) != before:
                files.save(self._path, sheet)

    def _load(self) -> Sheet:
        return files.load(self._path, Sheet) or self._from_records()

    def _from_records(self) -> Sheet:
        """For a crew that has no tally yet, as one that an earlier release started."""
        members = list(filter(None, map(self.member, self._store.names())))
        shares = {key_of(status): Spent.sum_of([status]) for status in members if not status.is_live}
        return Sheet([status.name for status in members if status.is_live], shares)


def was_done_and_removed(store: Store, spec: Spec) -> bool:
    """Whether the crew has already had this very task done under this name."""
    found = spec.crew and Tally(store, spec.crew.file).read().finished.get(spec.name)
    return isinstance(found, Finished) and found.task == _digest(spec.task)


def tell_successor(successor: Record, name: str, finished: Finished) -> None:
    """The successor may be of no crew, and the name may go to another worker before it starts."""
    files.save(_note_path(successor, name), finished)


def removed_predecessor(store: Store, spec: Spec, name: str) -> Finished | None:
    """If `spec` comes after or starts from a worker of this name that has passed and is gone."""
    told = files.load(_note_path(store.record(spec.name), name), Finished)
    if told or not spec.crew or name not in spec.after:
        return told
    tally = Tally(store, spec.crew.file)
    return None if tally.member(name) else tally.read().finished.get(name)


def _note_path(successor: Record, name: str) -> str:
    return f"{successor.folder}/after-{_digest(name)}.json"


def _digest(text: str) -> str:
    import hashlib  # OpenSSL takes long to load

    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]
