"""The launch path, the same for every caller: plan, checkout, self-test, release. All of it blocks."""

from msgspec import structs

from confine import files
from confine.keeper import checkout
from confine.keeper.plan import Plan, check_machine, make_plan, workspace_of
from confine.keeper.run import Run
from confine.keeper.terminal import VARIABLES, Terminal
from confine.model.denial import Report
from confine.model.errors import Refused
from confine.model.profile import Access
from confine.policy import refusals, trust
from confine.policy.places import Places
from confine.store.records import Record, Store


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
