"""Brings commits that others have pushed to a worker's branch into its checkout, so that its next push keeps them."""

import os
import shlex
from collections.abc import Callable

from confine.model.changes import Updated
from confine.model.credentials import without_logins
from confine.model.errors import CrewError
from confine.workspace.git.filters import Drivers
from confine.workspace.git.shadow import Shadow
from confine.workspace.land import publishing, updating
from confine.workspace.make import following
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

    def carry_out(commits: list[str], steps: list[str]) -> None:
        for commit in commits:
            send(commit) if send else following.share_history(shadow, [commit])
        code, output = run(" && ".join([*([] if send else [f"cd {shlex.quote(folder)}"]), *steps]))
        if code:
            reason = f"git could not update {work.name}'s checkout: {' '.join(output.split())[-400:]}"
            raise NeedsMending(reason, f"Merge {commits[-1]} with git", folder)

    (base, theirs), tip = lacking[0], work.tip_for_a_branch()
    # First the uncommitted work becomes a commit, which changes no file.
    commit_all = [f"git reset -q {tip} --"] if tip != work.snapshot.head else []
    if not git.contains(theirs, base):  # a merge would publish again what they took out
        carry_out([base, tip, theirs], commit_all or ["true"])
        reason = f"Somebody has rewritten {branch}, so nothing was pushed."
        raise NeedsMending(reason, f"Run git rebase --onto {theirs[:12]} {base[:12]}", folder)
    if not git.contains(tip, base):  # only their own changes are wanted, and not what the worker has taken back since
        tip = shadow.commit_as_user(f"{tip}^{{tree}}", [tip, base], f"Supersede the earlier version of {branch}")
        commit_all = [f"git reset -q {tip} --"]
    title, result, conflicts = f"Merge branch '{branch}'", theirs, tuple[str, ...]()
    if not git.contains(theirs, tip):
        tree, conflicts = Drivers(shadow, shadow.target()).merge(tip, theirs)
        result = theirs if conflicts else shadow.commit_as_user(tree, [tip, theirs], title)
    forward = f"git merge -q --ff-only --no-verify-signatures {result}"
    submodules = ["{ git submodule -q update --recursive --no-fetch || true; }"] if shadow.checkout.submodules else []
    steps = [updating.open_merge(theirs, title)] if conflicts else [forward, *submodules]
    carry_out([tip, result], [*commit_all, *steps])
    return Updated(work.name, branch, was_behind=True, conflicts=conflicts)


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
