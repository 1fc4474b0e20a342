"""A worker's environment is a list of exact names. No secret is on it, and no URL in a value keeps its login."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase

from confine.model.credentials import without_logins
from confine.model.profile_spec import ProfileSpec
from confine.policy.git import with_git_settings
from confine.policy.given.tools import catalogue
from confine.policy.hosts import PROXY_VARIABLES
from confine.policy.needs import AgentNeeds

WORKER_MARK = "CREW_WORKER"

_SESSION = (
    "PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "COLORTERM", "NO_COLOR", "LANG", "LANGUAGE", "TZ", "CI",
    "LC_ALL", "LC_ADDRESS", "LC_COLLATE", "LC_CTYPE", "LC_IDENTIFICATION", "LC_MEASUREMENT", "LC_MESSAGES",
    "LC_MONETARY", "LC_NAME", "LC_NUMERIC", "LC_PAPER", "LC_TELEPHONE", "LC_TIME", "DO_NOT_TRACK", "XDG_BIN_HOME",
    "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CONFIG_DIRS", "XDG_DATA_DIRS",
    "GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_AUTHOR_DATE", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL",
    "GIT_COMMITTER_DATE",
)  # fmt: skip
_NETWORK = (
    *PROXY_VARIABLES,
    "NO_PROXY", "no_proxy", "FTP_PROXY", "ftp_proxy", "GRPC_PROXY", "grpc_proxy", "npm_config_proxy",
    "npm_config_https_proxy", "NPM_CONFIG_PROXY", "NPM_CONFIG_HTTPS_PROXY", "YARN_HTTP_PROXY", "YARN_HTTPS_PROXY",
    "CARGO_HTTP_PROXY", "NODE_USE_ENV_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO",
)  # fmt: skip
_PYTHON = (
    "VIRTUAL_ENV", "PYTHONPATH", "PYENV_ROOT", "PYENV_VERSION", "PYENV_SHELL", "PYENV_DIR", "PYENV_HOOK_PATH",
    "PYENV_VIRTUAL_ENV", "PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "PIP_NO_INDEX", "PIP_TRUSTED_HOST",
    "PIP_CERT", "PIP_PROXY", "PIP_TIMEOUT", "PIP_DEFAULT_TIMEOUT", "PIP_RETRIES", "PIP_CONFIG_FILE", "PIP_CONSTRAINT",
    "PIP_NO_CACHE_DIR", "PIP_DISABLE_PIP_VERSION_CHECK", "PIP_REQUIRE_VIRTUALENV", "PIP_BREAK_SYSTEM_PACKAGES",
    "PIP_ROOT_USER_ACTION", "PIP_ONLY_BINARY", "PIP_NO_BINARY", "PIP_PREFER_BINARY", "PIP_NO_INPUT", "PIP_USER",
    "PIPX_HOME", "PIPX_BIN_DIR", "PIPX_DEFAULT_PYTHON", "UV_PYTHON", "UV_PYTHON_INSTALL_DIR", "UV_PYTHON_BIN_DIR",
    "UV_PYTHON_DOWNLOADS", "UV_PYTHON_PREFERENCE", "UV_PYTHON_INSTALL_MIRROR", "UV_TOOL_DIR", "UV_TOOL_BIN_DIR",
    "UV_LINK_MODE", "UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_OFFLINE", "UV_NATIVE_TLS",
    "CONDA_PREFIX", "CONDA_DEFAULT_ENV", "CONDA_EXE", "CONDA_PYTHON_EXE", "CONDA_SHLVL", "CONDA_ENVS_PATH",
    "MAMBA_EXE", "MAMBA_ROOT_PREFIX",
)  # fmt: skip
_OTHER_LANGUAGES = (
    "NVM_DIR", "NVM_BIN", "NVM_INC", "NVM_NODEJS_ORG_MIRROR", "VOLTA_HOME", "NPM_CONFIG_REGISTRY",
    "npm_config_registry", "JAVA_HOME", "MAVEN_OPTS", "MAVEN_HOME", "M2_HOME", "GRADLE_HOME", "GOPATH", "GOROOT",
    "GOFLAGS", "GOPROXY", "GOTOOLCHAIN", "GOPRIVATE", "GONOPROXY", "GONOSUMDB", "GOSUMDB", "CARGO_HOME", "RUSTUP_HOME",
    "RUSTUP_TOOLCHAIN", "RUSTUP_DIST_SERVER", "RUSTUP_UPDATE_ROOT", "CC", "CXX", "PKG_CONFIG_PATH", "LD_LIBRARY_PATH",
)  # fmt: skip
_INSTALLERS = (
    "ASDF_DIR", "ASDF_DATA_DIR", "ASDF_CONFIG_FILE", "ASDF_DEFAULT_TOOL_VERSIONS_FILENAME", "ASDF_NODEJS_VERSION",
    "ASDF_PYTHON_VERSION", "ASDF_RUBY_VERSION", "ASDF_GOLANG_VERSION", "ASDF_JAVA_VERSION", "ASDF_RUST_VERSION",
    "ASDF_ERLANG_VERSION", "ASDF_ELIXIR_VERSION", "MISE_DATA_DIR", "MISE_CONFIG_DIR", "MISE_CACHE_DIR",
    "MISE_STATE_DIR", "MISE_INSTALLS_DIR", "MISE_ENV", "SDKMAN_DIR", "SDKMAN_CANDIDATES_DIR", "SDKMAN_PLATFORM",
    "HOMEBREW_PREFIX", "HOMEBREW_CELLAR", "HOMEBREW_REPOSITORY", "NIX_PATH", "NIX_PROFILES", "NIX_SSL_CERT_FILE",
    "NIX_LD", "NIX_LD_LIBRARY_PATH", "NIX_CC", "NIX_BINTOOLS", "NIX_CFLAGS_COMPILE", "NIX_LDFLAGS", "LOCALE_ARCHIVE",
)  # fmt: skip
_EVERYONE = (*_SESSION, *_NETWORK, *_PYTHON, *_OTHER_LANGUAGES, *_INSTALLERS)
_SIGNING = ("commit.gpgSign", "tag.gpgSign", "tag.forceSignAnnotated", "push.gpgSign")
"""The keys are closed, so a commit that had to be signed would fail."""
_NEVER = ("CLAUDECODE", "CLAUDE_CODE_SESSION*", "CLAUDE_CODE_MESSAGING*", "CLAUDE_CODE_PROJECT_DIR_NAME", "CREW_*")

_SECRET_NAME = re.compile(
    r"(?i)token(?!s)|secret|passw(or)?d|passphrase|credential|api_?key|authorization|(^|[_.-])(key|pat|auth|pass)$"
)
_JAVA_OPTION = re.compile(r"""(?<!\S)-D([\w.-]+)=(?:"[^"]*"|'[^']*'|\S)*""")


