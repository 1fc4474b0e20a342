"""Removes a worker, so that a removal that is cut off is finished by the next command.

All that can refuse comes first. Then a mark in the record decides, and each step after it is safe to do again.
"""

import glob
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from confine import files
from confine.host import farewell, restoring
from confine.keeper import liveness
from confine.launch.checkout import owe_setup, workspace_of
from confine.model.errors import CrewError, suggest
from confine.model.removed import DAY
from confine.model.shown import spent_today
from confine.model.spec import Spec
from confine.model.status import Status
from confine.policy.given.tools import catalogue
from confine.policy.places import Places, read_link
from confine.store import archive, disk, plain_text, side_processes, tally
from confine.store.archive import Entry
from confine.store.records import Record, Store

_UPDATE = ".update"
_REMOVAL = ".removal"
_HOMES = ("layers/*/changed", "home-*", "guest-*/layers/*/changed", "guest-*/home-*")
"""Where, in a worker's private folder, the back ends keep what it and its shells wrote to the home."""


def remove(record: Record, *, force: bool, purge: bool) -> list[str]:
    """With the worker's lock held. Its transcripts and its start folder stay. Returns warnings."""
    from confine.policy.config.settings_file import load_settings  # tomllib

    if os.path.lexists(record.removal_mark):
        _finish(record)
        return []
    with suppress(CrewError):  # what is damaged can still be removed
        restoring.finish(record)
    places, status, spec = record.places, liveness.settle(record), files.load(record.spec_path, Spec)
    if spec is None and purge and not force:
        record.spec()  # raises, since there is no telling whether its work is merged
    days = 0 if purge else load_settings(places).keep_days
    checkout = spec.checkout if spec and spec.checkout and farewell.has_files(record) else None
    if checkout and not force and not (days and farewell.is_as_teardown_left_it(record, checkout)):
        workspace_of(places, record).check_can_remove(checkout)
    _end_side_processes(record, force=force)
    finished = farewell.as_finished(record, spec, status) if spec and status else None
    warnings = farewell.tear_down(record, checkout, force=force) if checkout else []
    if spec and checkout and days:
        farewell.take_last_look(record, spec, checkout)
    with suppress(OSError):  # a removal is how a full disk gets room
        files.remove(_finished_path(record))
        files.save(_finished_path(record), finished)
    _begin(record, archive.new_entry(places, record.name) if days else None)
    _finish(record, finished)
    if not purge:
        _expire_old(places, time.time() - days * DAY)
    return warnings


def _begin(record: Record, entry: Entry | None) -> None:
    """The mark in the record decides, so that a later worker of the same name is never taken for this one."""
    files.make_private_folder(os.path.dirname(_pointer(record)))
    open(_pointer(record), "wb").close()  # empty, so that it can be made on a full disk
    if entry is None:
        open(record.removal_mark, "wb").close()
        return
    with suppress(OSError):
        plain_text.catch_up(record)
    try:
        files.make_private_folder(entry.folder)
        if os.path.isdir(f"{record.places.checkouts}/{record.name}"):
            files.make_private_folder(entry.checkout)
        os.symlink(entry.key, record.removal_mark)
    except OSError as error:
        entry.remove_if_empty()
        fix = suggest("rm --purge", record.name, "Free some space, or delete it for good")
        raise CrewError(f"{record.name} can't be archived: {error.strerror}.", fix) from None


def _finish(record: Record, finished: tally.Finished | None = None) -> None:
    places, status, spec = record.places, record.stored_status(), files.load(record.spec_path, Spec)
    entry = archive.from_key(places, read_link(record.removal_mark))
    finished = finished or files.load(_finished_path(record), tally.Finished)
    checkout, sent_files = spec.checkout if spec else None, record.sent_files(spec) if spec else None
    is_accounted_for = _account_for(record, status, finished)
    Store(places).release_sessions(record.name)
    if spec is None or spec.wants_checkout:
        workspace = workspace_of(places, record)
        if entry is None:
            workspace.remove(checkout)
        elif not os.path.isdir(entry.record.private):
            workspace.put_away(checkout, entry.checkout)
    if entry:
        if sent_files:
            disk.move(sent_files, entry.sent_files)
        if not os.path.isdir(entry.record.private):
            disk.move(record.private, entry.record.private)
    for path in filter(None, (sent_files, record.private)):
        files.remove(path)
    if not is_accounted_for:  # there may be room now
        _account_for(record, status, finished)
    if entry:
        disk.move(record.folder, entry.record.folder)
    else:  # the status goes before the spec, so that a removal that is cut off leaves a worker or nothing
        for path in (record.status_path, record.removal_mark, record.spec_path, record.folder):
            files.remove(path)
    files.remove(_pointer(record))
    if entry:
        with suppress(CrewError, OSError):  # it only takes more room
            _slim(entry, spec)


