"""How a worker stands. A held lock is what "alive" means, so a reader that finds it free records the keeper's death."""

import os
import time
from contextlib import suppress

from confine import files
from confine.keeper.lifecycle.phase import KeeperDied
from confine.keeper.lifecycle.stored import Lifecycle
from confine.launch.checkout import workspace_of
from confine.model.errors import CrewError
from confine.model.spec import Checkout, Spec
from confine.model.status import Status
from confine.policy.given import checkouts
from confine.sandbox import select
from confine.store import migrate, side_processes
from confine.store.records import Record, Store

_MIGRATION = 30.0


def status_of(record: Record) -> Status | None:
    status = record.stored_status()
    if status and not status.is_live and migrate.is_due(record):
        with suppress(OSError):  # a data folder that can't be written can still be listed
            _migrate_in_turn(record)
        status = record.stored_status()
    lock = record.lock(patience=0) if status and status.is_live else None
    if lock is None:
        return status
    try:
        return settle(record)
    finally:
        os.close(lock)


def statuses(store: Store) -> list[Status]:
    """Every worker, oldest first."""
    found = filter(None, (status_of(store.record(name)) for name in store.names()))
    return sorted(found, key=lambda status: (status.created, status.name))


def settle(record: Record) -> Status | None:
    """With the lock held: the status, which can't be a live one. What a dead keeper left behind is cleared away."""
    written = [os.path.getmtime(path) for path in (record.spec_path, record.status_path) if os.path.exists(path)]
    migrate_if_due(record)
    status = record.stored_status()
    if status is None or not status.is_live:
        return status
    spec = files.load(record.spec_path, Spec) or Spec(name=record.name, folder="", engine="command")
    with suppress(OSError, CrewError):
        files.remove(record.socket)
        files.remove(record.reserve)
        select.sweep(record.places, record.private)
    if not status.runs:  # its status was damaged, and has been rebuilt from the spec
        status.outcome = migrate.latest_outcome(record, status)
    with suppress(OSError):  # on a full disk it is lost all the same
        Lifecycle(record, status, spec).apply(KeeperDied(), max(written, default=None))
    return status


def migrate_all(store: Store) -> None:
    """Before a command reads any record. With nothing to migrate, this is one look at a file for each worker."""
    for record in filter(migrate.is_due, map(store.record, store.names())):
        status_of(record)


def migrate_if_due(record: Record) -> None:
    """With the lock held. After a failure the next command tries again, and the checkout can't be used meanwhile."""

    def migrate_checkout(checkout: Checkout) -> None:
        if os.path.exists(checkouts.worker_settings(record.places, record.name)):
            return
        if side_processes.count(record):
            raise CrewError(f"A shell is open in {record.name}'s folder.", "Leave it.")
        workspace_of(record.places, record).migrate(checkout)

    if migrate.is_due(record):
        with suppress(CrewError, OSError):
            migrate.migrate(record, migrate_checkout)


def _migrate_in_turn(record: Record) -> None:
    """For a worker that has ended. If its lock is held, another command may be migrating it just now."""
    deadline = time.monotonic() + _MIGRATION
    while migrate.is_due(record) and record.exists() and time.monotonic() < deadline:
        lock = record.lock(patience=0.05)
        if lock is not None:
            try:
                return migrate_if_due(record)
            finally:
                os.close(lock)
    return None
