"""Merges the several things that one checkout starts from."""

import os
from collections.abc import Sequence

from msgspec import Struct

from confine.model.spec import Unmerged
from confine.workspace import objects
from confine.workspace.filters import Drivers
from confine.workspace.shadow import Shadow


class Start(Struct, frozen=True):
    name: str
    commit: str
    holder: Shadow | None = None
    """The shadow that has the commit, unless the user's repository does."""


def gather(shadow: Shadow, first: Start, others: Sequence[Start]) -> tuple[str, tuple[Unmerged, ...]]:
    """A commit with all that merges cleanly, and what is left for the worker. `shadow` then has all the commits."""
    tip, unmerged = first.commit, []
    for start in (first, *others):
        if start.holder:
            objects.send(start.holder.git, shadow.git, [start.commit], shadow.tips(), shadow.site.shadow)
    for other in others:
        if shadow.git.contains(tip, other.commit):
            continue
        if shadow.git.contains(other.commit, tip):
            tip = other.commit
            continue
        tree, conflicts = _merge(shadow, tip, other.commit)
        if conflicts:
            unmerged.append(Unmerged(other.name, other.commit, conflicts))
        else:
            tip = shadow.commit_as_user(tree, [tip, other.commit], f"Merge the work of {other.name}")
    return tip, tuple(unmerged)


def _merge(shadow: Shadow, ours: str, theirs: str) -> tuple[str, tuple[str, ...]]:
    options = ("--write-tree", "-z", "--name-only", "--no-messages")
    done = Drivers(shadow, shadow.target()).merging.run("merge-tree", *options, ours, theirs)
    if done.returncode not in (0, 1) or not done.stdout:
        raise shadow.git.failure("merge-tree", done.stderr)
    tree, *conflicts = filter(None, os.fsdecode(done.stdout).split("\0"))
    return tree, tuple(conflicts[:200] or (["."] if done.returncode else []))
