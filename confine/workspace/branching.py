"""Decides whether a branch of the user's may be given the work."""

import shlex

from confine.model.errors import CrewError
from confine.model.paths import within
from confine.workspace.repository import Repository
from confine.workspace.work import Work


def check_name(repository: Repository, branch: str, worker: str) -> None:
    ref = f"refs/heads/{branch}"
    if branch.startswith("-") or branch == "HEAD" or repository.git.maybe("check-ref-format", ref) is None:
        raise CrewError(f"{branch!r} can't be the name of a branch.", "Use a name such as fix/login.")
    for other in repository.refs():
        if other != ref and (within(ref, other) or within(other, ref)):
            taken = other.removeprefix("refs/heads/")
            reason = f"{repository.top} has a branch {taken}, so git can't make one named {branch}."
            rename = f"git branch -m {shlex.quote(taken)} NEW"
            raise CrewError(reason, f"Choose another name: crew branch {worker} NAME. Or rename yours: {rename}")


def check_can_move(work: Work, branch: str, old: str | None, tip: str) -> None:
    """A branch that stands where crew left it may be replaced. One that the user has moved may only gain commits."""
    notes, folders = work.shadow.notes, work.shadow.need_repository().work_trees()
    if branch in folders:
        reason = f"{branch} is checked out in {folders[branch]}."
        raise CrewError(reason, f"Choose another name, or bring the work there with: crew merge {work.name}")
    if old is None:
        return
    is_as_left = notes.placed[branch] == old if branch in notes.placed else (old, old) in notes.handed
    if branch not in notes.branches or not (is_as_left or work.shadow.git.contains(tip, old)):
        reason = f"There is already a branch {branch}, with commits that crew did not put there."
        raise CrewError(reason, f"Choose another name: crew branch {work.name} NAME")
