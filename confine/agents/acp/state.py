"""The state folders of ACP agents. An agent gets a private copy of its own; everyone else finds it closed."""

import os
import re
import shutil
from collections.abc import Iterator

from msgspec import Struct

from confine.model.profile import Access, Rule
from confine.policy.places import Places


class StateFolder(Struct, frozen=True):
    path: str
    """Relative to the home folder."""
    copied: tuple[str, ...] = ()
    """Settings and sign-in. Conversations are never copied."""


_GEMINI_FILES = (
    "settings.json", "oauth_creds.json", "google_accounts.json", "installation_id", "trustedFolders.json", ".env",
    "commands", "extensions", "skills",
)  # fmt: skip


class Known(Struct, frozen=True):
    command: str
    package: str
    folders: tuple[StateFolder, ...]


KNOWN = (
    Known("gemini", "@google/gemini-cli", (StateFolder(".gemini", (*_GEMINI_FILES, "GEMINI.md")),)),
    Known("qwen", "@qwen-code/qwen-code", (StateFolder(".qwen", (*_GEMINI_FILES, "QWEN.md")),)),
    Known(
        "opencode",
        "opencode-ai",
        (StateFolder(".local/share/opencode", ("auth.json",)), StateFolder(".local/state/opencode")),
    ),
)


def own_folders(program: str, real_path: str) -> tuple[StateFolder, ...]:
    """The folders of the agent that `program` names. One that is not known gets an empty `~/.<its name>`."""
    package = re.sub(r"(?<=[^/])@[^/]*$", "", program)  # without a version
    name = os.path.basename(package)
    for known in KNOWN:
        is_its_command = name == known.command and not package.startswith("@")
        if is_its_command or package == known.package or f"/node_modules/{known.package}/" in real_path:
            return known.folders
    return (
        (StateFolder(f".{name}"),)
        if name.strip(".") and name not in ("ssh", "docker", *(known.command for known in KNOWN))
        else ()
    )


def backing(private: str, folder: StateFolder) -> str:
    """Named like the real folder, since on macOS the agent is pointed at its parent."""
    return f"{private}/agent/{folder.path.replace('/', '-')}"


def closed_to_all(places: Places) -> Iterator[Rule]:
    for known in KNOWN:
        for folder in known.folders:
            what = f"{known.command}'s conversations and sign-in"
            yield Rule(_real(places, folder), Access.CLOSED, what, about=what)


def own_rule(places: Places, private: str, folder: StateFolder) -> Rule:
    reason = "the agent's own state, without other conversations"
    return Rule(_real(places, folder), Access.PRIVATE, reason, backing(private, folder))


def copy_settings(places: Places, private: str, folder: StateFolder) -> None:
    """Only into an empty folder: what an earlier launch left there may be a link, and is the agent's own by now."""
    target = backing(private, folder)
    if os.listdir(target):
        return
    for name in folder.copied:
        source = f"{_real(places, folder)}/{name}"
        if os.path.isdir(source):
            shutil.copytree(source, f"{target}/{name}", symlinks=True)
        elif os.path.isfile(source):
            shutil.copy2(source, f"{target}/{name}")


def _real(places: Places, folder: StateFolder) -> str:
    return os.path.realpath(f"{places.home}/{folder.path}")
