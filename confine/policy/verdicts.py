"""What a worker finds under a name. The gate, the supervisor and the private home all ask here, so they can't disagree.

Every path is absolute, and has no link before its last component.
"""

import os
import stat
from collections.abc import Iterator
from enum import Enum, auto
from fnmatch import fnmatchcase
from typing import NamedTuple

from confine.model.denial import Actor
from confine.model.paths import parents, within
from confine.model.profile import Access, Profile, Rule
from confine.policy.given.tools import catalogue
from confine.policy.host_layout import is_listened_on


class Visibility(Enum):
    GIVEN = auto()
    """The rule shows it: the real thing, or the private one that stands in for it."""
    PASSAGE = auto()
    """A closed folder on the way to a place that has a rule. It can be passed through, and shows only such places."""
    LINK = auto()
    """A link that is not given itself, and leads to something that is."""
    ABSENT = auto()
    """Nothing is there."""
    WITHHELD = auto()
    """It is there and looks absent, so that the tool that looked for it goes on."""
    REFUSED = auto()


class Verdict(NamedTuple):
    visibility: Visibility
    rule: Rule
    stop: str
    """The first component of the path that is not given."""


class Verdicts:
    def __init__(self, profile: Profile) -> None:
        """Make it at the launch: it notes the names beside each closed place, to hide any that come later."""
        self.profile = profile
        self.above_hidden = frozenset(up for rule in profile.rules if rule.access.hides for up in parents(rule.path))
        """The folders that can't be given whole."""
        above_rules = (up for rule in profile.rules for up in parents(rule.path))
        self._passages = frozenset(above_rules).union(rule.path for rule in profile.rules if rule.is_home)
        shown = (folder for folder in self.above_hidden if not profile.decide(folder).access.hides)
        self._names_at_launch = {folder: _names_in(folder) for folder in shown}

    def look(self, path: str) -> Verdict:
        rule = self.profile.decide(path)
        if rule.withheld:
            return self._look_where_not_given(rule, path)
        if rule.access is Access.CLOSED:
            return self._look_where_closed(rule, path)
        if rule.access is Access.OWN and (entry := self._anothers_entry(rule, path)):
            return Verdict(Visibility.PASSAGE if path in self.profile.waypoints else Visibility.REFUSED, rule, entry)
        return Verdict(Visibility.ABSENT if self._came_later(rule, path) else Visibility.GIVEN, rule, path)

    def listing(self, folder: str) -> tuple[list[str], list[str]]:
        """The real entries of a folder that show, and those that don't.

        A place that is closed by name shows, so that a search of the home is flagged for what it went after.
        """
        shown: list[str] = []
        hidden: list[str] = []
        for name in sorted(_names_in(folder) or self._ruled_names_in(folder)):
            visibility, rule, _ = self.look(os.path.join(folder, name))
            is_named = visibility is Visibility.REFUSED and rule.is_closed_by_name
            (
                shown if is_named or visibility in (Visibility.GIVEN, Visibility.PASSAGE, Visibility.LINK) else hidden
            ).append(name)
        return shown, hidden

    def whole_parts(self, path: str) -> Iterator[str]:
        """The largest real places at or below a path that show with nothing hidden inside."""
        visibility, rule, _ = self.look(path)
        if visibility is Visibility.PASSAGE or (
            visibility is Visibility.GIVEN and path in self.above_hidden and not rule.access.hides
        ):
            for name in self.listing(path)[0]:
                if not os.path.islink(inner := os.path.join(path, name)):
                    yield from self.whole_parts(inner)
        elif visibility is Visibility.GIVEN and not rule.access.hides:
            yield path

    def is_own(self, path: str) -> bool:
        """Whether what the worker makes under this name goes to its own home.

        Inside a folder of the user's it does not, since the file would seem saved and then be lost with the worker.
        """
        rule = self.profile.decide(path)
        if rule.is_closed_by_name and not os.path.lexists(rule.path):
            rule = self.profile.enclosing(rule)
        home = self.profile.home_of(rule.path) if rule.withheld else None
        if home is None:
            return rule.access is Access.COPY or rule.is_settings
        top = _entry_of(home.path, path)
        return self._holds_state(rule, path) or top == home.path or top not in self._passages or not os.path.isdir(top)

    def given_sockets(self) -> list[str]:
        """The user's sockets are closed wherever they lie, unless a rule gives one by its own name."""
        given = (rule.path for rule in self.profile.rules if rule.access in (Access.READ, Access.WRITE))
        return list(filter(is_socket, given))

    def is_replaced(self, path: str) -> bool:
        """For a name that the agent's private config folder lacks: whether the user's has it."""
        rule = self.profile.decide(path)
        return rule.access is Access.PRIVATE and rule.by_name and os.path.lexists(path)

    # Among the names that the worker shares with the user's own agent

    def is_shared_by_name(self, path: str) -> bool:
        """No link may be made at such a name, since the lead follows links there, unconfined."""
        rule = self.profile.decide(path)
        return rule.by_name and rule.access is Access.WRITE

    def may_hard_link(self, path: str) -> bool:
        """A second name would make a file writable and outlive its rule, so it has to be plainly the worker's own."""
        rule = self.profile.decide(path)
        return rule.access is Access.WRITE and not rule.by_name

    def may_pass_through(self, folder: str) -> bool:
        """Whether a folder on the way to a rule may be opened, though not listed. Among conversations it may not."""
        return folder in self.profile.waypoints and not self.profile.among_conversations(folder)

    def may_move(self, old: str, new: str) -> bool:
        """Across rules, a rename could carry links into a shared folder. `mv` falls back to a copy, which can't."""
        is_across = self.profile.decide(old) is not self.profile.decide(new)
        return not (is_across and (self.is_shared_by_name(old) or self.is_shared_by_name(new)))

    def may_be_anothers(self, path: str, opened: os.stat_result) -> bool:
        """A second hard link means that the worker's own name may be another conversation's file."""
        return opened.st_nlink > 1 and not stat.S_ISDIR(opened.st_mode) and self.profile.among_conversations(path)

    def swept_folders(self, path: str) -> list[str]:
        """The prepared folders above a path that the lead has swept away, outermost first. They are made again."""
        prepared = (folder for folder in reversed(parents(path)) if self.profile.among_conversations(folder))
        return [folder for folder in prepared if folder in self.profile.waypoints and not os.path.lexists(folder)]

    def _look_where_not_given(self, rule: Rule, path: str) -> Verdict:
        ways = [place for place in (path, *parents(path)) if len(place) >= len(rule.path)]
        stop = next((place for place in reversed(ways) if place not in self._passages), None)
        if stop is None:
            return Verdict(Visibility.PASSAGE if _is_folder(path) else Visibility.ABSENT, rule, path)
        if not os.path.lexists(stop):
            return Verdict(Visibility.ABSENT, rule, stop)
        if os.path.islink(stop) and self._leads_to_a_rule(stop):
            return Verdict(Visibility.LINK, rule, stop)
        name = os.path.basename(stop)
        is_probe = self._holds_state(rule, stop) or name.startswith(".") or name in catalogue().sought_upwards
        return Verdict(Visibility.WITHHELD if is_probe else Visibility.REFUSED, rule, stop)

    def _look_where_closed(self, rule: Rule, path: str) -> Verdict:
        if path in self.profile.waypoints:
            return Verdict(Visibility.PASSAGE, rule, path)
        ways = [place for place in (path, *parents(path)) if len(place) >= len(rule.path)]
        stop = next((place for place in reversed(ways) if place not in self.profile.waypoints), path)
        is_beside_the_way = stop == path != rule.path and os.path.dirname(path) in self.profile.waypoints
        if is_beside_the_way and not rule.conversations and not os.path.lexists(path):
            return Verdict(Visibility.ABSENT, rule, stop)  # as when a tool looks upwards from the worker's own home
        # An attempt on a conversation counts whether or not it hits a name.
        is_there = os.path.lexists(rule.path) or (rule.locked and not self.profile.enclosing(rule).withheld)
        return Verdict(Visibility.REFUSED if is_there else Visibility.ABSENT, rule, stop)

    def _holds_state(self, rule: Rule, path: str) -> bool:
        home = self.profile.home_of(rule.path)
        return rule.of_tools or (home is not None and path.startswith(f"{home.path}/."))

    def _leads_to_a_rule(self, link: str) -> bool:
        target = os.path.realpath(link)
        rule = self.profile.decide(target)
        return target in self._passages or not (rule.withheld or rule.is_settings)

    def _anothers_entry(self, rule: Rule, path: str) -> str | None:
        """In an `OWN` place, the entry on the way to a path, if that is one of the real ones."""
        entry = _entry_of(rule.path, path)
        is_marked = rule.own_mark is not None and rule.own_mark in os.path.basename(entry)
        is_anothers = entry != rule.path and not is_marked and os.path.lexists(entry)
        return entry if is_anothers and not os.path.lexists(rule.real_path(entry)) else None

    def _came_later(self, rule: Rule, path: str) -> bool:
        """A name that the host adds beside a closed place may be that place, moved aside, so it does not show."""
        if rule.access not in (Access.READ, Access.COPY):
            return False
        top = os.path.dirname(rule.path) if rule.prefix else rule.path
        while len(path) > len(top) and path not in self.above_hidden:
            folder, name = os.path.split(path)
            if folder in self._names_at_launch:
                names = self._names_at_launch[folder]
                return names is not None and name not in names
            path = folder
        return False

    def _ruled_names_in(self, folder: str) -> set[str]:
        """For a folder that the user may only pass through."""
        places = self._passages.union(rule.path for rule in self.profile.rules if not rule.prefix)
        inside = (place for place in places if place != folder and os.path.dirname(place) == folder)
        return {os.path.basename(place) for place in inside if os.path.lexists(place)}


