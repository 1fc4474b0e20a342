"""The state folders of ACP agents. An agent gets a private copy of its own; everyone else finds it closed."""

import os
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
KNOWN = {
    "gemini": (StateFolder(".gemini", (*_GEMINI_FILES, "GEMINI.md")),),
    "qwen": (StateFolder(".qwen", (*_GEMINI_FILES, "QWEN.md")),),
    "opencode": (StateFolder(".local/share/opencode", ("auth.json",)), StateFolder(".local/state/opencode")),
}


def own_folders(agent: tuple[str, ...]) -> tuple[StateFolder, ...]:
    """An agent that is not known gets an empty `~/.<its name>`."""
    words = [word for word in agent if not word.startswith("-")]
    for word in words:
        for name, folders in KNOWN.items():
            if name in os.path.basename(word):
                return folders
    name = os.path.basename(words[0]) if words else ""
    return (StateFolder(f".{name}"),) if name and name not in ("ssh", "docker", "npm") else ()


def backing(private: str, folder: StateFolder) -> str:
    """Named like the real folder, since on macOS the agent is pointed at its parent."""
    return f"{private}/agent/{folder.path.replace('/', '-')}"


def rules(places: Places, agent: tuple[str, ...], private: str) -> Iterator[Rule]:
    for name, folders in KNOWN.items():
        for folder in folders:
            path = os.path.realpath(f"{places.home}/{folder.path}")
            yield Rule(path, Access.CLOSED, f"{name}'s conversations and sign-in")
    for folder in own_folders(agent):
        path = os.path.realpath(f"{places.home}/{folder.path}")
        yield Rule(path, Access.PRIVATE, "the agent's own state, without other conversations", backing(private, folder))
