"""Brings the user's branch into a checkout.

crew makes the commits, so that they follow the user's signing. The checkout's files are changed by the worker's own
git in its sandbox, since only there may the links and settings that it has left be followed. That can't be
one step, so crew first notes what it is about to do, and takes back an update that was cut off.
"""

import os
import shlex
from collections.abc import Callable
from typing import NamedTuple

from msgspec import structs

from confine import files
from confine.model.changes import Updated, spell_out_name
from confine.model.errors import CrewError
from confine.workspace.git.entries import Entry, between, stage
from confine.workspace.git.shadow import Shadow, Updating
from confine.workspace.land import copied
from confine.workspace.make import following
from confine.workspace.read import diffs
from confine.workspace.read.work import NeedsMending, Work

Runner = Callable[[str], tuple[int, str]]
"""Runs a shell line in the worker's sandbox. Returns its exit code and output."""
Bringer = Callable[[Work, Runner, Callable[[str], None] | None], Updated]
"""`update`, or the like for other commits."""

_SUBMODULES = "{ git submodule -q update --recursive --no-fetch || true; }"
_DROP_LOCKS = "find .git -name objects -prune -o -name '*.lock' -type f -exec rm -f {} +"


class Merging(NamedTuple):
    title: str
    tree: str
    conflicts: tuple[str, ...]


def update(work: Work, run: Runner, send: Callable[[str], None] | None = None) -> Updated:
    """`send` lets a checkout on another machine read a commit. There, `run` starts at the top of that checkout."""
    shadow = work.shadow
    branch = shadow.target_branch() or "HEAD"
    work.check_is_whole()
    merge = work.merge
    if shadow.git.contains(work.snapshot.head, merge.target):
        return Updated(work.name, branch, was_behind=False)
    if not merge.bases:
        raise CrewError(f"{work.name}'s work and {branch} share no history.", "Switch to the branch that it is for.")

    tip = work.sealed_tip()
    title = f"Merge branch '{branch}' into {shadow.checkout.branch}"
    if merge.is_contained and shadow.git.contains(merge.target, tip):
        move(work, run, send, tip, merge.target)
    else:
        theirs = _stand_in(work, title) if merge.settled else merge.target
        move(work, run, send, tip, theirs, Merging(title, merge.tree, merge.conflicts))
    return Updated(work.name, branch, was_behind=True, conflicts=merge.conflicts)


def drop(shown: str, work: Work, run: Runner, send: Callable[[str], None] | None = None) -> Updated:
    """Put a file of the change back as it was, under both names if it was renamed. `shown` is its path in a review.

    No commit is made, so what was not committed stays out of the history. What was, makes a merge squash.
    """
    shadow, git = work.shadow, work.shadow.git.using(GIT_LITERAL_PATHSPECS="1")
    work.check_is_whole()
    fields = iter(git.fields("diff-tree", "--raw", "-z", *diffs.OPTIONS, *diffs.span(shadow, work.merge)))
    changes = [[next(fields) for _ in range(1 + summary.split()[-1].startswith("R"))] for summary in fields]
    paths = next((names for names in changes if spell_out_name(names[-1]) == shown), None)
    if paths is None or paths[-1] in shadow.submodules or not work.merge.bases:
        raise CrewError(f"{shown} is not a file of {work.name}'s own change.", "Ask the worker to take it out.")
    base = work.merge.bases[0]
    if git("rev-list", "-1", "--full-history", work.snapshot.head, f"^{base}", "--", *paths):
        shadow.notes.dropped = sorted({*shadow.notes.dropped, *paths})
        shadow.save()
    share(shadow, base, send)
    add = [f"{{ git --literal-pathspecs add -A -f -- {shlex.quote(path)} 2>/dev/null || true; }}" for path in paths]
    restore = f"git --literal-pathspecs restore --source={base} --staged --worktree -- {shlex.join(paths)}"
    _carry_out(work, run, [*add, restore])
    return Updated(work.name, shadow.target_branch() or "HEAD", was_behind=False)


