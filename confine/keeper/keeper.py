"""The keeper: one process for each running worker. It tells the life cycle what happens, and does what that says."""

import asyncio
import os
import signal
import time
import traceback
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from confine.agents.base import Follower
from confine.agents.protocol import (
    Background,
    Conversation,
    Greeted,
    Heard,
    Permitted,
    Protocol,
    Returned,
    Signal,
    Spent,
)
from confine.keeper import control, dispatch, liveness, pinned_code
from confine.keeper.control import Request, Response
from confine.keeper.lifecycle import phase
from confine.keeper.lifecycle.phase import Effect, Input
from confine.keeper.lifecycle.stored import Lifecycle, ending_for
from confine.keeper.monitor import TICK, Monitor
from confine.keeper.recorder import Recorder
from confine.keeper.supervisor import Supervisor
from confine.keeper.turns import Turns
from confine.launch import checkout
from confine.launch.check import feedback
from confine.launch.launcher import Launcher, Prepared
from confine.launch.resources import MeteredRun
from confine.model import events
from confine.model.errors import CrewError
from confine.model.events import Ended, Event, Message
from confine.model.text import telling_line
from confine.policy.conversations import new_session_id
from confine.store import images
from confine.store.records import Record

T = TypeVar("T")
_LONGEST_SETUP = 60 * 60
_HOLDS_CALLER = 10.0
"""How long `crew start` waits for an agent's greeting. After that it returns, and the worker goes on starting."""


def keep(
    record: Record, on_ready: Callable[[], None] = lambda: None, on_end: Callable[[], None] = lambda: None
) -> None:
    """Be the keeper of a worker that has been started, and whose lock this process holds.

    `on_ready` is called once the worker runs, and `on_end` before Python would wait for the keeper's threads.
    """

    async def main() -> None:
        await _Keeper(record, on_ready).keep()
        on_end()

    pinned_code.move_in(record.places)
    liveness.migrate_if_due(record)  # the queue of an earlier release may have handed it over
    asyncio.run(main())


