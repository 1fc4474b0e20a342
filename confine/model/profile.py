"""A profile is data: the back ends enforce it, and the dashboard and `crew explain` show the same value."""

import os
from enum import StrEnum
from functools import cached_property
from typing import Literal

from msgspec import Struct

from confine.model.paths import parents, within

_PLAIN_ENDINGS = (".txt", ".md", ".json", ".toml", ".yaml", ".yml", ".ini", ".conf", ".cfg", ".env", ".pem", ".csv")
"""Only these can be given from an agent's config folder, since a log or a database may hold what the user has said."""


class Access(StrEnum):
    READ = "read"
    WRITE = "write"
    PRIVATE = "private"
    """The worker gets a place of its own under this name, and never sees the real one."""
    OWN = "own"
    """Private, and reaching for an entry of the real place is refused and flagged."""
    CLOSED = "closed"
    COPY = "copy"
    """The real files show, and the worker's changes go to a private layer over them."""

    @property
    def hides(self) -> bool:
        return self not in (Access.READ, Access.WRITE, Access.COPY)

    @property
    def allows_writes(self) -> bool:
        return self not in (Access.READ, Access.CLOSED)


Seed = Literal["link", "clone", "programs", "empty"]
"""What a private home starts with where no layer can lie over the real place: a read-only link to it, a clone of it,
a folder of links to its programs, or nothing."""


class Rule(Struct, frozen=True, omit_defaults=True):
    """What holds for a path and everything below it, unless a deeper rule says otherwise."""

    path: str
    access: Access
    reason: str
    backing: str | None = None
    """Where a private place's files really are. Without one they live in memory. For a home, where a back end that
    has no layers keeps the worker's own."""
    withheld: bool = False
    """Closed only because nothing gives it, unlike a place that is closed by name."""
    of_tools: bool = False
    """A withheld place that holds tools' state. What is in it looks absent, and looking for it is routine."""
    seed: Seed = "link"
    is_settings: bool = False
    """A private copy of one of a tool's settings files."""
    redacted: bool = False
    """Something was left out of that copy."""
    readers: tuple[str, ...] = ()
    """The programs whose credentials this closed file holds. They open it unasked, so they find it empty."""
    prefix: bool = False
    """Also covers the siblings whose names start the same way, such as temp files."""
    locked: bool = False
    """No profile and no allowance can change this rule or anything below it."""
    guard: bool = False
    """Holds something that the lead would run. It can't be mounted unless it exists, so it is watched too."""
    about: str = ""
    """What the place is, in a person's words. A rule has this if an attempt on it is a high flag."""
    secret: bool = False
    """A known store of the user's keys or passwords."""
    git_config: bool = False
    """A guard on one of git's config files. A change that makes git run nothing is let through."""
    stops_worker: bool = False
    """A guard on what the user's own git runs. Where no mount holds it, a worker that tries it does not go on."""
    temp: bool = False
    """A private place for temp files. Without mounts a variable leads to it, and its usual name is refused."""
    watched: bool = False
    """Each file that changes here is flagged."""
    by_name: bool = False
    """Has to be decided at each access, because its names don't exist yet or the host replaces them."""
    conversations: bool = False
    """A closed folder of saved conversations. What is open inside it must never lead to the rest."""
    busy: bool = False
    """A file that only the worker writes, and opens for every line. What is known of it may be kept for a moment."""
    own_mark: str | None = None
    """In an `OWN` place, an entry whose name holds this is the worker's, whatever the real place has."""
    engine_only: bool = False
    """Only the agent's own process may open or change it."""

    @property
    def is_home(self) -> bool:
        """The top of a place where the worker has its own files among given ones: its home, or state moved from it."""
        return self.backing is not None and self.access not in (Access.PRIVATE, Access.OWN)

    @property
    def is_closed_by_name(self) -> bool:
        return self.access is Access.CLOSED and not self.withheld

    def real_path(self, path: str) -> str:
        return path if self.is_home else self.stand_in(path)

    def stand_in(self, path: str) -> str:
        return path if self.backing is None else self.backing + path[len(self.path) :]


class Profile(Struct, frozen=True, dict=True):
    name: str
    rules: tuple[Rule, ...]
    """Shallowest first. The last rule that covers a path decides."""
    hosts: tuple[str, ...] | None = None
    """The hosts that can be reached, or None for the whole public internet."""
    nested_sandboxes: bool = False
    """Whether the worker may make sandboxes of its own even where that lets it replace a guarded file."""
    keychain: bool = False
    """Whether it may use the system's store of passwords, where macOS keeps its sign-in."""
    local_hosts: tuple[str, ...] = ()
    """With an open network: the hosts that it may reach even if they are on this machine or at a private address."""

    @cached_property
    def conversation_folders(self) -> tuple[str, ...]:
        return tuple(rule.path for rule in self.rules if rule.conversations)

    @cached_property
    def _by_path(self) -> dict[str, Rule]:
        return {rule.path: rule for rule in self.rules}

    @cached_property
    def _by_prefix(self) -> tuple[Rule, ...]:
        return tuple(rule for rule in self.rules if rule.prefix)

    @cached_property
    def _locked(self) -> tuple[str, ...]:
        return tuple(rule.path for rule in self.rules if rule.locked)

    @cached_property
    def waypoints(self) -> frozenset[str]:
        """Folders on the way to something open. A closed one can be passed through, but not listed or changed."""
        opened = (rule for rule in self.rules if rule.access is not Access.CLOSED or rule.is_home)
        return frozenset(parent for rule in opened for parent in parents(rule.path))

    def decide(self, path: str) -> Rule:
        """The rule for an absolute path that holds no links."""
        while path not in self._by_path:
            for candidate in self._by_prefix:
                if path.startswith(candidate.path) and "/" not in path[len(candidate.path) :]:
                    return candidate
            path = path.rpartition("/")[0] or "/"
        return self._by_path[path]

    def enclosing(self, rule: Rule) -> Rule:
        """The rule that `rule` makes an exception to."""
        return self.decide(os.path.dirname(rule.path))

    def home_of(self, path: str) -> Rule | None:
        """The home whose own files hold this path. None inside a place of another kind, such as the worker's folder."""
        rule = self.decide(path)
        while not rule.is_home:
            if rule.path == "/" or not (rule.withheld or rule.access is Access.COPY):
                return None
            rule = self.enclosing(rule)
        return rule

    def among_conversations(self, path: str) -> bool:
        return any(within(path, folder) for folder in self.conversation_folders)

    def is_locked(self, path: str) -> bool:
        return any(within(path, locked) for locked in self._locked)

    def can_open(self, path: str) -> bool:
        """Whether a person may open this path to the worker. Never if it is, or holds, a conversation."""
        is_locked = any(within(path, locked) or within(locked, path) for locked in self._locked)
        return not is_locked or self.is_agents_plain_file(path)

    def is_agents_plain_file(self, path: str) -> bool:
        """Whether this is in an agent's config folder under no rule of its own, as a hook's list of words may be."""
        rule = self.decide(path)
        is_kept = "/." in path[len(rule.path) :] or not path.endswith(_PLAIN_ENDINGS)
        return rule.access is Access.PRIVATE and rule.by_name and not is_kept


def in_order(rules: list[Rule]) -> tuple[Rule, ...]:
    """Sort parents before their children. Of two rules for one path, the later one stays."""
    return tuple(sorted({rule.path: rule for rule in rules}.values(), key=lambda rule: rule.path.split("/")))
