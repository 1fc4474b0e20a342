"""The state folders of ACP agents. An agent gets a private copy of its own; everyone else finds it closed."""

import glob
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from msgspec import Struct

from confine import files
from confine.agents import mcp_servers
from confine.agents.hook_code import is_log
from confine.agents.instructions import copy_once
from confine.agents.reading import Json, assignments, table
from confine.model.errors import Refused
from confine.model.paths import parents
from confine.model.profile import Access, Rule
from confine.model.profile_spec import ProfileSpec
from confine.policy import mentions
from confine.policy.places import Places

_TABLES = {
    "settings.json": "mcpServers",
    "extensions/*/*-extension.json": "mcpServers",
    "opencode.json": "mcp",
    "opencode.jsonc": "mcp",
    "config.json": "mcp",
}
"""The files that may list servers, and the key under which they do."""
_STRING = r'("(?:\\.|[^"\\])*")'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?\*/", re.DOTALL)
_LAST_COMMA = re.compile(rf"{_STRING}|,(?=\s*[\]}}])")


class StateFolder(Struct, frozen=True):
    path: str
    """Relative to the home folder."""
    copied: tuple[str, ...] = ()
    """Settings and sign-in. Conversations are never copied."""


_GEMINI_FILES = (
    "oauth_creds.json",
    "google_accounts.json",
    "installation_id",
    "trustedFolders.json",
    "commands",
    "skills",
)
_GEMINI_VARIABLES = (
    "GEMINI_API_KEY", "GEMINI_API_KEY_AUTH_MECHANISM", "GEMINI_MODEL", "GEMINI_DEFAULT_AUTH_TYPE", "GEMINI_SYSTEM_MD",
    "GEMINI_CLI_NO_RELAUNCH", "GEMINI_CLI_TRUST_WORKSPACE", "GEMINI_CLI_USE_COMPUTE_ADC", "GOOGLE_API_KEY",
    "GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_ACCESS_TOKEN", "GOOGLE_CLOUD_LOCATION", "GOOGLE_CLOUD_PROJECT",
    "GOOGLE_CLOUD_PROJECT_ID", "GOOGLE_CLOUD_QUOTA_PROJECT", "GOOGLE_GEMINI_BASE_URL", "GOOGLE_VERTEX_BASE_URL",
    "GOOGLE_GENAI_API_VERSION", "GOOGLE_GENAI_USE_GCA", "GOOGLE_GENAI_USE_VERTEXAI",
)  # fmt: skip
_OPENAI_VARIABLES = ("OPENAI_API_KEY", "OPENAI_BASE_URL", "OPENAI_MODEL")


class KnownAgent(Struct, frozen=True):
    command: str
    package: str = ""
    folders: tuple[StateFolder, ...] = ()
    variables: tuple[str, ...] = ()
    instructions: tuple[str, ...] = ("AGENTS.md",)
    """The files that it looks for in the folders above a project."""


_KNOWN = (
    KnownAgent(
        "gemini",
        "@google/gemini-cli",
        (StateFolder(".gemini", (*_GEMINI_FILES, "GEMINI.md")),),
        _GEMINI_VARIABLES,
        ("GEMINI.md", "AGENTS.md"),
    ),
    KnownAgent(
        "qwen",
        "@qwen-code/qwen-code",
        (StateFolder(".qwen", (*_GEMINI_FILES, "QWEN.md")),),
        (*_OPENAI_VARIABLES, "DASHSCOPE_API_KEY", "QWEN_MODEL"),
        ("QWEN.md", "AGENTS.md"),
    ),
    KnownAgent(
        "opencode",
        "opencode-ai",
        (
            StateFolder(".config/opencode", ("AGENTS.md", "agent", "agents", "command", "commands", "skill", "skills")),
            StateFolder(".local/share/opencode", ("auth.json",)),
            StateFolder(".local/state/opencode"),
        ),
        (
            *_OPENAI_VARIABLES,
            "OPENCODE_API_KEY",
            "OPENROUTER_API_KEY",
            "GEMINI_API_KEY",
            "GOOGLE_GENERATIVE_AI_API_KEY",
        ),
    ),
)


