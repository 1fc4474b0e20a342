"""The launch path, the same for every caller: check, prepare, profile, self-test, run."""

from collections.abc import Callable

from msgspec import structs

from confine import files
from confine.agents.base import Engine
from confine.keeper.plan import Plan, check_machine, make_plan
from confine.keeper.recorder import Recorder
from confine.keeper.run import Run
from confine.model.errors import Refused
from confine.model.profile import Access
from confine.model.spec import Spec
from confine.model.status import Status
from confine.policy import refusals, trust
from confine.policy.places import Places
from confine.store.records import Record, Store
from confine.workspace.workspace import Workspace


def start(
    places: Places,
    record: Record,
    spec: Spec,
    recorder: Recorder,
    budget: float | None,
    make_engine: Callable[[Plan], Engine | None],
) -> tuple[Spec, Plan, Run]:
    """Returns the spec as the next launch should find it. Raises Refused."""
    plan = make_plan(places, spec, budget)
    check_machine(places, plan)
    spec = structs.replace(spec, shape=plan.shape)
    if spec.wants_checkout and not spec.checkout:
        workspace = Workspace(places, spec.name, record.private)
        spec = structs.replace(spec, checkout=workspace.create(plan.folder), folder=workspace.folder)
        files.save(record.spec_path, spec)
        plan = make_plan(places, spec, budget)
    elif spec.checkout:
        Workspace(places, spec.name, record.private).follow(spec.checkout, plan.needs.hidden)

    store, session_id = Store(places), plan.session.id if plan.session else None
    if session_id and not store.claim_session(session_id, spec.name):
        raise refusals.session_in_use(session_id)
    trust.note_writable(places, [rule.path for rule in plan.profile.rules if rule.access is Access.WRITE])
    # Stored first: once the worker runs, a keeper's death must not leave a conversation that no record names.
    launched = structs.replace(spec, folder=plan.folder, session_id=session_id, launched=True, message=None)
    files.save(record.profile_path, plan.profile)
    files.save(record.spec_path, structs.replace(launched, message=spec.next_prompt))
    try:
        run = Run(places, record, plan, recorder, make_engine(plan))
    except Refused:
        files.save(record.spec_path, spec)
        if session_id and not spec.launched:
            store.release_session(session_id, spec.name)
        raise
    _describe(recorder.status, launched, plan, run)
    try:
        files.save(record.spec_path, launched)
    except OSError:
        run.sandbox.close()
        raise
    return launched, plan, run


def _describe(status: Status, spec: Spec, plan: Plan, run: Run) -> None:
    status.folder, status.profile = plan.folder, plan.profile.name
    status.branch = spec.checkout.branch if spec.checkout else None
    status.monitor_problems = list(run.sandbox.monitor_problems)
    status.check, status.check_output = "pending" if spec.check else None, ""
    if plan.session:
        if status.session_id and status.session_id != plan.session.id:
            status.earlier_session_ids = [*status.earlier_session_ids, status.session_id]
            status.session_cost, status.context_used = 0, 0
        status.session_id, status.prepared_folders = plan.session.id, plan.session.prepared_folders
