"""A second sandbox in a worker's folder, under its profile: for a person's shell, or the project's run line."""

import asyncio
import copy
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress

from msgspec import structs

from confine.agents.command.protocol import Printing
from confine.agents.protocol import Emit
from confine.keeper import checkout
from confine.keeper.plan import make_plan, plan_line
from confine.keeper.run import Run
from confine.model.denial import Report
from confine.model.errors import CrewError
from confine.sandbox import select
from confine.store import guests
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
        self._own.private, self._lock = guests.take_place(record)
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
        while not run.sandbox.fault() and not guests.must_leave(self._record):
            run.findings(thorough=False)  # puts back a guard that the host has replaced
            await asyncio.sleep(_TICK)
        run.sandbox.close()
