"""A worker's environment is a list of what passes. The lead's session, messaging and secret variables are not on it."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

from confine.model.shape import Shape
from confine.policy.needs import AgentNeeds
from confine.policy.tools import catalogue

WORKER_MARK = "CREW_WORKER"

_EVERYONE = (
    "PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "COLORTERM", "NO_COLOR", "LANG", "LANGUAGE", "LC_*", "TZ",
    "CI", "XDG_*_HOME", "XDG_*_DIRS", "*_PROXY", "*_proxy", "SSL_CERT_*", "NODE_EXTRA_CA_CERTS", "*_CA_BUNDLE",
    "GIT_SSL_CAINFO", "GIT_AUTHOR_*", "GIT_COMMITTER_*", "VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_*", "PYTHONPATH",
    "PIP_*", "NVM_*", "VOLTA_HOME", "ASDF_*", "NPM_CONFIG_REGISTRY", "npm_config_registry", "JAVA_HOME", "GOPATH",
    "GOROOT", "GOFLAGS", "GOPROXY", "CARGO_HOME", "RUSTUP_*", "CC", "CXX", "PKG_CONFIG_PATH", "LD_LIBRARY_PATH",
    "DO_NOT_TRACK", "GOTOOLCHAIN", "GOPRIVATE", "GONOSUMDB", "GOSUMDB", "UV_PYTHON*", "UV_LINK_MODE",
    "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_OFFLINE", "MAVEN_OPTS", "MAVEN_HOME", "MISE_*_DIR",
)  # fmt: skip
_SIGNING = ("commit.gpgSign", "tag.gpgSign", "tag.forceSignAnnotated", "push.gpgSign")
"""The keys are closed, so a commit that had to be signed would fail."""
_NEVER = ("CLAUDECODE", "CLAUDE_CODE_SESSION*", "CLAUDE_CODE_MESSAGING*", "CLAUDE_CODE_PROJECT_DIR_NAME", "CREW_*")


def worker_environment(env: Mapping[str, str], shape: Shape, name: str, agent: AgentNeeds) -> dict[str, str]:
    patterns = [*_EVERYONE, *catalogue().state_variables, *shape.pass_env, *agent.passes]
    fixed = {WORKER_MARK: name, **agent.sets}
    passed = {key: value for key, value in env.items() if matches(key, patterns)} | shape.env
    passed = with_git_settings(passed, ((key, "false") for key in _SIGNING))
    return {key: value for key, value in passed.items() if not matches(key, _NEVER)} | fixed


def with_git_settings(env: dict[str, str], settings: Iterable[tuple[str, str]]) -> dict[str, str]:
    """git ranks these above every config file."""
    env, given = dict(env), env.get("GIT_CONFIG_COUNT", "")
    for slot, (key, value) in enumerate(settings, int(given) if given.isdecimal() else 0):
        env |= {f"GIT_CONFIG_KEY_{slot}": key, f"GIT_CONFIG_VALUE_{slot}": value, "GIT_CONFIG_COUNT": str(slot + 1)}
    return env


def matches(name: str, patterns: list[str] | tuple[str, ...]) -> bool:
    # Most patterns are plain names. Compiling each into a regular expression would slow every start.
    return any(
        name.startswith(pattern.partition("*")[0]) and fnmatchcase(name, pattern) if "*" in pattern else name == pattern
        for pattern in patterns
    )
