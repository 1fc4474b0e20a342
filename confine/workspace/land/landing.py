"""Brings work into the user's repository: onto their branch, or onto a branch of its own."""

import os
import shlex
import time
from collections.abc import Callable

from confine.model.changes import Landed, Landing, name_some, spell_out_name
from confine.model.errors import CrewError, Mendable, suggest
from confine.model.paths import within
from confine.policy.git import revisions
from confine.workspace.git import messages, objects
from confine.workspace.git.entries import ABSENT, SUBMODULE, Entry, between, of_each, read_entries
from confine.workspace.git.filters import LFS, Drivers
from confine.workspace.git.repository import Repository, unfinished_operation
from confine.workspace.git.shadow import Shadow
from confine.workspace.land import copied, transaction
from confine.workspace.read import reviewing
from confine.workspace.read.work import NeedsMending, Work

_CLEANED = "It is one commit, since a message of its own held control characters."


class Unchecked(CrewError):
    """Nothing but its checks stands in the way of a merge, and they have not passed on its result."""

    def __init__(self, name: str, tree: str) -> None:
        super().__init__(f"{name}'s work or your branch keeps changing while it is checked.", "Merge again.")
        self.tree = tree


def land(work: Work, how: Landing) -> Landed:
    """Merge all of the work, committed or not, or change nothing. Call it within `transaction.exclusive`."""
    shadow, name = work.shadow, work.name
    if shadow.has_lost_work_tree and not _work_tree_of(shadow):
        return _without_work_tree(work)
    branch, repository = _destination(shadow, name)
    shadow.repository = repository
    work.check_is_whole()
    if revert := messages.revert_of(shadow, work.merge.target):
        reason = f"crew undo has reverted {name}'s work on {branch}, so a merge would not bring it."
        raise CrewError(reason, f"To have it again, first run: git revert {revert[:12]}")
    if how.reviewed:
        reviewing.check_is_as_reviewed(work, how.reviewed)
    merge = work.merge
    garbled = work.commit_with_controls()
    dropped = _dropped_in_history(work)
    squash = how.squash or bool(merge.settled or garbled or dropped)
    is_empty = not merge.changes_files and not merge.conflicts and (squash or not work.own_commits())
    if merge.is_contained or is_empty:
        shadow.notes.handed = [*shadow.notes.handed, *([] if merge.is_contained else [(merge.tip, merge.target)])]
        shadow.save()
        return _nothing_to_merge(work, branch)
    _check_can_merge(work, branch, trusted=how.trust)
    if how.passed is not None and merge.tree not in how.passed:
        raise Unchecked(name, merge.tree)

    tip, result = _commit(work, how, branch, squash=squash)
    shadow.notes.landed_at = time.time()
    _hand_over(work, tip, result, merge.target)
    past = transaction.PastLanding(name, branch, merge.target, result, shadow.checkout, shadow.paths.shadow)
    intent = transaction.Intent(repository.top, branch, merge.target, result, landing=past)
    transaction.advance(repository, Drivers(shadow, merge.target), intent, f"crew merge {name}")

    why_squashed = [f"It is one commit, which keeps {name_some(dropped)} out of your history."] if dropped else []
    return Landed(
        name,
        branch,
        result,
        had_to_squash=bool(merge.settled) and not how.squash,
        guarded=tuple(sorted(work.guarded)),
        moves_submodule=any(entry.mode == SUBMODULE and entry.path in work.submodules for entry in work.entries),
        notes=(*([_CLEANED] if garbled and not how.squash else ()), *why_squashed, *work.left_behind()),
    )


