"""Starts and stops the project's run line for a worker, and sends its guests away when it is removed."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress

from confine import files
from confine.keeper.control import Response
from confine.locks import try_lock
from confine.model.errors import CrewError
from confine.model.status import Status
from confine.store import side_processes
from confine.store.records import Record

_PATIENCE = 30.0


def add_serving(record: Record, status: Status) -> None:
    serving = side_processes.serving(record)
    if serving:
        status.serving, status.ports = True, list(dict.fromkeys((*serving.ports, *status.ports)))
        status.own_ports = status.own_ports | serving.own_ports


def start(record: Record) -> None:
    from confine.keeper.dispatch import spawn

    files.make_private_folder(record.private)
    lock = try_lock(side_processes.run_lock(record))
    if lock is None:
        raise CrewError(f"{record.name}'s run line is already running.", f"Run: crew run --stop {record.name}")
    news, ready = os.pipe()
    with open(news, "rb") as pipe:
        try:
            for path in (record.run_path, side_processes.run_output_path(record)):
                files.remove(path)
            spawn(record.places, ["confine.keeper.dev_server", record.name], [ready, lock], record.log)
        finally:
            os.close(ready)
            os.close(lock)
        response = files.decode(pipe.read(), Response)
    (response or Response("The run line did not start.", f"See {record.log}")).check()


def stop(record: Record) -> None:
    serving = side_processes.serving(record)
    if serving:
        with suppress(ProcessLookupError):
            os.kill(serving.process, signal.SIGTERM)  # it holds the lock, so the id is still its own
        _wait(record, lambda: not side_processes.serving(record))


def clear_out(record: Record, *, force: bool) -> None:
    """A run line is stopped. A shell may hold a person's work, so only `force` ends that."""
    if side_processes.count(record) > bool(side_processes.serving(record)) and not force:
        fix = f"Leave it, or use: crew rm --force {record.name}"
        raise CrewError(f"A shell is open in {record.name}'s folder.", fix)
    stop(record)
    if side_processes.count(record):
        side_processes.ask_to_leave(record)
        _wait(record, lambda: not side_processes.count(record))


def _wait(record: Record, condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise CrewError(f"A process in {record.name}'s folder does not end.", "Check whether it is stopped.")
        time.sleep(0.02)
