"""The places in a home that hold keys, tokens, typed commands or traces of the user's own browsing and talking."""

import glob
import os
import re
from collections.abc import Collection, Iterator

from confine.model.paths import within
from confine.model.profile import Access, Profile, Rule
from confine.policy import mentions
from confine.policy.closing import closed, private_backing
from confine.policy.environment import matches
from confine.policy.places import Places, overlap

_MAC_PROFILES = ("Google/Chrome", "Chromium", "Firefox", "BraveSoftware", "Microsoft Edge", "Arc", "Claude")
SECRET_STORES = (
    ".ssh", ".aws", ".gnupg", ".azure", ".kube", ".docker", ".netrc", ".git-credentials", ".pypirc", ".pgpass",
    ".vault-token", ".password-store", ".config/gh", ".config/gcloud", ".config/op", ".config/git/credentials",
    ".local/share/keyrings", ".cargo/credentials.toml", ".cargo/credentials", ".terraform.d/credentials.tfrc.json",
    ".mozilla", ".config/google-chrome", ".config/chromium", ".config/anthropic", ".config/github-copilot",
    ".cache/huggingface/token", ".cache/huggingface/stored_tokens", ".huggingface", ".local/share/uv/credentials",
    ".config/glab-cli", ".config/rclone", ".config/sops", "Library/Safari", "Library/Cookies", "Library/Mail",
    "Library/Messages", *(f"Library/Application Support/{name}" for name in _MAC_PROFILES),
)  # fmt: skip
_STORE_VARIABLES = (
    "HF_TOKEN_PATH", "ANTHROPIC_CONFIG_DIR", "GNUPGHOME", "AWS_SHARED_CREDENTIALS_FILE", "DOCKER_CONFIG", "KUBECONFIG",
    "PASSWORD_STORE_DIR", "GH_CONFIG_DIR", "CLOUDSDK_CONFIG", "AZURE_CONFIG_DIR", "PGPASSFILE", "NETRC",
    "SOPS_AGE_KEY_FILE", "RCLONE_CONFIG",
)  # fmt: skip
_HISTORY_VARIABLES = {
    "HISTFILE": ".bash_history", "PYTHON_HISTORY": ".python_history", "NODE_REPL_HISTORY": ".node_repl_history",
    "PSQL_HISTORY": ".psql_history", "MYSQL_HISTFILE": ".mysql_history", "SQLITE_HISTORY": ".sqlite_history",
}  # fmt: skip
HISTORIES = (
    ".bash_history", ".zsh_history", ".zhistory", ".histfile", ".history", ".sh_history", ".zsh_sessions",
    ".bash_sessions", ".local/share/fish/fish_history", ".local/share/atuin", ".local/share/mcfly",
    ".local/share/xonsh", ".local/share/powershell/PSReadLine", ".local/state/bash", ".local/state/zsh",
    ".config/nushell/history.txt", ".config/nushell/history.sqlite3", ".cache/zsh/history",
)  # fmt: skip
_TRACES = (
    "claude*", "codex*", "gemini*", "qwen*", "cursor*", "aider*", "*copilot*", "gh", "mozilla", "thunderbird",
    "google-chrome*", "chromium", "BraveSoftware", "microsoft-edge*", "chrome-devtools-mcp", "Google", "Firefox",
    "com.apple.Safari*",
    "JetBrains", "cliphist", "thumbnails", "tracker*", "evolution", "aws*", "gcloud*", "kube*", "azure*", "msal*",
    "github*", "zed", "Code*", "Slack", "discord", "Signal", "goose", "crush", "amp", "ollama", "shell_gpt",
)  # fmt: skip
"""Caches of conversations, tokens, mail and pages. Their programs must write there, so a worker gets empty ones."""
_CACHES = (".cache", "Library/Caches")
_START_UP_FILES = (".bashrc", ".bash_profile", ".profile", ".zshenv", ".zshrc", ".zprofile", ".kshrc")
_ASSIGNMENT = re.compile(r"""(?m)^[ \t]*(?:export[ \t]+|typeset[ \t]+(?:-\w+[ \t]+)*)?(\w+)=([^\s;#]+)""")
_SOURCED = re.compile(r"""(?m)(?:^|[ \t;])(?:\.|source)[ \t]+([^\s;#]+)""")
_GIT_STORE = re.compile(r"""(?m)^\s*helper\s*=\s*"?store\s+--file[ =]\s*([^\s"]+)""")
_MOST_START_UP_FILES = 64


