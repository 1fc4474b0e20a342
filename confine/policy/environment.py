"""A worker's environment is a list of what passes. The lead's session, messaging and secret variables are not on it."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from confine.model.shape import Shape

WORKER_MARK = "CREW_WORKER"

_EVERYONE = (
    "PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "COLORTERM", "NO_COLOR", "LANG", "LANGUAGE", "LC_*", "TZ",
    "CI", "XDG_*_HOME", "XDG_*_DIRS", "*_PROXY", "*_proxy", "SSL_CERT_*", "NODE_EXTRA_CA_CERTS", "*_CA_BUNDLE",
    "GIT_SSL_CAINFO", "GIT_AUTHOR_*", "GIT_COMMITTER_*", "VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_*", "PYTHONPATH",
    "PIP_*", "NVM_*", "VOLTA_HOME", "ASDF_*", "NPM_CONFIG_REGISTRY", "npm_config_registry", "JAVA_HOME", "GOPATH",
    "GOROOT", "GOFLAGS", "GOPROXY", "CARGO_HOME", "RUSTUP_*", "CC", "CXX", "PKG_CONFIG_PATH", "LD_LIBRARY_PATH",
)  # fmt: skip
_CLAUDE = (
    "ANTHROPIC_*", "CLAUDE_CONFIG_DIR", "CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CODE_USE_*", "CLAUDE_CODE_SKIP_*_AUTH",
    "CLAUDE_CODE_CLIENT_*", "CLAUDE_CODE_DISABLE_*", "CLAUDE_CODE_MAX_*", "CLAUDE_CODE_SUBAGENT_MODEL", "DISABLE_*",
    "API_TIMEOUT_MS", "BASH_*_TIMEOUT_MS", "MAX_THINKING_TOKENS", "MCP_*TIMEOUT",
)  # fmt: skip
_CLOUDS = {
    "CLAUDE_CODE_USE_BEDROCK": ("AWS_*",),
    "CLAUDE_CODE_USE_VERTEX": ("GOOGLE_*", "GCLOUD_PROJECT", "CLOUD_ML_REGION", "VERTEX_*"),
    "CLAUDE_CODE_USE_FOUNDRY": ("AZURE_*",),
}
_OTHER_AGENTS = ("GEMINI_*", "GOOGLE_*", "OPENAI_*", "QWEN_*", "DASHSCOPE_*", "OPENCODE_*", "OPENROUTER_*")
_NEVER = ("CLAUDECODE", "CLAUDE_CODE_SESSION*", "CLAUDE_CODE_MESSAGING*", "CLAUDE_CODE_PROJECT_DIR_NAME", "CREW_*")


def worker_environment(env: Mapping[str, str], shape: Shape, name: str, *, claude: bool, acp: bool) -> dict[str, str]:
    patterns = [*_EVERYONE, *shape.pass_env, *(_OTHER_AGENTS if acp else ())]
    fixed = {WORKER_MARK: name}
    if claude:
        patterns += [*_CLAUDE, *(pattern for switch, more in _CLOUDS.items() if env.get(switch) for pattern in more)]
        fixed |= {
            "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",  # it lives in the closed project folder
            "CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS": "1",
            "DISABLE_AUTOUPDATER": "1",
            "IS_SANDBOX": "1",  # without it, Claude won't skip permission prompts as root
        }
        if not shape.open_network:  # its telemetry would be blocked, and flagged
            fixed["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
    passed = {key: value for key, value in env.items() if _matches(key, patterns)} | shape.env
    return {key: value for key, value in passed.items() if not _matches(key, _NEVER)} | fixed


def _matches(name: str, patterns: list[str] | tuple[str, ...]) -> bool:
    # Most patterns are plain names. Compiling each into a regular expression would slow every start.
    return any(
        name.startswith(pattern.partition("*")[0]) and fnmatchcase(name, pattern) if "*" in pattern else name == pattern
        for pattern in patterns
    )
