"""Who else is in a worker's folder: people's shells, and the project's run line. Each holds a lock meanwhile."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct

from confine import files
from confine.locks import is_held, try_lock
from confine.model.errors import CrewError
from confine.store.records import Record

_MOST_AT_ONCE = 16


class Serving(Struct, frozen=True):
    """A run line that runs."""

    process: int
    ports: list[int] = []
    own_ports: dict[int, int] = {}


def claim_folder(record: Record) -> tuple[str, int]:
    """A folder for one's private places, and its lock. Folders are used again, so a shell finds its old caches."""
    files.make_private_folder(record.private)
    files.remove(_leave_mark(record))
    for number in range(_MOST_AT_ONCE):
        lock = try_lock(f"{record.private}/guest-{number}.lock")
        if lock is not None:
            return f"{record.private}/guest-{number}", lock
    raise CrewError(f"{record.name} has {_MOST_AT_ONCE} shells open.", "Leave one of them.")


def count(record: Record) -> int:
    return sum(is_held(f"{record.private}/guest-{number}.lock") for number in range(_MOST_AT_ONCE))


def _ask_to_leave(record: Record) -> None:
    open(_leave_mark(record), "wb").close()


def must_leave(record: Record) -> bool:
    return os.path.exists(_leave_mark(record))


def serving(record: Record) -> Serving | None:
    found = files.load(record.run_path, Serving)
    return found if found and is_held(run_lock(record)) else None


def run_lock(record: Record) -> str:
    return f"{record.private}/run.lock"


def run_output_path(record: Record) -> str:
    return f"{record.private}/run-output.json"


def _leave_mark(record: Record) -> str:
    return f"{record.private}/leave"


def stop_serving(record: Record) -> None:
    """A dev server that is stopped is woken to end, and one that is hung is killed."""
    for numbers in ((signal.SIGTERM, signal.SIGCONT), (signal.SIGKILL,)):
        if found := serving(record):
            with suppress(ProcessLookupError):
                for number in numbers:
                    os.kill(found.process, number)  # it holds the lock, so the id is still its own
            _comes_true(lambda: not serving(record), 10)
    _wait(record, lambda: not serving(record))


def end_all(record: Record) -> None:
    if count(record):
        _ask_to_leave(record)
        _wait(record, lambda: not count(record))


def _wait(record: Record, condition: Callable[[], bool]) -> None:
    if not _comes_true(condition, 30):
        raise CrewError(f"A process in {record.name}'s folder does not end.", "Check whether it is stopped.")


def _comes_true(condition: Callable[[], bool], patience: float) -> bool:
    deadline = time.monotonic() + patience
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True
