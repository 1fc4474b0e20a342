"""The short list of blocked probes that are housekeeping, not attempts."""

import os
import re

from confine.model.denial import Denial
from confine.model.paths import within
from confine.policy.places import Places
from confine.policy.session import Session

# Python caches bytecode beside a library, pip tests whether it may write, and git refreshes its index when it can.
_TOOL_NOISE = re.compile(r"/__pycache__(/[^/]+\.pyc(\.\d+)?)?$|/accesstest_deleteme_[^/]*$")
_GIT_READERS = re.compile(r"^\S*git (\S+ )*(status|diff|describe)\b")
_MADE_BY_BASH_SANDBOX = ("/.config", "/.config/anthropic", "/.config/git", "/.claude/.cc-writes")


class Routine:
    def __init__(self, places: Places, session: Session | None) -> None:
        self._exact = {places.projects, places.history, f"{places.projects}/.cloud-memory-backups"}
        self._trees = [f"{places.config}/plugins"]
        self._write_prefixes = (f"{places.claude_json}.", f"{places.config}.lock")
        if session:
            self._exact.add(session.project)
            self._trees.append(f"{session.project}/memory")

    def covers(self, denial: Denial) -> bool:
        path, writes = denial.path, denial.operation in ("write", "mkdir")
        if writes and denial.stopped_at is None and _TOOL_NOISE.search(path):
            return True
        if writes and os.path.basename(path) == "index.lock" and _GIT_READERS.match(denial.actor.command):
            return True
        return denial.actor.is_engine and (
            path in self._exact
            or any(within(path, tree) for tree in self._trees)
            or (denial.operation == "mkdir" and path.endswith(_MADE_BY_BASH_SANDBOX))
            or (writes and path.startswith(self._write_prefixes))
        )
