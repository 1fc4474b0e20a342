"""Asks git where a worker could find a hidden check, or a remote's credentials."""

import os

from confine.model.errors import CrewError, Refused
from confine.model.paths import within
from confine.model.profile_spec import ProfileSpec
from confine.model.spec import Checkout, Spec
from confine.policy.git import Git
from confine.policy.places import Places
from confine.workspace.git.repository import Repository
from confine.workspace.git.settings import files_with_credentials
from confine.workspace.git.shadow import find_repository

_MOVE_IT = "Keep the crew file outside the repository, or leave it untracked and set checkout = true."


def files_to_hide(places: Places, spec: Spec, folder: str, profile_spec: ProfileSpec) -> tuple[str, ...]:
    """The files that hold the crew's checks. Raises Refused if closing them would not be enough."""
    if spec.check and spec.check in spec.task:
        raise Refused("check_not_hidden", "The task quotes its own hidden check.", "Take the check out of the task.")
    if spec.crew is None or not spec.crew.has_checks:
        return ()
    path = spec.crew.file
    writes_there = profile_spec.writes_folder and not spec.wants_checkout and within(path, folder)
    if writes_there or any(within(path, opened) for opened in profile_spec.writable):
        raise _exposed(path, "is in a folder that the worker can write to")
    if os.path.exists(path) and os.stat(path).st_nlink > 1:
        raise _exposed(path, "has a second name (a hard link)")
    parent, name = os.path.split(path)
    git = Git(places, parent, own_config=True, GIT_LITERAL_PATHSPECS="1")
    # Once it has a checkout, the worker reads the user's branches and none of their other objects.
    is_apart = spec.checkout is not None
    if is_in_history(places, path) if is_apart else _is_known(git, name):
        raise _exposed(path, "is in git's history, which the worker can read")
    blob = None if is_apart else git.maybe("hash-object", "--no-filters", "--", name)
    if blob and git.maybe("cat-file", "-t", blob):
        raise _exposed(path, "is among git's objects, which the worker can read")
    return with_backups(path)


def with_backups(path: str) -> tuple[str, ...]:
    parent, name = os.path.split(path)
    siblings = os.listdir(parent) if os.path.isdir(parent) else []
    backups = [other for other in siblings if other.lstrip(".#").startswith(name)]  # crew.toml~, .crew.toml.swp
    return path, *(f"{parent}/{other}" for other in backups)


def is_in_history(places: Places, path: str) -> bool:
    """Of the refs that a checkout follows."""
    parent, name = os.path.split(path)
    git = Git(places, parent, own_config=True, GIT_LITERAL_PATHSPECS="1")
    return bool(git.maybe("log", "--branches", "--tags", "--remotes", "HEAD", "-1", "--format=%H", "--", name))


def object_store(places: Places, path: str) -> str | None:
    """Where `git stash -u` would put a copy of this file."""
    try:
        return Repository(places, os.path.dirname(path)).objects
    except CrewError:
        return None


def credential_files(places: Places, checkout: Checkout) -> list[str]:
    """The user's config files, of this repository and its submodules, that hold a remote's password or token."""
    repository = find_repository(places, checkout)
    inner = [path for submodule in checkout.submodules for path in credential_files(places, submodule.checkout)]
    return [*(files_with_credentials(repository) if repository else []), *inner]


def _is_known(git: Git, name: str) -> bool:
    ever = ("log", "--all", "--reflog", "-1", "--format=%H")
    return bool(git.maybe("ls-files", "--", name) or git.maybe(*ever, "--", name))


def _exposed(path: str, how: str) -> Refused:
    return Refused("check_not_hidden", f"The checks can't be hidden: {path} {how}.", _MOVE_IT, path)
