"""A worker's whole plan: that of its agent, with what hidden checks and its project add. It creates nothing."""

import os

from msgspec import structs

from confine.launch import caps, hidden_checks
from confine.launch.checkout import sources_of, workspace_of
from confine.launch.plan import Plan, check_machine, plan_agent
from confine.model.errors import CrewError
from confine.model.paths import parents
from confine.model.profile_spec import ProfileSpec
from confine.model.spec import Spec
from confine.policy.given import checkouts
from confine.policy.needs import Needs
from confine.policy.places import Places
from confine.store.records import Record, Store


def make_plan(
    places: Places, spec: Spec, budget: float | None = None, *, attached: bool = False, signs_in: bool = True
) -> Plan:
    """Raises every refusal by policy. `budget` is what the worker may still spend."""

    def extend(profile_spec: ProfileSpec, needs: Needs) -> Needs:
        if signs_in:
            caps.check_one_holds(spec, has_sign_in=profile_spec.sign_in)
        if not caps.one_holds(spec):
            needs = structs.replace(needs, agent=caps.without_means_to_spend(needs.agent))
        needs = hidden_checks.keep_from(places, spec, profile_spec, needs)
        return structs.replace(needs, beside=_neighbours(places, spec, needs.folder))

    if spec.checkout and os.path.isdir(spec.folder):
        checkouts.check_is_migrated(places, spec.name)
    return plan_agent(places, spec, extend, budget, attached=attached, signs_in=signs_in)


def preview(places: Places, spec: Spec) -> None:
    """Raise the refusal that a launch would meet before its self-test."""
    plan = make_plan(places, spec)
    check_machine(places, plan)
    if spec.awaits_checkout:
        workspace = workspace_of(places, Record(places, spec.name))
        sources = sources_of(places, spec)
        references = [name for name in sources if name == spec.name or not Store(places).has_checkout(name)]
        workspace.plan(plan.folder, references[0] if references else None)
        for reference in references[1:]:
            workspace.plan(plan.folder, reference)


def _neighbours(places: Places, spec: Spec, folder: str) -> tuple[str, ...]:
    """The folders that `beside` names. A worker in place can do without them, so there a bad file is ignored."""
    if spec.wants_checkout:
        return tuple(neighbour.folder for neighbour in spec.checkout.beside) if spec.checkout else ()
    top = next((place for place in (folder, *parents(folder)) if os.path.exists(f"{place}/.crew/project.toml")), None)
    if top is None:
        return ()
    from confine.workspace.make import project  # git

    try:
        return tuple(neighbour.folder for neighbour in project.neighbours(places, top))
    except CrewError:
        return ()
