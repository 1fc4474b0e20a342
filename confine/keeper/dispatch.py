"""Hands a worker that has been started to a keeper, or to its crew's queue if it has to wait."""

import graphlib
import os
import time

from confine import files
from confine.keeper import control
from confine.keeper.admission import Admission, Go, crew_folder
from confine.keeper.lifecycle.phase import Admitted, Broke, Queued, Start
from confine.keeper.lifecycle.stored import Lifecycle, ending_for
from confine.keeper.plan import preview
from confine.keeper.spawn import spawn, spawn_keeper
from confine.locks import try_lock
from confine.model.errors import CrewError
from confine.model.spec import Spec
from confine.policy.places import Places
from confine.sandbox import select
from confine.store.records import Record, Store

_PATIENCE = 60.0


def dispatch(places: Places, life: Lifecycle, lock: int) -> int | None:
    """Returns the new keeper's pipe, if it got one. Either way the caller's own hold on the lock can go."""
    spec = life.record.spec()
    try:
        select.check_os()
        verdict = Go() if life.phase.attached else Admission(Store(places)).decide(spec)
        if isinstance(verdict, Go):
            return admit(places, life, lock, verdict)
        preview(places, spec)  # a refusal should not have to wait its turn
        life.apply(Queued(verdict.reason))
        _enqueue(places, crew_folder(places, spec.crew), spec.name, lock)
    except (CrewError, OSError) as error:
        life.apply(Broke(ending_for(spec.name, error)))
    return None


def admit(places: Places, life: Lifecycle, lock: int, go: Go) -> int:
    try:
        life.apply(Admitted())
        return spawn_keeper(places, life.record, [lock, *go.locks])
    finally:
        for turn in go.locks:
            os.close(turn)


def revive_after(places: Places, name: str) -> None:
    """Start again those that gave up on this worker, and those that gave up on them. Each then waits as it did."""
    store = Store(places)
    blocked = {}
    for record in map(store.record, store.names()):
        status = record.stored_status()
        spec = files.load(record.spec_path, Spec) if status and status.blocked else None
        if spec:
            blocked[record.name] = spec.after
    mended = {name}
    for other in graphlib.TopologicalSorter(blocked).static_order():
        if mended.intersection(blocked.get(other, ())):
            _revive(places, store.record(other))
            mended.add(other)


def _revive(places: Places, record: Record) -> None:
    lock = record.lock()
    if lock is None:
        return
    try:
        status = record.stored_status()
        if status and status.blocked:
            life = Lifecycle(record, status, record.spec())
            life.apply(Start())
            news = dispatch(places, life, lock)
            if news is not None:
                os.close(news)
    finally:
        os.close(lock)


def _enqueue(places: Places, folder: str, name: str, lock: int) -> None:
    """The worker's lock and environment travel over the queue's socket. The environment is never stored."""
    request = control.Request("adopt", name, env=dict(places.env))
    deadline = time.monotonic() + _PATIENCE
    while control.ask(f"{folder}/socket", request, [lock]) is None:
        if time.monotonic() > deadline:
            raise CrewError("The crew's queue does not take workers.", f"See {folder}/queue.log")
        queue_lock = try_lock(f"{folder}/queue")
        if queue_lock is None:  # one is just starting or leaving
            time.sleep(0.02)
            continue
        try:
            with control.listen(f"{folder}/socket") as listener:
                words = ["confine.keeper.queue", f"{folder}/socket"]
                spawn(places, words, [listener.fileno(), queue_lock], f"{folder}/queue.log")
        finally:
            os.close(queue_lock)
