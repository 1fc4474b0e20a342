"""Removes a worker, so that a removal that is cut off is finished by the next command."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from confine import files
from confine.keeper import liveness
from confine.launch.checkout import workspace_of
from confine.model.errors import CrewError, suggest
from confine.model.shown import spent_today
from confine.model.spec import Spec
from confine.model.status import Status
from confine.policy.places import Places
from confine.store import side_processes
from confine.store.records import Record, Store

_UPDATE = ".update"
_REMOVAL = ".removal"


def remove(record: Record, *, force: bool) -> None:
    """With the worker's lock held. Its transcripts and its start folder stay."""
    places, status, spec = record.places, liveness.settle(record), files.load(record.spec_path, Spec)
    if spec and spec.checkout and not force and not os.path.exists(_mark(record)):
        workspace_of(places, record).check_can_remove(spec.checkout)
    _end_side_processes(record, force=force)
    with suppress(OSError):  # a removal is how a full disk gets room
        _keep_spending(places, status)
    if spec.wants_checkout if spec else force:
        _begin(record)
        workspace_of(places, record).remove(spec.checkout if spec else None)
    Store(places).release_sessions(record.name)
    if spec and (sent_files := record.sent_files(spec)):
        files.remove(sent_files)
    # The status goes before the spec, so that a removal that is cut off leaves a worker or nothing.
    for path in (record.private, record.status_path, _mark(record), record.spec_path, record.folder, _pointer(record)):
        files.remove(path)


def finish_interrupted(places: Places, remove: Callable[[str], None]) -> None:
    """Finish or take back the merges, updates and removals that were cut off. With none, it is one look at a folder."""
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
            if os.path.exists(_mark(record)) and record.exists():
                remove(record.name)
            files.remove(f"{folder}/{name}")


def _take_back_update(record: Record) -> None:
    from confine.launch.side_sandbox import run_line  # asyncio and the sandbox

    status = record.stored_status()
    checkout = record.spec().checkout if status and not status.is_busy else None
    if checkout:
        workspace_of(record.places, record).take_back_update(checkout, partial(run_line, record.places, record))


def spent_by_removed(places: Places, present: Sequence[Status]) -> float:
    """Today, so that the day's total does not fall. One that is still `present` is counted from its status."""
    today = _spending_folder(places)
    counted = {f"{status.name}-{status.created}" for status in present}
    names = os.listdir(today) if os.path.isdir(today) else []
    return sum(files.load(f"{today}/{name}", float) or 0 for name in names if name not in counted)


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
        files.save(f"{_spending_folder(places)}/{status.name}-{status.created}", spent_today(status))


def _spending_folder(places: Places) -> str:
    return f"{places.data}/spent/{time.strftime('%F')}"


def _begin(record: Record) -> None:
    """The mark in the record decides, so that a later worker of the same name is never taken for this one."""
    files.make_private_folder(os.path.dirname(_pointer(record)))
    for path in (_pointer(record), _mark(record)):
        open(path, "wb").close()  # empty, so that it can be made on a full disk


def _mark(record: Record) -> str:
    return f"{record.folder}/removing"


def _pointer(record: Record) -> str:
    return f"{record.places.data}/unfinished/{record.name}{_REMOVAL}"
