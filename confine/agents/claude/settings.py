"""Reads what Claude Code's settings say, and which commands they would have it run."""

import os
from collections.abc import Iterator
from typing import Any

from confine import files
from confine.policy import mentions
from confine.policy.places import Places

Json = dict[str, Any]
PROJECT_FILES = (".claude/settings.local.json", ".claude/settings.json")
_MANAGED = "/etc/claude-code/managed-settings.json"
_HELPERS = ("apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh", "otelHeadersHelper")


def load(path: str) -> Json:
    text = mentions.text_of(path).removeprefix("\ufeff")
    return files.decode(os.fsencode(text), Json) or {}


def of_user(places: Places) -> list[Json]:
    """Those that no worker can change."""
    return [load(path) for path in (_MANAGED, f"{places.config}/settings.local.json", f"{places.config}/settings.json")]


def of_project(folder: str) -> list[Json]:
    return [load(f"{folder}/{name}") for name in PROJECT_FILES]


def in_force(places: Places, folder: str) -> list[Json]:
    """Strongest first."""
    managed, *users = of_user(places)
    return [managed, *of_project(folder), *users]


def table(settings: object, key: str) -> Json:
    value = settings.get(key) if isinstance(settings, dict) else None
    return value if isinstance(value, dict) else {}


def commands(settings: object) -> Iterator[str]:
    """The command lines of hooks, the status line, helpers and MCP servers, however deep they lie."""
    if isinstance(settings, list):
        for item in settings:
            yield from commands(item)
    elif isinstance(settings, dict):
        if isinstance(settings.get("command"), str):
            arguments = settings["args"] if isinstance(settings.get("args"), list) else []
            yield " ".join([settings["command"], *(f'"{argument}"' for argument in arguments)])
        for key, value in settings.items():
            if key in (*_HELPERS, "headersHelper") and isinstance(value, str):
                yield value
            elif key != "permissions":
                yield from commands(value)


def variables(places: Places, folder: str) -> dict[str, str]:
    """What such a command can use to spell a path."""
    return {**places.env, "HOME": places.home, "CLAUDE_CONFIG_DIR": places.config, "CLAUDE_PROJECT_DIR": folder}


def uses_own_sandbox(settings: list[Json]) -> bool:
    """Whether Claude's Bash sandbox is on. If that can't nest, every command fails."""
    switches = [table(found, "sandbox") for found in settings]
    return next((switch["enabled"] is True for switch in switches if "enabled" in switch), False)
