"""Puts a new worker on record under a name that nobody else can take meanwhile."""

import itertools
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec import structs

from confine import files
from confine.keeper import liveness
from confine.keeper.lifecycle.stored import Lifecycle, first_inbox
from confine.model.errors import CrewError
from confine.model.spec import Spec
from confine.model.status import Status
from confine.store.records import Record, Store, check_name


class NameTaken(CrewError):
    pass


def name_taken(name: str) -> NameTaken:
    return NameTaken(f"There is already a worker named {name}.", f"Choose another name, or run: crew rm {name}")


def never_ran(record: Record, status: Status, *, lost_too: bool = False) -> bool:
    """Whether its name may be used again. A lost worker's task was accepted, so only the same task may replace it."""
    if status.state not in ("refused", "failed") and not (lost_too and status.state == "lost"):
        return False
    spec = record.spec()
    return not spec.launched and not spec.checkout


@contextmanager
def claim(store: Store, spec: Spec, *, again: bool) -> Iterator[tuple[Lifecycle, int]]:
    """The new worker, at rest, and its lock. The first step of its life cycle stores its status."""
    if spec.name:
        check_name(spec.name)
    store.create()
    record = store.record(spec.name) if spec.name else _fresh_record(store)
    os.makedirs(record.folder, 0o700, exist_ok=True)
    lock = record.lock()
    if lock is None:
        raise name_taken(record.name)
    try:
        spec = structs.replace(spec, name=record.name)
        earlier = liveness.settle(record)
        if earlier and not never_ran(record, earlier, lost_too=again):
            raise name_taken(record.name)
        status = Status.of(spec, "queued", earlier.created if earlier else time.time())
        status.held, status.detail = True, "waits to be started"
        if earlier:
            status.refusals = earlier.refusals
            _replace_task(record, spec, keep_messages=again)
            store.release_sessions(record.name)
        else:
            files.remove(record.inbox_path)  # from a removal that was cut off
        files.save(record.spec_path, spec)
        yield Lifecycle(record, status, spec), lock
    finally:
        if not record.exists():  # as on a full disk
            files.remove(record.folder)
        os.close(lock)


def _replace_task(record: Record, spec: Spec, *, keep_messages: bool) -> None:
    kept = [message for message in record.inbox() or () if keep_messages and not message.is_task]
    files.save(record.inbox_path, (*first_inbox(spec), *kept))


def _fresh_record(store: Store) -> Record:
    for number in itertools.count(len(store.names()) + 1):
        record = store.record(f"worker-{number}")
        with suppress(FileExistsError):
            os.mkdir(record.folder, 0o700)
            break
    return record
