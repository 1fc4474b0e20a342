"""The keeper: one process for each worker. It launches it, records it, takes requests for it and ends with it."""

import asyncio
import signal
import time
from collections.abc import Callable

from msgspec import structs

from confine import files
from confine.agents.base import Engine
from confine.agents.command.protocol import CommandEngine
from confine.keeper import control, launch
from confine.keeper.control import Reply, Request
from confine.keeper.limits import Limits
from confine.keeper.plan import Plan, preview
from confine.keeper.recorder import Recorder
from confine.keeper.run import Run
from confine.model import events
from confine.model.errors import CrewError, Refused
from confine.model.events import Ended, Event
from confine.model.text import one_line
from confine.policy.places import Places
from confine.policy.session import new_session_id
from confine.store.records import Record, Store
from confine.watch.audit import TranscriptAudit

_TICK = 0.5
_IDLE_TICK = 2.0
_NOT_SAVED = "The transcript is not being saved, so this conversation can't be resumed."


class Keeper:
    """Whoever makes one holds the worker's lock. `on_ready` is called when the worker runs, waits or is refused."""

    def __init__(self, places: Places, record: Record, on_ready: Callable[[], None] = lambda: None) -> None:
        self._places = places
        self._record = record
        self._on_ready = on_ready
        self._spec = record.spec()
        self._run: Run | None = None
        self._plan: Plan | None = None
        self._ending: Ended | None = None
        """Set once the keeper has decided how this ends."""
        self._restart = False
        self._transcript: TranscriptAudit | None = None

    async def keep(self) -> None:
        status = self._record.stored_status()
        assert status is not None
        self._status = status
        self._recorder = Recorder(self._record, status, self._places, self._disk_failed)
        self._limits = Limits(Store(self._places), self._spec, status)
        self._handle_signals()
        watching = asyncio.create_task(self._watch())
        try:
            await control.serve(self._record.socket, self._obey)
            ending = await self._live()
        except Refused as error:
            refusal = events.Refusal(self._spec.name, time.time(), error.code, error.reason, error.fix, error.path)
            ending = Ended("refused", error.reason, refusal=refusal)
        except (CrewError, OSError) as error:
            ending = Ended("failed", CrewError.of(error).with_fix)
        watching.cancel()
        self._ending = ending
        files.remove(self._record.socket)
        self._recorder.close(structs.replace(ending, time=time.time()))

    async def _live(self) -> Ended:
        await self._wait_for_turn()
        code, self._restart = None, True
        while self._restart and not self._ending:
            self._restart = False
            code = await self._launch()
        ending = self._ending or self._exited(code)
        if ending.state == "done" and self._spec.check:
            self._ending = None
            await self._check(self._spec.check)
        return self._ending or ending

    async def _check(self, command: str) -> None:
        from confine.keeper.check import Check

        assert self._plan is not None
        self._run, self._status.check = None, "running"
        self._recorder.enter("working", "running the hidden check")
        async with Check(self._places, self._record, self._plan, command) as check:
            if not self._ending:
                self._run = check.start(self._recorder)
                verdict = await check.verdict(self._run)
                if not self._ending:
                    self._recorder.record(verdict)

    async def _wait_for_turn(self) -> None:
        checked = False
        while not self._ending and (reason := self._limits.waiting_for()):
            if not checked:  # a refusal should not have to wait its turn
                preview(self._places, self._spec)
                checked = True
            if (self._status.state, self._status.activity) != ("queued", reason):
                self._recorder.enter("queued", reason)
                self._on_ready()
            await asyncio.sleep(_TICK / 2)

    async def _launch(self) -> int | None:
        if used_up := self._limits.exceeded():
            raise CrewError(used_up, "Resume it with a higher --max-cost or --max-time, or raise the crew's.")
        self._recorder.enter("starting")
        resumed, prompt = self._spec.launched, self._spec.next_prompt
        self._spec, self._plan, self._run = launch.start(
            self._places, self._record, self._spec, self._recorder, self._limits.budget(), self._make_engine
        )
        self._recorder.record(events.Launched(self._status.session_id, self._status.profile, resumed))
        attending = asyncio.create_task(self._run.attend(prompt, self._emit))
        if (engine := self._run.engine) and engine.converses:
            greeted = asyncio.create_task(engine.ready())
            await asyncio.wait([attending, greeted], return_when=asyncio.FIRST_COMPLETED)
            greeted.cancel()
        else:
            self._recorder.enter("working")
        if not attending.done():
            self._on_ready()
        code = await attending
        self._check_saved(running=False)
        return code

    def _make_engine(self, plan: Plan) -> Engine | None:
        if self._spec.argv:
            return None
        if self._spec.engine == "acp":
            from confine.agents.acp.protocol import AcpEngine

            asks = self._spec.permission_mode not in (None, "bypassPermissions")
            return AcpEngine(
                self._emit, plan.folder, asks=asks, session_id=self._status.session_id, on_session=self._note_session
            )
        if self._spec.engine == "claude" and plan.session:
            from confine.agents.claude.protocol import ClaudeEngine

            self._transcript = TranscriptAudit(plan.session)
            return ClaudeEngine(self._emit, plan.session.id)
        return CommandEngine(self._emit)

    def _note_session(self, session_id: str) -> None:
        self._status.session_id = session_id

    def _exited(self, code: int | None) -> Ended:
        assert self._run is not None
        converses = self._run.engine is not None and self._run.engine.converses
        if code == 0 and (not converses or self._status.state == "idle"):
            return Ended("done", exit_code=0)
        words = self._run.last_words.strip().rpartition("\n")[2] or self._status.detail
        return Ended("failed", f"Exited with code {code}" + (f": {one_line(words, 300)}" if words else "."), code)

    def _end(self, ending: Ended) -> None:
        if self._ending is None:
            self._ending = ending
            if self._run:
                self._run.stop()

    def _emit(self, event: Event) -> None:
        if isinstance(event, events.TurnStarted) and (self._ending or self._restart):
            return
        self._recorder.record(event)
        if isinstance(event, events.Prompt) and self._transcript:
            self._transcript.turn_began()
        elif isinstance(event, events.TurnEnded) and self._run and not self._restart:
            self._turn_ended(event, self._run)

    def _turn_ended(self, turn: events.TurnEnded, run: Run) -> None:
        if self._transcript and turn.result:
            self._transcript.turn_succeeded()
        run.audit(thorough=True)
        if used_up := self._limits.exceeded():
            self._end(Ended("killed", used_up))
        elif turn.fatal or (turn.error and self._spec.ends_when_idle):
            self._end(Ended("failed", turn.error))
        elif self._spec.ends_when_idle:
            self._end(Ended("done"))
        elif not self._ending:
            self._recorder.enter("idle")

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_IDLE_TICK if self._status.state == "idle" else _TICK)
            if self._run is None or self._ending:
                continue
            if fault := self._run.sandbox.fault():
                self._end(Ended("failed", f"Stopped, because {fault}."))
            elif self._status.state == "working" and (used_up := self._limits.exceeded()):
                self._end(Ended("killed", used_up))
            else:
                self._run.audit(thorough=False)
                self._check_saved(running=True)
            if self._status.monitor_problems != self._run.sandbox.monitor_problems:
                self._status.monitor_problems = list(self._run.sandbox.monitor_problems)
                self._recorder.save()

    def _check_saved(self, *, running: bool) -> None:
        if (audit := self._transcript) and audit.went_unsaved(running=running):
            self._recorder.noticed(audit.session.transcript, "a turn finished and its transcript did not grow")
            self._recorder.record(events.Notice(_NOT_SAVED, "error"))
            self._status.detail = _NOT_SAVED

    def _disk_failed(self, error: OSError) -> None:
        """A worker whose attempts can't be recorded does not go on."""
        self._end(Ended("failed", f"Stopped, because its record can't be written: {error.strerror}. Free some space."))

    def _handle_signals(self) -> None:
        def received(number: int) -> None:
            if self._spec.argv and self._run:  # in the foreground, signals are meant for the command
                self._run.sandbox.signal(number)
            elif number in (signal.SIGTERM, signal.SIGINT):
                self._end(Ended("killed", "Its keeper was told to stop."))

        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGWINCH):
            asyncio.get_running_loop().add_signal_handler(number, received, number)

    def _obey(self, request: Request) -> Reply:
        if request.action == "kill":
            self._end(Ended("killed"))
            return Reply()
        if self._status.state == "queued" or self._status.check == "running":
            raise CrewError(f"{self._spec.name} is {self._status.activity}.", "Try again after that.")
        if self._ending or self._restart or self._run is None or self._status.state == "starting":
            return Reply(ending=True)
        self._run.audit(thorough=request.action == "audit")  # an idle worker's guards may be out of date
        engine = self._run.engine or CommandEngine(self._emit)
        if request.action == "audit":
            return Reply()
        if request.action == "interrupt":
            engine.interrupt()
        elif request.action == "send":
            self._send(engine, request.text)
        elif request.answer and any(ask.id == request.ask_id for ask in self._status.asks):
            engine.answer(request.ask_id, request.answer)
            outcome = ("; ".join(request.answer.texts) or "allowed") if request.answer.allow else "denied"
            self._recorder.record(events.Answered(request.ask_id, outcome))
        else:
            raise CrewError("That request is no longer waiting.", f"Run: crew show {self._spec.name}")
        return Reply()

    def _send(self, engine: Engine, text: str) -> None:
        from confine.agents.claude.protocol import starts_afresh

        if not (self._run and self._spec.engine == "claude" and engine.converses and starts_afresh(text)):
            engine.send(text)
            return
        self._spec = structs.replace(self._spec, session_id=new_session_id())
        self._recorder.record(events.Notice("Starting a new conversation. The earlier one stays saved."))
        self._restart, self._status.asks = True, []
        self._recorder.enter("starting")
        self._run.stop()
