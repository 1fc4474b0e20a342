"""What a keeper looks at again and again while its worker runs: faults, caps, audits, ports and the user's branches."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from confine.keeper.lifecycle import phase
from confine.keeper.lifecycle.stored import Lifecycle
from confine.keeper.limits import Limits
from confine.keeper.recorder import Recorder
from confine.keeper.supervisor import Supervisor
from confine.launch import checkout
from confine.launch.resources import MeteredRun
from confine.model.events import Ended
from confine.policy.conversations import new_session_id
from confine.store.records import Store
from confine.workspace import summary

TICK = 0.5
_IDLE_TICK = 2.0
_PORTS_EVERY = 2.0


class Monitor:
    def __init__(
        self, life: Lifecycle, recorder: Recorder, tasks: Supervisor, apply: Callable[[phase.Input], object]
    ) -> None:
        self._life = life
        self._recorder = recorder
        self._tasks = tasks
        self._apply = apply
        self._record = life.record
        spec = life.record.spec()
        self._has_checkout = spec.wants_checkout
        self.limits = Limits(Store(life.record.places), spec, life.status)

    async def watch(self, run: MeteredRun) -> None:
        """Until it is cancelled, or the run is told to stop."""
        status = self._life.status
        while True:
            await asyncio.sleep(_IDLE_TICK if status.state == "idle" and not status.background else TICK)
            if self._life.phase.stage != "running":
                return
            self._recorder.note_time()
            fault = run.sandbox.fault()
            if fault:
                self._apply(phase.Stop(Ended("failed", f"Stopped, because {fault}.")))
            elif not status.working_since or self.hold_caps():
                self.audit(run, thorough=False)
            self._recorder.note_monitors(run.sandbox.monitor_problems)
            if status.retry_at is not None and time.time() >= status.retry_at:  # by the clock, which outlasts a sleep
                self._apply(phase.Wake(new_session_id()))

    def hold_caps(self) -> bool:
        """Returns whether the worker may go on."""
        used_up = self.limits.exceeded()
        if used_up:
            self._apply(phase.Stop(Ended("killed", used_up, capped=True)))
        return not used_up

    def audit(self, run: MeteredRun, *, thorough: bool, running: bool = True) -> None:
        self._recorder.note_contacts(run.sandbox.gateway.contacts.take())
        for finding in run.findings(thorough=thorough, running=running):
            self._recorder.noticed(finding)
        if (reason := run.audit.reason_to_stop(running=running)) and running:
            self._apply(phase.Stop(Ended("killed", f"Stopped, because {reason}.")))

    async def watch_ports(self, run: MeteredRun) -> None:
        """An idle worker with no port is looked at once, and then left alone."""
        status, looked = self._life.status, None
        while True:
            await asyncio.sleep(_PORTS_EVERY)
            if status.finished is None or status.finished != looked or status.ports or status.background:
                looked = status.finished
                ports = await asyncio.to_thread(run.ports)
                self._recorder.note_ports(ports if self._life.phase.stage == "running" else {})

    async def follow_branches(self) -> None:
        """Only while the worker is at work. An idle one's checkout is updated by whoever sends it a message."""
        seen, status = "", self._life.status
        while self._has_checkout:
            await asyncio.sleep(_IDLE_TICK if status.state == "idle" else TICK)
            version = checkout.users_refs(self._record) if status.working_since else seen
            if version != seen:
                seen = version
                await self._tasks.blocking(partial(checkout.follow, self._record.places, self._record))

    def mark_checkout(self) -> None:
        if self._has_checkout:
            with suppress(OSError):
                summary.mark_stale(self._record.private)

    async def settle_checkout(self) -> None:
        if self._has_checkout:
            self.mark_checkout()
            for finding in await self._tasks.blocking(partial(checkout.settle, self._record.places, self._record)):
                self._recorder.noticed(finding)
