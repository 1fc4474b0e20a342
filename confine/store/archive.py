"""Where removed workers are kept. Their folders are moved there, so a removal takes no room and no time to copy.

An entry's folder is named for the worker, a number that counts the removals of that name, and the time. So one is
found, and its age known, without opening any. It counts as there once it has the worker's record, which comes last.
"""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec import Struct

from confine import files
from confine.model.errors import CrewError, Suggestion
from confine.policy.places import Places
from confine.store.records import Record

_KEY = re.compile(r"([^@]+)@(\d+)@(\d+)")
_LEAVING = ".leaving"
_PATIENCE = 600.0


class Entry(Struct, frozen=True):
    places: Places
    name: str
    number: int
    time: int

    @property
    def reference(self) -> str:
        return f"{self.name}@{self.number}"

    @property
    def key(self) -> str:
        return f"{self.reference}@{self.time}"

    @property
    def folder(self) -> str:
        return f"{_top(self.places)}/{self.key}"

    @property
    def record(self) -> Record:
        return Record(self.places, self.name, self.folder)

    @property
    def sent_files(self) -> str:
        return f"{self.folder}/parcel"

    @property
    def checkout(self) -> str:
        """Among the other checkouts, which may be on another disk than the data folder."""
        return _checkout_of(self.places, self.key)

    def exists(self) -> bool:
        return os.path.isdir(f"{self.folder}/record")

    @contextmanager
    def held(self) -> Iterator[None]:
        """Whoever changes an entry holds its record's lock."""
        deadline = time.monotonic() + _PATIENCE
        while (lock := self.record.lock()) is None:
            if not self.exists() or time.monotonic() > deadline:
                raise CrewError(f"Another command has taken {self.reference}.", "Run: crew list --archived")
        try:
            yield
        finally:
            os.close(lock)

    def delete(self) -> None:
        """It leaves the archive in one step, and `clear_away` finishes what a kill cuts off."""
        with self.held():
            os.rename(self.folder, self.folder + _LEAVING)
        _finish_deleting(self.places, self.key)

    def remove_if_empty(self) -> None:
        files.remove_empty([self.folder, self.checkout])


def from_key(places: Places, key: str) -> Entry | None:
    found = _KEY.fullmatch(key)
    return Entry(places, found[1], int(found[2]), int(found[3])) if found else None


def entries(places: Places, name: str | None = None) -> list[Entry]:
    """Oldest first. A few may be on their way in or out, and lack their record."""
    keys = (key for key in _keys(places) if name is None or key.startswith(f"{name}@"))
    found = filter(None, (from_key(places, key) for key in keys))
    return sorted(found, key=lambda entry: (entry.time, entry.name, entry.number))


def new_entry(places: Places, name: str) -> Entry:
    """With the worker's lock held, so that no other is given the same number."""
    taken = (entry.number for entry in entries(places, name))
    return Entry(places, name, max([*taken, _last_number(places, name)]) + 1, int(time.time()))


def retire_number(entry: Entry) -> None:
    """For one that a person takes out of the archive. They may remember its number, so no other gets that."""
    with suppress(OSError):
        files.make_private_folder(f"{entry.places.data}/numbers")
        last = max(entry.number, _last_number(entry.places, entry.name))
        files.save(f"{entry.places.data}/numbers/{entry.name}", last)


def _last_number(places: Places, name: str) -> int:
    return files.load(f"{places.data}/numbers/{name}", int) or 0


def find(places: Places, name: str, number: int | None) -> Entry:
    namesakes = sorted(filter(Entry.exists, entries(places, name)), key=lambda entry: entry.number)
    for entry in reversed(namesakes):
        if number in (None, entry.number):
            return entry
    fix = Suggestion("Did you mean ", namesakes[-1].reference, "?") if namesakes else "Run: crew list --archived"
    wanted = name if number is None else f"{name}@{number}"
    raise CrewError(f"The archive has no worker {wanted!r}.", fix)


def clear_away(places: Places) -> None:
    for key in _keys(places):
        if key.endswith(_LEAVING):
            _finish_deleting(places, key.removesuffix(_LEAVING))


def _finish_deleting(places: Places, key: str) -> None:
    files.remove(_checkout_of(places, key))
    files.remove(f"{_top(places)}/{key}{_LEAVING}")


def _keys(places: Places) -> list[str]:
    return os.listdir(_top(places)) if os.path.isdir(_top(places)) else []


def _top(places: Places) -> str:
    return f"{places.data}/archive"


def _checkout_of(places: Places, key: str) -> str:
    return f"{places.checkouts}/.archive/{key}"