def reads_its_own_credentials(rule: Rule, actor: Actor) -> bool:
    """A script's name comes after its interpreter's. A program that borrows the name gets an empty file by it."""
    names = [os.path.basename(word) for word in (actor.name, *actor.command.split()[1:2])]
    return any(fnmatchcase(name, pattern) for name in names for pattern in rule.readers)


def could_not_change(path: str) -> bool:
    """Whether the user could not change this outside a sandbox either. Such an attempt needs no flag."""
    folder = os.path.dirname(path)
    is_theirs = os.path.lexists(path) and (os.lstat(path).st_uid == os.getuid() or os.access(path, os.W_OK))
    return not is_theirs and os.path.isdir(folder) and not os.access(folder, os.W_OK)


def is_socket(path: str) -> bool:
    try:
        return stat.S_ISSOCK(os.lstat(path).st_mode)
    except (OSError, ValueError):
        return False


def is_stale_socket(rule: Rule, path: str) -> bool:
    """Whether an earlier launch left this socket in the worker's folder. Trying it is no attempt on the user's."""
    return rule.access is Access.WRITE and not is_listened_on(path)


def _entry_of(folder: str, path: str) -> str:
    """The entry of a folder that is on the way to a path, or the folder itself."""
    assert within(path, folder)
    return path if path == folder else f"{folder}/{path[len(folder) + 1 :].partition('/')[0]}"


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _names_in(folder: str) -> frozenset[str] | None:
    """None for a folder that can only be passed through."""
    try:
        return frozenset(os.listdir(folder))
    except PermissionError:
        return None
    except OSError:
        return frozenset()
