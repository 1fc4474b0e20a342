"""One confined process from start to end: its sandbox, its pipes, its way out to the network, and its audits."""

import asyncio
import signal
from collections.abc import Coroutine
from typing import Any

from confine import sandbox
from confine.agents.base import Emit, Engine
from confine.agents.streams import copy_output
from confine.keeper import prepare
from confine.keeper.pipes import Pipes
from confine.keeper.plan import Plan
from confine.keeper.recorder import Recorder
from confine.model import events
from confine.policy.places import Places
from confine.sandbox.base import Launch
from confine.store.records import Record
from confine.watch.audit import GuardAudit, ProjectsAudit
from confine.watch.routine import Routine

_GRACE = 2.0


class Run:
    """The one way to start anything. Construction raises Refused, with nothing running, unless the self-test passes."""

    def __init__(self, places: Places, record: Record, plan: Plan, recorder: Recorder, engine: Engine | None) -> None:
        """With no engine, the process gets the keeper's own stdio."""
        self.engine = engine
        self.last_words = ""
        """The end of its stderr."""
        self._places = places
        self._recorder = recorder
        self._tasks: list[asyncio.Task[Any]] = []
        self._guards = GuardAudit(plan.profile)

        prepare.make_private_places(places, plan.profile, plan.folder, plan.needs.private, plan.needs.agent)
        made = prepare.make_session_folders(places, plan.session) if plan.session else []
        self._projects = ProjectsAudit(places, plan.session) if plan.session else None
        recorder.ledger.watch(plan.profile, Routine(places, plan.session))
        self._pipes = Pipes() if engine else None
        launch = Launch(
            places=places,
            profile=plan.profile,
            command=plan.command,
            env=plan.env,
            folder=plan.folder,
            private=record.private,
            canary=record.spec_path,
            stdio=self._pipes.theirs if self._pipes else (0, 1, 2),
            speaks_protocol=bool(engine and engine.converses),
        )
        self.sandbox = sandbox.back_end()(launch, recorder.denied)
        try:
            self.sandbox.start()
        except BaseException:
            prepare.take_back(made)
            if self._pipes:
                self._pipes.close_ours()
            raise
        finally:
            if self._pipes:
                self._pipes.close_theirs()

    async def attend(self, prompt: str | None, emit: Emit) -> int:
        """Talk to the process until it and everything it started has ended. Returns its exit code."""
        if (allowed := self.sandbox.launch.profile.hosts) is not None:
            from confine.sandbox.proxy import Proxy

            self._spawn(Proxy(allowed, self._places.env, self._recorder.denied).serve(self.sandbox.listeners))
        exited = self._spawn(asyncio.to_thread(self.sandbox.process.wait))
        readers = await self._connect(self.engine, prompt, emit) if self.engine else []
        try:
            await asyncio.wait([exited, *readers[:1]], return_when=asyncio.FIRST_COMPLETED)
            if readers and readers[0].done():
                readers[0].result()  # an engine that refused its agent ends the run here
            code: int = await exited
            self.sandbox.close()
            await asyncio.wait([exited, *readers], timeout=10)
        finally:
            self.sandbox.close()
            for task in self._tasks:
                task.cancel()
        self.audit(thorough=True, running=False)
        return 128 - code if code < 0 else code

    def stop(self) -> None:
        """Ask first, so that the agent can save its transcript, then end whatever is left."""
        self.sandbox.signal(signal.SIGTERM)
        self._spawn(self._close_later())

    def audit(self, *, thorough: bool, running: bool = True) -> None:
        findings = list(self._guards.findings(self.sandbox.restore_guard if running else lambda _: True))
        if thorough and self._projects:
            findings += self._projects.findings()
        for path, reason in findings:
            self._recorder.noticed(path, reason)

    async def _close_later(self) -> None:
        await asyncio.sleep(_GRACE)
        self.sandbox.close()

    async def _connect(self, engine: Engine, prompt: str | None, emit: Emit) -> list[asyncio.Task[Any]]:
        def on_stderr(event: events.Event) -> None:
            assert isinstance(event, events.Output)
            self.last_words = (self.last_words + event.text)[-2000:]
            emit(event)

        assert self._pipes is not None
        stdin, stdout, stderr = await self._pipes.connect()
        self._spawn(_close_when_cancelled(stdin))
        return [
            self._spawn(engine.run(stdout, stdin, prompt)),
            self._spawn(copy_output(stderr, on_stderr, stderr=True)),
        ]

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        self._tasks.append(task := asyncio.create_task(work))
        return task


async def _close_when_cancelled(writer: asyncio.StreamWriter) -> None:
    try:
        await asyncio.Event().wait()
    finally:
        writer.close()
