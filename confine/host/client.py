"""Commands workers. Holds no state, so the dashboard, the CLI and the MCP server can come and go."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from msgspec import structs

from confine import files, sandbox
from confine.host import landing
from confine.host.actions import actions_for
from confine.model.errors import CrewError, Refused
from confine.model.events import Answer, Refusal, State
from confine.model.spec import Spec
from confine.model.status import Status
from confine.policy import programs
from confine.policy.environment import WORKER_MARK
from confine.policy.places import Places
from confine.store.records import Record, Store, check_name

LONGEST_MESSAGE = 100_000
_PATIENCE = 60.0
_POLL = 0.02


class NameTaken(CrewError):
    pass


class Client:
    def __init__(self, places: Places) -> None:
        self.places = places
        self.store = Store(places)

    def status(self, name: str) -> Status:
        if (status := self.store.find(name).status()) is None:
            raise CrewError(f"{name} has just been removed.", "Run: crew list")
        return self._with_actions(status)

    def statuses(self) -> list[Status]:
        """Every worker, oldest first."""
        return list(map(self._with_actions, self.store.statuses()))

    def look(self, name: str) -> Status | None:
        """Like `status`, and cheap enough to call for every worker. None if there is no such worker."""
        status = self.store.record(name).status()
        return status and self._with_actions(status)

    def _with_actions(self, status: Status) -> Status:
        status.actions = actions_for(status, converses=status.engine != "command" and not status.foreground)
        return status

    def check_name_is_free(self, name: str) -> None:
        """For a form. An empty name is free, since crew then chooses one."""
        if name:
            check_name(name)
            if (status := (record := self.store.record(name)).status()) and not _never_ran(record, status):
                raise _name_taken(name)

    def start(self, spec: Spec) -> Status:
        """Returns once the worker runs, is queued or is refused."""
        with self._claim(spec) as (record, lock):
            return self._spawn_keeper(record, lock)

    def add(self, spec: Spec) -> Status:
        """Put a worker on record without starting it. `resume` starts it."""
        with self._claim(spec) as (record, _):
            return self._mark(record, "queued", "waits to be started")

    def run_in_foreground(self, spec: Spec) -> Status:
        """Be the keeper of `spec.argv`, which gets this process's stdio."""
        with self._claim(spec) as (record, _):
            if refused := self._refuse_unsupported(record):
                return refused
            import asyncio

            from confine.keeper.keeper import Keeper

            asyncio.run(Keeper(self.places, record).keep())
        return self.status(record.name)

    def resume(self, name: str, message: str | None = None, **changes: Any) -> Status:
        """Start an ended worker again, with `changes` to its spec. One that never ran gets its task first."""
        self.check_not_a_worker()
        record = self.store.find(name)
        running = CrewError(f"{name} is already running.", f"Send it a message: crew send {name} TEXT")
        with self._locked(record, running) as lock:
            record.settle()
            spec = structs.replace(record.spec(), **changes)
            if spec.argv:
                raise CrewError(f"{name} ran in the foreground.", "Run it again with crew exec.")
            if message is not None:
                _check_takes(spec, message)
                spec = structs.replace(spec, message=message if spec.launched else f"{spec.task}\n\n{message}")
            files.save(record.spec_path, spec)
            self._mark(record, "starting")
            return self._spawn_keeper(record, lock)

    def send(self, name: str, text: str) -> Status:
        """A worker that has ended is resumed with the message."""
        _check_takes(self.store.find(name).spec(), text)
        if self._request(name, action="send", text=text):
            return self.status(name)
        from confine.agents.claude.protocol import starts_afresh

        return self.resume(name, session_id=None) if starts_afresh(text) else self.resume(name, message=text)

    def interrupt(self, name: str) -> None:
        if not self._request(name, action="interrupt"):
            raise CrewError(f"{name} is not running.", f"Run: crew resume {name}")

    def answer(self, name: str, ask_id: str, answer: Answer) -> None:
        if not self._request(name, action="answer", ask_id=ask_id, answer=answer):
            raise CrewError(f"{name} has ended, and its request with it.", f"Run: crew resume {name}")

    def audit(self, name: str) -> None:
        self._request(name, action="audit")

    def kill(self, name: str) -> Status:
        """Returns once every process of the worker is gone. Deletes nothing."""
        self._request(name, action="kill")
        return self.wait(name, _PATIENCE, lambda status: not status.is_live)

    def wait(
        self, name: str, timeout: float | None, until: Callable[[Status], bool] = lambda s: not s.is_busy
    ) -> Status:
        started = time.monotonic()
        while not until(status := self.status(name)):
            waited = time.monotonic() - started
            if timeout is not None and waited > timeout:
                raise CrewError(f"{name} is still {status.state} after {timeout:g} s.", f"Run: crew show {name}")
            time.sleep(_POLL if waited < 5 else 0.2)
        return status

    def remove(self, name: str, *, force: bool = False) -> None:
        """Forget a worker and delete its checkout. Its transcripts and its start folder stay."""
        record = self.store.find(name)
        if force:
            self.kill(name)
        running = CrewError(f"{name} is still running.", f"Kill it first, or use: crew rm --force {name}")
        with self._locked(record, running):
            status, spec = record.settle(), files.load(record.spec_path, Spec)
            if spec and spec.wants_checkout:
                landing.remove_checkout(self.places, record, force=force)
            owned = [spec.session_id if spec else None, *(status.earlier_session_ids if status else ())]
            for session_id in filter(None, owned):
                self.store.release_session(session_id, name)
            for path in (record.private, record.spec_path, record.folder):
                files.remove(path)

    def _request(self, name: str, **fields: Any) -> bool:
        """Returns False if the worker has ended. A keeper that is starting or leaving is waited for."""
        from confine.keeper import control

        request = control.Request(**fields)
        record, deadline = self.store.find(name), time.monotonic() + _PATIENCE
        while self.status(name).is_live:
            if control.ask(record.socket, request):
                return True
            if time.monotonic() > deadline:
                raise CrewError(f"{name} is busy starting or ending.", "Try again in a moment.")
            time.sleep(_POLL)
        return False

    @contextmanager
    def _claim(self, spec: Spec) -> Iterator[tuple[Record, int]]:
        """Put a new worker on record, holding its lock. The name of one that never ran may be used again."""
        self.check_not_a_worker()
        if not spec.argv:
            check_message(spec.task)
        if spec.name:
            check_name(spec.name)
        self.store.create()
        record = self.store.record(spec.name) if spec.name else self._fresh_record()
        os.makedirs(record.folder, 0o700, exist_ok=True)
        with self._locked(record, _name_taken(record.name)) as lock:
            earlier = record.settle()
            if earlier and not _never_ran(record, earlier):
                raise _name_taken(record.name)
            spec = structs.replace(spec, name=record.name)
            status = Status.of(spec, "starting", earlier.created if earlier else time.time())
            status.refusals = earlier.refusals if earlier else []
            files.save(record.spec_path, spec)
            files.save(record.status_path, status)
            yield record, lock

    def _fresh_record(self) -> Record:
        number = len(self.store.names())
        while True:
            record = self.store.record(f"worker-{(number := number + 1)}")
            with suppress(FileExistsError):
                os.mkdir(record.folder, 0o700)
                return record

    @contextmanager
    def _locked(self, record: Record, otherwise: CrewError) -> Iterator[int]:
        if (lock := record.lock()) is None:
            raise otherwise
        try:
            yield lock
        finally:
            os.close(lock)

    def _mark(self, record: Record, state: State, detail: str = "", refusal: Refusal | None = None) -> Status:
        status = record.stored_status()
        assert status is not None
        status.state, status.detail, status.exit_code = state, detail, None
        status.held = state == "queued"
        status.refusals = [*status.refusals, refusal] if refusal else status.refusals
        files.save(record.status_path, status)
        return status

    def _refuse_unsupported(self, record: Record) -> Status | None:
        """The one refusal that no keeper records, since none can run."""
        try:
            sandbox.check_os()
        except Refused as error:
            refusal = Refusal(record.name, time.time(), error.code, error.reason, error.fix)
            return self._mark(record, "refused", error.reason, refusal)
        return None

    def _spawn_keeper(self, record: Record, lock: int) -> Status:
        if refused := self._refuse_unsupported(record):
            return refused
        import subprocess

        waiting, ready = os.pipe()
        with open(waiting, "rb") as pipe:
            with open(ready, "wb"), open(f"{record.folder}/keeper.log", "ab") as log:
                subprocess.run(
                    [sys.executable, "-P", "-m", "confine.keeper", record.name, str(lock), str(ready)],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=(lock, ready),
                    env=programs.keeper_environment(self.places),
                    cwd="/",
                    start_new_session=True,
                )
            answered = pipe.read()
        status = record.stored_status()
        if status is None or not answered:
            raise CrewError(f"The keeper of {record.name} ended while starting.", f"See {record.folder}/keeper.log")
        return status

    def check_not_a_worker(self) -> None:
        if WORKER_MARK in self.places.env:
            raise CrewError("A worker can't start workers.", "Ask the lead to start it.")


def _check_takes(spec: Spec, message: str) -> None:
    check_message(message)
    if spec.engine == "command" or spec.argv:
        fix = "Run it again with crew exec." if spec.argv else f"To run it again: crew resume {spec.name}"
        raise CrewError(f"{spec.name} is a command, and takes no messages.", fix)


def _name_taken(name: str) -> NameTaken:
    return NameTaken(f"There is already a worker named {name}.", f"Choose another name, or run: crew rm {name}")


def _never_ran(record: Record, status: Status) -> bool:
    return status.state in ("refused", "failed") and not (spec := record.spec()).launched and not spec.checkout


def check_not_refused(status: Status) -> None:
    if status.state == "refused":
        raise CrewError(f"{status.name} was refused: {status.refusals[-1].reason}", status.refusals[-1].fix)


def check_message(text: str) -> None:
    if not text.strip() or "\0" in text:
        raise CrewError("The task or message is empty, or holds a NUL.", "Say in plain text what the worker should do.")
    if len(text) > LONGEST_MESSAGE:
        raise CrewError(f"The text is longer than {LONGEST_MESSAGE:,} characters.", "Put it in a file, and name that.")