def _commit(work: Work, how: Landing, branch: str, *, squash: bool) -> tuple[str, str]:
    """The tip of the work, and the commit that the user's branch is to have. Their hooks have passed both."""
    merge, name = work.merge, work.name
    policy = work.shadow.need_repository().fast_forwarding(branch)
    if squash or (how.message and policy != "--no-ff" and not work.own_commits()):
        commit = work.hooks.commit(merge.tree, [merge.target], how.message or _squash_message(work), branch)
        copied.check(work.shadow, [commit])
        return merge.tip, commit
    fast_forwards = merge.bases == (merge.target,) and policy != "--no-ff" and not how.message
    if policy == "--ff-only" and not fast_forwards:
        why = "--message" if merge.bases == (merge.target,) else f"{branch} has moved on, so {name}'s work"
        reason = f"{why} would take a merge commit, and your git allows only fast-forwards into {branch}."
        lead = f"Nothing was changed. Have the worker rebase on {branch}, or make the work one commit"
        raise CrewError(reason, suggest("merge --squash", name, "To word one commit" if how.message else lead))
    tip = work.sealed_tip()
    _check_history(work, tip)
    if fast_forwards:
        return tip, tip
    message = how.message or f"Merge branch '{work.shadow.checkout.branch}'"
    return tip, work.hooks.commit(merge.tree, [merge.target, tip], message, branch, is_merge=True)


def _dropped_in_history(work: Work, *given: str) -> list[str]:
    """The dropped files of which a commit has another version than the work, leaving out what was `given` already."""
    git, dropped, merge = work.shadow.git, work.shadow.notes.dropped, work.merge
    commits = git.commits([work.snapshot.head], [merge.target, *merge.settled, *given]) if dropped else []
    changed = of_each(git, commits) if commits else []
    versions = {(entry.path, entry.blob) for entry in changed if entry.path in dropped and entry.mode != ABSENT}
    tree = work.snapshot.whole_tree
    return sorted({path for path, blob in versions if git.maybe("rev-parse", "--verify", f"{tree}:{path}") != blob})


def _check_history(work: Work, tip: str) -> None:
    if commit := work.commit_with_controls():
        reason = f"The message or author of {work.name}'s commit {commit} holds control characters."
        raise Mendable(reason, suggest("retry", work.name, "Have the worker reword it"), "Reword that commit")
    copied.check(work.shadow, work.shadow.git.commits([tip], [work.merge.target, *work.shadow.notes.seen]))
    work.hooks.check_history(tip)


def put_on_branch(work: Work, branch: str, check: Callable[[str], None] = lambda tip: None) -> str:
    """Make or move a branch of the user's, and return its commit. Their files, index and HEAD stay as they are.

    `check` may refuse that commit before anything has changed.
    """
    shadow, repository = work.shadow, work.shadow.need_repository()
    ref, notes = f"refs/heads/{branch}", shadow.notes
    _check_branch_name(repository, branch, work.name)
    work.check_is_whole()
    if dropped := _dropped_in_history(work, *notes.placed.values()):
        reason = f"You dropped {name_some(dropped)}, but {work.name}'s commits would still carry that change."
        request = f"Rewrite the commits so that none of them changes {name_some(dropped)}"
        raise NeedsMending(reason, request, shadow.paths.folder)
    tip, old = work.tip_for_a_branch(), repository.resolve(ref)
    if old != tip:
        _check_can_move(work, branch, old, tip)
    _check_history(work, tip)
    check(tip)
    if old != tip:
        notes.branches = sorted({*notes.branches, branch})
        _hand_over(work, tip, tip, work.merge.target)
        repository.git("update-ref", "-m", f"crew branch {work.name}", ref, tip, old or "", detached=True)
    notes.placed, notes.to_mend = notes.placed | {branch: tip}, {}
    shadow.save()
    return tip


def _check_branch_name(repository: Repository, branch: str, worker: str) -> None:
    ref = f"refs/heads/{branch}"
    if branch.startswith("-") or branch == "HEAD" or repository.git.maybe("check-ref-format", ref) is None:
        raise CrewError(f"{branch!r} can't be the name of a branch.", "Use a name such as fix/login.")
    for other in repository.refs():
        if other != ref and (within(ref, other) or within(other, ref)):
            taken = other.removeprefix("refs/heads/")
            reason = f"{repository.top} has a branch {taken}, so git can't make one named {branch}."
            rename = f"git branch -m {shlex.quote(taken)} NEW"
            fix = suggest("branch", worker, "Choose another name", f"NAME. Or rename yours: {rename}")
            raise CrewError(reason, fix)


