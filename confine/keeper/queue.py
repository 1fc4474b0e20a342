"""One process for all the waiting workers of a crew: `python -m confine.keeper.queue SOCKET LISTENER_FD LOCK_FD`.

It holds their locks and answers for them, starts a keeper for each in its turn, and ends when none is left.
"""

import os
import resource
import socket
import sys
import time
from contextlib import suppress

from msgspec import Struct

from confine import files
from confine.keeper import control, detach
from confine.keeper.control import Request, Response
from confine.keeper.dispatch import Admission, Go, admit
from confine.keeper.lifecycle.phase import Broke, Queued
from confine.keeper.lifecycle.stored import Lifecycle, ending_for
from confine.model.errors import CrewError
from confine.model.spec import Spec
from confine.policy.places import Places
from confine.store.records import Store

_TICK = 0.25
_FIRST_WORKER_WITHIN = 5.0
_OPEN_FILES = 1024
"""A lock for each of the largest crew's workers. macOS starts processes with room for 256."""


class _Waiting(Struct, frozen=True):
    places: Places
    """With the environment of the command that started this worker."""
    spec: Spec
    life: Lifecycle
    lock: int


class Queue:
    def __init__(self, store: Store, address: str, listener: socket.socket) -> None:
        self._store = store
        self._address = address
        self._listener = listener
        self._waiting: dict[str, _Waiting] = {}

    def run(self) -> None:
        self._serve_one(_FIRST_WORKER_WITHIN)
        due = 0.0
        while self._waiting:
            if time.monotonic() >= due:
                self._advance()
                due = time.monotonic() + _TICK
            else:
                self._serve_one(due - time.monotonic())
        files.remove(self._address)
        files.remove(f"{self._address}.lock")

    def _advance(self) -> None:
        admission = Admission(self._store, self._waiting)
        for name, worker in list(self._waiting.items()):
            try:
                verdict = admission.decide(worker.spec)
                if isinstance(verdict, Go):
                    files.remove(worker.life.record.socket)
                    os.close(admit(worker.places, worker.life, worker.lock, verdict))
                    self._let_go(name)
                else:
                    worker.life.apply(Queued(verdict.reason))
            except (CrewError, OSError) as error:
                with suppress(OSError):  # if even this can't be written, the free lock says that it is lost
                    worker.life.apply(Broke(ending_for(name, error)))
                self._let_go(name)

    def _serve_one(self, timeout: float) -> None:
        self._listener.settimeout(max(timeout, 0.001))
        with suppress(OSError), self._listener.accept()[0] as connection:
            control.answer(connection, self._obey)

    def _obey(self, request: Request, handles: list[int]) -> Response:
        if request.action == "adopt":
            self._adopt(request, os.dup(handles[0]))
            return Response()
        worker = self._waiting.get(request.name)
        if worker is None:
            return Response(ending=True)
        if request.action == "amend" and request.spec:
            life = worker.life.amended(request.spec)
            self._waiting[request.name] = _Waiting(worker.places, life.record.spec(), life, worker.lock)
            return Response()
        command = request.command()
        effects = worker.life.apply(command) if command else []
        if worker.life.phase.stage == "resting":
            self._let_go(request.name)
        return Response.to(effects, worker.life.phase.runs)

    def _adopt(self, request: Request, lock: int) -> None:
        self._let_go(request.name)
        record = self._store.record(request.name)
        try:
            spec, status = record.spec(), record.stored_status()
            assert status is not None
            files.remove(record.socket)
            os.symlink(self._address, record.socket)
        except (CrewError, OSError):
            os.close(lock)
            raise
        self._waiting[request.name] = _Waiting(
            Places.from_env(request.env), spec, Lifecycle(record, status, spec), lock
        )

    def _let_go(self, name: str) -> None:
        if name in self._waiting:
            os.close(self._waiting.pop(name).lock)


def main(address: str, listener: str, _lock: str) -> None:
    detach()
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, _OPEN_FILES), hard))
    Queue(Store(Places.from_env()), address, socket.socket(fileno=int(listener))).run()


if __name__ == "__main__":
    main(*sys.argv[1:])
