"""Decides whether a worker may start, and under what. Creates nothing, so a form can ask before it submits."""

import os
import re
import shutil

from msgspec import Struct, structs

from confine import sandbox
from confine.agents import command_lines
from confine.model.errors import Refused
from confine.model.profile import Profile
from confine.model.shape import BUILT_IN, Shape
from confine.model.spec import Spec
from confine.policy import checkouts, refusals
from confine.policy.environment import worker_environment
from confine.policy.places import Places
from confine.policy.rules import Needs, build_profile
from confine.policy.session import Session, new_session_id
from confine.store.records import Record

INSTALL_CLAUDE = "Install Claude Code (npm install -g @anthropic-ai/claude-code), or add it to PATH."


class Plan(Struct, frozen=True, kw_only=True):
    folder: str
    shape: Shape
    session: Session | None
    needs: Needs
    profile: Profile
    command: list[str]
    env: dict[str, str]


def make_plan(places: Places, spec: Spec, budget: float | None = None) -> Plan:
    """Every refusal by policy. `budget` is what the worker may still spend."""
    sandbox.check_os()
    agent = _agent(spec)
    folder = refusals.resolve_folder(places, spec.folder)
    session = None if spec.engine == "acp" else _session(places, spec, folder)
    refusals.check_config(places, session)
    shape = spec.shape or load_shape(places, spec.profile, folder)
    hidden: tuple[str, ...] = ()
    if spec.check or (spec.crew and spec.crew.has_checks):
        from confine.workspace.hiding import files_to_hide

        hidden = files_to_hide(places, spec, folder, shape)

    command = list(spec.argv) or agent or _command(spec, session, budget)
    program = _find(places, command[0], folder)
    needs = Needs(
        folder=folder,
        private=Record(places, spec.name).private,
        session=session,
        agent=tuple(agent),
        programs=(sandbox.ENTRY, *filter(None, [program]), *(word for word in agent[1:] if os.path.isabs(word))),
        borrowed_objects=spec.checkout.objects if spec.checkout else None,
        hidden=hidden,
    )
    env = worker_environment(places.env, shape, spec.name, claude=session is not None, acp=spec.engine == "acp")
    env = checkouts.environment(places, folder, env)
    # Until its checkout is made, the folder is the user's repository, which the worker will only read.
    awaits_checkout = spec.wants_checkout and not spec.checkout
    profile = build_profile(places, structs.replace(shape, writes_folder=False) if awaits_checkout else shape, needs)
    return Plan(folder=folder, shape=shape, session=session, needs=needs, profile=profile, command=command, env=env)


def check_machine(places: Places, plan: Plan) -> None:
    """The refusals that installing something would mend."""
    if _find(places, name := plan.command[0], plan.folder) is None:
        fix = INSTALL_CLAUDE if name == "claude" else "Install it, or give its whole path."
        raise Refused("engine_missing", f"There is no program {name!r} on PATH.", fix)
    sandbox.back_end().check_installed(places)


def preview(places: Places, spec: Spec) -> None:
    """Raise the refusal that a launch would meet before its self-test."""
    plan = make_plan(places, spec)
    check_machine(places, plan)
    sandbox.back_end().check_works(places)
    if spec.wants_checkout and not spec.checkout:
        from confine.workspace.workspace import Workspace

        Workspace(places, spec.name, plan.needs.private).plan(plan.folder)


def load_shape(places: Places, reference: str, folder: str) -> Shape:
    if reference in BUILT_IN:
        return BUILT_IN[reference]
    from confine.policy import profile_files

    return profile_files.load_shape(places, reference, folder)


def _agent(spec: Spec) -> list[str]:
    if spec.engine == "codex":
        refusals.check_codex()
    if spec.engine != "acp":
        return []
    words = list(spec.argv) or command_lines.agent(spec.agent)
    refusals.check_agent_command(words)
    if len(words) > 2 and words[1] == "-c":  # sh -c 'npx …'
        refusals.check_agent_command(re.findall(r"""[^\s'"\\]+""", words[2]))
    for program in (words[0], *(word for word in words[1:] if "/" in word)):  # a link may give it another name
        if os.path.isfile(path := shutil.which(program) or program):
            refusals.check_agent_command([os.path.realpath(path)])
    return words


def _session(places: Places, spec: Spec, folder: str) -> Session:
    if not spec.wants_checkout or spec.checkout:
        refusals.check_folder_name(folder)
    session_id = new_session_id() if spec.session_id is None else spec.session_id.lower()
    refusals.check_session_id(session_id)
    if spec.session_id is not None and not spec.launched:
        refusals.check_session_is_new(places, session_id)
    return Session.of(places, folder, session_id)


def _command(spec: Spec, session: Session | None, budget: float | None) -> list[str]:
    if spec.engine == "command" or session is None:
        return command_lines.shell(spec.task)
    resume = session.saved_bytes() > 0
    return command_lines.claude(session.id, resume=resume, model=spec.model, mode=spec.permission_mode, budget=budget)


def _find(places: Places, program: str, folder: str) -> str | None:
    found = shutil.which(os.path.join(folder, program) if "/" in program else program, path=places.env.get("PATH"))
    return os.path.abspath(found) if found else None
