"""Kills a worker, whatever its keeper's version, and also if that keeper is stopped or hung."""

import os
import signal
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from confine.keeper import control, liveness
from confine.keeper.lifecycle.phase import Kill
from confine.keeper.lifecycle.stored import Lifecycle
from confine.model.errors import CrewError
from confine.store.records import Record

if TYPE_CHECKING:
    import psutil  # slow to load, and needed only for a keeper that does not answer

_TO_ANSWER = 2.0
_TO_ANSWER_ONCE_WOKEN = 10.0
_TO_END = 60.0
_POLL = 0.02


def kill(record: Record) -> None:
    """Returns once every process of the run that it met is gone, even if another run has begun.

    A stopped keeper is woken, so that it can store what it still has in memory. Only one that then does not answer,
    or does not end, is killed itself.
    """
    run = _ask(record, _TO_ANSWER)
    if run is None:
        _signal_keeper(record, signal.SIGCONT)
        run = _ask(record, _TO_ANSWER_ONCE_WOKEN)
    if run is not None and _has_ended(record, run):
        return
    _signal_keeper(record, signal.SIGKILL)
    run = _ask(record, _TO_END)
    if run is None or not _has_ended(record, run):
        raise CrewError(f"{record.name} is held by a process that does not end.", f"Find it: fuser {record.lock_path}")


def _signal_keeper(record: Record, number: int) -> None:
    """Signal the process that holds the worker's lock. After SIGKILL, wait until its sandbox has gone with it."""
    import psutil

    status = record.stored_status()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if not _holds(process, record.lock_path):
                continue
            # A client such as the dashboard holds the lock for a moment too. Only under `crew exec` is it the keeper.
            is_in_background = any(word.startswith("confine.") for word in process.cmdline())
            if number != signal.SIGKILL:
                process.send_signal(number)
            elif is_in_background or (status and status.foreground):
                descendants = process.children(recursive=True)
                process.kill()
                for survivor in psutil.wait_procs(descendants, _TO_ANSWER)[1]:
                    with suppress(psutil.Error):
                        survivor.kill()


def _ask(record: Record, patience: float) -> int | None:
    """Returns the number of the run that took the request, or None if nobody did in time."""
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline:
        lock = record.lock(patience=0)
        if lock is not None:
            try:
                return _mark_killed(record)
            finally:
                os.close(lock)
        if not record.exists():
            return 0
        with suppress(control.NoAnswer):
            response = control.ask(record.socket, control.Request("kill", record.name), patience=patience)
            if response:
                return response.run
        time.sleep(_POLL)
    return None


def _mark_killed(record: Record) -> int:
    """With the lock held, so no keeper is left."""
    status = liveness.settle(record)
    if status:
        Lifecycle(record, status, record.spec()).apply(Kill())
    return status.runs if status else 0


def _has_ended(record: Record, run: int) -> bool:
    deadline = time.monotonic() + _TO_END
    while time.monotonic() < deadline:
        status = liveness.status_of(record)
        if status is None or not status.is_live or status.runs != run:
            return True
        time.sleep(_POLL)
    return False


def _holds(process: "psutil.Process", lock_path: str) -> bool:
    """The lock's table names the process that took it, and a keeper inherits its lock. So descriptors are looked at."""
    if sys.platform != "linux":
        return any(file.path == lock_path for file in process.open_files())
    for descriptor in os.listdir(f"/proc/{process.pid}/fd"):
        with suppress(FileNotFoundError):
            if os.readlink(f"/proc/{process.pid}/fd/{descriptor}") == lock_path:
                with open(f"/proc/{process.pid}/fdinfo/{descriptor}") as details:
                    if "\nlock:" in details.read():
                        return True
    return False
