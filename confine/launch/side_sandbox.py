"""A second sandbox in a worker's folder, under its profile: for a person's shell, or the project's run line."""

import asyncio
import copy
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress

from msgspec import structs

from confine import files
from confine.agents.protocol import Emit, Signal
from confine.agents.streams import Printing
from confine.launch import checkout
from confine.launch.checkout import plan_setup
from confine.launch.plan import make_plan, plan_line
from confine.launch.run import Run
from confine.model import events
from confine.model.denial import Report
from confine.model.errors import CrewError
from confine.model.text import clip
from confine.policy.places import Places
from confine.sandbox import select
from confine.store import side_processes
from confine.store.records import Record

_TICK = 0.5


class Beside:
    """It has no sign-in and no conversation. Its private places are its own, since the worker's may be in use."""

    def __init__(self, record: Record, command: Sequence[str], env: Mapping[str, str]) -> None:
        """Raises Refused."""
        spec, places = record.spec(), record.places
        if not spec.launched and spec.checkout is None:
            raise CrewError(f"{record.name} has not run yet.", f"Run: crew show {record.name}")
        worker = make_plan(places, spec, signs_in=False)
        self._record = record
        self._own = copy.copy(record)
        self._own.private, self._lock = side_processes.take_place(record)
        select.sweep(places, self._own.private)
        plan = plan_line(
            places, record.name, "", worker.shape, structs.replace(worker.needs, private=self._own.private)
        )
        self.plan = structs.replace(plan, command=list(command), env={**plan.env, **env})

    def start(self, report: Report, *, foreground: bool = False, terminal: int | None = None) -> Run:
        run = Run(self._record.places, self._own, self.plan, report, foreground=foreground, terminal=terminal)
        try:
            run.sandbox.release()
        except CrewError:
            run.discard()
            raise
        return run

    async def attend(self, run: Run, emit: Emit) -> int:
        """Returns its exit code."""
        async with asyncio.TaskGroup() as tasks:
            watching = tasks.create_task(self._watch(run))
            code = await run.attend(Printing(emit), emit)
            watching.cancel()
        with suppress(CrewError, OSError):  # the worker has been removed
            if self._record.spec().checkout:
                checkout.settle_after_visit(self._record)
        os.close(self._lock)
        return code

    async def _watch(self, run: Run) -> None:
        while not run.sandbox.fault() and not side_processes.must_leave(self._record):
            run.findings(thorough=False)  # puts back a guard that the host has replaced
            await asyncio.sleep(_TICK)
        run.sandbox.close()


# Runs one line of crew's own in a worker's sandbox, for a client.

_LONGEST = 10 * 60


def run_line(places: Places, record: Record, line: str) -> tuple[int, str]:
    """Returns its exit code and output. It has private places of its own, since an idle worker's are in use."""
    beside = copy.copy(record)
    beside.private = f"{record.private}/errand"
    plan = plan_setup(places, beside, make_plan(places, record.spec(), signs_in=False), line)
    output = ""

    def collect(event: events.Event | Signal) -> None:
        nonlocal output
        assert isinstance(event, events.Output)
        output = clip(output + event.text, events.TEXT_LIMIT)

    async def attend() -> int:
        run = Run(places, beside, plan, lambda denial: None)
        run.sandbox.release()
        return await asyncio.wait_for(run.attend(Printing(collect), collect), _LONGEST)

    select.backend(places).sweep(beside.private)
    try:
        return asyncio.run(attend()), output
    except TimeoutError:
        return 124, f"{output}\nstopped after {_LONGEST // 60} minutes"
    finally:
        files.remove(beside.private)
