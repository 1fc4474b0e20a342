"""Takes a worker along the launch path, one sandbox at a time. All of it blocks.

1. Plan: decide whether it may start, and under what (`plan`, `worker_plan`).
2. Checkout: make it, or bring it up to date (`checkout`).
3. Confine and self-test: make the sandbox, in which nothing runs yet (`run`).
4. Release: let the command run, once the keeper says so.
"""

from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct, structs

from confine import files
from confine.agents.base import Follower
from confine.agents.protocol import Emit, Protocol
from confine.launch import checkout, checkpoints
from confine.launch.check import Checks
from confine.launch.checkout import workspace_of
from confine.launch.plan import Plan, check_machine
from confine.launch.resources import MeteredRun
from confine.launch.side_sandbox import run_line
from confine.launch.worker_plan import make_plan
from confine.model.changes import name_some
from confine.model.checks import Recheck
from confine.model.denial import Report
from confine.model.errors import CrewError, Refused
from confine.model.events import Message
from confine.model.profile import Access
from confine.policy import conversations, trust
from confine.policy.conversations import new_session_id
from confine.policy.places import Places
from confine.store.records import Record, Store

Purpose = Literal["setup", "agent", "interface", "check"]
"""What a sandbox is for. The interface is the agent's own, on a person's terminal."""


class Prepared(Struct, frozen=True):
    """A sandbox that has passed its self-test."""

    purpose: Purpose
    run: MeteredRun
    protocol: Protocol | None = None
    follower: Follower | None = None
    """Takes the protocol's place for the agent's own interface."""
    briefing: Message | None = None
    """What the agent has to hear before its task."""


class Launcher:
    """Each method that makes a sandbox raises Refused, with nothing left behind."""

    def __init__(self, record: Record, report: Report) -> None:
        self._places = record.places
        self._record = record
        self._report = report
        self.checks = Checks(record)
        self.latest: Prepared | None = None
        """Set on the thread that launches, so that a sandbox is closed even if nobody waited for it."""

    def prepare_worker(
        self, budget: float | None, emit: Emit, session_id: str | None, inbox: Sequence[Message]
    ) -> Prepared:
        """For the checkout's set-up line until that has once succeeded, and then for the agent."""
        plan = self._plan(budget)
        setup = checkout.setup_owed(self._record, self._record.spec())
        if setup:
            return self._confine("setup", checkout.plan_setup(self._record, plan, setup))
        assert plan.agent is not None
        briefing = _begin_merging(self._places, self._record)
        protocol = plan.agent.protocol(emit, session_id, inbox)
        self.latest = structs.replace(self._confine("agent", plan), protocol=protocol, briefing=briefing)
        return self.latest

    def prepare_interface(self, pty: int, variables: Mapping[str, str | None]) -> Prepared:
        """`variables` describe the terminal, in place of the keeper's own. One that is None is unset."""
        plan = self._plan(None, attached=True)
        env = {name: value for name, value in {**plan.env, **variables}.items() if value is not None}
        assert plan.agent is not None
        confined = self._confine("interface", structs.replace(plan, env=env), pty)
        self.latest = structs.replace(confined, follower=plan.agent.follower())
        return self.latest

    def prepare_checks(self, recheck: Recheck | None) -> Prepared:
        """For the first of them."""
        worker = self.latest.run.plan if self.latest else make_plan(self._places, self._record.spec(), signs_in=False)
        self.checks.begin(worker, recheck)
        return self.prepare_next_check()

    def prepare_next_check(self) -> Prepared:
        return self._confine("check", self.checks.prepare_next())

    def release(self) -> None:
        """The session is stored first. Once an agent runs, a keeper's death must leave no conversation unrecorded."""
        assert self.latest is not None
        run, spec, path = self.latest.run, self._record.spec(), self._record.spec_path
        if run.plan.agent:
            session_id = run.plan.agent.session_id
            files.save(path, structs.replace(spec, folder=run.plan.folder, session_id=session_id, launched=True))
        try:
            run.release()
        except Refused:
            files.save(path, spec)
            raise

    def clear_away(self) -> None:
        if self.latest:
            self.latest.run.sandbox.close()
        self.checks.throw_away()

    def _plan(self, budget: float | None, *, attached: bool = False) -> Plan:
        """Also makes the checkout, which changes the plan: until then the folder is the user's repository."""
        places, record, spec = self._places, self._record, self._record.spec()
        checkpoints.check_is_whole(record)
        if spec.crew:
            trust.note_in_use(places, spec.crew.file)
        plan = make_plan(places, spec, budget, attached=attached)
        check_machine(places, plan)
        spec = structs.replace(spec, profile_spec=plan.profile_spec)
        if spec.awaits_checkout:
            spec = checkout.create(places, record, spec, plan)
            files.save(record.spec_path, spec)
            return make_plan(places, spec, budget)
        if spec.checkout and checkout.setup_owed(record, spec):
            spec = structs.replace(spec, checkout=workspace_of(places, record).with_current_setup(spec.checkout))
        files.save(record.spec_path, spec)
        checkout.follow(places, record)
        checkpoints.prepare(record, plan.folder, attached=attached)
        return plan

    def _confine(self, purpose: Purpose, plan: Plan, pty: int | None = None) -> Prepared:
        record, spec, store = self._record, self._record.spec(), Store(self._places)
        session_id = plan.agent and plan.agent.session_id
        if session_id and not store.claim_session(session_id, spec.name):
            raise conversations.session_in_use(session_id)
        if purpose != "check":
            trust.note_writable(self._places, [rule.path for rule in plan.profile.rules if rule.access is Access.WRITE])
            files.save(record.profile_path, plan.profile)
        try:
            run = MeteredRun(record, plan, self._report, foreground=bool(plan.agent and spec.argv), terminal=pty)
        except Refused:
            if not spec.launched:
                store.release_sessions(spec.name)
            raise
        self.latest = Prepared(purpose, run)
        return self.latest


def _begin_merging(places: Places, record: Record) -> Message | None:
    """For a checkout that starts from pieces of work that conflict. Returns what to tell the worker.

    The merge is left open, so that nothing can land until it is resolved. This comes after the set-up line, which
    conflict markers would break. It is safe to do again.
    """
    spec = record.spec()
    if spec.launched or spec.checkout is None or not spec.checkout.unmerged:
        return None
    from confine.workspace.land.updating import open_merge  # git

    first, *later = spec.checkout.unmerged
    code, output = run_line(places, record, open_merge(first.commit, f"Merge the work of {first.name}"))
    if code:
        reason = f"git could not merge the work of {first.name}: {' '.join(output.split())[-400:]}"
        raise CrewError(reason, f"Mend that in crew shell {spec.name}, then resume.")
    steps = [
        f"Before your task: I began to merge the work of {first.name} into your branch, and these files conflict: "
        f"{name_some(first.conflicts, 200)}. Resolve them so that both changes keep their purpose, and commit.",
        *(f"Then do the same for the work of {left.name}: git merge {left.commit}" for left in later),
    ]
    return Message(new_session_id(), "\n".join(steps))
