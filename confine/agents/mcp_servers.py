"""Which of the user's own MCP servers a worker gets. They act as the user, so each has to be named."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from confine.model.profile_spec import ProfileSpec
from confine.policy import hosts

_RUNS_CREW = re.compile(r"""(^|[\s/"'])(crew(@\S*)?|-m\s+tui)["']?\s+["']?mcp\b""")
_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}|\$(\w+)")


def is_named(name: str, profile_spec: ProfileSpec) -> bool:
    return "*" in profile_spec.mcp_servers or name in profile_spec.mcp_servers


def is_crew(entry: object) -> bool:
    """Whether an entry runs `crew mcp`. A worker can't start workers, and the attempt would be flagged."""
    if not isinstance(entry, dict):
        return False
    parts = (entry.get("command"), entry.get("args"))
    words = [str(word) for part in parts for word in (part if isinstance(part, list) else [part or ""])]
    program = os.path.realpath(words[0]) if words and words[0].startswith("/") and "\0" not in words[0] else ""
    return any(_RUNS_CREW.search(" ".join(line)) for line in (words, [program, *words[1:]]))


def offered(entries: Mapping[str, Any]) -> list[str]:
    return [name for name, entry in entries.items() if not is_crew(entry)]


def given(entries: Mapping[str, Any], profile_spec: ProfileSpec) -> dict[str, Any]:
    return {name: entries[name] for name in offered(entries) if is_named(name, profile_spec)}


def hosts_in(entries: object, env: Mapping[str, str]) -> tuple[str, ...]:
    """Those of every URL in some servers' entries: its own, or one among its arguments or variables."""

    def value_of(found: re.Match[str]) -> str:
        return env.get(found[1] or found[3]) or found[2] or ""

    return hosts.named_in(_VARIABLE.sub(value_of, text) for text in _texts_in(entries))


def _texts_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(item)


def warnings(names: Iterable[str], known: Iterable[str]) -> Iterator[str]:
    """A profile may serve several agents, so a name that this one lacks is no reason to refuse it."""
    known = sorted(known)
    if unknown := sorted({*names} - {*known, "*"}):
        choice = f"It can be given: {', '.join(known)}." if known else "It has none that can be given."
        yield f"This agent has no MCP server {', '.join(unknown)} to give to a worker. {choice}"
