"""Names the places in a home that hold keys, typed commands or conversations.

They are closed whether or not they are named here. A name makes an attempt a high flag, keeps the place closed when a
profile gives the folder around it, and for a conversation, means that nobody can allow it.
"""

import glob
import os
import re
import sys
from collections.abc import Collection, Iterator

from msgspec import structs

from confine.model.paths import parents, within
from confine.model.profile import Access, Profile, Rule
from confine.policy import mentions
from confine.policy.given.tools import catalogue
from confine.policy.needs import closed
from confine.policy.places import Places, overlap

_STORES = (
    ".ssh", ".aws", ".gnupg", ".azure", ".kube", ".docker", ".git-credentials", ".pypirc", ".vault-token",
    ".password-store", ".config/gh", ".config/gcloud", ".config/op", ".config/git/credentials",
    ".local/share/keyrings", ".terraform.d/credentials.tfrc.json", ".config/anthropic", ".config/github-copilot",
    ".huggingface", ".local/share/uv/credentials", ".config/glab-cli", ".config/rclone", ".config/sops",
    ".config/doctl", ".config/stripe", ".pulumi/credentials.json", ".kaggle", ".databrickscfg", ".gem/credentials",
    ".secrets", ".mozilla", ".config/google-chrome/Default", ".config/chromium/Default", ".config/BraveSoftware",
)  # fmt: skip
_MAC_BROWSERS = ("Google/Chrome", "Chromium", "Firefox", "BraveSoftware", "Microsoft Edge", "Arc")
_MAC_STORES = (
    "Library/Safari", "Library/Cookies", "Library/Mail", "Library/Messages",
    *(f"Library/Application Support/{name}" for name in _MAC_BROWSERS),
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
_HISTORIES = (".zsh_history", ".histfile", ".zsh_sessions", ".local/share/fish/fish_history", ".local/share/atuin")
_EDITORS = ("Code", "Code - Insiders", "VSCodium", "Cursor", "Windsurf")
_CONVERSATIONS = (
    ".config/claude", ".config/Claude", ".cache/claude-cli-nodejs", ".continue", ".cursor/chats", ".cursor/projects",
    ".copilot", ".cline", ".codeium", ".local/share/goose", ".local/share/amp", ".local/share/zed/threads",
    "Library/Application Support/Claude",
    *(
        f"{folder}/{editor}/User/{storage}"
        for folder in (".config", "Library/Application Support")
        for editor in _EDITORS
        for storage in ("globalStorage", "workspaceStorage")
    ),
)  # fmt: skip
"""Of the agents that crew does not run. Those that it runs name their own."""
_SECOND_FOLDERS = (".claude?*", ".codex?*", ".gemini?*")
_SAVED_CONVERSATION = re.compile(
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\.jsonl|rollout-.*\.jsonl|history\.jsonl|conversations\.json"
    r"|\.aider\..*history.*|\.specstory|chatSessions|state\.vscdb|(prompt|transcript|conversation)s?\.(log|jsonl)"
)
_IN_PROJECTS = re.compile(r"/projects/-[^/]*/[^/]*\.jsonl$")
_LIKE_A_SECRET = re.compile(r"(?i)token|passw|secret|credential|_auth|api[-_]?key|private key|://[^/\s]+:[^/\s]+@")
_MOST_SEARCHED = 20_000


def rules(places: Places, writable: tuple[str, ...]) -> Iterator[Rule]:
    """A store that a variable puts in a `writable` place, as direnv may, is that project's own."""
    names = (*_STORES, *(_MAC_STORES if sys.platform == "darwin" else ()))
    stores = [path for name in names for path in places.in_home(name)]
    stores += [path for path in _named_by(places, _STORE_VARIABLES) if not any(overlap(path, top) for top in writable)]
    for path in stores:
        yield from _store(path)
    for tool in catalogue().tools.values():
        for path in (path for name in tool.credentials for path in tool.locate(places, name)):
            yield from _store(path, tool.programs)
    histories = [path for name in (*_HISTORIES, *_HISTORY_VARIABLES.values()) for path in places.in_home(name)]
    for path in filter(os.path.lexists, (*histories, *_named_by(places, _HISTORY_VARIABLES))):
        yield from closed(path, "it holds the commands that you typed", about="your shell's history")


def conversation_rules(places: Places, known: Collection[str]) -> Iterator[Rule]:
    """`known` are the places that an agent has a rule of its own for."""
    found = [path for name in _CONVERSATIONS for path in places.in_home(name)]
    found += [path for name in _SECOND_FOLDERS for path in glob.glob(f"{glob.escape(places.home)}/{name}")]
    for path in filter(os.path.isdir, found):
        if not any(within(place, os.path.realpath(path)) or place == path for place in known):
            if path.endswith("/claude-cli-nodejs"):  # Claude writes its MCP logs here, so it has to look absent
                yield Rule(os.path.realpath(path), Access.CLOSED, "Claude's logs", withheld=True, locked=True)
            else:
                yield from closed(path, "an agent's saved conversations", about="your other conversations", locked=True)


def is_named_like_a_conversation(path: str) -> bool:
    """For the copies that no rule knows of, as in a backup or the trash."""
    names = map(os.path.basename, (path, *parents(path)))
    return any(map(_SAVED_CONVERSATION.fullmatch, names)) or _IN_PROJECTS.search(path) is not None


def hands_over_a_secret(profile: Profile, path: str) -> bool:
    """Whether giving this would, as far as its rule or its words tell."""
    rule = profile.decide(path)
    holds_one = any(inner.redacted and within(inner.path, path) for inner in profile.rules)
    return rule.secret or holds_one or _LIKE_A_SECRET.search(mentions.text_of(path)) is not None


def conversation_in(path: str) -> str | None:
    """A saved conversation at or below a path, as far as names tell."""
    if is_named_like_a_conversation(path):
        return path
    searched = 0
    for folder, folders, names in os.walk(path):
        for name in (*folders, *names):
            if _SAVED_CONVERSATION.fullmatch(name) or _IN_PROJECTS.search(f"{folder}/{name}"):
                return f"{folder}/{name}"
        if (searched := searched + len(folders) + len(names)) > _MOST_SEARCHED:
            break
    return None


def diversions(places: Places, profile: Profile) -> dict[str, str]:
    """Variables that keep an interactive tool from trying its closed history, which would raise a flag."""
    usual = {name: f"{places.home}/{path}" for name, path in _HISTORY_VARIABLES.items()}
    return {name: os.devnull for name, path in usual.items() if profile.decide(path).is_closed_by_name}


def files_holding(profile: Profile, folder: str, keys: Collection[str]) -> Iterator[str]:
    """Of a project's files in which people set a key, those that hold one of these and that the worker can read."""
    for path in (f"{folder}/.env", f"{folder}/.envrc"):
        is_readable = not profile.decide(os.path.realpath(path)).access.hides
        if is_readable and any(key in mentions.text_of(path) for key in keys):
            yield path


def _store(path: str, readers: tuple[str, ...] = ()) -> Iterator[Rule]:
    for rule in closed(path, "workers are kept from secrets", about="a store of your keys or passwords"):
        yield structs.replace(rule, secret=True, readers=readers)


def _named_by(places: Places, variables: Collection[str]) -> Iterator[str]:
    named = [path for name in variables for path in places.env.get(name, "").split(os.pathsep)]
    for path in map(os.path.realpath, filter(os.path.isabs, named)):
        if not path.startswith("/dev/") and not within(places.home, path):
            yield path
