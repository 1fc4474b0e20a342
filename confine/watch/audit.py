"""What a keeper checks on the host, because no denial would show it."""

import os
import stat
import time
from collections.abc import Callable, Iterator

from confine.model.profile import Profile
from confine.policy.places import Places
from confine.policy.session import Session, files_of

_SAVE_PATIENCE = 2.0

Finding = tuple[str, str]
"""A path, and what is wrong with it."""


class GuardAudit:
    """Watches the files that the lead would run."""

    def __init__(self, profile: Profile) -> None:
        self._rules = [rule for rule in profile.rules if rule.guard]
        self._nests = profile.nested_sandboxes
        self._seen = {rule.path: _version(rule.path) for rule in self._rules}
        self._mounted = {path for path, version in self._seen.items() if version and not os.path.islink(path)}

    def findings(self, restore: Callable[[str], bool]) -> Iterator[Finding]:
        for rule in self._rules:
            before, now = self._seen[rule.path], _version(rule.path)
            if self._nests and before is None and _is_empty_file(rule.path):
                continue  # Claude's own sandbox makes these, to mount over them
            self._seen[rule.path] = now
            if now == before or now is None:
                continue
            if before is None:
                yield rule.path, f"appeared while the worker ran: {rule.reason}"
            # Only the host or a nested sandbox can replace a mounted name, and the mount goes with it.
            elif rule.path not in self._mounted or not restore(rule.path) or self._nests:
                yield rule.path, f"changed while the worker ran: {rule.reason}"


class ProjectsAudit:
    """Watches the worker's place in the projects folder."""

    def __init__(self, places: Places, session: Session) -> None:
        self._places = places
        self._session = session
        self._projects = _inode(places.projects)

    def findings(self) -> Iterator[Finding]:
        session, projects = self._session, self._places.projects
        if (now := _inode(projects)) and now != self._projects:
            self._projects = now
            yield projects, "the projects folder was replaced while the worker ran; it is still closed"
        for path in (projects, session.project, session.transcript, session.side_folder):
            if os.path.islink(path):
                yield path, "a link was planted where the worker's conversation belongs; it is not followed"
        for path in files_of(self._places, session.id):
            if os.path.dirname(path) != session.project:
                yield path, "the worker's session id turned up under another project"


class TranscriptAudit:
    """Claude reports success even when it could not write its transcript."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._size_before = 0
        self._due: float | None = None

    def turn_began(self) -> None:
        self._size_before, self._due = self.session.saved_bytes(), None

    def turn_succeeded(self) -> None:
        self._due = time.monotonic() + _SAVE_PATIENCE

    def went_unsaved(self, *, running: bool) -> bool:
        """True once for each turn that left no trace. A running Claude is given a moment to write."""
        if self._due is None or (running and time.monotonic() < self._due):
            return False
        self._due = None
        return self.session.saved_bytes() <= self._size_before


def _version(path: str) -> tuple[int, int] | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_ino, 0 if stat.S_ISDIR(status.st_mode) else status.st_ctime_ns  # inode numbers get reused


def _is_empty_file(path: str) -> bool:
    try:
        status = os.lstat(path)
    except OSError:
        return False
    return stat.S_ISREG(status.st_mode) and status.st_size == 0


def _inode(path: str) -> int | None:
    return version[0] if (version := _version(path)) else None
