"""Refuses a cap that would let a worker spend without being counted."""

import os

from msgspec import structs

from confine.agents import engines
from confine.model.errors import Refused
from confine.model.spec import Caps, Spec
from confine.policy.mentions import words_of
from confine.policy.needs import AgentNeeds

_AGENT_PROGRAMS = set(engines.ENGINES) - {"acp", "command"}


def one_holds(spec: Spec) -> bool:
    """Of its own caps and its crew's, one must be in a unit that crew can count for this worker. Or it has none."""
    caps = spec.any_caps
    unit = engines.capabilities_of(spec.engine).counted_in
    return caps == Caps() or bool(caps.seconds or {"dollars": caps.cost_usd, "tokens": caps.tokens, None: None}[unit])


def without_means_to_spend(needs: AgentNeeds) -> AgentNeeds:
    """For a command that no cap holds. It names no agent, but a script of it might run one."""
    stand_ins = needs.key.secrets if needs.key else ()
    sets = {name: value for name, value in needs.sets.items() if value not in stand_ins}
    return structs.replace(needs, key=None, passes=(), from_settings={}, sets=sets)


def check_one_holds(spec: Spec, *, has_sign_in: bool = False) -> None:
    if one_holds(spec):
        return
    caps, able = spec.any_caps, engines.capabilities_of(spec.engine)
    unit, is_plain_command = able.counted_in, not (able.converses or has_sign_in)
    if is_plain_command and _AGENT_PROGRAMS.isdisjoint(map(os.path.basename, words_of(spec.task))):
        return  # it gets no key, and so spends nothing
    cap = "cost" if caps.cost_usd else "token"
    uncounted = "this agent during a turn" if able.converses else "an agent that a command runs"
    counted = f"crew counts this agent in {unit}" if unit else f"crew can't count {uncounted}"
    others = {"dollars": ("cost", "time"), "tokens": ("tokens", "time"), None: ("time",)}[unit]
    options = " or ".join(f"max_{other}" if spec.crew else f"--max-{other}" for other in others)
    raise Refused("cap_cannot_hold", f"A {cap} cap would not stop it, since {counted}.", f"Give it {options} too.")
