"""Gives the system's software, each folder on PATH and the installation behind it, read-only and wherever it is."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress

from confine.model.paths import parents, within
from confine.model.profile import Access, Profile, Rule
from confine.policy import trust
from confine.policy.given.tools import catalogue
from confine.policy.places import Places, steps_to

_INSTALLED = "a program is installed here"
_THE_SYSTEMS_OWN = ("/usr/bin", "/usr/sbin", "/bin", "/sbin")
"""These are large, and their links stay within the system."""
_MOST_FOLDERS = 256


def system_rules() -> Iterator[Rule]:
    yield Rule("/", Access.CLOSED, "a worker has only what it was given", withheld=True)
    yield Rule(os.path.realpath("/var"), Access.CLOSED, "services' data is not given", withheld=True, of_tools=True)
    given = {step for path in catalogue().system if os.path.exists(path) for step in steps_to(path)}
    for path in given:
        if given.isdisjoint(parents(path)):
            yield Rule(path, Access.READ, "the system's software and settings are read-only")


def rules(places: Places, profile: Profile, programs: Iterable[str], users_copy: str | None) -> Iterator[Rule]:
    """`users_copy` is the repository that a checkout stands in for. Of that, only installed environments are given."""
    search, listed = _Search(places, profile, users_copy), catalogue().installation
    search.installation(os.path.realpath(sys.base_prefix))
    for program in (os.path.realpath(sys.executable), *programs):
        search.program(program)
    for folder in _paths_in(places, ["PATH"]):
        search.folder_of_programs(folder)
    for path in _paths_in(places, listed.variables):
        (search.installation if os.path.isdir(path) else search.program)(path)
    for path in _paths_in(places, listed.libraries):
        search.give(path, "a variable of yours names libraries here")
    for path in ("/etc/resolv.conf", *_paths_in(places, listed.certificates)):
        search.give(path, "name look-ups or certificates need it")
    return search.rules()


def named_files(places: Places, profile: Profile, paths: Iterable[str], reason: str) -> Iterator[Rule]:
    """What the user's own settings name."""
    search = _Search(places, profile, None)
    for path in paths:
        search.give(path, reason)
    return search.rules()


def _paths_in(places: Places, variables: Iterable[str]) -> list[str]:
    named = (path for name in variables for path in places.env.get(name, "").split(os.pathsep))
    return list(dict.fromkeys(map(os.path.normpath, filter(os.path.isabs, named))))


