"""The variables and hosts that Claude Code needs."""

import os
import re
from collections.abc import Callable, Container, Iterator, Mapping

from confine.agents.base import Setting
from confine.agents.claude import settings
from confine.agents.reading import Json, table
from confine.model.errors import CrewError
from confine.model.profile_spec import ProfileSpec
from confine.model.text import encodable
from confine.policy import hosts
from confine.policy.given.environment import holds_secret, looks_secret, matches
from confine.policy.places import Places

_OWN = (
    "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_BASE_URL", "ANTHROPIC_BETAS", "ANTHROPIC_MODEL",
    "ANTHROPIC_SMALL_FAST_MODEL", "ANTHROPIC_DEFAULT_OPUS_MODEL", "ANTHROPIC_DEFAULT_SONNET_MODEL",
    "ANTHROPIC_DEFAULT_HAIKU_MODEL", "ANTHROPIC_DEFAULT_FABLE_MODEL", "ANTHROPIC_CUSTOM_MODEL_OPTION",
    "CLAUDE_CONFIG_DIR", "CLAUDE_CODE_SUBAGENT_MODEL", "CLAUDE_CODE_CERT_STORE", "CLAUDE_CODE_EFFORT_LEVEL",
    "CLAUDE_CODE_SHELL", "CLAUDE_CODE_SHELL_PREFIX", "ENABLE_TOOL_SEARCH",
)  # fmt: skip
"""The two keys are replaced by stand-ins."""
SIGN_IN = (
    "CLAUDE_CODE_OAUTH_TOKEN", "ANTHROPIC_CUSTOM_HEADERS", "CLAUDE_CODE_CLIENT_CERT", "CLAUDE_CODE_CLIENT_KEY",
    "CLAUDE_CODE_CLIENT_KEY_PASSPHRASE",
)  # fmt: skip
_SWITCHES = (
    "CLAUDE_CODE_USE_*", "CLAUDE_CODE_SKIP_*_AUTH", "CLAUDE_CODE_DISABLE_*", "CLAUDE_CODE_MAX_*", "DISABLE_*",
    "API_TIMEOUT_MS", "BASH_*_TIMEOUT_MS", "MAX_THINKING_TOKENS", "MCP_*TIMEOUT", "MAX_MCP_OUTPUT_TOKENS",
    "ENABLE_CLAUDEAI_MCP_SERVERS",
)  # fmt: skip
"""Claude has hundreds, and each release adds more. One passes only if its value is a yes, a no or a number."""
_SWITCHES_IN_SETTINGS = ("CLAUDE_*", "ENABLE_*", "BASH_*", "MAX_*", "MCP_*", "USE_*", "FORCE_*", *_SWITCHES)
_SWITCH_VALUE = re.compile(r"(?i)true|false|yes|no|on|off|auto|\d{0,9}")
_CLOUDS = {
    "CLAUDE_CODE_USE_BEDROCK": "AWS",
    "CLAUDE_CODE_USE_MANTLE": "AWS",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS": "AWS",
    "CLAUDE_CODE_USE_VERTEX": "Google Cloud",
    "CLAUDE_CODE_USE_FOUNDRY": "Azure",
}
_CLOUD_VARIABLES = {
    "AWS": (
        "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_PROFILE", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE",
        "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_BEARER_TOKEN_BEDROCK", "AWS_ROLE_ARN",
        "AWS_ROLE_SESSION_NAME", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
        "AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN",
        "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "AWS_EC2_METADATA_DISABLED", "ANTHROPIC_BEDROCK_BASE_URL",
        "ANTHROPIC_BEDROCK_MANTLE_BASE_URL", "ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION", "ANTHROPIC_AWS_API_KEY",
        "ANTHROPIC_AWS_BASE_URL", "ANTHROPIC_AWS_WORKSPACE_ID",
    ),
    "Google Cloud": (
        "GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_QUOTA_PROJECT", "GCLOUD_PROJECT",
        "CLOUD_ML_REGION", "ANTHROPIC_VERTEX_PROJECT_ID", "ANTHROPIC_VERTEX_BASE_URL",
    ),
    "Azure": (
        "AZURE_TENANT_ID", "AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET", "AZURE_CLIENT_CERTIFICATE_PATH",
        "AZURE_FEDERATED_TOKEN_FILE", "AZURE_AUTHORITY_HOST", "ANTHROPIC_FOUNDRY_API_KEY", "ANTHROPIC_FOUNDRY_BASE_URL",
        "ANTHROPIC_FOUNDRY_RESOURCE",
    ),
}  # fmt: skip
_FILE_VARIABLES = (
    "CLAUDE_CODE_CLIENT_CERT", "CLAUDE_CODE_CLIENT_KEY", "GOOGLE_APPLICATION_CREDENTIALS",
    "AWS_WEB_IDENTITY_TOKEN_FILE", "AZURE_FEDERATED_TOKEN_FILE",
)  # fmt: skip
_MODELS_REGION = re.compile(r"VERTEX_REGION_CLAUDE_\w+=[a-z]+(-[a-z]+\d+)?")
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


