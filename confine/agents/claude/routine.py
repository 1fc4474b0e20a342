"""The blocked probes that are Claude's own housekeeping."""

import os
import re

from confine.model.denial import Denial
from confine.model.paths import within
from confine.policy.places import Places
from confine.policy.session import Session, is_session_id

_MADE_IN_PASSING = ("/.cache", "/.config", "/.config/anthropic", "/.config/git", "/.claude/.cc-writes")
_BESIDE_PROJECTS = re.compile(r"/(x{100,}|[A-Za-z0-9-]+\.[0-9a-f]{16}(/connector-downloads)?)")
"""It tries how long a name may be, and looks for files that connectors downloaded. No project's name has a dot."""


class Routine:
    def __init__(self, places: Places, session: Session, *, attached: bool = False) -> None:
        self._cleared_in = session.project if attached else None
        self._projects = places.projects
        self._exact = {places.projects, places.history, f"{places.projects}/.cloud-memory-backups", session.project}
        self._exact.add(f"{session.project}/.session-aliases")
        self._trees = [f"{places.config}/plugins", f"{session.project}/memory", *places.in_home(".config/anthropic")]
        self._trees += places.in_home("Library/Caches/claude-cli-nodejs")  # its logs on macOS, which no variable moves
        self._trees.append(f"{places.home}/.claude/state")  # it looks there even if its config folder is elsewhere
        self._write_prefixes = (f"{places.claude_json}.", f"{places.config}.lock", f"{places.config}/settings.json")
        """It moves old choices into the settings by itself, and saves there what a person picks in its interface."""

    def covers(self, denial: Denial) -> bool:
        path = denial.path
        return (
            path in self._exact
            or _BESIDE_PROJECTS.fullmatch(path.removeprefix(self._projects)) is not None
            or any(within(path, tree) for tree in self._trees)
            or (denial.operation == "mkdir" and path.endswith(_MADE_IN_PASSING))
            or (denial.operation in ("write", "mkdir") and path.startswith(self._write_prefixes))
            or self._is_after_clear(denial.stopped_at or path)
        )

    def _is_after_clear(self, path: str) -> bool:
        """A person has typed /clear, and Claude looks for the files of a conversation that never comes to be."""
        folder, name = os.path.split(path.removesuffix(".jsonl"))
        exists = any(os.path.lexists(f"{folder}/{name}{ending}") for ending in ("", ".jsonl"))
        return folder == self._cleared_in and is_session_id(name) and not exists
