"""The keeper: one process for each running worker. It tells the life cycle what happens, and does what that says."""

import asyncio
import signal
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from confine.agents.command.protocol import Printing
from confine.agents.protocol import Background, Conversation, Greeted, Heard, Protocol, Returned, Signal
from confine.keeper import checkout, control, launch
from confine.keeper.check import Check
from confine.keeper.control import Request, Response
from confine.keeper.lifecycle import phase
from confine.keeper.lifecycle.phase import Effect, Input
from confine.keeper.lifecycle.stored import Lifecycle, ending_for
from confine.keeper.limits import Limits
from confine.keeper.recorder import Recorder
from confine.keeper.run import Run
from confine.keeper.supervisor import Supervisor
from confine.model import events
from confine.model.errors import CrewError
from confine.model.events import Ended, Event
from confine.policy.places import Places
from confine.policy.session import new_session_id
from confine.store.records import Record, Store
from confine.workspace import summary

_TICK = 0.5
_IDLE_TICK = 2.0
_LONGEST_SETUP = 60 * 60
_HOLDS_CALLER = 10.0
"""How long `crew start` waits for an agent's greeting. After that it returns, and the worker goes on starting."""


class Keeper:
    """Whoever makes one holds the lock of a worker that has been started. `on_ready` is called once that runs."""

    def __init__(self, places: Places, record: Record, on_ready: Callable[[], None] = lambda: None) -> None:
        self._places = places
        self._record = record
        self._on_ready = on_ready
        self._tasks = Supervisor()
        spec, status = record.spec(), record.stored_status()
        assert status is not None
        self._recorder = Recorder(record, status, places, self._disk_failed)
        self._life = Lifecycle(record, status, spec, self._recorder)
        self._limits = Limits(Store(places), spec, status)
        self._check = Check(places, record)
        self._run: Run | None = None
        """The latest sandbox. It is set on the launch thread, so that one is closed even if nobody waited for it."""
        self._protocol: Protocol | None = None
        self._has_checkout = spec.wants_checkout

    async def keep(self) -> None:
        failure = await self._tasks.run(self._begin)
        with suppress(OSError):
            await self._tasks.blocking(self._clear_away)
        if failure:
            self._life.apply(phase.Broke(self._ending_for(failure)))
        self._recorder.close()

    def _begin(self) -> None:
        self._handle_signals()
        self._tasks.spawn(self._serve())
        self._tasks.spawn(self._watch())
        if self._has_checkout:
            self._tasks.spawn(self._follow_branches())
        self._apply(phase.KeeperBegan())

    def _clear_away(self) -> None:
        if self._run:
            self._run.sandbox.close()
        self._check.throw_away()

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
        run = self._run
        conversation = self._protocol if isinstance(self._protocol, Conversation) else None
        match effect:
            case phase.Launch(check):
                self._tasks.spawn(self._confine(check=check))
            case phase.Release() if run and self._life.phase.setting_up:
                self._tasks.spawn(self._attend_setup(run))
            case phase.Release() if run:
                self._tasks.spawn(self._attend_worker(run) if run.plan.agent else self._attend_check(run))
            case phase.Discard() if run:
                run.discard()
            case phase.StopProcess() if run:
                self._tasks.spawn(run.stop())
            case phase.Deliver(message) if conversation:
                self._mark_checkout()
                self._hear(events.Prompt(message.text))
                self._recorder.record(events.TurnStarted())
                conversation.send(message)
            case phase.Interrupt() if conversation:
                conversation.interrupt()
            case phase.Reply(ask_id, answer) if conversation:
                conversation.answer(ask_id, answer)
                outcome = ("; ".join(answer.texts) or "allowed") if answer.allow else "denied"
                self._hear(events.Answered(ask_id, outcome))
            case phase.Finish():
                self._tasks.finish()

    async def _confine(self, *, check: bool) -> None:
        def worker(budget: float | None) -> None:
            plan = launch.plan_worker(self._places, self._record, budget)
            setup = checkout.setup_owed(self._record, self._record.spec())
            if setup:
                self._run = launch.confine_setup(self._places, self._record, plan, setup, self._recorder.denied)
                return
            assert plan.agent is not None
            self._protocol = plan.agent.protocol(self._hear, self._life.status.session_id, self._life.phase.inbox)
            self._run = launch.confine_worker(self._places, self._record, plan, self._recorder.denied)

        def its_check() -> None:
            assert self._run is not None
            self._run = self._check.confine(self._run.plan, self._recorder.denied)

        used_up = None if check else self._limits.exceeded()
        if used_up:
            raise CrewError(used_up, "Resume it with a higher --max-cost or --max-time, or raise the crew's.")
        await self._tasks.blocking(its_check if check else partial(worker, self._limits.budget()))
        assert self._run is not None
        self._recorder.watch(self._run.plan, self._record.spec(), self._run.sandbox)
        self._apply(phase.Confined(setup=not check and self._run.plan.agent is None))

    async def _attend_setup(self, run: Run) -> None:
        def record(news: Event | Signal) -> None:
            assert isinstance(news, events.Output)
            self._recorder.record(news)

        self._recorder.record(events.Notice(f"Running the set-up line: {run.plan.command[-1]}"))
        run.sandbox.release()
        asyncio.get_running_loop().call_later(_HOLDS_CALLER, self._on_ready)
        try:
            code = await asyncio.wait_for(run.attend(Printing(record), record), _LONGEST_SETUP)
        except TimeoutError:
            raise CrewError("The set-up line did not end within an hour.", "Mend it, then resume.") from None
        self._audit(run, thorough=True, running=False)
        if code == 0 and self._life.phase.stage == "running":
            checkout.note_set_up(self._record)
        else:
            await self._settle_checkout()
        self._apply(phase.Exited(code, run.last_words))

    async def _attend_worker(self, run: Run) -> None:
        protocol = self._protocol
        assert protocol is not None
        resumed = self._record.spec().launched
        protocol.blocks = self._recorder.take_blocks
        self._mark_checkout()
        launch.release_worker(self._record, run)
        self._recorder.launched(run.plan, resumed=resumed)
        asyncio.get_running_loop().call_later(_HOLDS_CALLER if self._life.phase.terms.converses else 0, self._on_ready)
        code = await run.attend(protocol, self._hear)
        self._audit(run, thorough=True, running=False)
        await self._settle_checkout()
        self._apply(phase.Exited(code, run.last_words))

    async def _attend_check(self, run: Run) -> None:
        run.sandbox.release()
        verdict = await self._check.verdict(run)
        await self._tasks.blocking(self._check.throw_away)
        if self._life.phase.stage == "running":
            self._recorder.record(verdict)
        self._apply(verdict)

    # What happens

    def _hear(self, news: Event | Signal) -> None:
        assert self._run is not None
        if isinstance(news, Greeted):
            self._life.status.session_id = news.session_id
            self._apply(phase.Ready(news.remembered, new_session_id()))
            self._on_ready()
            return
        if isinstance(news, Heard | Returned | Background):
            self._apply(news)
            return
        self._recorder.record(news)
        self._run.audit.saw(news)
        if isinstance(news, events.TurnEnded):
            self._audit(self._run, thorough=True)
            self._mark_checkout()
            self._tasks.spawn(self._settle_checkout())
            self._apply(phase.TurnOver(news, self._limits.exceeded()))
        elif isinstance(news, events.TurnStarted | events.Asked | events.Answered):
            self._apply(news)

    async def _watch(self) -> None:
        status = self._life.status
        while True:
            await asyncio.sleep(_IDLE_TICK if status.state == "idle" and not status.background else _TICK)
            if self._run is None or self._life.phase.stage != "running":
                continue
            fault = self._run.sandbox.fault()
            used_up = self._limits.exceeded() if status.working_since else None
            if fault:
                self._apply(phase.Stop(Ended("failed", f"Stopped, because {fault}.")))
            elif used_up:
                self._apply(phase.Stop(Ended("killed", used_up)))
            else:
                self._audit(self._run, thorough=False)
            self._recorder.note_monitors(self._run.sandbox.monitor_problems)

    async def _follow_branches(self) -> None:
        """An idle worker's checkout is brought up to date by whoever sends it a message."""
        seen = ""
        while True:
            await asyncio.sleep(_IDLE_TICK if self._life.status.state == "idle" else _TICK)
            version = checkout.users_refs(self._record) if self._life.status.working_since else seen
            if version != seen:
                seen = version
                await self._tasks.blocking(partial(checkout.follow, self._places, self._record))

    def _mark_checkout(self) -> None:
        if self._has_checkout:
            with suppress(OSError):
                summary.mark_stale(self._record.private)

    async def _settle_checkout(self) -> None:
        if self._has_checkout:
            self._mark_checkout()
            for finding in await self._tasks.blocking(partial(checkout.settle, self._places, self._record)):
                self._recorder.noticed(finding)

    def _audit(self, run: Run, *, thorough: bool, running: bool = True) -> None:
        for finding in run.findings(thorough=thorough, running=running):
            self._recorder.noticed(finding)

    def _disk_failed(self, error: OSError) -> None:
        """A worker whose attempts can't be recorded does not go on. This is called in the middle of a step."""
        ending = Ended("failed", f"Stopped, because its record can't be written: {error.strerror}. Free some space.")
        asyncio.get_running_loop().call_soon(self._apply, phase.Stop(ending))

    def _handle_signals(self) -> None:
        def received(number: int) -> None:
            now = self._life.phase
            if now.terms.foreground and self._run and now.stage == "running":  # then they are meant for the command
                self._run.sandbox.signal(number)
            elif number in (signal.SIGTERM, signal.SIGINT):
                self._apply(phase.Kill("Its keeper was told to stop."))

        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGWINCH):
            asyncio.get_running_loop().add_signal_handler(number, received, number)

    async def _serve(self) -> None:
        async def take(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            with suppress(ConnectionError, ValueError):  # cut off, or too long
                line = await reader.readline()
                writer.write(control.respond(line, self._obey))
            writer.close()

        def on_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._tasks.spawn(take(reader, writer))

        listener = control.listen(self._record.socket)
        server = await asyncio.start_unix_server(on_connection, sock=listener, limit=control.LONGEST_REQUEST)
        try:
            await asyncio.Event().wait()
        finally:
            server.close()

    def _obey(self, request: Request) -> Response:
        now, command = self._life.phase, request.command()
        if now.stage == "resting":
            return Response(ending=True)
        if self._run and now.stage == "running" and request.action != "kill":
            self._audit(self._run, thorough=command is None)  # an idle worker's guards may be out of date
        return Response.to(self._apply(command) if command else [], now.runs)
