"""Pushes a branch with the user's own sign-in, and opens a pull request for it."""

import os
import subprocess

from confine.model.changes import PullRequest
from confine.model.credentials import without_logins
from confine.model.errors import CrewError
from confine.policy import programs
from confine.policy.places import Places
from confine.workspace.git.filters import LFS
from confine.workspace.git.repository import Repository

_TIMEOUT = 300
_REJECTED = b"! [rejected]"


def find_gh(places: Places, name: str) -> str:
    program = programs.find(places, "gh")
    if program is None:
        raise CrewError("gh, GitHub's command, is not installed.", f"Install it, or push yourself: crew branch {name}")
    return program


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

    No hook runs, since one may be, or may run, a file of a worker's. LFS's would have sent the large files.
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


def open_pull_request(
    repository: Repository, gh: str, branch: str, base: str | None, title: str, body: str
) -> PullRequest:
    arguments = ["pr", "create", "--head", branch, *(["--base", base] if base else []), "--title", title]
    git = repository.online()  # gh runs git and ssh itself
    try:
        done = subprocess.run(
            [gh, *arguments, "--body", body],
            cwd=git.folder,
            env=git.environment() | {"GH_PROMPT_DISABLED": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        raise CrewError("gh did not answer.", f"{branch} is pushed. Run: gh pr create --head {branch}") from None
    said = " ".join(done.stderr.split())[:400]
    if done.returncode and "already exists" not in said:
        raise CrewError(f"gh pr create failed: {said}", f"{branch} is pushed. Mend that, then run this again.")
    # Either way, the address is the last thing that gh prints.
    return PullRequest(done.stderr.split()[-1] if done.returncode else done.stdout.strip(), is_new=not done.returncode)
