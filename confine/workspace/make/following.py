"""Keeps a checkout's branches and tags where the user's are."""

from collections.abc import Collection
from contextlib import suppress

from confine.model.errors import CrewError
from confine.model.paths import within
from confine.workspace.git import objects
from confine.workspace.git.repository import Repository
from confine.workspace.git.shadow import Shadow
from confine.workspace.make.hiding import is_in_history


def share_refs(shadow: Shadow, hidden: Collection[str]) -> dict[str, str]:
    """Give the checkout the objects of the user's refs, and return those refs. `hidden` are files with checks."""
    repository, checkout, notes = shadow.need_repository(), shadow.checkout, shadow.notes
    refs = repository.refs_beside(checkout.branch)
    if could_hold(repository, hidden):  # a stash may have put one among the objects, so only history is shared
        for path in hidden:
            if is_in_history(shadow.places, path):
                reason = f"{path} holds hidden checks and has been committed, so a checkout would show it."
                raise CrewError(reason, "Take it out of that commit.")
        wanted = [value for value in refs.values() if not value.startswith("ref: ")]
        share_history(shadow, [checkout.base, *wanted])
    else:
        objects.link_objects(repository, shadow.paths.alternates)
    objects.link_large_files(repository, shadow.paths.alternates)
    tip = refs.get(f"refs/heads/{checkout.target}")
    if tip and tip not in notes.seen:
        notes.seen = [*notes.seen, tip]
    return refs


def share_history(shadow: Shadow, commits: list[str]) -> None:
    """Let the worker read commits that the shadow has."""
    receiver = shadow.git.using(GIT_OBJECT_DIRECTORY=f"{shadow.paths.alternates}/objects")
    objects.send(shadow.git, receiver, commits, shadow.notes.given_commits, shadow.paths.shadow)


def follow(shadow: Shadow, hidden: Collection[str]) -> None:
    """Move each ref that the user has moved, unless the worker has moved it too, or is on it."""
    if shadow.repository is None:
        return
    paths, given = shadow.paths, dict(shadow.notes.given)
    refs = share_refs(shadow, hidden)
    ends = shadow.shallow_commits()
    if ends and ends.split() != paths.read("shallow").split():
        with suppress(OSError):
            paths.write("shallow", ends)
    current, in_use = paths.refs(), paths.read("HEAD").removeprefix("ref: ")
    for name, value in refs.items():
        untouched = current.get(name) in (given.get(name), value)
        if value != given.get(name) and untouched and name != in_use:
            with suppress(OSError):  # the worker's git is busy with it, or has a branch in its way
                paths.write(name, f"{value}\n")
                given[name] = value
    shadow.notes.given = given
    shadow.save()
    for inner in shadow.submodules.values():  # or the worker would lack the commits that the user's branch points to
        follow(inner, hidden)


def could_hold(repository: Repository, hidden: Collection[str]) -> bool:
    """Whether one of these files may be among the repository's objects."""
    trees = [repository.top, *repository.work_trees().values()] if hidden else []
    return any(within(path, tree) for path in hidden for tree in trees)
