"""Brings what was added to a worker's pushed branch into its checkout, so that the next push keeps it."""

import os
from collections.abc import Callable

from confine.model.changes import Updated
from confine.model.credentials import without_logins
from confine.model.errors import CrewError
from confine.workspace.git.filters import Drivers
from confine.workspace.git.shadow import Shadow
from confine.workspace.land import publishing, updating
from confine.workspace.read.work import NeedsMending, Work


def fetch(work: Work) -> int:
    """Note what others have added to the branch since crew pushed it. Returns how many additions the work lacks."""
    shadow, repository, branch = work.shadow, work.shadow.need_repository(), work.shadow.checkout.branch
    remote, notes = publishing.remote_for(repository, branch), shadow.notes
    pushed = notes.pushed.get(f"refs/remotes/{remote}/{branch}")
    there = _fetch_branch(shadow, remote) if pushed else None
    notes.added = [(base, tip) for base, tip in notes.added if there and shadow.git.contains(there, tip)]
    if pushed and there and there != pushed and (there, there) not in notes.handed:
        notes.added = list(dict.fromkeys([*notes.added, (pushed, there)]))
    shadow.save()
    return len(_lacking(work))


def bring(work: Work, run: updating.Runner, send: Callable[[str], None] | None = None) -> Updated:
    """As `updating.update`, for the oldest additions that the work lacks."""
    shadow, git, folder = work.shadow, work.shadow.git, work.shadow.paths.folder
    branch = f"{publishing.remote_for(shadow.need_repository(), shadow.checkout.branch)}/{shadow.checkout.branch}"
    work.check_is_whole()
    lacking = _lacking(work)
    if not lacking:
        return Updated(work.name, branch, was_behind=False)
    (base, theirs), tip = lacking[0], work.tip_for_a_branch()
    if not git.contains(theirs, base):  # a merge would publish again what they took out
        for commit in (base, theirs):
            updating.share(shadow, commit, send)
        updating.move(work, run, send, tip, tip)
        reason = f"Somebody has rewritten {branch}, so nothing was pushed."
        raise NeedsMending(reason, f"Run git rebase --onto {theirs[:12]} {base[:12]}", folder)
    if not git.contains(tip, base):  # only their own changes are wanted, and not what the worker has taken back since
        title = f"Merge the earlier version of {branch}, which this one supersedes"
        tip = work.hooks.commit(f"{tip}^{{tree}}", [tip, base], title, is_merge=True)
    merging = None
    if not git.contains(theirs, tip):
        merging = updating.Merging(f"Merge branch '{branch}'", *Drivers(shadow, shadow.target()).merge(tip, theirs))
    updating.move(work, run, send, tip, theirs, merging)
    conflicts = merging.conflicts if merging else ()
    return Updated(work.name, branch, was_behind=True, conflicts=conflicts)


def adopt(work: Work, run: updating.Runner, send: Callable[[str], None] | None = None) -> Updated:
    """Put the checkout on the pushed commit of its uncommitted work. The next push would otherwise replace that."""
    shadow, snapshot, branch = work.shadow, work.snapshot, work.shadow.checkout.branch
    tip = shadow.notes.placed[branch]
    is_behind = tip != snapshot.head and shadow.git("rev-parse", f"{tip}^{{tree}}") == snapshot.whole_tree
    if is_behind and shadow.git.contains(tip, snapshot.head):
        updating.move(work, run, send, tip, tip)
    return Updated(work.name, branch, is_behind)


def _lacking(work: Work) -> list[tuple[str, str]]:
    """The worker may also have dropped commits of theirs that it once had."""
    git, head = work.shadow.git, work.snapshot.head
    return [(base, theirs) for base, theirs in work.shadow.notes.added if not git.contains(head, theirs)]


def _fetch_branch(shadow: Shadow, remote: str) -> str | None:
    """From where it is pushed to. Returns its commit, or None if it has been deleted."""
    repository, branch = shadow.need_repository(), shadow.checkout.branch
    fetch_url, push_url = (repository.git("remote", "get-url", *which, "--", remote) for which in ((), ("--push",)))
    source, tracking = remote if fetch_url == push_url else push_url, f"refs/remotes/{remote}/{branch}"
    options = ("-q", "--no-tags", "--no-prune", "--no-recurse-submodules", "--no-write-fetch-head", "--no-filter")
    done = repository.pushing_to(remote).run("fetch", *options, "--", source, f"+refs/heads/{branch}:{tracking}")
    if b"couldn't find remote ref" in done.stderr:
        return None
    if done.returncode:
        said = " ".join(without_logins(os.fsdecode(done.stderr)).split())[:400]
        raise CrewError(f"{branch} could not be fetched from {remote}: {said}", "Nothing was pushed. Mend that first.")
    return repository.resolve(tracking)
