"""The calls about removed workers, and the search over all workers. `number` tells apart those of one name."""

from collections.abc import Iterator
from contextlib import suppress

from msgspec import structs

from confine import files
from confine.host import client, farewell, pruning, restoring, views
from confine.host.calls import call
from confine.host.workers import AboutWorkers
from confine.launch.checkout import setup_owed
from confine.model import actions
from confine.model.changes import Changes
from confine.model.errors import CrewError, suggest
from confine.model.removed import Archived, Found, Holding, Removed, Restored
from confine.model.shown import PAGE_BYTES, Page, Review
from confine.model.spec import Spec
from confine.store import archive, journal, plain_text
from confine.store.archive import Entry
from confine.store.records import Record, check_name
from confine.store.tally import Tally

LONGEST_SOUGHT = 1000


class Archive(AboutWorkers):
    # Looking

    def all(self) -> list[Removed]:
        """In the order of their removal."""
        return sorted(self.on_record(), key=lambda removed: removed.time)

    @call("slow", everywhere=True)
    def on_record(self) -> list[Removed]:
        """Without the long texts, which `get` has."""
        found = filter(None, map(_removed, archive.entries(self.places)))
        return [structs.replace(one, worker=structs.replace(one.worker, result="", check_output="")) for one in found]

    @call("quick")
    def get(self, name: str, number: int | None) -> Archived:
        entry = archive.find(self.places, name, number)
        record, removed = entry.record, _removed(entry)
        if removed is None:
            raise CrewError(f"The record of {entry.reference} is damaged.", suggest("rm --purge", entry.reference))
        look, text = farewell.last_look(record), plain_text.last_lines(record)
        return Archived(removed, record.profile(), _review(entry), look.receipt, look.rebuildable, text)

    @call("slow", everywhere=True)
    def flags(self) -> list[Review]:
        return [review for review in map(_review, archive.entries(self.places)) if review.flags]

    @call("quick")
    def read_forward(self, name: str, number: int, cursor: int) -> Page:
        path = archive.find(self.places, name, number).record.journal
        entries, end = journal.read_forward(path, cursor, PAGE_BYTES)
        return Page(entries, cursor, end)

    @call("slow")
    def changes(self, name: str, number: int | None) -> Changes:
        """As they stood at its removal."""
        entry = archive.find(self.places, name, number)
        if changes := farewell.last_changes(entry.record):
            return changes
        spec = entry.record.spec()
        if spec.checkout is None:
            raise actions.no_checkout(name, spec.folder)
        reason = f"{entry.reference}'s checkout could not be read when it was removed, and was kept whole."
        raise CrewError(reason, suggest("restore", entry.reference))

    @call("slow", everywhere=True)
    def search(self, text: str) -> list[Found]:
        """In the tasks and output of the workers on record, and then of those removed, latest first."""
        if not text.strip() or not text.isprintable() or len(text) > LONGEST_SOUGHT:
            fix = f"Give some words of one line, up to {LONGEST_SOUGHT:,} characters."
            raise CrewError("That text can't be searched for.", fix)
        most = plain_text.MOST_LINES
        return [Found(name, lines[:most], len(lines) > most) for name, lines in self._lines_with(text) if lines]

    def _lines_with(self, text: str) -> Iterator[tuple[str, list[str]]]:
        def catching_up(record: Record) -> list[str]:
            with suppress(FileNotFoundError):  # it has just been removed, or restored
                plain_text.catch_up(record)
                return plain_text.lines_with(plain_text.path_of(record), text)
            return []

        for record in map(self.store.record, sorted(self.store.names())):
            yield record.name, catching_up(record) if record.exists() else []
        for entry in reversed(archive.entries(self.places)):
            try:
                yield entry.reference, plain_text.lines_with(f"{entry.folder}/record/text", text)
            except FileNotFoundError:  # the disk was full when it was removed
                yield entry.reference, catching_up(entry.record)

    # Changing

    @call("once")
    def restore(self, name: str, number: int | None, new_name: str | None = None) -> Restored:
        """It comes back as it stood, and is not started. If its name is taken, it is given another."""
        client.check_not_a_worker(self.places)
        entry = archive.find(self.places, name, number)
        new_name = restoring.free_name(self.store, name) if new_name is None else new_name
        check_name(new_name)
        archive.retire_number(entry)
        restoring.restore(entry, new_name)
        record = self.store.find(new_name)
        left_out, owed = farewell.last_look(record).rebuildable, setup_owed(record, record.spec())
        return Restored(self.workers.get(new_name), new_name != name, left_out, owed is not None)

    @call("once")
    def purge(self, name: str, number: int) -> None:
        entry = archive.find(self.places, name, number)
        entry.delete()
        archive.retire_number(entry)

    @call("once", everywhere=True)
    def prune(self, older_than: float | None, dry_run: bool) -> list[Holding]:
        """Without `older_than`, each machine goes by its own `keep_days`."""
        return pruning.prune(self.workers, older_than, dry_run=dry_run)

    @call("once", everywhere=True)
    def forget_removed(self, crew_file: str) -> list[None]:
        """A crew's removed workers no longer count as done, nor against its cap."""
        Tally(self.store, crew_file).forget_removed()
        return []

    def tickets(self) -> set[str]:
        """Of the workers that other machines have sent here, removed ones too."""
        records = (*map(self.store.record, self.store.names()), *(one.record for one in archive.entries(self.places)))
        specs = (files.load(record.spec_path, Spec) for record in records)
        return {spec.ticket for spec in specs if spec and spec.ticket}


def _removed(entry: Entry) -> Removed | None:
    record = entry.record
    status = record.stored_status()
    if status is None:
        return None
    status.name = entry.name  # a restore under another name may have been cut off
    return Removed(views.shown(record, status), entry.number, entry.time)


def _review(entry: Entry) -> Review:
    record = entry.record
    flags = [structs.replace(flag, worker=entry.reference) for flag in record.flags()]
    return Review(flags, record.reviewed() if flags else set())
