"""The variables and hosts that Claude Code needs."""

from collections.abc import Mapping

from confine.model.shape import Shape
from confine.policy import hosts

_OWN = (
    "ANTHROPIC_*", "CLAUDE_CONFIG_DIR", "CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CODE_USE_*", "CLAUDE_CODE_SKIP_*_AUTH",
    "CLAUDE_CODE_CLIENT_*", "CLAUDE_CODE_DISABLE_*", "CLAUDE_CODE_MAX_*", "CLAUDE_CODE_SUBAGENT_MODEL", "DISABLE_*",
    "API_TIMEOUT_MS", "BASH_*_TIMEOUT_MS", "MAX_THINKING_TOKENS", "MCP_*TIMEOUT",
)  # fmt: skip
_CLOUDS = {
    "CLAUDE_CODE_USE_BEDROCK": ("AWS_*",),
    "CLAUDE_CODE_USE_VERTEX": ("GOOGLE_*", "GCLOUD_PROJECT", "CLOUD_ML_REGION", "VERTEX_*"),
    "CLAUDE_CODE_USE_FOUNDRY": ("AZURE_*",),
}
_PROVIDER = ("api.anthropic.com", "platform.claude.com", "console.anthropic.com")


def passed(env: Mapping[str, str]) -> tuple[str, ...]:
    chosen = [patterns for switch, patterns in _CLOUDS.items() if env.get(switch)]
    return sum(chosen, _OWN)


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


def provider_hosts(env: Mapping[str, str]) -> tuple[str, ...]:
    """The model's provider and its sign-in refresh."""
    return *_PROVIDER, *hosts.named_by(env, "ANTHROPIC_")
