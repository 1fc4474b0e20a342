"""Commands workers on this machine. It holds no state, so the dashboard, the CLI and the MCP server can come and go.

Whoever holds a worker's lock takes a command through its life cycle: its keeper or its crew's queue if it has one, and
otherwise this client. So commands that arrive together take turns.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from msgspec import structs

from confine import files
from confine.agents import registry
from confine.host import serving, spending, starting, unfinished
from confine.host.actions import actions_for
from confine.host.claims import claim, name_taken, never_ran
from confine.host.starting import check_message
from confine.host.work_states import add_work
from confine.keeper import control, liveness
from confine.keeper.control import Request, Response
from confine.keeper.lifecycle.phase import Broke, Command, Dispatch, Start
from confine.keeper.lifecycle.step import step
from confine.keeper.lifecycle.stored import Lifecycle, ending_for
from confine.launch import checkout, hidden_checks
from confine.launch.checkout import workspace_of
from confine.model.errors import CrewError, Refused
from confine.model.events import Answer
from confine.model.spec import Spec
from confine.model.status import Status
from confine.policy.conversations import new_session_id
from confine.policy.given.environment import WORKER_MARK
from confine.policy.places import Places
from confine.sandbox import select
from confine.store.outcome import recover_outcome
from confine.store.records import Record, Store, check_name

_PATIENCE = 60.0
_POLL = 0.02


class Client:
    def __init__(self, places: Places) -> None:
        self.places = places
        self.store = Store(places)

    # Looking

    def status(self, name: str) -> Status:
        record = self.store.find(name)
        status = self.look(name)
        if status is None:
            raise CrewError(f"{name} has just been removed.", "Run: crew list")
        status.outcome = recover_outcome(record, status)
        add_work(self.store, [status])
        return status

    def statuses(self) -> list[Status]:
        """Every worker, oldest first."""
        statuses = list(map(self._with_actions, liveness.statuses(self.store)))
        add_work(self.store, statuses)
        return statuses

    def look(self, name: str) -> Status | None:
        """Like `status`, and cheap enough to call for every worker. None if there is no such worker."""
        status = liveness.status_of(self.store.record(name))
        add_work(self.store, [status] if status else [], refresh=False)
        return status and self._with_actions(status)

    def wait(
        self, name: str, timeout: float | None, until: Callable[[Status], bool] = lambda status: not status.is_busy
    ) -> Status:
        started = time.monotonic()
        while True:
            status, waited = self.status(name), time.monotonic() - started
            if until(status):
                return status
            if timeout is not None and waited > timeout:
                raise CrewError(f"{name} is still {status.state} after {timeout:g} s.", f"Run: crew show {name}")
            time.sleep(_POLL if waited < 5 else 0.2)

    def check_name_is_free(self, name: str) -> None:
        """For a form. An empty name is free, since crew then chooses one."""
        if name:
            check_name(name)
            status = self.look(name)
            if status and not never_ran(self.store.record(name), status):
                raise name_taken(name)

    def check_not_a_worker(self) -> None:
        if WORKER_MARK in self.places.env:
            raise CrewError("A worker can't start workers.", "Ask the lead to start it.")

    # Starting

    def start(self, spec: Spec, *, again: bool = False) -> Status:
        """Returns once the worker runs, is queued or has ended. `again` also takes over one that was lost unstarted."""
        with self._claim(spec, again=again) as (life, lock):
            news = self._apply(life, lock, Start())
        return self._await_keeper(life.record, news)

    def add(self, spec: Spec) -> Status:
        """Put a worker on record without starting it. `resume` starts it."""
        with self._claim(spec) as (life, _):
            files.save(life.record.status_path, life.status)
        return self.status(life.record.name)

    def run_in_foreground(self, spec: Spec) -> Status:
        """Be the keeper of `spec.argv`, which gets this process's stdio."""
        with self._claim(spec) as (life, _):
            life.apply(Start())
            try:
                select.check_os()
            except Refused as error:
                life.apply(Broke(ending_for(life.record.name, error)))
            else:
                _keep_here(self.places, life.record)
        return self.status(life.record.name)

    def resume(self, name: str, message: str | None = None, **changes: Any) -> Status:
        """Start an ended worker again, with `changes` to its spec. It gets whatever the model has not had yet."""
        self.check_not_a_worker()
        record = self.store.find(name)
        if message is not None:
            check_message(message)
        request = _sending(name, message) if message else None
        running = CrewError(f"{name} is already running.", f"Send it a message: crew send {name} TEXT")
        with self._at_rest(record, running) as lock:
            life = self._life(record)
            command = (request and request.command()) or Start()
            Response.to(step(life.phase, command)[1], 0).check()  # before anything is changed
            files.save(record.spec_path, structs.replace(record.spec(), **changes))
            if "profile" in changes:
                record.forget_allowed_hosts()
            news = self._apply(life, lock, command)
        return self._await_keeper(record, news)

    # Steering

    def send(self, name: str, text: str) -> Status:
        """A worker that has ended is resumed with the message. Once this returns, the message can't be lost."""
        self.check_not_a_worker()
        check_message(text)
        status = self.look(self.store.find(name).name)
        if status and status.is_live and status.branch:
            checkout.follow(self.places, self.store.find(name))
        self.request(_sending(name, text))
        return self.status(name)

    def interrupt(self, name: str) -> None:
        self.request(Request("interrupt", name))

    def answer(self, name: str, ask_id: str, answer: Answer) -> None:
        self.request(Request("answer", name, ask_id=ask_id, answer=answer))

    def audit(self, name: str) -> None:
        control.ask(self.store.find(name).socket, Request("audit", name))

    def kill(self, name: str) -> Status:
        """Returns once every process of the run that it met is gone, even if another has begun. Deletes nothing."""
        status = self.status(name)
        if not status.is_live and status.state != "lost":
            return status
        run = self.request(Request("kill", name))
        return self.wait(name, _PATIENCE, lambda status: not status.is_live or status.runs != run)

    def remove(self, name: str, *, force: bool = False) -> None:
        """Forget a worker and delete its checkout. Its transcripts and its start folder stay."""
        record = self.store.find(name)
        if force and self.status(name).is_live:
            self.kill(name)
        running = CrewError(f"{name} is still running or queued.", f"Kill it first: crew kill {name}")
        with self._at_rest(record, running):
            status = liveness.settle(record)
            spec = files.load(record.spec_path, Spec)
            if spec and spec.checkout and not force and not os.path.exists(unfinished.mark(record)):
                workspace_of(self.places, record).check_can_remove(spec.checkout)
            serving.clear_out(record, force=force)
            with suppress(OSError):  # a removal is how a full disk gets room
                spending.keep(self.places, status)
            if spec.wants_checkout if spec else force:
                unfinished.begin_removal(self.places, record)
                workspace_of(self.places, record).remove(spec.checkout if spec else None)
            self.store.release_sessions(name)
            parcel = spec and record.parcel(spec)
            if parcel:
                files.remove(parcel)
            # The status goes before the spec, so that a removal that is cut off leaves a worker or nothing.
            for path in (record.private, record.status_path, unfinished.mark(record), record.spec_path, record.folder):
                files.remove(path)
            files.remove(unfinished.pointer(self.places, record))

    def finish_interrupted(self) -> None:
        """Finish any merge or removal that was cut off."""
        if WORKER_MARK not in self.places.env:
            unfinished.finish_all(self.places, self.remove)

    def request(self, request: Request) -> int:
        """Returns the number of the run that took it. A keeper that is starting or leaving is waited for."""
        record, deadline = self.store.find(request.name), time.monotonic() + _PATIENCE
        while time.monotonic() < deadline:
            lock = self.store.find(request.name).lock(patience=0)
            if lock is not None:
                return self._obey_here(record, lock, request)
            response = control.ask(record.socket, request)
            if response:
                return response.run
            time.sleep(_POLL)
        raise CrewError(f"{request.name} is busy starting or ending.", "Try again in a moment.")

    def _obey_here(self, record: Record, lock: int, request: Request) -> int:
        command = request.command()
        assert command is not None
        try:
            life = self._life(record)
            run = life.phase.runs
            news = self._apply(life, lock, command)
        finally:
            os.close(lock)
        self._await_keeper(record, news)
        return run

    def _with_actions(self, status: Status) -> Status:
        serving.add_serving(self.store.record(status.name), status)
        converses = registry.converses(status.engine, foreground=status.foreground)
        attaches = registry.attaches(status.engine, foreground=status.foreground)
        status.actions = actions_for(status, converses=converses, attaches=attaches)
        return status

    def _life(self, record: Record) -> Lifecycle:
        """With the lock held."""
        status = liveness.settle(record)
        if status is None:
            raise CrewError(f"{record.name} has just been removed.", "Run: crew list")
        return Lifecycle(record, status, record.spec())

    def _apply(self, life: Lifecycle, lock: int, command: Command) -> int | None:
        """Returns the pipe of the keeper that this started, if any."""
        effects = life.apply(command)
        Response.to(effects, 0).check()
        if Dispatch() not in effects:
            return None
        from confine.keeper.dispatch import dispatch  # subprocess and hashlib, which a listing does without

        return dispatch(self.places, life, lock)

    def _await_keeper(self, record: Record, news: int | None) -> Status:
        if news is not None:
            with open(news, "rb") as pipe:
                if not pipe.read():
                    fix = f"Resume it. If that fails too, see {record.log}"
                    raise CrewError(f"The keeper of {record.name} ended while starting.", fix)
        return self.status(record.name)

    def _claim(self, spec: Spec, *, again: bool = False) -> AbstractContextManager[tuple[Lifecycle, int]]:
        self.check_not_a_worker()
        if not spec.argv:
            check_message(spec.task)
        starting.check_numbers(spec)
        starting.check_is_for_here(self.places, spec)
        spec = starting.with_warnings(self.places, starting.waiting_for_sources(self.store, spec))
        spec = hidden_checks.with_check_files(self.places, spec)
        hidden_checks.check_none_can_read(self.places, spec.check_files.hidden if spec.check_files else ())
        return claim(self.store, spec, again=again)

    @contextmanager
    def _at_rest(self, record: Record, otherwise: CrewError) -> Iterator[int]:
        """Hold the lock of a worker that is not live. Another command that has it for now is waited for."""
        deadline = time.monotonic() + _PATIENCE
        lock = record.lock()
        while lock is None:
            if self.status(record.name).is_live or time.monotonic() > deadline:
                raise otherwise
            lock = record.lock()
        try:
            yield lock
        finally:
            os.close(lock)


def _sending(name: str, text: str) -> Request:
    return Request("send", name, text, new_session_id())


def _keep_here(places: Places, record: Record) -> None:
    import asyncio

    from confine.keeper.keeper import Keeper

    async def keep() -> None:
        await Keeper(places, record).keep()

    asyncio.run(keep())
