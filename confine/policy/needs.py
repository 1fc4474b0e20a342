"""What one launch needs from its profile."""

import os

from msgspec import Struct

from confine.model.credentials import KeptKey
from confine.model.paths import flattened
from confine.model.profile import Access, Rule


class SettingsCopy(Struct, frozen=True):
    """One of a tool's settings files, without its credentials."""

    path: str
    """The name under which the worker finds it."""
    text: str
    is_redacted: bool = False
    files: tuple[str, ...] = ()
    """What its kept settings name, such as a list of certificates."""


class AgentNeeds(Struct, frozen=True, kw_only=True):
    """The agent's part. With the defaults it gets no sign-in, no state and no provider."""

    rules: tuple[Rule, ...] = ()
    """They override what is closed to every other agent."""
    links: tuple[str, ...] = ()
    """Links among its settings. What they point to stays in view, and read-only."""
    passes: tuple[str, ...] = ()
    """The exact names of the user's variables that it gets, beside those that everyone does."""
    from_settings: dict[str, str] = {}
    """The variables that the user's settings for it set. They rank above the user's own, and pass as those do."""
    sets: dict[str, str] = {}
    redirects: dict[str, str] = {}
    """Variables that point it to a private place, for a back end that can't put one under the usual name."""
    hosts: tuple[str, ...] = ()
    """Its provider, which it reaches even when the network is closed."""
    named_hosts: tuple[str, ...] = ()
    """Those of the user's own hooks, and of the MCP servers that it was given. They may be local or private."""
    nests: str = ""
    """Set if its settings call for sandboxes of its own. It says how to turn them off."""
    keychain: bool = False
    key: KeptKey | None = None
    """The sign-in that the keeper holds for it."""


class Needs(Struct, frozen=True, kw_only=True):
    folder: str
    private: str
    """The folder that backs this worker's private places."""
    closed: tuple[Rule, ...]
    """Every known agent's conversations and sign-in."""
    guards: tuple[Rule, ...] = ()
    """What the user's own agents would run from the folder."""
    agent: AgentNeeds = AgentNeeds()
    programs: tuple[str, ...] = ()
    borrowed_objects: str | None = None
    """The git objects that a checkout borrows from the user's repository."""
    users_copy: str | None = None
    """The repository that its checkout stands in for."""
    settings: tuple[SettingsCopy, ...] = ()
    """Tools' settings, without their credentials."""
    named_hosts: tuple[str, ...] = ()
    """Those that the user's own settings name, such as a proxy or a package mirror."""
    hidden: tuple[str, ...] = ()
    """Files that hold hidden checks."""
    check_scripts: tuple[str, ...] = ()
    """The files and folders that hidden checks name."""
    for_check: tuple[str, ...] = ()
    """In a check's own sandbox: what that check names."""
    beside: tuple[str, ...] = ()
    """The folders that its project needs, such as what `../lib` leads to."""
    folder_copy: str | None = None
    """A throwaway copy that stands in for the folder."""


def closed(path: str, reason: str, *, about: str, locked: bool = False) -> list[Rule]:
    """Close a name and, if it is a link, what it points to."""
    name = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    spellings = dict.fromkeys((name, os.path.realpath(path) if os.path.islink(name) else name))
    # People link a history to /dev/null, to keep none.
    kept = (spelling for spelling in spellings if not spelling.startswith("/dev/") or spelling.startswith("/dev/shm/"))
    return [Rule(spelling, Access.CLOSED, reason, locked=locked, about=about) for spelling in kept]


def private_backing(private: str, kind: str, path: str) -> str:
    """Backing folders are siblings. One inside another could be swapped for a link before the next launch."""
    return f"{private}/{kind}{flattened(path)}"
