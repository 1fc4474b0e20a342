"""Makes a keeper's next sandbox: for the set-up line, the agent, its own interface, or the check. All of it blocks."""

import os
import shlex

from msgspec import structs

from confine import files
from confine.agents.base import Follower
from confine.agents.protocol import Emit, Protocol
from confine.keeper import terminal
from confine.keeper.lifecycle.phase import Confined, Phase
from confine.keeper.terminal import VARIABLES, Terminal
from confine.launch import checkout
from confine.launch.check import Check
from confine.launch.plan import Plan, check_machine, make_plan, workspace_of
from confine.launch.run import Run
from confine.launch.side_sandbox import run_line
from confine.model.changes import name_some
from confine.model.denial import Report
from confine.model.errors import CrewError, Refused
from confine.model.events import Message
from confine.model.profile import Access
from confine.policy import refusals, trust
from confine.policy.places import Places
from confine.policy.session import new_session_id
from confine.store.records import Record, Store

# The launch path, the same for every caller: plan, checkout, self-test, release. All of it blocks.


def plan_worker(places: Places, record: Record, budget: float | None, *, attached: bool = False) -> Plan:
    """Makes its checkout, if it wants one. Raises Refused."""
    spec = record.spec()
    if spec.crew:
        trust.note_in_use(places, spec.crew.file)
    plan = make_plan(places, spec, budget, attached=attached)
    check_machine(places, plan)
    spec = structs.replace(spec, shape=plan.shape)
    if spec.awaits_checkout:
        spec = checkout.create(places, record, spec, plan)
        files.save(record.spec_path, spec)
        return make_plan(places, spec, budget)
    if spec.checkout and checkout.setup_owed(record, spec):
        spec = structs.replace(spec, checkout=workspace_of(places, record).with_current_setup(spec.checkout))
    files.save(record.spec_path, spec)
    checkout.follow(places, record)
    return plan


def confine_worker(places: Places, record: Record, plan: Plan, report: Report, terminal: Terminal | None = None) -> Run:
    """Raises Refused, with nothing left behind."""
    assert plan.agent is not None
    spec, store, session_id = record.spec(), Store(places), plan.agent.session_id
    if session_id and not store.claim_session(session_id, spec.name):
        raise refusals.session_in_use(session_id)
    _note_profile(places, record, plan)
    if terminal:
        plan = structs.replace(plan, env={key: plan.env[key] for key in plan.env.keys() - VARIABLES} | terminal.env)
    try:
        return Run(
            places, record, plan, report, foreground=bool(spec.argv), terminal=terminal.handle if terminal else None
        )
    except Refused:
        if not spec.launched:
            store.release_sessions(spec.name)
        raise


def confine_setup(places: Places, record: Record, worker: Plan, line: str, report: Report) -> Run:
    plan = checkout.plan_setup(places, record, worker, line)
    _note_profile(places, record, plan)
    return Run(places, record, plan, report)


def _note_profile(places: Places, record: Record, plan: Plan) -> None:
    trust.note_writable(places, [rule.path for rule in plan.profile.rules if rule.access is Access.WRITE])
    files.save(record.profile_path, plan.profile)


def release_worker(record: Record, run: Run) -> None:
    """Stored first: once the worker runs, a keeper's death must not leave a conversation that no record names."""
    assert run.plan.agent is not None
    spec = record.spec()
    session_id = run.plan.agent.session_id
    files.save(record.spec_path, structs.replace(spec, folder=run.plan.folder, session_id=session_id, launched=True))
    try:
        run.sandbox.release()
    except Refused:
        files.save(record.spec_path, spec)
        run.discard()
        raise


# A checkout that starts from several pieces of work, which conflict: the worker's first job is to mend that.


def begin_merging(places: Places, record: Record) -> Message | None:
    """Blocks. Leaves a merge open, so that nothing can land until it is resolved. Returns what to tell the worker.

    This comes after the set-up line, which conflict markers would break. It is safe to do again.
    """
    spec = record.spec()
    if spec.launched or spec.checkout is None or not spec.checkout.unmerged:
        return None
    first, *later = spec.checkout.unmerged
    is_open = "git rev-parse -q --verify MERGE_HEAD"
    title = shlex.quote(f"Merge the work of {first.name}")
    merge = f"git merge -q --no-ff --no-commit --no-verify-signatures -m {title} {first.commit}"
    code, output = run_line(places, record, f"{is_open} || {merge} || {is_open}")
    if code:
        reason = f"git could not merge the work of {first.name}: {' '.join(output.split())[-400:]}"
        raise CrewError(reason, f"Mend that in crew shell {spec.name}, then resume.")
    steps = [
        f"Before your task: I began to merge the work of {first.name} into your branch, and these files conflict: "
        f"{name_some(first.conflicts, 200)}. Resolve them so that both changes keep their purpose, and commit.",
        *(f"Then do the same for the work of {left.name}: git merge {left.commit}" for left in later),
    ]
    return Message(new_session_id(), "\n".join(steps))


# Makes a keeper's next sandbox: for the set-up line, the agent, its own interface, or the check. All of it blocks.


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
        plan = plan_worker(places, record, budget)
        setup = checkout.setup_owed(record, record.spec())
        if setup:
            self.run = confine_setup(places, record, plan, setup, self._report)
            return Confined(setup=True)
        assert plan.agent is not None
        briefing = begin_merging(places, record)
        self.protocol = plan.agent.protocol(self._emit, session_id, now.inbox)
        self.run = confine_worker(places, record, plan, self._report)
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
            plan = plan_worker(self._places, self._record, None, attached=True)
            assert plan.agent is not None
            self.run = confine_worker(self._places, self._record, plan, self._report, offered)
            self.visit = offered, plan.agent.follower()
        finally:
            os.close(offered.handle)
        return Confined(attached=True)
