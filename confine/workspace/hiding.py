"""Decides whether a hidden check can be kept from a worker."""

import os

from confine.model.errors import Refused
from confine.model.paths import within
from confine.model.shape import Shape
from confine.model.spec import Spec
from confine.policy.places import Places
from confine.workspace.git import Git

_MOVE_IT = "Keep the crew file outside the repository, or leave it untracked and set checkout = true."


def files_to_hide(places: Places, spec: Spec, folder: str, shape: Shape) -> tuple[str, ...]:
    """The files that hold the crew's checks. Raises Refused if closing them would not be enough."""
    if spec.check and spec.check in spec.task:
        raise Refused("check_not_hidden", "The task quotes its own hidden check.", "Take the check out of the task.")
    if spec.crew is None or not spec.crew.has_checks:
        return ()
    path = spec.crew.file
    writes_there = shape.writes_folder and not spec.wants_checkout and within(path, folder)
    if writes_there or any(within(path, opened) for opened in shape.writable):
        raise _exposed(path, "is in a folder that the worker can write to")
    if os.path.exists(path) and os.stat(path).st_nlink > 1:
        raise _exposed(path, "has a second name (a hard link)")
    parent, name = os.path.split(path)
    git = Git(places, parent, own_config=True, GIT_LITERAL_PATHSPECS="1")
    if git.maybe("ls-files", "--", name) or git.maybe("log", "--all", "--reflog", "-1", "--format=%H", "--", name):
        raise _exposed(path, "is in git's history, which the worker can read")
    if (blob := git.maybe("hash-object", "--no-filters", "--", name)) and git.maybe("cat-file", "-t", blob):
        raise _exposed(path, "is among git's objects, which the worker can read")
    siblings = os.listdir(parent) if os.path.isdir(parent) else []
    backups = [other for other in siblings if other.lstrip(".#").startswith(name)]  # crew.toml~, .crew.toml.swp
    return path, *(f"{parent}/{other}" for other in backups)


def _exposed(path: str, how: str) -> Refused:
    return Refused("check_not_hidden", f"The checks can't be hidden: {path} {how}.", _MOVE_IT, path)
