"""Whether a folder's workers get a checkout unless told otherwise, and what a checkout of it would lack."""

import os
from collections.abc import Iterator

from confine.model.changes import name_some
from confine.model.errors import CrewError
from confine.model.paths import parents, within
from confine.policy.places import Places
from confine.workspace.git.repository import NotInRepository, Repository
from confine.workspace.make import proposing
from confine.workspace.make.project import CLAUDES_OWN, load_project


def suits_a_checkout(places: Places, folder: str) -> bool:
    """A repository that git can't read counts, so that the start is refused and does not go on in place."""
    folder = os.path.realpath(folder)
    if not os.path.isdir(folder) or within(folder, places.checkouts):
        return False
    top = next((place for place in (folder, *parents(folder)) if _looks_like_a_repository(place)), None)
    if top is None or within(places.home, top):  # a checkout of the home would hand over every tracked dot file
        return False
    try:
        repository = Repository(places, folder)
        if repository.bare:
            return True
        git = repository.git.using(folder=folder, GIT_WORK_TREE=repository.top)
        if folder != repository.top and git.maybe("check-ignore", "."):
            return False
        # Straight after `git init` there is nothing to start from, and nothing to lose.
        return bool(repository.tips()) or os.listdir(repository.top) != [".git"]
    except CrewError as error:
        return not isinstance(error, NotInRepository)


def left_out(places: Places, folder: str, crew_file: str | None) -> Iterator[str]:
    """A warning for each thing that the user has and that a checkout of their HEAD will not."""
    repository = Repository(places, folder)
    if repository.bare or repository.resolve("HEAD") is None:
        return
    options = ("--porcelain", "-z", "--no-renames", "--ignore-submodules=dirty", "--untracked-files=normal")
    changed = [line[3:] for line in repository.git.fields("status", *options)]
    # crew reads its own files from the user's folder, and copies Claude's in.
    paths = [path for path in changed if not path.startswith(".crew/") and not path.endswith(CLAUDES_OWN)]
    paths = [path for path in paths if f"{repository.top}/{path}" != crew_file]
    if paths:
        fix = "To include them, commit first, or use --in-place."
        yield f"Your uncommitted changes are left out of its checkout: {name_some(paths, 3)}. {fix}"
    if locks := proposing.lock_files(repository):
        fix = "Press , in the dashboard to have one written."
        yield f"There is a {next(iter(locks))} and no set-up line, so its checkout has no dependencies. {fix}"
    uses_jj = os.path.isdir(f"{repository.top}/.jj")
    if uses_jj and "jj" not in (load_project(places, repository.top).setup or "").split():
        fix = 'For jj there, write setup = "jj git init --colocate" in .crew/project.toml.'
        yield f"Its checkout is a git repository with no .jj, made from the parent of your working copy. {fix}"


def _looks_like_a_repository(folder: str) -> bool:
    is_bare = os.path.isfile(f"{folder}/HEAD") and os.path.isdir(f"{folder}/objects")
    return is_bare or os.path.lexists(f"{folder}/.git")
