"""Refuses a cap that would let a worker spend without being counted."""

import os

from confine.agents import registry
from confine.model.errors import Refused
from confine.model.spec import Caps, Spec
from confine.policy.mentions import words_of

_AGENT_PROGRAMS = frozenset(("claude", "codex", "gemini", "opencode"))


def check_one_holds(spec: Spec, *, has_sign_in: bool = False) -> None:
    """Of its own caps and its crew's, one must be in a unit that crew can count for this worker."""
    caps = spec.any_caps
    unit = registry.agent_class(spec.engine).capabilities.counted_in
    if caps == Caps() or caps.seconds or {"dollars": caps.cost_usd, "tokens": caps.tokens, None: None}[unit]:
        return
    if unit is None and not has_sign_in and _AGENT_PROGRAMS.isdisjoint(map(os.path.basename, words_of(spec.task))):
        return  # a command that runs no agent spends nothing
    cap = "cost" if caps.cost_usd else "token"
    counted = f"crew counts this agent in {unit}" if unit else "crew can't count an agent that a command runs"
    others = {"dollars": ("cost", "time"), "tokens": ("tokens", "time"), None: ("time",)}[unit]
    options = " or ".join(f"max_{other}" if spec.crew else f"--max-{other}" for other in others)
    raise Refused("cap_cannot_hold", f"A {cap} cap would not stop it, since {counted}.", f"Give it {options} too.")
