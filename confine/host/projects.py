"""The calls about a project's own files: its set-up, and the names that a message can mention."""

import os
from collections import deque
from contextlib import suppress

from confine.host.calls import Part, call
from confine.model.advice import ProjectProposal

_MOST_NAMES = 20_000
_NOT_SOURCE = frozenset((".git", ".jj", ".venv", "venv", "node_modules", "__pycache__", "target", ".tox", ".next"))


class Projects(Part):
    def propose(self, folder: str) -> ProjectProposal | None:
        """None if it needs nothing. Raises if its project file is wrong, or has yet to be accepted."""
        from confine.workspace.git.repository import Repository
        from confine.workspace.make import project, proposing, suitability

        if not suitability.suits_a_checkout(self.places, folder):
            return None
        repository = Repository(self.places, folder)
        project.load_project(self.places, repository.top)
        return proposing.propose(repository)

    def write(self, proposal: ProjectProposal) -> None:
        from confine.workspace.git.repository import Repository
        from confine.workspace.make import proposing

        proposing.write(Repository(self.places, proposal.top), proposal)

    @call("slow")
    def file_names(self, folder: str, host: str | None = None) -> list[str]:
        """The shallowest first. A folder's ends in a slash. The folder may be a worker's, so git is not run there."""
        found: list[str] = []
        waiting = deque([""])
        while waiting and len(found) < _MOST_NAMES:
            above = waiting.popleft()
            with suppress(OSError), os.scandir(f"{folder}/{above}") as entries:
                names = [above + entry.name + "/" * entry.is_dir(follow_symlinks=False) for entry in entries]
                names = sorted(name for name in names if name[len(above) :].rstrip("/") not in _NOT_SOURCE)
                found += filter(str.isprintable, names)
                waiting += (name for name in names if name.endswith("/"))
        return found[:_MOST_NAMES]
