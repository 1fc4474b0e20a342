"""Finds the unlanded workers of one repository that conflict with each other.

This is done when a checkout's work or the user's branch has changed, so a listing only reads the result. Two workers
are merged on trial only if they change a path in common.
"""

import os
import tempfile

from msgspec import structs

from confine import files
from confine.locks import turn
from confine.model.paths import parents
from confine.workspace.git.entries import between
from confine.workspace.git.shadow import Shadow
from confine.workspace.read.diffs import Merge
from confine.workspace.summary import Unlanded, read_unlanded


def note(shadow: Shadow, name: str, path: str, merge: Merge | None) -> None:
    """Record what this worker would land, or None for nothing, in the repository's list at `path`."""
    private = os.path.dirname(shadow.paths.shadow)
    known = read_unlanded(path).get(private)
    if (known and (known.target, known.tree)) == (merge and (merge.target, merge.tree)):
        return
    with turn(f"{path}.lock"):
        others = {
            other: structs.replace(
                entry, conflicts_with=tuple(each for each in entry.conflicts_with if each != private)
            )
            for other, entry in read_unlanded(path).items()
            if other != private and os.path.isdir(f"{other}/git")
        }
        if merge:
            commit = shadow.git.commit(merge.tree, [merge.target], f"What {name} would land")
            changed = {entry.path for entry in between(shadow.git, merge.target, merge.tree)}
            files.save(_changed_path(private), sorted(changed))
            rivals = (other for other in others if others[other].target == merge.target and _meet(changed, other))
            found = tuple(other for other in rivals if _conflict(shadow, commit, other, others[other].commit))
            others[private] = Unlanded(name, merge.target, merge.tree, commit, found)
        files.save(path, others)


def _meet(changed: set[str], other: str) -> bool:
    """Whether the two change one path, or one has a file where the other has a folder."""
    theirs = set(files.load(_changed_path(other), list[str]) or ())
    return not (
        changed.isdisjoint(theirs) and changed.isdisjoint(_above(theirs)) and theirs.isdisjoint(_above(changed))
    )


def _above(paths: set[str]) -> set[str]:
    return {parent[1:] for path in paths for parent in parents(f"/{path}")}


def _conflict(shadow: Shadow, commit: str, other: str, others_commit: str) -> bool:
    """What the trial writes is thrown away, so that neither shadow comes to depend on the other's objects."""
    with tempfile.TemporaryDirectory(dir=shadow.paths.shadow) as objects:
        os.mkdir(f"{objects}/info")
        with open(f"{objects}/info/alternates", "wb") as alternates:
            alternates.write(os.fsencode(f"{shadow.objects}\n{other}/git/objects\n"))
        done = shadow.git.using(GIT_OBJECT_DIRECTORY=objects).run("merge-tree", "--write-tree", commit, others_commit)
    return done.returncode == 1 and bool(done.stdout)


def _changed_path(private: str) -> str:
    return f"{private}/git/changed.json"