def _account_for(record: Record, status: Status | None, finished: tally.Finished | None) -> bool:
    """Keep what it has spent and done on the books. Returns whether there was room for that."""
    store = Store(record.places)
    try:
        for successor in farewell.successors(record) if finished else ():
            assert finished is not None
            tally.tell_successor(store.record(successor.name), record.name, finished)
        if status and status.crew and status.runs:
            tally.Tally(store, status.crew).note_removal(status, finished)
        _keep_spending(record.places, status)
    except OSError:
        return False
    return True


def _slim(entry: Entry, spec: Spec | None) -> None:
    """Delete from the archive what can be had again."""
    kept = entry.record
    homes = [home for pattern in _HOMES for home in glob.glob(f"{glob.escape(kept.private)}/{pattern}")]
    caches = [name for tool in catalogue().tools.values() for name in tool.caches] if homes else []
    for path in (f"{home}/{name}" for home in homes for name in caches):
        if os.path.isdir(path) and os.path.realpath(path) == path:
            files.remove(path)
    if spec and spec.checkout and os.path.isdir(f"{entry.checkout}/files"):
        from confine.workspace.archiving import ArchivedCheckout  # git

        checkout = ArchivedCheckout(entry.places, entry.checkout, kept.private, spec.checkout)
        rebuildable = farewell.last_look(kept).rebuildable
        if not all(path.endswith(("cache", "cache__")) for path in rebuildable):  # a cache fills again by itself
            owe_setup(kept)
        checkout.drop(rebuildable)
        checkout.thin_out()


def _expire_old(places: Places, before: float) -> None:
    for entry in archive.entries(places):
        if entry.time <= before and entry.exists():
            with suppress(CrewError, OSError):
                entry.delete()
    with suppress(OSError):
        archive.clear_away(places)


def finish_interrupted(places: Places) -> None:
    """Finish or take back the merges, updates, removals and restores that were cut off. With none, it is one look."""
    folder = f"{places.data}/unfinished"
    names = os.listdir(folder) if os.path.isdir(folder) else []
    if any(name.endswith(".landing") for name in names):
        from confine.workspace.land.transaction import finish_landings  # git

        finish_landings(places)
    for name in names:
        if name.endswith(_UPDATE):
            try:
                _take_back_update(Record(places, name.removesuffix(_UPDATE)))
            except CrewError:  # said once. From then on the work itself says that its update was cut off
                files.remove(f"{folder}/{name}")
                raise
            files.remove(f"{folder}/{name}")
        if name.endswith(_REMOVAL):
            record = Record(places, name.removesuffix(_REMOVAL))
            _carry_on(record, f"{folder}/{name}", lambda record: os.path.lexists(record.removal_mark), _finish)
        if name.endswith(restoring.POINTER):
            record = Record(places, name.removesuffix(restoring.POINTER))
            _carry_on(record, f"{folder}/{name}", restoring.is_unfinished, restoring.finish)


def _carry_on(
    record: Record, pointer: str, has_begun: Callable[[Record], bool], go_on: Callable[[Record], None]
) -> None:
    """If the lock is held, the command that began it is still at it."""
    lock = record.lock(patience=0.1) if os.path.isdir(record.folder) else None
    if lock is None and os.path.isdir(record.folder):
        return
    try:
        if has_begun(record):
            go_on(record)
        files.remove(pointer)
    finally:
        if lock is not None:
            os.close(lock)


def _take_back_update(record: Record) -> None:
    from confine.launch.side_sandbox import run_line  # asyncio and the sandbox

    status = record.stored_status()
    checkout = record.spec().checkout if status and not status.is_busy else None
    if checkout:
        workspace_of(record.places, record).take_back_update(checkout, partial(run_line, record.places, record))


def spent_by_removed(places: Places, present: Sequence[Status]) -> float:
    """Today, so that the day's total does not fall. One that is still `present` is counted from its status."""
    today = _spending_folder(places)
    counted = {tally.key_of(status) for status in present}
    names = os.listdir(today) if os.path.isdir(today) else []
    return sum(files.load(f"{today}/{name}", float) or 0 for name in names if name.rpartition("-")[2] not in counted)


def _end_side_processes(record: Record, *, force: bool) -> None:
    """A run line is stopped. A shell may hold a person's work, so only `force` ends that."""
    if side_processes.count(record) > bool(side_processes.serving(record)) and not force:
        fix = suggest("rm --force", record.name, "Leave it, or use")
        raise CrewError(f"A shell is open in {record.name}'s folder.", fix)
    side_processes.stop_serving(record)
    side_processes.end_all(record)


def _keep_spending(places: Places, status: Status | None) -> None:
    """A removal that is done twice counts once."""
    if status and spent_today(status):
        files.make_private_folder(_spending_folder(places))
        files.save(f"{_spending_folder(places)}/{tally.key_of(status)}", spent_today(status))


def _spending_folder(places: Places) -> str:
    return f"{places.data}/spent/{time.strftime('%F')}"


def _finished_path(record: Record) -> str:
    return f"{record.folder}/finished.json"


def _pointer(record: Record) -> str:
    return f"{record.places.data}/unfinished/{record.name}{_REMOVAL}"
