"""Pushes a branch with the user's own sign-in, if others could fetch all of it."""

import os
import shlex
import subprocess
from contextlib import suppress

from confine.model.changes import spell_out_name
from confine.model.credentials import without_logins
from confine.model.errors import CrewError
from confine.policy.git import revisions
from confine.workspace.git.filters import LFS
from confine.workspace.git.repository import NoRepository, Repository
from confine.workspace.git.shadow import Shadow
from confine.workspace.read.losses import is_on_a_remote, remote_tips
from confine.workspace.read.snapshot import pointers_in, reading_worker

_REJECTED = b"! [rejected]"


def remote_for(repository: Repository, branch: str) -> str:
    """Where `git push` would send a new branch."""
    remotes, chosen = repository.git("remote").split(), dict(repository.settings)
    keys = (f"branch.{branch}.pushremote", "remote.pushdefault", f"branch.{repository.branch()}.remote")
    for remote in (*map(chosen.get, keys), "origin", *(remotes if len(remotes) == 1 else ())):
        if remote in remotes:
            return str(remote)
    raise CrewError(f"{repository.top} has no remote to push to.", "Add one: git remote add origin URL")


def push(repository: Repository, remote: str, branch: str, tip: str, replaceable: str | None) -> None:
    """The remote's branch loses commits only if it stands at `replaceable`.

    No hook runs here, outside a sandbox: `pushing.check` has run them. LFS's would have sent the large files.
    """
    git, ref = repository.pushing_to(remote), f"refs/heads/{branch}"
    if LFS in repository.filters and os.path.isdir(f"{repository.common}/lfs/objects"):
        _check_pushed(git.run("lfs", "push", remote, branch), remote, branch)
    command, what = ("push", "-q", "--no-recurse-submodules", "--no-follow-tags"), ("--", remote, f"{tip}:{ref}")
    done = git.run(*command, *what)
    if replaceable and _REJECTED in done.stderr:
        done = git.run(*command, f"--force-with-lease={ref}:{replaceable}", *what)
    if _REJECTED in done.stderr:
        reason = f"{branch} on {remote} has commits that crew did not push there, so nothing was pushed."
        raise CrewError(reason, f"The work is on the local branch {branch}. Join the two with git, and push that.")
    _check_pushed(done, remote, branch)


def _check_pushed(done: "subprocess.CompletedProcess[bytes]", remote: str, branch: str) -> None:
    if done.returncode:
        said = " ".join(without_logins(os.fsdecode(done.stderr)).split())[:400]
        raise CrewError(f"The push to {remote} failed: {said}", f"The work is on the local branch {branch}.")


def check_submodules(shadow: Shadow, tip: str, above: str = "") -> None:
    """Raises if `tip` brings a submodule's commit that is on none of that submodule's remote-tracking refs."""
    repository = shadow.need_repository()
    for path, commit in _new_pointers(shadow, tip).items():
        answers, users = [], None
        with suppress(NoRepository):
            users = Repository.at(shadow.places, f"{repository.top}/{path}")
        if users and users.resolve(commit):
            answers.append(is_on_a_remote(users.git, [commit], users.refs()))
        else:
            users = None
        paths = shadow.paths.nested(path)
        if paths:
            holder = shadow.submodules.get(path, shadow)
            answers.append(is_on_a_remote(reading_worker(paths, holder.git), [commit], paths.refs()))
        if answers and not any(answers):
            raise _unfetchable(above + path, commit, shadow.checkout.branch, users, f"{shadow.paths.folder}/{path}")
        if users and path in shadow.submodules:
            check_submodules(shadow.submodules[path], commit, f"{above}{path}/")


def _new_pointers(shadow: Shadow, tip: str) -> dict[str, str]:
    """What was already recorded where the unpushed history begins is not this push's doing."""
    pointers = pointers_in(shadow.git, tip)
    if not pointers:
        return {}
    pushed = remote_tips(shadow.need_repository().refs())
    listed = shadow.git("rev-list", "--boundary", "--stdin", stdin=revisions([tip], pushed)).split()
    starts = [line[1:] for line in listed if line.startswith("-")] if listed else [shadow.checkout.base]
    known = {pair for start in starts for pair in pointers_in(shadow.git, start).items()}
    return {path: commit for path, commit in pointers.items() if (path, commit) not in known}


def _unfetchable(path: str, commit: str, branch: str, users: Repository | None, in_checkout: str) -> CrewError:
    remotes = users.git("remote").split() if users else []
    remote = remotes[0] if remotes and "origin" not in remotes else "origin"
    folder = os.path.normpath(users.top if users else in_checkout)
    push = shlex.join(["git", "-C", folder, "push", remote, f"{commit[:12]}:refs/heads/{branch}"])
    reason = f"Nobody could fetch the submodule {spell_out_name(path)}: its commit {commit[:12]} is on no remote."
    return CrewError(reason, f"Nothing was pushed. Push that commit, then run this again: {spell_out_name(push)}")