def _check_can_move(work: Work, branch: str, old: str | None, tip: str) -> None:
    """A branch that stands where crew left it may be replaced. One that the user has moved may only gain commits."""
    notes, folders = work.shadow.notes, work.shadow.need_repository().work_trees()
    if branch in folders:
        reason = f"{branch} is checked out in {folders[branch]}."
        raise CrewError(reason, suggest("merge", work.name, "Choose another name, or bring the work there with"))
    if old is None:
        return
    is_as_left = notes.placed[branch] == old if branch in notes.placed else (old, old) in notes.handed
    if branch not in notes.branches or not (is_as_left or work.shadow.git.contains(tip, old)):
        reason = f"There is already a branch {branch}, with commits that crew did not put there."
        raise CrewError(reason, suggest("branch", work.name, "Choose another name", "NAME"))


def _nothing_to_merge(work: Work, branch: str) -> Landed:
    elsewhere = work.elsewhere()
    return Landed(work.name, branch, None, has_other_work=bool(elsewhere), notes=(*elsewhere, *work.left_behind()))


def _work_tree_of(shadow: Shadow) -> str | None:
    """Where the branch that the worker started on is checked out now."""
    folder = shadow.need_repository().work_trees().get(shadow.checkout.target or "")
    return folder if folder and os.path.isdir(folder) else None


def _without_work_tree(work: Work) -> Landed:
    """The worker's work tree is gone. Merging into another branch would also bring it the first branch's commits."""
    checkout, branch = work.shadow.checkout, work.shadow.target_branch()
    work.check_is_whole()
    if not work.entries:
        return _nothing_to_merge(work, branch or "HEAD")
    fix = suggest("branch", work.name, "Put the work on a branch")
    if branch and branch == checkout.target:
        fix = suggest("branch", work.name, f"Switch to {branch} in any work tree, and merge again. Or run")
    raise CrewError(f"The work tree {checkout.repository}, where {work.name} started, is gone.", fix)


def _destination(shadow: Shadow, name: str) -> tuple[str, Repository]:
    """The user's branch, and the repository in which it is checked out."""
    repository, branch = shadow.need_repository(), shadow.target_branch()
    if branch and (repository.bare or shadow.has_lost_work_tree) and (folder := repository.work_trees().get(branch)):
        repository = Repository.at(repository.places, folder)
    if operation := unfinished_operation(repository.git_folder):
        raise CrewError(f"{repository.top} is in the middle of a git {operation}.", "Finish or abort it first.")
    if branch is None or repository.resolve("HEAD") is None:
        fix = "Switch to the branch that should get the work."
        if os.path.isdir(f"{repository.top}/.jj"):
            fix = f"jj keeps it so. Run crew branch {name}, then: jj new @ {shadow.checkout.branch}"
        raise CrewError(f"{repository.top} is not on a branch.", fix)
    return branch, repository


def check_no_conflict(work: Work) -> None:
    if work.merge.conflicts:
        fix = suggest("update", work.name, "Nothing was changed. To have the worker mend it")
        raise CrewError(f"The work conflicts in {name_some(work.merge.conflicts)}.", fix)


def _check_can_merge(work: Work, branch: str, *, trusted: bool) -> None:
    merge, name = work.merge, work.name
    if not merge.bases:
        reason = f"{name}'s work and {branch} share no history."
        raise CrewError(reason, suggest("branch", name, "Switch to the branch that it started from, or run"))
    check_no_conflict(work)
    if work.guarded and not trusted:
        reason = f"The work changes what your own tools will run: {name_some(sorted(work.guarded), 50)}."
        raise CrewError(reason, suggest("merge --trust", name, f"Read those changes with crew diff {name}, then run"))


