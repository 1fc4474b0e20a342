"""Whether other people can fetch the commits that the work records for its submodules."""

import os
import shlex
from contextlib import suppress

from confine.model.changes import spell_out_name
from confine.model.errors import CrewError
from confine.policy.git import Git, revisions
from confine.workspace.pointers import pointers_in
from confine.workspace.repository import NoRepository, Repository
from confine.workspace.shadow import Shadow
from confine.workspace.snapshot import reading_worker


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
        site = shadow.site.nested(path)
        if site:
            lender = shadow.submodules.get(path, shadow)
            answers.append(is_on_a_remote(reading_worker(site, lender.git), [commit], site.refs()))
        if answers and not any(answers):
            raise _unfetchable(above + path, commit, shadow.checkout.branch, users, f"{shadow.site.folder}/{path}")
        if users and path in shadow.submodules:
            check_submodules(shadow.submodules[path], commit, f"{above}{path}/")


def is_on_a_remote(git: Git, commits: list[str], refs: dict[str, str]) -> bool:
    remote = _remote_tips(refs)
    wanted = set(commits) - set(remote)
    if not wanted:
        return True
    done = git.run("rev-list", "-1", "--stdin", stdin=revisions(wanted, remote))
    return not done.returncode and not done.stdout


def _remote_tips(refs: dict[str, str]) -> list[str]:
    return [value for name, value in refs.items() if name.startswith("refs/remotes/") and not value.startswith("ref: ")]


def _new_pointers(shadow: Shadow, tip: str) -> dict[str, str]:
    """What was already recorded where the unpushed history begins is not this push's doing."""
    pointers = pointers_in(shadow.git, tip)
    if not pointers:
        return {}
    pushed = _remote_tips(shadow.need_repository().refs())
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
