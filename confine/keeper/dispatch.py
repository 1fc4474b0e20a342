"""Hands a worker that has been started to a keeper, or to its crew's queue if it has to wait.

It may have to wait for the workers that it comes after, and for a turn under its crew's limit.
"""

import graphlib
import hashlib
import os
import subprocess
import sys
import time
from collections.abc import Container, Sequence

from msgspec import Struct

from confine import files
from confine.keeper import control, liveness, pinned_code
from confine.keeper.lifecycle.phase import Admitted, Broke, Queued, Start
from confine.keeper.lifecycle.stored import Lifecycle, ending_for
from confine.launch.worker_plan import preview
from confine.locks import try_lock
from confine.model.errors import Blocked, CrewError
from confine.model.spec import Crew, Spec
from confine.model.status import Status
from confine.policy import programs
from confine.policy.places import Places
from confine.sandbox import select
from confine.store import tally
from confine.store.records import Record, Store

_PATIENCE = 60.0


class Wait(Struct, frozen=True):
    reason: str


class Go(Struct, frozen=True):
    locks: tuple[int, ...] = ()
    """Its turn under the crew's limit, for the keeper to hold."""


def _crew_folder(places: Places, crew: Crew | None) -> str:
    """Holds the locks that are a crew's turns, and its queue's lock and socket. Workers of no crew share one."""
    name = hashlib.sha256(os.fsencode(crew.file)).hexdigest()[:16] if crew else "no-crew"
    folder = f"{places.data}/slots/{name}"
    files.make_private_folder(folder)
    return folder


class Admission:
    """One look at the crew. It asks each question once, however many workers wait on the answer."""

    def __init__(self, store: Store, queued: Container[str] = ()) -> None:
        self._store = store
        self._queued = queued
        self._seen: dict[str, Status | None] = {}
        self._full: set[Crew] = set()

    def decide(self, spec: Spec) -> Wait | Go:
        """Raises Blocked if a worker that it waits for has gone wrong."""
        earlier = () if spec.launched or spec.checkout else spec.after
        unfinished = [name for name in earlier if not self._is_done(name, spec)]
        if unfinished:
            return Wait(f"waiting for {unfinished[0]}")
        if spec.crew is None or spec.crew.limit is None:
            return Go()
        if spec.crew not in self._full:
            folder = _crew_folder(self._store.places, spec.crew)
            for number in range(spec.crew.limit):
                turn = try_lock(f"{folder}/{number}")
                if turn is not None:
                    return Go((turn,))
            self._full.add(spec.crew)
        return Wait(f"waiting for a turn ({spec.crew.limit} at once)")

    def _is_done(self, name: str, successor: Spec) -> bool:
        if name in self._queued:
            return False
        if name not in self._seen:
            self._seen[name] = liveness.status_of(self._store.record(name))
        status = self._seen[name]
        is_of_its_crew = status and successor.crew and status.crew == successor.crew.file
        if not is_of_its_crew and tally.removed_predecessor(self._store, successor, name):
            return True
        if status and status.is_live:
            return _has_finished_alone(status)
        problem = _went_wrong(status)
        if problem:
            fix = "Mend, check or resume the first worker that went wrong. This one starts once that has passed."
            raise Blocked(f"Not started: it comes after {name}, which {problem}.", fix)
        return True


def _has_finished_alone(status: Status) -> bool:
    """A worker with no crew and no check is never `done`. It waits for the next message."""
    ends_by_itself = status.crew or status.check
    return status.state == "idle" and not (ends_by_itself or status.attached or status.unfinished)


def _went_wrong(status: Status | None) -> str | None:
    if status is None:
        return "is no longer on record"
    if status.state != "done":
        return "failed" if status.state == "failed" else f"was {status.state}"
    return status.shortfall


def dispatch(places: Places, life: Lifecycle, lock: int) -> int | None:
    """Returns the new keeper's pipe, if it got one. Either way the caller's own hold on the lock can go."""
    spec = life.record.spec()
    try:
        select.check_os()
        verdict = Go() if life.phase.attached or life.phase.recheck else Admission(Store(places)).decide(spec)
        if isinstance(verdict, Go):
            return admit(places, life, lock, verdict)
        preview(places, spec)  # a refusal should not have to wait its turn
        life.apply(Queued(verdict.reason))
        _enqueue(places, _crew_folder(places, spec.crew), spec.name, lock)
    except (CrewError, OSError) as error:
        life.apply(Broke(ending_for(spec.name, error)))
    return None


def admit(places: Places, life: Lifecycle, lock: int, go: Go) -> int:
    try:
        life.apply(Admitted())
        return _spawn_keeper(places, life.record, [lock, *go.locks])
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
    """The worker's lock and environment travel over the queue's socket. The environment is never stored.

    A queue starts keepers of its own version, so each version has its own. They share the crew's turns.
    """
    request = control.Request("adopt", name, env=dict(places.env))
    with pinned_code.held(places) as (code, _):
        address = f"{folder}/queue-{os.path.basename(code)}"
    deadline = time.monotonic() + _PATIENCE
    while control.ask(address, request, [lock]) is None:
        if time.monotonic() > deadline:
            raise CrewError("The crew's queue does not take workers.", f"See {folder}/queue.log")
        queue_lock = try_lock(f"{address}.lock")
        if queue_lock is None:  # one is just starting or leaving
            time.sleep(0.02)
            continue
        try:
            with control.listen(address) as listener:
                spawn(places, ["confine.keeper.queue", address], [listener.fileno(), queue_lock], f"{folder}/queue.log")
        finally:
            os.close(queue_lock)


def _spawn_keeper(places: Places, record: Record, locks: Sequence[int]) -> int:
    """Returns a pipe that gets a byte once the worker runs or has ended. It closes with none if the keeper dies."""
    news, ready = os.pipe()
    try:
        spawn(places, ["confine.keeper", record.name], [ready, *locks], record.log)
    except OSError:
        os.close(news)
        raise
    finally:
        os.close(ready)
    return news


def spawn(places: Places, words: list[str], handles: Sequence[int], log_path: str) -> None:
    """Runs a module of this version, with its arguments and then the numbers of the descriptors that it inherits."""
    with open(log_path, "ab") as log, pinned_code.held(places) as (code, code_lock):
        subprocess.run(
            [sys.executable, "-u", "-m", *words, *map(str, handles)],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=(*handles, code_lock),
            env=programs.keeper_environment(places),
            cwd=code,  # Python looks for the module here first
            start_new_session=True,
        )
