"""A second sandbox in a worker's folder, under its profile: for a shell, the dev server, or a line of crew's own.

It has no sign-in and no conversation. Its private places are its own, since the worker's may be in use.
"""

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from msgspec import structs

from confine import files
from confine.flags.ledger import LaunchFacts, Ledger
from confine.launch import checkout
from confine.launch.plan import plan_line
from confine.launch.resources import MeteredRun
from confine.launch.worker_plan import make_plan
from confine.locks import turn
from confine.model import events
from confine.model.denial import Denial, Report
from confine.model.errors import CrewError, suggest
from confine.model.text import clip
from confine.policy.places import Places
from confine.sandbox import select
from confine.store import journal, side_processes
from confine.store.records import Record

_TICK = 0.5
_LONGEST_LINE = 10 * 60


class SideSandbox:
    """For a person's shell or the dev server."""

    def __init__(
        self,
        record: Record,
        command: Sequence[str],
        env: Mapping[str, str],
        report: Report = lambda denial: None,
        *,
        foreground: bool = False,
        terminal: int | None = None,
    ) -> None:
        """Starts the command. Raises Refused."""
        spec, places = record.spec(), record.places
        if not spec.launched and spec.checkout is None:
            raise CrewError(f"{record.name} has not run yet.", suggest("show", record.name))
        worker = make_plan(places, spec, signs_in=False)
        self._record = record
        private, self._lock = side_processes.claim_folder(record)
        select.sweep(places, private)
        plan = plan_line(places, record.name, "", worker.profile_spec, structs.replace(worker.needs, private=private))
        plan = structs.replace(plan, command=list(command), env={**plan.env, **env})
        self.run = MeteredRun(record, plan, report, foreground=foreground, terminal=terminal)
        self.run.release()

    async def attend(self, on_output: Callable[[events.Output], None] = lambda output: None) -> int:
        """Returns its exit code."""
        async with asyncio.TaskGroup() as tasks:
            watching = tasks.create_task(self._watch())
            code = await self.run.attend_printing(on_output)
            watching.cancel()
        with suppress(CrewError, OSError):  # the worker has been removed
            if self._record.spec().checkout:
                checkout.settle_unwatched(self._record)
        os.close(self._lock)
        return code

    async def _watch(self) -> None:
        while not self.run.sandbox.fault() and not side_processes.must_leave(self._record):
            self.run.findings(thorough=False)  # puts back a guard that the host has replaced
            await asyncio.sleep(_TICK)
        self.run.sandbox.close()


def run_line(places: Places, record: Record, line: str, ledger: Ledger | None = None) -> tuple[int, str]:
    """Runs one line at the top of a worker's checkout. Returns its exit code and output.

    What it was refused goes to the `ledger`, for a line that may run the worker's code.
    """
    private = f"{record.private}/errand"
    plan = checkout.plan_at_top(record, make_plan(places, record.spec(), signs_in=False), line, private)
    output = ""

    def collect(event: events.Output) -> None:
        nonlocal output
        output = clip(output + event.text, events.TEXT_LIMIT)

    async def attend() -> int:
        loop = asyncio.get_running_loop()

        def report(denial: Denial) -> None:
            if ledger:
                with suppress(RuntimeError):  # the line has ended
                    loop.call_soon_threadsafe(ledger.denied, denial, journal.size(record.journal))

        run = MeteredRun(record, plan, report)
        if ledger:
            ledger.watch(LaunchFacts(plan.profile, plan.folder, lambda denial: False, run.sandbox.resolve))
        run.release()
        return await asyncio.wait_for(run.attend_printing(collect), _LONGEST_LINE)

    with turn(f"{private}.lock"):  # on a host, the line of a client that was killed may still be running
        select.backend(places).sweep(private)
        try:
            return asyncio.run(attend()), output
        except TimeoutError:
            return 124, f"{output}\nstopped after {_LONGEST_LINE // 60} minutes"
        finally:
            files.remove(private)