class _Search:
    def __init__(self, places: Places, profile: Profile, users_copy: str | None) -> None:
        self._places = places
        self._profile = profile
        self._users_copy = users_copy
        self._exposed = trust.exposed_places(places)
        self._given: dict[str, str] = {}
        """The reason for each path."""
        self._closed: list[str] = []
        self._looked_into: set[str] = set()
        self._interpreters: set[bytes] = set()

    def rules(self) -> Iterator[Rule]:
        for path, reason in self._given.items():
            if self._given.keys().isdisjoint(parents(path)):
                yield Rule(path, Access.READ, reason)
        for path in self._closed:
            yield Rule(
                path, Access.CLOSED, "an installation's settings may hold credentials", withheld=True, of_tools=True
            )

    def folder_of_programs(self, folder: str) -> None:
        real = self._follow(folder)
        if real is None or real in self._looked_into or len(self._looked_into) > _MOST_FOLDERS:
            return
        self._looked_into.add(real)
        self._give_what_holds(real)
        self.give(real)
        if real in _THE_SYSTEMS_OWN or self._is_in_users_copy(real):
            return
        is_whole = self._is_shown(real)
        is_plain = not _is_marked(os.path.dirname(real)) and self._profile.decide(real).access is not Access.READ
        with suppress(OSError), os.scandir(real) as entries:
            for entry in entries:
                if entry.is_symlink():
                    if not is_whole or os.readlink(entry).startswith(("/", "../")):
                        self._linked_program(entry.path)
                elif is_plain and _is_program(entry.path):
                    if not is_whole:  # the folder is too wide to give, as the home itself is
                        self.give(entry.path)
                    self._interpreter_of(entry.path)

    def program(self, path: str) -> None:
        if real := self._follow(path):
            self._give_what_holds(real)
            self.give(real)

    def installation(self, top: str) -> None:
        real = self._follow(top)
        if real is None or real in self._looked_into:
            return
        self._looked_into.add(real)
        listed = catalogue().installation
        if _is_marked(real):
            if self.give(real, is_environment=True):
                self._closed += filter(os.path.isfile, (f"{real}/{name}" for name in listed.closed))
        elif not within(self._places.home, real):
            for part in listed.parts:
                # In a folder such as ~/.local, `share` holds every program's data.
                if part != "share" or not os.path.basename(real).startswith("."):
                    self.give(f"{real}/{part}")
        if os.path.isdir(f"{real}/bin"):
            self.folder_of_programs(f"{real}/bin")

    def give(self, path: str, reason: str = _INSTALLED, *, is_environment: bool = False) -> bool:
        """Returns whether it had to be given."""
        real = self._follow(path)
        if real is None or not self._is_withheld(real) or (self._is_in_users_copy(real) and not is_environment):
            return False
        if (
            within(self._places.home, real)
            or within(self._places.data, real)
            or self._profile.decide(real).path == real
        ):
            return False
        self._given.setdefault(real, reason)
        return True

    def _linked_program(self, link: str) -> None:
        """A link to anything but a program opens nothing."""
        if _is_program(link):
            self.program(link)
            self._interpreter_of(os.path.realpath(link))

    def _interpreter_of(self, script: str) -> None:
        if self._could_be_a_workers(script):
            return
        with suppress(OSError), open(script, "rb") as file:
            first, *_ = file.readline(256).split(None, 1) or [b""]
            if first in self._interpreters:  # the scripts in one folder mostly share theirs
                return
            self._interpreters.add(first)
            if first.startswith(b"#!/") and b"\0" not in first and _is_program(os.fsdecode(first[2:])):
                interpreter = os.fsdecode(first[2:])
                self._give_what_holds(os.path.join(os.path.realpath(os.path.dirname(interpreter)), "-"))
                self.program(interpreter)

    def _give_what_holds(self, real: str) -> None:
        """The outermost node_modules or installation that a program, or a folder of them, lies in."""
        for folder in reversed((real, *parents(real))):
            if os.path.basename(folder) == "node_modules":
                self.give(folder, is_environment=True)
                return
            if os.path.basename(folder) in ("bin", "sbin", "condabin") and folder not in _THE_SYSTEMS_OWN:
                self.installation(os.path.dirname(folder))
                return

    def _follow(self, path: str) -> str | None:
        """Where a path leads, once the links on the way are given. None if a worker could have laid one of them."""
        if not os.path.exists(path):
            return None
        *links, real = steps_to(path)
        if any(map(self._could_be_a_workers, links)) and not self._is_shown(real):
            return None
        for link in filter(self._is_withheld, links):
            self._given.setdefault(link, "a link on the way to something that is given")
        return real

    def _is_withheld(self, path: str) -> bool:
        rule = self._profile.decide(path)
        is_replaced = rule.access is Access.PRIVATE and rule.path not in ("/dev", "/proc") and not rule.is_settings
        return (rule.withheld or is_replaced) and not self._profile.is_locked(path)

    def _is_shown(self, path: str) -> bool:
        return not self._profile.decide(path).access.hides or not self._given.keys().isdisjoint((path, *parents(path)))

    def _is_in_users_copy(self, path: str) -> bool:
        return self._users_copy is not None and within(path, self._users_copy) and not self._is_shown(path)

    def _could_be_a_workers(self, path: str) -> bool:
        return any(within(path, place) for place in self._exposed)


def _is_marked(folder: str) -> bool:
    return any(os.path.exists(f"{folder}/{mark}") for mark in catalogue().installation.marks)


def _is_program(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)
