"""Watches the files that the lead would run or follow, because no denial shows a change that went through."""

import itertools
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from confine.model.events import Finding
from confine.model.paths import within
from confine.model.profile import Access, Profile, Rule
from confine.policy import git, git_config
from confine.policy.places import Places

_MOST_FILES = 2000


class _Version(NamedTuple):
    inode: int
    changed: int
    is_empty_file: bool


class GuardAudit:
    def __init__(self, places: Places, profile: Profile) -> None:
        self._places = places
        self._nests = profile.nested_sandboxes
        self._rules = {rule.path: rule for rule in profile.rules if rule.guard or rule.watched}
        self._profile = profile
        self._mounted = {
            path
            for path, rule in self._rules.items()
            if rule.access is Access.READ and os.path.exists(path) and not os.path.islink(path)
        }
        self._seen = {path: self._look(path) for path in self._rules}
        self._configs = {path: git_config.read(path) for path in self._mounted if self._rules[path].git_config}

    def add(self, rules: Iterable[Rule]) -> None:
        """Guards that were not there at the launch, such as a new submodule's. Nothing holds them read-only."""
        for rule in rules:
            if rule.guard and rule.path not in self._rules:
                self._rules[rule.path], self._seen[rule.path] = rule, {}

    def findings(self, restore: Callable[[str], bool]) -> Iterator[Finding]:
        for rule in self._rules.values():
            before, now = self._seen[rule.path], self._look(rule.path)
            if self._nests:  # an agent's own sandbox makes empty files to mount over, and removes them again
                now = {path: version for path, version in now.items() if path in before or not version.is_empty_file}
            self._seen[rule.path] = now
            for path in sorted(before.keys() | now.keys()):
                if before.get(path) == now.get(path) or (path not in now and rule.access is Access.READ):
                    continue
                # Only the host or a nested sandbox can replace a mounted name, and the mount goes with it.
                if path in self._mounted and restore(path) and not self._nests:
                    continue
                if self._matters(rule, path):
                    verb = "appeared" if path not in before else "changed" if path in now else "was removed"
                    yield Finding(path, f"{verb} while the worker ran: {rule.reason}", about=rule.about)

    def _matters(self, rule: Rule, path: str) -> bool:
        if rule.git_config and path == rule.path:
            earlier, self._configs[path] = self._configs.get(path, b""), git_config.read(path)
            risky = self._risky_settings(self._configs[path])
            return risky is None or risky != self._risky_settings(earlier)
        inner = self._profile.decide(path)
        is_opened = (
            inner.access is Access.WRITE and not inner.watched and within(os.path.dirname(inner.path), rule.path)
        )
        return not (_is_inert(rule, path) or (is_opened and not os.path.islink(inner.path)))

    def _risky_settings(self, config: bytes | None) -> set[git.Setting] | None:
        settings = git_config.parse(self._places, config)
        return None if settings is None else git_config.could_run_something(settings)

    def _look(self, path: str) -> dict[str, _Version]:
        """A mounted folder can't change inside. In any other, each file counts."""
        paths: Iterable[str] = [path]
        if path not in self._mounted and os.path.isdir(path) and not os.path.islink(path):
            paths = itertools.islice(_files_in(path), _MOST_FILES)
        versions = ((path, _version(path)) for path in paths)
        return {path: version for path, version in versions if version}


def _is_inert(rule: Rule, path: str) -> bool:
    """`git init` fills a hooks folder with samples, and makes a `commondir` and a `.git` file for each worktree."""
    name = os.path.basename(path)
    if name == "commondir" and os.path.basename(os.path.dirname(os.path.dirname(path))) == "worktrees":
        return git_config.read(path) == b"../..\n"
    return name == ".git" or (path != rule.path and name.endswith(".sample"))


def _files_in(folder: str) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        links = [name for name in folders if os.path.islink(f"{parent}/{name}")]
        folders[:] = [name for name in folders if (parent, name) != (folder, "worktrees")]
        yield from (f"{parent}/{name}" for name in (*names, *links))


def _version(path: str) -> _Version | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    changed = 0 if stat.S_ISDIR(status.st_mode) else status.st_ctime_ns  # inode numbers get reused
    return _Version(status.st_ino, changed, stat.S_ISREG(status.st_mode) and not status.st_size)