def recognise(program: str, real_path: str) -> KnownAgent:
    """The agent that `program` names. One that is not known gets an empty `~/.<its name>`, and no variables."""
    package = re.sub(r"(?<=[^/])@[^/]*$", "", program)  # without a version
    name = os.path.basename(package)
    for known in _KNOWN:
        is_its_command = name == known.command and not package.startswith("@")
        if is_its_command or package == known.package or f"/node_modules/{known.package}/" in real_path:
            return known
    is_free = name.strip(".") and name not in ("ssh", "docker", *(known.command for known in _KNOWN))
    return KnownAgent("", folders=(StateFolder(f".{name}"),) if is_free else ())


def backing(private: str, folder: StateFolder) -> str:
    """Named like the real folder, since on macOS the agent is pointed at its parent."""
    return f"{private}/agent/{folder.path.replace('/', '-')}"


def closed_to_all(places: Places) -> Iterator[Rule]:
    for known in _KNOWN:
        for folder in known.folders:
            what = f"{known.command}'s conversations and sign-in"
            yield Rule(real_folder(places, folder), Access.CLOSED, what, about=what)


def own_rule(places: Places, private: str, folder: StateFolder) -> Rule:
    reason = "the agent's own state, without other conversations"
    return Rule(real_folder(places, folder), Access.PRIVATE, reason, backing(private, folder))


def populate(real: str, target: str, folder: StateFolder, settings: Mapping[str, object]) -> None:
    """An earlier launch could write here, so nothing follows a link that is found.

    What is `copied` is the agent's own after its first launch. The files that list MCP servers are made anew each time.
    """
    for name in () if os.listdir(target) else folder.copied:
        copy_once(f"{real}/{name}", f"{target}/{name}")
    for name in (".env", "extensions"):
        files.remove(f"{target}/{name}")
    for name, content in settings.items():
        if extension := os.path.dirname(name):
            shutil.copytree(f"{real}/{extension}", f"{target}/{extension}", True, _private_to_it, dirs_exist_ok=True)
        files.write_anew(f"{target}/{name}", files.encode(content))


def make_folders_above(target: str, names: Iterable[str]) -> None:
    """A hook that logs beside its script expects to find that folder. The worker's is its own."""
    for folder in sorted({parent for name in names for parent in parents(f"/{name}")} - {"/"}):
        if os.path.realpath(target + folder) == target + folder:
            with suppress(OSError):  # it is there, or the worker has put something else there
                os.mkdir(target + folder, 0o700)


def _private_to_it(folder: str, names: list[str]) -> list[str]:
    """An extension's logs, its secrets, and the notes of where it came from, which may hold a token."""
    return [name for name in names if is_log(name) or name in (".env", ".git") or name.endswith("-install.json")]


def real_folder(places: Places, folder: StateFolder) -> str:
    return os.path.realpath(f"{places.home}/{folder.path}")


def servers_in(folder: str) -> Json:
    return {name: entry for _, found, key in _read(folder) for name, entry in table(found, key).items()}


def settings_for_worker(folder: str, profile_spec: ProfileSpec) -> dict[str, Json]:
    """Each file's contents, by its path within the folder. What `env` sets goes through the worker's variables."""
    copies = {}
    for name, found, key in _read(folder):
        copies[name] = {name: value for name, value in found.items() if name != "env"}
        if key in found:
            copies[name][key] = mcp_servers.given(table(found, key), profile_spec)
        if "serverCommand" in table(copies[name], "mcp"):  # a server with no name can't be given by one
            del copies[name]["mcp"]["serverCommand"]
    return copies


def variables_in(folder: str) -> dict[str, str]:
    """Those that the agent would set for itself, from its `.env` and its settings."""
    found = {name: str(value) for name, value in table(_load(f"{folder}/settings.json"), "env").items()}
    found |= assignments(mentions.text_of(f"{folder}/.env"))
    return {name: value for name, value in found.items() if name.isidentifier() and "\0" not in value}


def _read(folder: str) -> Iterator[tuple[str, Json, str]]:
    for pattern, key in _TABLES.items():
        for name in glob.glob(pattern, root_dir=folder):
            yield name, _load(f"{folder}/{name}"), key


def _load(path: str) -> Json:
    """These agents allow comments in JSON. Raises Refused, since a file that can't be read can't be made safe."""
    text = mentions.text_of(path).removeprefix("\ufeff")
    for leftover in (_COMMENT, _LAST_COMMA):
        text = leftover.sub(lambda found: found[1] or "", text)
    settings = files.decode(os.fsencode(text.strip() or "{}"), Json)
    if settings is None:
        raise Refused("config_unusable", f"{path} is not a JSON object.", "Mend it.", path)
    return settings
