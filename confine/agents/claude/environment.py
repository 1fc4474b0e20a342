"""The variables and hosts that Claude Code needs."""

import os
from collections.abc import Callable, Iterator

from confine.agents.claude import settings
from confine.model.shape import Shape
from confine.policy import hosts
from confine.policy.places import Places

_OWN = (
    "ANTHROPIC_*", "CLAUDE_CONFIG_DIR", "CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CODE_USE_*", "CLAUDE_CODE_SKIP_*_AUTH",
    "CLAUDE_CODE_CLIENT_*", "CLAUDE_CODE_DISABLE_*", "CLAUDE_CODE_MAX_*", "CLAUDE_CODE_SUBAGENT_MODEL", "DISABLE_*",
    "API_TIMEOUT_MS", "BASH_*_TIMEOUT_MS", "MAX_THINKING_TOKENS", "MCP_*TIMEOUT", "CLAUDE_CODE_CERT_STORE",
    "ENABLE_CLAUDEAI_MCP_SERVERS", "ENABLE_TOOL_SEARCH", "MAX_MCP_OUTPUT_TOKENS", "CLAUDE_CODE_EFFORT_LEVEL",
)  # fmt: skip
_CLOUDS = {
    "CLAUDE_CODE_USE_BEDROCK": "AWS",
    "CLAUDE_CODE_USE_MANTLE": "AWS",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS": "AWS",
    "CLAUDE_CODE_USE_VERTEX": "Google Cloud",
    "CLAUDE_CODE_USE_FOUNDRY": "Azure",
}
_CLOUD_VARIABLES = {
    "AWS": ("AWS_*",),
    "Google Cloud": ("GOOGLE_*", "GCLOUD_PROJECT", "CLOUD_ML_REGION", "VERTEX_*"),
    "Azure": ("AZURE_*",),
}
_CLOUD_SIGN_IN = {
    "AWS": (".aws", ("AWS_ACCESS_KEY_ID", "AWS_BEARER_TOKEN_BEDROCK", "ANTHROPIC_AWS_API_KEY")),
    "Google Cloud": (".config/gcloud", ("GOOGLE_APPLICATION_CREDENTIALS",)),
    "Azure": (".azure", ("ANTHROPIC_FOUNDRY_API_KEY", "AZURE_CLIENT_SECRET")),
}
"""The folder in which each keeps a sign-in, and the variables that can stand in for it."""
_PROVIDER = ("api.anthropic.com", "platform.claude.com", "console.anthropic.com")


def as_claude_sees(places: Places) -> dict[str, str]:
    """The user's variables, with those that their own settings set."""
    return {**places.env, **set_by(settings.of_user(places))}


def set_by(strongest_first: list[settings.Json]) -> dict[str, str]:
    env: dict[str, str] = {}
    for found in reversed(strongest_first):
        env |= {name: str(value) for name, value in settings.table(found, "env").items()}
    return env


def passed(env: dict[str, str]) -> tuple[str, ...]:
    return sum((_CLOUD_VARIABLES[cloud] for cloud in _clouds(env)), _OWN)


def fixed(shape: Shape) -> dict[str, str]:
    variables = {
        "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",  # it lives in the closed project folder
        "CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS": "1",
        "DISABLE_AUTOUPDATER": "1",
        "IS_SANDBOX": "1",  # without it, Claude won't skip permission prompts as root
    }
    if not shape.open_network:  # its telemetry would be blocked, and flagged
        variables["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
    return variables


def provider_hosts(env: dict[str, str]) -> tuple[str, ...]:
    """The model's provider and its sign-in refresh."""
    return *_PROVIDER, *hosts.named_by(env, "ANTHROPIC_")


def closed_sign_ins(places: Places, is_closed: Callable[[str], bool]) -> Iterator[str]:
    """A sentence for each cloud that Claude is set to use, and whose sign-in a worker can't read."""
    env = as_claude_sees(places)
    for cloud in _clouds(env):
        name, variables = _CLOUD_SIGN_IN[cloud]
        folder = os.path.realpath(places.in_home(name)[-1])
        if os.path.isdir(folder) and is_closed(folder) and not any(map(env.get, variables)):
            fix = f'List it in a profile (readable = "{folder}"), or set {variables[0]}.'
            yield f"Claude is set to use {cloud}, whose sign-in in {folder} is closed to workers. {fix}"


def _clouds(env: dict[str, str]) -> list[str]:
    chosen = (cloud for switch, cloud in _CLOUDS.items() if env.get(switch, "").lower() not in ("", "0", "false"))
    return list(dict.fromkeys(chosen))