class _Keeper:
    def __init__(self, record: Record, on_ready: Callable[[], None]) -> None:
        self._record = record
        self._on_ready = on_ready
        self._tasks = Supervisor()
        status = record.stored_status()
        assert status is not None
        self._recorder = Recorder(record, status, self._disk_failed)
        self._life = Lifecycle(record, status, record.spec(), self._recorder)
        self._monitor = Monitor(self._life, self._recorder, self._tasks, self._apply)
        self._turns = Turns(self._life, self._recorder, self._tasks, self._apply)
        self._launcher = Launcher(record, self._recorder.denied)
        self._terminal: control.Terminal | None = None

    async def keep(self) -> None:
        failure = await self._tasks.run(self._begin)
        with suppress(OSError):
            await self._tasks.blocking(self._launcher.clear_away)
        if failure:
            self._life.apply(phase.Broke(self._ending_for(failure)))
        self._recorder.close()
        if self._life.status.state == "done":
            self._revive_dependents()

    def _revive_dependents(self) -> None:
        status = self._life.status
        if not status.unfinished and status.check != "failed" and not status.foreground:
            with suppress(CrewError, OSError):  # `crew up` and `crew resume` say what is wrong
                dispatch.revive_after(self._record.places, status.name)

    def _begin(self) -> None:
        self._handle_signals()
        self._tasks.spawn(_serve(self._record.socket, self._tasks, self._obey))
        self._tasks.spawn(self._monitor.follow_branches())
        self._apply(phase.KeeperBegan())

    def _ending_for(self, failure: BaseException) -> Ended:
        if isinstance(failure, CrewError | OSError):
            return ending_for(self._record.name, failure)
        traceback.print_exception(failure)
        return Ended(
            "failed", f"Stopped, because its keeper failed ({failure!r}). Report this, with {self._record.log}"
        )

    # What the life cycle says

    def _apply(self, given: Input) -> list[Effect]:
        effects = self._life.apply(given)
        for effect in effects:
            self._carry_out(effect)
        return effects

    def _carry_out(self, effect: Effect) -> None:
        run, prepared = self._run, self._launcher.latest
        conversation = prepared.protocol if prepared and isinstance(prepared.protocol, Conversation) else None
        match effect:
            case phase.Launch(check):
                self._tasks.spawn(self._confine(check=check))
            case phase.Release() if prepared:
                self._tasks.spawn(self._attend(prepared))
            case phase.Discard() if run:
                run.discard()
            case phase.StopProcess() if run:
                self._tasks.spawn(run.stop())
            case phase.Deliver(message) if conversation:
                self._monitor.mark_checkout()
                self._turns.begin(message.text)
                message = self._turns.with_news(message)
                self._hear(events.Prompt(message.text))
                self._recorder.record(events.TurnStarted())
                self._turns.then(partial(conversation.send, message))
            case phase.Interrupt() if conversation:
                self._turns.then(conversation.interrupt)
            case phase.Reply(ask_id, answer) if conversation:
                conversation.answer(ask_id, answer)
                self._hear(events.Answered(ask_id, str(answer)))
            case phase.SetCaps():
                self._monitor.limits.reload()
            case phase.Finish():
                self._tasks.finish()

    @property
    def _run(self) -> MeteredRun | None:
        return self._launcher.latest.run if self._launcher.latest else None

    async def _confine(self, *, check: bool) -> None:
        used_up = None if check else self._monitor.limits.exceeded()
        if used_up:
            raise CrewError(used_up, "Resume it with a higher cap, or raise the crew's in its file.")
        worker = partial(self._prepare_worker, self._life.phase, self._monitor.limits.budget())
        checks = partial(self._launcher.prepare_checks, self._life.phase.recheck)
        prepared = await self._tasks.blocking(checks if check else worker)
        self._recorder.watch(prepared.run.plan, self._record.spec(), prepared.run.sandbox)
        if prepared.purpose == "agent" and not self._life.phase.converses:
            self._turns.begin(self._record.spec().task)
            await self._turns.settled()
        self._apply(phase.Confined(prepared.purpose == "setup", prepared.purpose == "interface", prepared.briefing))

    def _prepare_worker(self, now: phase.Phase, budget: float | None) -> Prepared:
        """On the thread that launches. A person who asked for the agent's interface may have left since."""
        self._terminal = control.collect_terminal(self._record) if now.attached else None
        if self._terminal is None:
            return self._launcher.prepare_worker(budget, self._hear, self._life.status.session_id, now.inbox)
        try:
            return self._launcher.prepare_interface(self._terminal.handle, self._terminal.variables)
        finally:
            os.close(self._terminal.handle)

    async def _attend(self, prepared: Prepared) -> None:
        if prepared.protocol:
            await self._attend_agent(prepared.run, prepared.protocol)
        elif prepared.follower and self._terminal:
            await self._attend_interface(prepared.run, self._terminal, prepared.follower)
        elif prepared.purpose == "setup":
            await self._attend_setup(prepared.run)
        else:
            await self._attend_check(prepared.run)

    async def _attend_setup(self, run: MeteredRun) -> None:
        self._recorder.record(events.Notice(f"Running the set-up line: {run.plan.command[-1]}"))
        self._launcher.release()
        asyncio.get_running_loop().call_later(_HOLDS_CALLER, self._on_ready)
        attending = asyncio.wait_for(run.attend_printing(self._recorder.record), _LONGEST_SETUP)
        try:
            code = await self._watched(run, attending)
        except TimeoutError:
            raise CrewError("The set-up line did not end within an hour.", "Mend it, then resume.") from None
        succeeded = code == 0 and self._life.phase.stage == "running"
        await self._exited(run, code, is_set_up=succeeded, said=telling_line(self._recorder.last_output))

    async def _attend_agent(self, run: MeteredRun, protocol: Protocol) -> None:
        resumed = self._record.spec().launched
        protocol.blocks, protocol.may_go_on = self._recorder.take_blocks, self._monitor.hold_caps
        protocol.images_in = partial(images.marked_in, self._record)
        self._monitor.mark_checkout()
        self._launcher.release()
        self._recorder.launched(run.plan, resumed=resumed)
        asyncio.get_running_loop().call_later(_HOLDS_CALLER if self._life.phase.terms.converses else 0, self._on_ready)
        await self._exited(run, await self._watched(run, run.attend(protocol, self._hear)))

    async def _attend_interface(self, run: MeteredRun, pty: control.Terminal, follower: Follower) -> None:
        async def follow() -> None:
            while not pty.has_hung_up:
                for news in follower.news(running=True):
                    self._hear(news)
                await asyncio.sleep(TICK)
            await run.stop()

        self._monitor.mark_checkout()
        self._launcher.release()
        self._recorder.attached(run.plan)
        self._on_ready()
        code = await self._watched(run, run.attend_printing(self._hear), follow())
        for news in follower.news(running=False):
            self._hear(news)
        pty.close()
        self._recorder.record(events.Notice("The terminal was closed, and crew has the worker again."))
        await self._exited(run, code)

    async def _attend_check(self, run: MeteredRun) -> None:
        """Each check has a sandbox of its own, so that the open one can't print the hidden one's files."""
        checks = self._launcher.checks
        self._on_ready()
        while self._life.phase.stage == "running":
            self._launcher.release()
            await self._watched(run, checks.attend(run, self._recorder.note_progress))
            if checks.result or self._life.phase.stage != "running":
                break
            run = (await self._tasks.blocking(self._launcher.prepare_next_check)).run
            self._recorder.watch(run.plan, self._record.spec(), run.sandbox)
        else:
            run.discard()
        await self._tasks.blocking(checks.throw_away)
        failure = None
        if checks.result and self._life.phase.stage == "running":
            self._recorder.checked(checks.result, checks.output)
            if checks.result.failed:
                failure = Message(new_session_id(), feedback(self._record.spec(), checks.result, checks.output))
        self._apply(phase.Judged(failure))

    async def _watched(self, run: MeteredRun, work: Coroutine[Any, Any, T], *more: Coroutine[Any, Any, None]) -> T:
        with self._tasks.meanwhile(self._monitor.watch(run), self._monitor.watch_ports(run), *more):
            return await work

    async def _exited(self, run: MeteredRun, code: int, *, is_set_up: bool = False, said: str = "") -> None:
        self._monitor.audit(run, thorough=True, running=False)
        if is_set_up:
            checkout.note_set_up(self._record)
        else:
            self._turns.end("cut_off" if self._life.phase.converses else "errored" if code else "succeeded")
            await self._monitor.settle_checkout()
            await self._turns.settled()
        fault = run.sandbox.fault()
        if fault:
            self._apply(phase.Stop(Ended("failed", f"Stopped, because {fault}.")))
        elif run.overrun:
            self._apply(phase.Stop(Ended("killed", f"Stopped, because {run.overrun}.")))
        self._apply(phase.Exited(code, said or run.last_words))

    # What happens

    def _hear(self, news: Event | Signal) -> None:
        match news:
            case Greeted(session_id, remembered):
                self._life.status.session_id = session_id
                self._apply(phase.Ready(remembered, new_session_id()))
                self._on_ready()
            case Heard(ids):
                self._turns.heard(ids)
                self._apply(news)
            case Returned() | Background():
                self._apply(news)
            case Spent():
                self._recorder.spent(news)
            case Permitted():
                self._life.remember(news)
            case _:
                self._hear_event(news)

    def _hear_event(self, event: Event) -> None:
        run = self._run
        assert run is not None
        self._recorder.record(event)
        if self._terminal is None:  # a follower reads the saved conversation, which is what the audit checks
            run.audit.saw(event)
        if isinstance(event, events.TurnStarted):
            self._turns.begin()
        elif isinstance(event, events.Prompt) and self._terminal:
            self._turns.begin(event.text)
        if isinstance(event, events.TurnEnded):
            self._turns.end("errored" if event.error else "interrupted" if event.interrupted else "succeeded")
            self._monitor.audit(run, thorough=True)
            self._monitor.mark_checkout()
            self._tasks.spawn(self._monitor.settle_checkout())
            self._apply(phase.TurnOver(event, self._monitor.limits.after(event), time.time()))
            self._turns.go_on()
            if self._life.status.state == "idle" and not self._life.phase.terms.ends_when_idle:
                self._tasks.spawn(self._tasks.blocking(self._revive_dependents))
        elif isinstance(event, events.TurnStarted | events.Asked | events.Answered):
            self._apply(event)

    def _disk_failed(self, error: OSError) -> None:
        """A worker whose attempts can't be recorded does not go on. This is called in the middle of a step."""
        ending = Ended("failed", f"Stopped, because its record can't be written: {error.strerror}. Free some space.")
        asyncio.get_running_loop().call_soon(self._apply, phase.Stop(ending))

    def _handle_signals(self) -> None:
        def received(number: int) -> None:
            now, run = self._life.phase, self._run
            if now.terms.foreground and run and now.stage == "running":  # they are meant for the command
                run.sandbox.signal(number)
            elif number in (signal.SIGTERM, signal.SIGINT):
                self._apply(phase.Kill("Its keeper was told to stop."))

        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGWINCH):
            asyncio.get_running_loop().add_signal_handler(number, received, number)

    def _obey(self, request: Request) -> Response:
        now, command = self._life.phase, request.command()
        run = self._run if now.stage == "running" else None
        if now.stage == "resting":
            return Response(ending=True)
        if request.action == "measure":
            return Response(use=run.use() if run else None)
        if run and request.action != "kill":
            self._monitor.audit(run, thorough=command is None)  # an idle worker's guards may be out of date
        return Response.to(self._apply(command) if command else [], now.runs)


async def _serve(path: str, tasks: Supervisor, obey: Callable[[Request], Response]) -> None:
    """Answers on the keeper's socket, until it is cancelled."""

    async def take(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError, ValueError):  # cut off, or too long
            line = await reader.readline()
            writer.write(control.respond(line, obey))
        writer.close()

    def on_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        tasks.spawn(take(reader, writer))

    server = await asyncio.start_unix_server(on_connection, sock=control.listen(path), limit=control.LONGEST_REQUEST)
    try:
        await asyncio.Event().wait()
    finally:
        server.close()
