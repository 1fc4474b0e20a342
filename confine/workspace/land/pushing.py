"""Decides whether a commit may be pushed, before anything is."""

import shlex

from confine.model.errors import CrewError
from confine.model.text import one_line
from confine.policy.git import revisions
from confine.workspace.git.shadow import Shadow
from confine.workspace.read.losses import remote_tips
from confine.workspace.read.work import Work

_MOST_NAMED = 3


def check(work: Work, remote: str, branch: str, tip: str) -> None:
    """Raises if the push would publish commits of the user's own, or if their `pre-push` hook refuses it."""
    shadow, repository = work.shadow, work.shadow.need_repository()
    published = list(remote_tips(repository.refs()))
    if _users_commits(shadow, tip, published):
        # A bare clone has no remote-tracking refs, and a push to an address moves none.
        listed = repository.pushing_to(remote).maybe("ls-remote", "--heads", "--", remote) or ""
        published += [line.partition("\t")[0] for line in listed.splitlines()]
        if commits := _users_commits(shadow, tip, published):
            raise _unpushed(work, remote, commits)
    work.hooks.check_push(remote, branch, tip)


def _users_commits(shadow: Shadow, tip: str, published: list[str]) -> dict[str, str]:
    """The user's unpushed commits that `tip` has, newest first, with their subjects."""
    notes, refs = shadow.notes, shadow.need_repository().refs()
    crews = {f"refs/heads/{branch}" for branch in notes.branches}
    own = (name for name in refs if name not in crews and not name.startswith("refs/heads/crew/"))
    holders = [shadow.target(), *notes.seen, *(refs[name] for name in own if not refs[name].startswith("ref: "))]

    def unpublished(tips: list[str]) -> list[list[str]]:
        options = ("-z", "--ignore-missing", "--stdin", "--format=%H%n%at %ae%n%s")
        return [entry.split("\n", 2) for entry in shadow.git.fields("log", *options, stdin=revisions(tips, published))]

    # A rebase gives a commit a new name, and keeps its author, time and subject.
    pushed = {(authorship, subject) for _, authorship, subject in unpublished([tip])}
    delivered = set(notes.delivered)
    return {
        commit: subject
        for commit, authorship, subject in unpublished(holders)
        if (authorship, subject) in pushed and commit not in delivered
    }


def _unpushed(work: Work, remote: str, commits: dict[str, str]) -> CrewError:
    repository, newest = work.shadow.need_repository(), next(iter(commits))
    named = ", ".join(f'{commit[:12]} "{one_line(commits[commit], 60)}"' for commit in list(commits)[:_MOST_NAMED])
    more = f" and {len(commits) - _MOST_NAMED:,} more" if len(commits) > _MOST_NAMED else ""
    reason = f"{work.name}'s work stands on commits of yours that are on no remote: {named}{more}."
    holders = repository.git("for-each-ref", "--format=%(refname:short)", f"--contains={newest}", "refs/heads").split()
    holders = [branch for branch in holders if branch not in work.shadow.notes.branches]
    target = work.shadow.target_branch() or "HEAD"
    fix = f"Nothing was pushed. Have the worker rebase its own commits, without those, onto {remote}/{target}."
    if holders:
        push = shlex.join(["git", "push", remote, target if target in holders else holders[0]])
        fix += f" Or publish them, and run this again: {push}"
    return CrewError(reason, fix)
