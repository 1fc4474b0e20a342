"""Runs one line of crew's own in a worker's sandbox, for a client."""

import asyncio
import copy

from confine import files
from confine.agents.command.protocol import Printing
from confine.agents.protocol import Signal
from confine.keeper.checkout import plan_setup
from confine.keeper.plan import make_plan
from confine.keeper.run import Run
from confine.model import events
from confine.model.text import clip
from confine.policy.places import Places
from confine.sandbox import select
from confine.store.records import Record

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
