"""Takes a command through a worker's life cycle.

Whoever holds the worker's lock does that: its keeper or its crew's queue if it has one, and otherwise this process. So
commands that arrive together take turns.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from confine.keeper import control, liveness
from confine.keeper.control import Request, Response
from confine.keeper.lifecycle.phase import Command, Dispatch
from confine.keeper.lifecycle.stored import Lifecycle
from confine.model.errors import CrewError
from confine.policy.given.environment import WORKER_MARK
from confine.policy.places import Places
from confine.store.records import Record, Store

PATIENCE = 60.0
POLL = 0.02


def check_not_a_worker(places: Places) -> None:
    if WORKER_MARK in places.env:
        raise CrewError("A worker can't start workers.", "Ask the lead to start it.")


def just_removed(name: str) -> CrewError:
    return CrewError(f"{name} has just been removed.", "Run: crew list")


def request(store: Store, request: Request) -> int:
    """Returns the number of the run that took it. A keeper that is starting or leaving is waited for."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        record = store.find(request.name)
        lock = record.lock(patience=0)
        if lock is not None:
            return _obey_here(record, lock, request)
        response = control.ask(record.socket, request)
        if response:
            return response.run
        time.sleep(POLL)
    raise CrewError(f"{request.name} is busy starting or ending.", "Try again in a moment.")


def _obey_here(record: Record, lock: int, request: Request) -> int:
    command = request.command()
    try:
        life = life_of(record).amended(request.spec) if request.spec else life_of(record)
        run = life.phase.runs
        news = apply(life, lock, command) if command else None
    finally:
        os.close(lock)
    await_keeper(record, news)
    return run


@contextmanager
def at_rest(record: Record, check: Callable[[], object]) -> Iterator[int]:
    """Hold the lock of a worker that is not live. While another has it, `check` raises if waiting is of no use."""
    deadline = time.monotonic() + PATIENCE
    while (lock := record.lock()) is None:
        check()
        if time.monotonic() > deadline:
            raise CrewError(f"{record.name} is busy with another command.", "Try again in a moment.")
    try:
        yield lock
    finally:
        os.close(lock)


def life_of(record: Record) -> Lifecycle:
    """With the lock held."""
    status = liveness.settle(record)
    if status is None:
        raise just_removed(record.name)
    return Lifecycle(record, status, record.spec())


def apply(life: Lifecycle, lock: int, command: Command) -> int | None:
    """Returns the pipe of the keeper that this started, if any. Await that once the lock is let go."""
    effects = life.apply(command)
    Response.to(effects, 0).check()
    if Dispatch() not in effects:
        return None
    from confine.keeper.dispatch import dispatch  # subprocess and hashlib, which a listing does without

    return dispatch(life.record.places, life, lock)


def await_keeper(record: Record, news: int | None) -> None:
    if news is not None:
        with open(news, "rb") as pipe:
            if not pipe.read():
                fix = f"Resume it. If that fails too, see {record.log}"
                raise CrewError(f"The keeper of {record.name} ended while starting.", fix)