def _squash_message(work: Work) -> str:
    commits = work.own_commits()
    undoes = work.shadow.notes.was_rewound and work.snapshot.tip != work.snapshot.head
    is_one = len(commits) == 1 and not work.has_uncommitted() and not undoes
    if is_one and (message := work.shadow.git("log", "-1", "--format=%B", work.snapshot.head).strip()):
        return message
    subjects = [line.partition(" ")[2] for line in commits]
    return messages.of_squash(work.shadow, work.merge.target, work.merge.tree, subjects)


def _hand_over(work: Work, tip: str, carrier: str, target: str) -> None:
    """Copy all that `carrier` needs into the user's repository, where nothing names it yet."""
    shadow, repository = work.shadow, work.shadow.need_repository()
    git, tips = shadow.git, repository.tips()
    commits = git.commits([carrier], tips)
    brought = of_each(git, commits)
    drivers = Drivers(shadow, target)
    stored = [entry for entry in brought if entry.is_file]
    names = drivers.filtered({entry.path for entry in stored}, also=shadow.in_folder(shadow.paths.folder, shadow.index))
    _check_is_filtered(work, [entry for entry in stored if entry.path in names], names, target)
    large = [entry for entry in stored if names.get(entry.path) == LFS]
    sources = [drivers.large_files, f"{shadow.paths.git_folder}/lfs/objects", f"{shadow.paths.alternates}/lfs/objects"]
    objects.send_large_files(git, large, sources, objects.large_file_store(repository))
    for path in {entry.path for entry in brought if entry.mode == SUBMODULE} & work.submodules.keys():
        inner = work.submodules[path]
        if inner.shadow.git.commits([inner.snapshot.tip], inner.shadow.tips()):
            _keep_if_recorded(work, inner, [carrier, target])
            put_on_branch(inner, shadow.checkout.branch)
    objects.send(git, repository.git, [carrier], tips, shadow.paths.shadow, "--strict")
    notes = shadow.notes
    users = set(git.commits(notes.seen, tips)) - set(notes.own)
    notes.handed, notes.to_mend = [*notes.handed, (tip, carrier)], {}
    notes.delivered = sorted({*notes.delivered, *git.commits([carrier], [*tips, *notes.seen])})
    notes.own = sorted({*notes.own, *git.commits([carrier], [target])} - users)
    shadow.save()


def _keep_if_recorded(work: Work, inner: Work, history: list[str]) -> None:
    """A submodule's branch is about to be replaced. If `history` points to its commit, that needs another name."""
    repository, branch = inner.shadow.need_repository(), work.shadow.checkout.branch
    old = repository.resolve(f"refs/heads/{branch}")
    if old is None or inner.shadow.git.contains(inner.snapshot.head, old):
        return
    commits = revisions(work.shadow.git.commits(history, [work.shadow.checkout.base]), ())
    changes = read_entries(work.shadow.git, "diff-tree", "-r", "-c", "--no-commit-id", "--stdin", stdin=commits)
    if any(entry.blob == old for entry in changes):
        repository.git("update-ref", f"refs/crew/kept/{old}", old)


def _check_is_filtered(work: Work, entries: list[Entry], names: dict[str, str], target: str) -> None:
    """crew has put each file through the filter as it is now. It can't vouch for the versions in between."""
    git = work.shadow.git
    vouched = {entry.blob for entry in between(git, target, work.snapshot.whole_tree)} if entries else set()
    for entry in entries:
        is_pointer = names[entry.path] == LFS and objects.large_file_of(git, entry.blob)
        is_merge = len(entry.status) > 1 and entry.blob in {merged.blob for merged in work.entries}
        if not (is_pointer or is_merge or entry.blob in vouched or entry.blob == entry.old_blob):
            path = spell_out_name(entry.path)
            reason = f"A commit of {work.name}'s has a version of {path} that may not have been through your filter."
            raise CrewError(reason, suggest("merge --squash", work.name, "To bring only the files as they are now"))
