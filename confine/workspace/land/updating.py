"""Brings the user's branch into a checkout.

crew makes the commits, so that they follow the user's signing. The checkout's files are changed by the worker's own
git in its sandbox, since only there may the links and settings that it has left be followed.
"""

import shlex
from collections.abc import Callable

from confine.model.changes import Updated
from confine.model.errors import CrewError
from confine.workspace.make import following
from confine.workspace.read.work import NeedsMending, Work

Runner = Callable[[str], tuple[int, str]]
"""Runs a shell line in the worker's sandbox. Returns its exit code and output."""
Bringer = Callable[[Work, Runner, Callable[[str], None] | None], Updated]
"""`update`, or the like for other commits."""


def update(work: Work, run: Runner, send: Callable[[str], None] | None = None) -> Updated:
    """`send` lets a checkout on another machine read a commit. There, `run` starts at the top of that checkout."""
    shadow = work.shadow
    enter = [] if send else [f"cd {shlex.quote(shadow.paths.folder)}"]
    branch = shadow.target_branch() or "HEAD"
    work.check_is_whole()
    merge = work.merge
    if shadow.git.contains(work.snapshot.head, merge.target):
        return Updated(work.name, branch, was_behind=False)
    if not merge.bases:
        raise CrewError(f"{work.name}'s work and {branch} share no history.", "Switch to the branch that it is for.")

    tip = work.sealed_tip()
    title = f"Merge branch '{branch}' into {shadow.checkout.branch}"
    theirs = _stand_in(work, title) if merge.settled else merge.target
    if merge.is_contained and shadow.git.contains(merge.target, tip):
        result = merge.target
    else:
        result = shadow.commit_as_user(merge.tree, [tip, theirs], title)
    if send:
        send(result)
    else:
        following.share_history(shadow, [result])
    # First the uncommitted work becomes a commit, which changes no file.
    steps = [f"git reset -q {tip} --"] if tip != work.snapshot.head else []
    if merge.conflicts:
        steps.append(open_merge(theirs, title))
    else:
        steps.append(f"git merge -q --ff-only --no-verify-signatures {result}")
    if shadow.checkout.submodules and not merge.conflicts:
        steps.append("{ git submodule -q update --recursive --no-fetch || true; }")
    code, output = run(" && ".join([*enter, *steps]))
    if code:
        reason = f"git could not update {work.name}'s checkout: {' '.join(output.split())[-400:]}"
        raise NeedsMending(reason, f"Merge {branch} with git", shadow.paths.folder)
    return Updated(work.name, branch, was_behind=True, conflicts=merge.conflicts)


def _stand_in(work: Work, title: str) -> str:
    """The target, as if it had what the user has squashed or rewritten. git would otherwise take that for new work."""
    shadow, merge = work.shadow, work.merge
    commit = shadow.commit_as_user(f"{merge.target}^{{tree}}", [merge.target, *merge.settled], title)
    shadow.notes.stand_ins = [*shadow.notes.stand_ins, (commit, merge.target)]
    shadow.save()
    return commit


def open_merge(theirs: str, title: str) -> str:
    """A line that leaves a merge open at its conflicts, for the worker to resolve and commit. It may be run again."""
    merge = f"git merge -q --no-ff --no-commit --no-verify-signatures -m {shlex.quote(title)} {theirs}"
    is_open = "git rev-parse -q --verify MERGE_HEAD"
    return f"{{ {is_open} || {merge} || {is_open}; }}"
