"""How a worker stands. A held lock is what "alive" means, so a reader that finds it free records the keeper's death."""

import os
from contextlib import suppress

from confine import files
from confine.keeper.lifecycle.phase import KeeperDied
from confine.keeper.lifecycle.stored import Lifecycle
from confine.model.errors import CrewError
from confine.model.spec import Spec
from confine.model.status import Status
from confine.sandbox import select
from confine.store.records import Record, Store


def status_of(record: Record) -> Status | None:
    status = record.stored_status()
    if status is None or not status.is_live:
        return status
    lock = record.lock(patience=0)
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
    status = record.stored_status()
    if status is None or not status.is_live:
        return status
    last_heard = max(os.path.getmtime(path) for path in (record.spec_path, record.status_path) if os.path.exists(path))
    spec = files.load(record.spec_path, Spec) or Spec(name=record.name, folder="", engine="command")
    with suppress(OSError, CrewError):
        files.remove(record.socket)
        files.remove(record.reserve)
        select.sweep(record.places, record.private)
    with suppress(OSError):  # on a full disk it is lost all the same
        Lifecycle(record, status, spec).apply(KeeperDied(), last_heard)
    return status
