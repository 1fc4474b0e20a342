"""Decides whether a worker may start, and under what. Creates nothing, so a form can ask before it submits."""

import os
import shutil
from collections.abc import Callable

from msgspec import Struct, structs

from confine.agents import certificates, registry
from confine.agents.base import Agent, Setting
from confine.agents.command import shell
from confine.model.advice import with_hosts
from confine.model.errors import Refused
from confine.model.profile import Profile
from confine.model.profile_spec import BUILT_IN, ProfileSpec
from confine.model.spec import Spec
from confine.policy import conversations, hosts, mentions, refusals
from confine.policy.given import checkouts, secrets, tool_settings
from confine.policy.given.environment import passed_on, worker_environment
from confine.policy.given.rules import build_profile
from confine.policy.given.tools import catalogue
from confine.policy.needs import AgentNeeds, Needs, SettingsCopy
from confine.policy.places import Places
from confine.sandbox import select
from confine.store import allowances
from confine.store.records import Record

Extend = Callable[[ProfileSpec, Needs], Needs]
"""Adds to a worker's needs what lies outside the core: places to close for hidden checks, and a project's folders."""


class Plan(Struct, frozen=True):
    """All that is decided about one sandbox before it is made."""

    folder: str
    private: str
    """Where the back end notes what it must clear away, should this process be killed."""
    profile_spec: ProfileSpec
    agent: Agent | None
    """None for a shell line that runs on a worker's behalf."""
    needs: Needs
    profile: Profile
    command: list[str]
    env: dict[str, str]


def plan_agent(
    places: Places, spec: Spec, extend: Extend, budget: float | None, *, attached: bool, signs_in: bool
) -> Plan:
    """Raises every refusal by policy. `budget` is what the worker may still spend."""
    select.check_os()
    folder = refusals.resolve_folder(places, spec.folder)
    if spec.launched or spec.lead:  # both store the real path
        refusals.check_not_swapped(places, spec.folder)
    conversations.check_config(places)
    record = Record(places, spec.name)
    private, status = record.private, record.stored_status() if attached else None
    held = select.held(places)
    setting = Setting(
        places=places,
        spec=spec,
        folder=folder,
        private=private,
        attached=attached,
        signs_in=signs_in,
        held=held,
        latest_session=status.session_id if status else None,
    )
    agent = registry.agent_class(spec.engine)(setting)
    profile_spec = _choose_profile(record, spec, folder)
    of_agent = _with_way_to_provider(setting, agent.needs(profile_spec))
    command = agent.command(budget)
    program = _find(places, command[0], folder)
    settings = tuple(tool_settings.copies(places, spec.users_folder(folder)))
    needs = Needs(
        folder=folder,
        private=private,
        closed=registry.closed_to_all(places, spec.users_folder(folder)),
        guards=registry.guards_in(places, folder),
        agent=of_agent,
        programs=(*filter(None, [program]), *agent.scripts),
        borrowed_objects=spec.checkout.objects if spec.checkout else None,
        users_copy=spec.checkout.repository if spec.checkout else None,
        settings=settings,
        named_hosts=named_hosts(places, profile_spec, of_agent, settings),
    )
    needs = extend(profile_spec, needs)
    for_now = structs.replace(profile_spec, writes_folder=False) if spec.awaits_checkout else profile_spec
    refusals.check_guarantees(held, profile_spec, needs.agent)
    profile = build_profile(places, for_now, needs)
    conversations.check_closed(places, profile, spec.session_id.lower() if spec.launched and spec.session_id else None)
    env = _environment(places, spec.name, profile_spec, needs, profile)
    return Plan(folder, private, profile_spec, agent, needs, profile, command, env)


def plan_line(places: Places, name: str, line: str, profile_spec: ProfileSpec, needs: Needs) -> Plan:
    """For a shell line that runs on a worker's behalf, with nothing of its agent's, such as the sign-in."""
    needs = structs.replace(needs, agent=AgentNeeds(), programs=tuple(filter(_is_program, needs.for_check)))
    profile = build_profile(places, profile_spec, needs)
    conversations.check_closed(places, profile)
    env = _environment(places, name, profile_spec, needs, profile)
    return Plan(needs.folder, needs.private, profile_spec, None, needs, profile, shell(line), env)


def check_machine(places: Places, plan: Plan) -> None:
    """The refusals that installing something would mend."""
    name = plan.command[0]
    if _find(places, name, plan.folder) is None:
        fix = plan.agent.install_fix if plan.agent and name == plan.agent.program else Agent.install_fix
        raise Refused("engine_missing", f"There is no program {name!r} on PATH.", fix)
    select.backend(places)


def load_profile_spec(places: Places, reference: str, folder: str) -> ProfileSpec:
    if reference in BUILT_IN:
        return BUILT_IN[reference]
    from confine.policy.config import profile_files  # tomllib and difflib

    return profile_files.load_profile(places, reference, folder)


def _choose_profile(record: Record, spec: Spec, folder: str) -> ProfileSpec:
    """That of its earlier launches, or else the one that it names, with all that the user has allowed since."""
    places = record.places
    chosen = spec.profile_spec or allowances.widen(places, load_profile_spec(places, spec.profile, folder), folder)
    servers = tuple(dict.fromkeys((*chosen.mcp_servers, *spec.mcp_servers)))
    return with_hosts(structs.replace(chosen, mcp_servers=servers), record.allowed_hosts())


def _with_way_to_provider(setting: Setting, needs: AgentNeeds) -> AgentNeeds:
    sites = (hosts.join(site.host, site.port) for site in (needs.key.sites if needs.key else ()))
    unlisted = (site for site in sites if site.removesuffix(":443") not in needs.hosts)
    rules = (*needs.rules, *certificates.rules(setting, needs.key))
    return structs.replace(needs, hosts=tuple(dict.fromkeys((*needs.hosts, *unlisted))), rules=rules)


def _is_program(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


def _environment(
    places: Places, name: str, profile_spec: ProfileSpec, needs: Needs, profile: Profile
) -> dict[str, str]:
    env = checkouts.environment(places, needs.folder, worker_environment(places.env, profile_spec, name, needs.agent))
    return secrets.diversions(places, profile) | env


def named_hosts(
    places: Places, profile_spec: ProfileSpec, agent: AgentNeeds, settings: tuple[SettingsCopy, ...]
) -> tuple[str, ...]:
    """The hosts that the user's own settings name. A project's settings don't count, since a worker can write them."""
    env = passed_on(places.env, profile_spec, agent.passes) | profile_spec.env
    texts = (*(copy.text for copy in settings), *map(mentions.text_of, catalogue().system_settings), *env.values())
    return *hosts.of_proxies(env), *hosts.named_in(texts), *agent.named_hosts


def _find(places: Places, program: str, folder: str) -> str | None:
    """Finds a program as the worker would. It need not be trusted, since it only runs inside the sandbox."""
    found = shutil.which(os.path.join(folder, program) if "/" in program else program, path=places.env.get("PATH"))
    return os.path.abspath(found) if found else None