def worker_environment(
    env: Mapping[str, str], profile_spec: ProfileSpec, name: str, agent: AgentNeeds
) -> dict[str, str]:
    passed = passed_on({**env, **agent.from_settings}, profile_spec, agent.passes) | profile_spec.env
    passed = with_git_settings(catalogue().set_variables | passed, ((key, "false") for key in _SIGNING))
    fixed = {WORKER_MARK: name, **agent.sets}
    return {key: value for key, value in passed.items() if not matches(key, _NEVER)} | fixed


def passed_on(env: Mapping[str, str], profile_spec: ProfileSpec, of_agent: Iterable[str] = ()) -> dict[str, str]:
    """What a worker gets of the user's variables. One that its profile names comes whole."""
    listed = {*_EVERYONE, *catalogue().state_variables, *of_agent}
    passed = {name: _without_secrets(name, value) for name, value in env.items() if name in listed}
    return passed | {name: value for name, value in env.items() if matches(name, profile_spec.pass_env)}


def withheld_variables(env: Mapping[str, str], profile_spec: ProfileSpec, agent: AgentNeeds) -> list[str]:
    """The user's variables that lost a password, or that seem to hold a secret and were not passed."""
    users, given = {**env, **agent.from_settings}, worker_environment(env, profile_spec, "", agent)
    left_out = (name for name in users.keys() - given.keys() if users[name] and not matches(name, _NEVER))
    secret = (name for name in left_out if holds_secret(name, users[name]))
    return sorted({*secret, *_altered(users, profile_spec, agent)})


def warnings(
    env: Mapping[str, str], profile_spec: ProfileSpec, agent: AgentNeeds, used: Iterable[str] = ()
) -> Iterator[str]:
    """About the variables that a person would miss. `used` are those that the agent's hooks and MCP servers name."""
    users, given = {**env, **agent.from_settings}, worker_environment(env, profile_spec, "", agent)
    missing = {name for name in users.keys() - given.keys() if not matches(name, _NEVER)}
    altered = {name for name in _altered(users, profile_spec, agent) if not _is_proxy_with_login(name, users[name])}
    sentences = {
        "Workers get {} without the password or token in it.": altered,
        "The agent's hooks or MCP servers use {}, which workers don't get.": missing.intersection(used),
        "The agent's settings set {}, which workers don't get.": missing.intersection(agent.from_settings) - {*used},
    }
    for sentence, names in sentences.items():
        if names:
            fix = f"To hand that over, put this in a profile: pass_env = {json.dumps(sorted(names))}"
            yield f"{sentence.format(', '.join(sorted(names)))} {fix}"


def _is_proxy_with_login(name: str, value: str) -> bool:
    """Whether this names a proxy that the keeper can sign in to for the worker."""
    is_http = "://" not in value or value.startswith(("http://", "https://"))
    return name in PROXY_VARIABLES and "@" in value and is_http


def looks_secret(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def holds_secret(name: str, value: str) -> bool:
    """A guess, so it only chooses what to tell a person about, or narrows what is given anyway."""
    return looks_secret(name) or name.endswith("_HEADERS") or without_logins(value).count("@") < value.count("@")


def _without_secrets(name: str, value: str) -> str:
    if name.lower().endswith("_proxy") and "://" not in value:
        return value.rpartition("@")[2]
    return _JAVA_OPTION.sub(lambda option: "" if looks_secret(option[1]) else option[0], without_logins(value))


def _altered(users: Mapping[str, str], profile_spec: ProfileSpec, agent: AgentNeeds) -> set[str]:
    passed = passed_on(users, profile_spec, agent.passes)
    return {name for name, value in passed.items() if value != users[name]} - {*profile_spec.env, *agent.sets}


def matches(name: str, patterns: list[str] | tuple[str, ...]) -> bool:
    # Most patterns are plain names. Compiling each into a regular expression would slow every start.
    return any(
        name.startswith(pattern.partition("*")[0]) and fnmatchcase(name, pattern) if "*" in pattern else name == pattern
        for pattern in patterns
    )