def move(
    work: Work, run: Runner, send: Callable[[str], None] | None, tip: str, theirs: str, merging: Merging | None = None
) -> None:
    """Put the checkout on `tip`, a commit of all its work, and then fast-forward to `theirs` or merge that."""
    shadow, head, result = work.shadow, work.snapshot.head, theirs
    copied.check(shadow, [tip] if tip != head else [])
    steps = [f"git reset -q {tip} --"] if tip != head else []  # changes no file
    if merging and merging.conflicts:  # this commit only carries both sides there, and the worker makes the real one
        result = shadow.git.commit(merging.tree, [tip, theirs], merging.title)
        steps.append(open_merge(theirs, merging.title))
    else:
        if merging:
            result = work.hooks.commit(merging.tree, [tip, theirs], merging.title, is_merge=True)
        steps.append(f"git merge -q --ff-only --no-verify-signatures {result}")
        steps += [_SUBMODULES] if shadow.checkout.submodules else []
    share(shadow, result, send)
    _note(work, Updating(head, tip, result, merging.conflicts if merging else ()))
    _carry_out(work, run, steps)


def take_back(work: Work, run: Runner, send: Callable[[str], None] | None = None) -> None:
    """Undo what an update that was cut off has written, unless its branch has moved. Safe to do again."""
    shadow, snapshot, begun = work.shadow, work.snapshot, work.shadow.notes.updating
    assert begun is not None
    steps = [f'test "$(git rev-parse HEAD)" = {snapshot.head}', _DROP_LOCKS]
    if snapshot.head in (begun.head, begun.tip):
        git = shadow.git
        now = git.commit(snapshot.whole_tree, [begun.tip], "As the update left it")
        before = git.commit(_without_update(work, begun), [now], "Without the update")
        share(shadow, before, send)
        steps += [f"git reset -q {now} -- .", f"git read-tree -m -u {now} {before}", f"git reset -q {begun.tip} --"]
    elif snapshot.head != begun.result:  # the worker has gone on from there
        _note(work, None)
        return
    elif shadow.checkout.submodules:
        steps.append(_SUBMODULES)
    _carry_out(work, run, steps)


def _without_update(work: Work, begun: Updating) -> str:
    """The tree of the checkout, less what git wrote. A file that somebody has edited since stays as it is."""
    shadow, whole = work.shadow, work.snapshot.whole_tree
    found = {entry.path: entry for entry in between(shadow.git, begun.tip, whole)}

    def is_gits(planned: Entry) -> bool:
        actual = found[planned.path]
        if not actual.is_file or actual.blob == planned.blob:
            return True
        written, meant = (shadow.git.run("cat-file", "blob", entry.blob).stdout for entry in (actual, planned))
        return meant.startswith(written) or (planned.path in begun.conflicts and b"<<<<<<< " in written)

    undone = [entry for entry in work.half_updated() if is_gits(entry)]
    index = f"{shadow.index}.update"
    for leftover in (index, f"{index}.lock"):
        files.remove(leftover)
    git = shadow.git.using(GIT_INDEX_FILE=index)
    git("read-tree", whole)
    stage(git, [structs.replace(entry, mode=entry.old_mode, blob=entry.old_blob) for entry in undone])
    return git("write-tree", "--missing-ok")


def share(shadow: Shadow, commit: str, send: Callable[[str], None] | None) -> None:
    """Let the worker read a commit."""
    if send:
        send(commit)
    else:
        following.share_history(shadow, [commit])


def _carry_out(work: Work, run: Runner, steps: list[str]) -> None:
    shadow = work.shadow
    enter = [] if shadow.notes.told else [f"cd {shlex.quote(shadow.paths.folder)}"]
    code, output = run(" && ".join([*enter, *steps]))
    if code:
        reason = f"git could not update {work.name}'s checkout: {' '.join(output.split())[-400:]}"
        raise NeedsMending(reason, "Find what stops git there, and mend it", shadow.paths.folder)
    _note(work, None)


def _note(work: Work, begun: Updating | None) -> None:
    """The mark has the next crew command look at this checkout. One on another machine waits for its next update."""
    shadow = work.shadow
    mark = f"{shadow.places.data}/unfinished/{work.name}.update"
    if begun and not shadow.notes.told:
        files.make_private_folder(os.path.dirname(mark))
        files.save(mark, True)
    shadow.notes.updating = begun
    shadow.save()
    if begun is None:
        files.remove(mark)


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