def rules(places: Places, private: str, writable: tuple[str, ...]) -> Iterator[Rule]:
    """A store that a variable puts in a `writable` place, as direnv may, is that project's own."""
    stores = [path for name in SECRET_STORES for path in places.in_home(name)]
    stores += [path for path in _moved_stores(places) if not any(overlap(path, place) for place in writable)]
    for path in stores:
        yield from closed(path, "workers are kept from secrets", about="a store of your keys or passwords")
    for path in _histories(places):
        yield from closed(path, "it holds the commands that you typed", about="your shell's history")

    caches = [glob.escape(cache) for name in _CACHES for cache in places.in_home(name) if os.path.isdir(cache)]
    entries = [path for cache in caches for path in glob.glob(f"{cache}/*")]
    traces = [path for path in entries if matches(os.path.basename(path), _TRACES)]
    traces += [path for cache in caches for path in glob.glob(f"{cache}/ms-playwright/mcp-*")]
    traces += filter(os.path.isdir, [f"{places.home}/.npm/_logs"])
    traces += [f"{profile}/Crash Reports" for profile in places.in_home(".config/chromium")]  # made even when headless
    for path in map(os.path.realpath, traces):
        if not os.path.isfile(path):
            reason = "yours may hold conversations or tokens, so the worker has its own"
            yield Rule(path, Access.PRIVATE, reason, private_backing(private, "cache", path))


def diversions(places: Places, profile: Profile) -> dict[str, str]:
    """Variables that keep honest tools from trying a closed store, which would fail them and raise a flag."""
    stores = {"NETRC": ".netrc", "HF_TOKEN_PATH": ".cache/huggingface/token", **_HISTORY_VARIABLES}
    real = {name: places.env.get(name) or places.in_home(path)[-1] for name, path in stores.items()}
    return {name: os.devnull for name, path in real.items() if profile.decide(path).access is Access.CLOSED}


def files_holding(places: Places, profile: Profile, folder: str, keys: Collection[str]) -> Iterator[str]:
    """Of the files in which people set a key, those that hold one of these and that the worker can read."""
    projects = ((path, mentions.text_of(path)) for path in (f"{folder}/.env", f"{folder}/.envrc"))
    for path, text in (*_start_up_texts({**places.env, "HOME": places.home}), *projects):
        if any(key in text for key in keys) and not profile.decide(os.path.realpath(path)).access.hides:
            yield path


def _moved_stores(places: Places) -> Iterator[str]:
    named = [path for name in _STORE_VARIABLES for path in places.env.get(name, "").split(os.pathsep)]
    if places.env.get("HF_HOME"):
        named += [f"{places.env['HF_HOME']}/{name}" for name in ("token", "stored_tokens")]
    for config in (f"{places.home}/.gitconfig", *places.in_home(".config/git/config")):
        named += [mentions.expand(path, {"HOME": places.home}) for path in _GIT_STORE.findall(mentions.text_of(config))]
    for path in map(os.path.realpath, filter(os.path.isabs, named)):
        if not path.startswith("/dev/") and not within(places.home, path):
            yield path


def _histories(places: Places) -> Iterator[str]:
    yield from (path for name in HISTORIES for path in places.in_home(name))
    yield from glob.glob(f"{glob.escape(places.home)}/.*_history*")
    variables = {**places.env, "HOME": places.home}
    named = [variables.get(name, "") for name in _HISTORY_VARIABLES]
    for _, text in _start_up_texts(variables):
        for variable, value in _ASSIGNMENT.findall(text):
            variables[variable] = _as_a_shell_reads(value, variables)
            named.append(variables[variable] if variable in _HISTORY_VARIABLES else "")
    if "ZDOTDIR" in variables:
        named += [f"{variables['ZDOTDIR']}/{name}" for name in (".zsh_history", ".zhistory", ".zsh_sessions")]
    for path in map(os.path.normpath, filter(os.path.isabs, named)):
        if not path.startswith("/dev/") and path != places.home and (os.path.isfile(path) or ".zsh" in path):
            yield path


def _start_up_texts(variables: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Asking the shell would run these files, which a worker may have edited. So they are only read.

    The caller notes each text's assignments in `variables`, which then say where the next files are.
    """
    seen: set[str] = set()
    ahead = [f"{folder}/{name}" for name in _START_UP_FILES for folder in ("$HOME", "${ZDOTDIR:-$HOME}")]
    while ahead and len(seen) < _MOST_START_UP_FILES:
        path = _as_a_shell_reads(ahead.pop(0), variables)
        if os.path.isabs(path) and path not in seen:
            seen.add(path)
            text = mentions.text_of(path)
            yield path, text
            ahead[:0] = _SOURCED.findall(text)


def _as_a_shell_reads(word: str, variables: dict[str, str]) -> str:
    return mentions.expand(re.sub("[\"'\0]", "", word), variables)
