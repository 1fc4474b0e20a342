"""Works out what a merge would give. Changes nothing of the user's."""

import os

from msgspec import Struct

from confine.model.changes import WorkState
from confine.workspace.filters import Drivers
from confine.workspace.shadow import Shadow


class Merge(Struct, frozen=True):
    target: str
    tip: str
    tree: str
    """With conflict markers, if there are conflicts."""
    conflicts: tuple[str, ...]
    bases: tuple[str, ...]
    """None, if the two share no history."""
    settled: tuple[str, ...]
    """Commits of the work that the target lacks and must not get: the user has squashed, amended or dropped them."""
    changes_files: bool

    @property
    def is_contained(self) -> bool:
        return self.bases == (self.tip,)


def try_merge(shadow: Shadow, tip: str, target: str) -> Merge:
    git = shadow.git
    settled = _settled(shadow, tip, target)
    tree = git("rev-parse", f"{target}^{{tree}}")
    ours = git.commit(tree, [target, *settled], "The target, as if it had what is settled") if settled else target
    bases = tuple((git.maybe("merge-base", "--all", ours, tip) or "").split())
    merged, conflicts = tree, []
    if bases == (target,):
        merged = git("rev-parse", f"{tip}^{{tree}}")
    elif bases != (tip,):
        merging = Drivers(shadow, target).merging
        options = ("--write-tree", "-z", "--name-only", "--no-messages", "--allow-unrelated-histories")
        done = merging.run("merge-tree", *options, ours, tip)
        if done.returncode not in (0, 1) or not done.stdout:
            raise git.failure("merge-tree", done.stderr)
        merged, *conflicts = filter(None, os.fsdecode(done.stdout).split("\0"))
        if done.returncode and not conflicts:  # such as a folder that was split in two
            conflicts = ["."]
    return Merge(target, tip, merged, tuple(conflicts), bases, settled, changes_files=merged != tree)


def work_state(shadow: Shadow, merge: Merge) -> WorkState:
    if merge.conflicts:
        return "conflicts"
    if merge.changes_files:
        return "ready"
    notes = shadow.notes
    the_users = [shadow.checkout.base, *notes.seen, *notes.given_commits]
    return "landed" if notes.handed or shadow.git.commits([merge.tip], the_users) else "none"


def _settled(shadow: Shadow, tip: str, target: str) -> tuple[str, ...]:
    git, notes, repository = shadow.git, shadow.notes, shadow.repository
    found = set(shadow.carried_to([target]))
    if repository and notes.seen != [target]:
        branch = shadow.checkout.target and repository.resolve(f"refs/heads/{shadow.checkout.target}")
        holders = [branch] if branch else repository.tips()
        # A merge that the user has undone is not settled: they may want it again.
        found |= set(git.commits(notes.seen, [target, *holders])) - set(notes.own)
    found |= {commit for commit, stood_for in notes.stand_ins if git.contains(target, stood_for)}
    if not found:
        return ()
    in_the_work = [commit for commit in git.commits([tip], [target]) if commit in found]
    return tuple(git("merge-base", "--independent", *in_the_work[:1000]).split()) if in_the_work else ()
