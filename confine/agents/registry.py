"""The class of each engine in `engines.py`, and what all agents together close and guard."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from confine.agents.engines import capabilities_of
from confine.model.profile import Rule
from confine.policy.places import Places

if TYPE_CHECKING:
    from confine.agents.base import Agent


@cache
def _classes() -> dict[str, type["Agent"]]:
    """They are thirty modules, which most commands do without."""
    from confine.agents.acp.agent import AcpAgent, engines
    from confine.agents.claude.agent import ClaudeAgent
    from confine.agents.codex.agent import CodexAgent
    from confine.agents.command import CommandAgent

    return {"claude": ClaudeAgent, "command": CommandAgent, "acp": AcpAgent, "codex": CodexAgent, **engines()}


def agent_class(engine: str) -> type["Agent"]:
    capabilities_of(engine)  # refuses one that is unknown
    return _classes()[engine]


def closed_to_all(places: Places, folder: str) -> tuple[Rule, ...]:
    return tuple(rule for agent in _classes().values() for rule in agent.closed(places, folder))


def guards_in(places: Places, folder: str) -> tuple[Rule, ...]:
    return tuple(rule for agent in _classes().values() for rule in agent.guards(places, folder))


def describe(places: Places, path: str, whose: Callable[[str], str]) -> str | None:
    return next(filter(None, (agent.describe(places, path, whose) for agent in _classes().values())), None)
