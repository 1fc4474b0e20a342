"""Every agent, by the name that `--engine` takes."""

from collections.abc import Callable

from confine.agents.acp.agent import AcpAgent, engines
from confine.agents.base import Agent
from confine.agents.claude.agent import ClaudeAgent
from confine.agents.codex.agent import CodexAgent
from confine.agents.command import CommandAgent
from confine.model.errors import Refused
from confine.model.profile import Rule
from confine.policy.places import Places

AGENTS: dict[str, type[Agent]] = {"claude": ClaudeAgent, "command": CommandAgent, "acp": AcpAgent, "codex": CodexAgent}
AGENTS |= engines()
ENGINES = tuple(AGENTS)
PERMISSION_MODES = ("bypassPermissions", "acceptEdits", "manual", "default", "auto", "dontAsk", "plan")


def agent_class(engine: str) -> type[Agent]:
    if engine not in AGENTS:
        raise Refused("engine_missing", f"This crew has no engine {engine!r}.", f"Use one of: {', '.join(AGENTS)}.")
    return AGENTS[engine]


def converses(engine: str, *, foreground: bool) -> bool:
    """Under `crew exec` the terminal talks to the process, and crew does not."""
    return not foreground and engine in AGENTS and AGENTS[engine].capabilities.converses


def attaches(engine: str, *, foreground: bool) -> bool:
    return converses(engine, foreground=foreground) and AGENTS[engine].capabilities.attach


def closed_to_all(places: Places, folder: str) -> tuple[Rule, ...]:
    return tuple(rule for agent in AGENTS.values() for rule in agent.closed(places, folder))


def guards_in(places: Places, folder: str) -> tuple[Rule, ...]:
    return tuple(rule for agent in AGENTS.values() for rule in agent.guards(places, folder))


def describe(places: Places, path: str, whose: Callable[[str], str]) -> str | None:
    return next(filter(None, (agent.describe(places, path, whose) for agent in AGENTS.values())), None)
