"""Makes a keeper's next sandbox: for the set-up line, the agent, its own interface, or the check. All of it blocks."""

import os

from confine.agents.base import Follower
from confine.agents.protocol import Emit, Protocol
from confine.keeper import checkout, handover, launch, terminal
from confine.keeper.check import Check
from confine.keeper.lifecycle.phase import Confined, Phase
from confine.keeper.run import Run
from confine.keeper.terminal import Terminal
from confine.model.denial import Report
from confine.policy.places import Places
from confine.store.records import Record


class Launcher:
    """What it made is kept here, on the launch thread, so that a sandbox is closed even if nobody waited for it."""

    def __init__(self, places: Places, record: Record, emit: Emit, report: Report) -> None:
        self._places = places
        self._record = record
        self._emit = emit
        self._report = report
        self.check = Check(places, record)
        self.run: Run | None = None
        self.protocol: Protocol | None = None
        self.visit: tuple[Terminal, Follower] | None = None
        """Set in place of `protocol` for the agent's own interface."""

    def confine_worker(self, now: Phase, session_id: str | None, budget: float | None) -> Confined:
        self.protocol = self.visit = None
        offered = terminal.collect(self._record) if now.attached else None
        if offered:
            return self._confine_interface(offered)
        places, record = self._places, self._record
        plan = launch.plan_worker(places, record, budget)
        setup = checkout.setup_owed(record, record.spec())
        if setup:
            self.run = launch.confine_setup(places, record, plan, setup, self._report)
            return Confined(setup=True)
        assert plan.agent is not None
        briefing = handover.begin_merging(places, record)
        self.protocol = plan.agent.protocol(self._emit, session_id, now.inbox)
        self.run = launch.confine_worker(places, record, plan, self._report)
        return Confined(briefing=briefing)

    def confine_check(self) -> Confined:
        assert self.run is not None
        self.run = self.check.confine(self.run.plan, self._report)
        return Confined()

    def clear_away(self) -> None:
        if self.run:
            self.run.sandbox.close()
        self.check.throw_away()

    def _confine_interface(self, offered: Terminal) -> Confined:
        try:
            plan = launch.plan_worker(self._places, self._record, None, attached=True)
            assert plan.agent is not None
            self.run = launch.confine_worker(self._places, self._record, plan, self._report, offered)
            self.visit = offered, plan.agent.follower()
        finally:
            os.close(offered.handle)
        return Confined(attached=True)