def set_by(strongest_first: list[Json]) -> dict[str, str]:
    env: dict[str, str] = {}
    for found in reversed(strongest_first):
        env |= {name: _as_text(value) for name, value in table(found, "env").items()}
    return {name: value for name, value in env.items() if re.fullmatch(r"\w+", name, re.ASCII) and "\0" not in value}


def left_out_of_checkout(setting: Setting) -> dict[str, str]:
    """The secrets in the project's local settings, which a checkout's copy of that file does not have."""
    local = set_by(settings.of_project(setting.spec.users_folder(setting.folder))[:1])
    in_copy = set_by(settings.of_project(setting.folder)[:1])
    return {name: value for name, value in local.items() if name not in in_copy and holds_secret(name, value)}


def _as_text(value: object) -> str:
    return encodable(str(value).lower() if isinstance(value, bool) else str(value))


def passed(env: Mapping[str, str], in_settings: Mapping[str, str], *, signs_in: bool) -> tuple[str, ...]:
    """The names that Claude needs. Without `signs_in`, a sign-in that the keeper can't hold is left out."""
    switches = [name for name in env if matches(name, _SWITCHES_IN_SETTINGS if name in in_settings else _SWITCHES)]
    names = [name for name in switches if _SWITCH_VALUE.fullmatch(env[name])]
    names += (name for name, value in env.items() if _MODELS_REGION.fullmatch(f"{name}={value}"))
    of_clouds = [name for cloud in clouds(env) for name in _CLOUD_VARIABLES[cloud]]
    secret = secrets(env)
    return *_OWN, *names, *(name for name in (*SIGN_IN, *of_clouds) if signs_in or name not in secret)


def secrets(env: Mapping[str, str]) -> list[str]:
    """The variables with which Claude signs in by itself."""
    of_clouds = (name for cloud in clouds(env) for name in _CLOUD_VARIABLES[cloud])
    return [*SIGN_IN, *(name for name in of_clouds if looks_secret(name) or name == "AWS_ACCESS_KEY_ID")]


def files_named(env: Mapping[str, str], passed: Container[str]) -> list[str]:
    """The files with which Claude signs in by itself, as far as it gets the variables that name them."""
    return [env[name] for name in _FILE_VARIABLES if name in passed and os.path.isabs(env.get(name, ""))]


def fixed(profile_spec: ProfileSpec) -> dict[str, str]:
    variables = {
        "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",  # it lives in the closed project folder
        "CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS": "1",
        "DISABLE_AUTOUPDATER": "1",
        "IS_SANDBOX": "1",  # without it, Claude won't skip permission prompts as root
    }
    if not profile_spec.open_network:  # its telemetry would be blocked, and flagged
        variables["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
    return variables


def provider_hosts(env: dict[str, str]) -> tuple[str, ...]:
    """The model's provider and its sign-in refresh."""
    return *_PROVIDER, *hosts.named_by(env, "ANTHROPIC_")


def closed_sign_ins(places: Places, is_closed: Callable[[str], bool]) -> Iterator[CrewError]:
    """One for each cloud that Claude is set to use, and whose sign-in a worker can't read."""
    env = as_claude_sees(places)
    for cloud in clouds(env):
        name, variables = _CLOUD_SIGN_IN[cloud]
        folder = os.path.realpath(places.in_home(name)[-1])
        if os.path.isdir(folder) and is_closed(folder) and not any(map(env.get, variables)):
            fix = f'List it in a profile (readable = "{folder}"), or set {variables[0]}.'
            yield CrewError(f"Claude is set to use {cloud}, whose sign-in in {folder} is closed to workers.", fix)


def clouds(env: Mapping[str, str]) -> list[str]:
    chosen = (cloud for switch, cloud in _CLOUDS.items() if env.get(switch, "").lower() not in ("", "0", "false"))
    return list(dict.fromkeys(chosen))
