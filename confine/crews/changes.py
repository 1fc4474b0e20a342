"""Reads a worker's checkout and brings its work to the user's branch.

git is never run in the checkout's own `.git`. A shadow repository in the data folder borrows its objects and uses its
files as a work tree, and its refs are read here as plain text.
"""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct

from confine import files
from confine.crews.checkout import init_borrowing
from confine.crews.git import Git, users_git
from confine.errors import CrewError
from confine.policy.places import Places
from confine.workers.records import Checkout
from confine.workers.store import Record, try_lock

_OBJECT_ID = re.compile(r"[0-9a-f]{40}([0-9a-f]{24})?")
_MERGED = "refs/crew/merged"
_DIFF = ("diff-tree", "-r", "-p", "-M", "--no-ext-diff", "--no-textconv")


class Changes(Struct, frozen=True):
    branch: str
    merged: bool
    commits: list[str]
    committed: str
    uncommitted: str
    untracked: str

    def sections(self) -> list[tuple[str, str]]:
        """The parts that are not empty, with titles."""
        parts = {"Commits": "\n".join(self.commits), "Committed": self.committed}
        parts |= {"Uncommitted": self.uncommitted, "Untracked": self.untracked}
        return [(title, text) for title, text in parts.items() if text]


def read_changes(places: Places, record: Record) -> Changes:
    with _snapshot(places, record) as work:
        git, base = work.git, work.checkout.base
        return Changes(
            branch=work.checkout.branch,
            merged=not work.has_unmerged(),
            commits=git("log", "--reverse", "--format=%h %s", f"{base}..{work.head}").splitlines(),
            committed=git(*_DIFF, base, work.head),
            uncommitted=git(*_DIFF, work.head, work.tracked_tree),
            untracked=git(*_DIFF, work.tracked_tree, work.whole_tree),
        )


def merge(places: Places, record: Record, *, force: bool = False) -> str:
    """Merge all of the work, committed or not, or change nothing. Returns a line that says what happened."""
    name, status = record.name, record.status()
    if status and status.is_busy:
        raise CrewError(f"{name} is still {status.state}.", f"Wait for it: crew wait {name}")
    if status and status.check in ("failed", "pending") and not force:
        raise CrewError(f"{name} has not passed its check.", f"To merge anyway: crew merge --force {name}")
    with _snapshot(places, record) as work:
        user, repository = work.user, work.checkout.repository
        branch = user.maybe("symbolic-ref", "--short", "HEAD")
        if branch is None:
            raise CrewError(f"{repository} is not on a branch.", "Switch to the branch that should get the work.")
        if user("status", "--porcelain", "--untracked-files=no", "--ignore-submodules=dirty"):
            raise CrewError(f"{repository} has uncommitted changes.", "Commit or stash them, then merge again.")
        ours = user("rev-parse", "HEAD")
        if work.contains(ours, work.tip):
            return f"{branch} already has all of {name}'s work."
        result = work.tip if work.contains(work.tip, ours) else work.merge_commit(ours)
        for path in work.git("diff-tree", "-r", "-z", "--name-only", "--diff-filter=A", ours, result).split("\0")[:-1]:
            if os.path.isfile(f"{repository}/{path}"):
                raise CrewError(f"The work would overwrite the untracked file {path}.", "Move it, then merge again.")
        work.git("update-ref", "refs/heads/result", result)
        # Fetching hashes and checks every object again, so a forged one can't get in.
        user.settings += ["fetch.fsckObjects=true", "protocol.file.allow=always", "merge.verifySignatures=false"]
        user("fetch", "-q", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", work.shadow, "result")
        user("merge", "-q", "--ff-only", "--no-overwrite-ignore", "--no-autostash", result)
        work.git("update-ref", _MERGED, work.tip)
        return f"Merged {name} into {branch}."


def remove_checkout(places: Places, record: Record, *, force: bool) -> None:
    folder = f"{places.checkouts}/{record.name}"
    if not force and os.path.isdir(folder):
        with _snapshot(places, record) as work:
            if work.has_unmerged():
                fix = f"Run crew merge {record.name}, or discard it: crew rm --force {record.name}"
                raise CrewError(f"{record.name} has work that is not merged.", fix)
    files.remove(folder)


@contextmanager
def _snapshot(places: Places, record: Record) -> Iterator["_Snapshot"]:
    spec = record.spec()
    if spec.checkout is None:
        raise CrewError(f"{record.name} has no checkout of its own.", f"It works in {spec.folder}: use git there.")
    if not os.path.isdir(spec.folder):
        raise CrewError(f"The checkout {spec.folder} is gone.", f"Run: crew rm {record.name}")
    files.make_private_folder(record.private)
    while (lock := try_lock(f"{record.private}/git.lock")) is None:
        time.sleep(0.05)
    try:
        yield _Snapshot(places, spec.checkout, spec.folder, f"{record.private}/git")
    finally:
        os.close(lock)


class _Snapshot:
    """The checkout as it is now, as git objects in the shadow repository."""

    def __init__(self, places: Places, checkout: Checkout, folder: str, shadow: str) -> None:
        self.checkout, self.shadow, self._folder = checkout, shadow, folder
        if not os.path.exists(f"{shadow}/objects/info/alternates"):
            init_borrowing(places, checkout, shadow, [checkout.objects, f"{folder}/.git/objects"])
        files.remove(f"{shadow}/index.lock")
        self.user = users_git(places, checkout.repository)
        name, email = self.user.identity()
        self.git = git = Git(places, folder, GIT_DIR=shadow, GIT_WORK_TREE=folder)
        git.settings += [f"user.name={name}", f"user.email={email}", "core.bare=false"]
        if ignored := self.user.maybe("config", "--path", "core.excludesFile"):
            git.settings.append(f"core.excludesFile={ignored}")

        self._refs = self._read_refs()
        pointer = self._read("HEAD").removeprefix("ref: ")
        self.head = self._refs.get(pointer, pointer if _OBJECT_ID.fullmatch(pointer) else checkout.base)
        # Not `git add`: it runs git inside nested repositories, under their config.
        git("read-tree", "--reset", "-i", self.head)
        tracked = git("ls-files", "-z").split("\0")[:-1]
        gone = {path for path in tracked if os.path.realpath(where := os.path.dirname(f"{folder}/{path}")) != where}
        git("update-index", "--force-remove", "-z", "--stdin", stdin=_listing(list(gone)))
        self.tracked_tree = self._add([path for path in tracked if path not in gone])
        others = git("ls-files", "-z", "--others", "--exclude-standard").split("\0")[:-1]
        self._nested = [path for path in others if path.endswith("/")]
        self.whole_tree = self._add([path for path in others if not path.endswith("/")])
        self.tip = self._commit()

    def _add(self, paths: list[str]) -> str:
        self.git("update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=_listing(paths))
        return self.git("write-tree")

    def _commit(self) -> str:
        """A commit of everything. It follows what was merged before, so that the same change is not merged twice."""
        parents = [self.head, *filter(None, [self.git.maybe("rev-parse", "--verify", "-q", _MERGED)])]
        parents = self.git("merge-base", "--independent", *parents).split()
        if len(parents) == 1 and self.git("rev-parse", f"{parents[0]}^{{tree}}") == self.whole_tree:
            return parents[0]
        return self._commit_tree(self.whole_tree, parents, f"Add the uncommitted work of {self.checkout.branch}")

    def _commit_tree(self, tree: str, parents: list[str], message: str) -> str:
        return self.git("commit-tree", tree, "-m", message, *(word for parent in parents for word in ("-p", parent)))

    def contains(self, commit: str, ancestor: str) -> bool:
        return self.git.maybe("merge-base", "--is-ancestor", ancestor, commit) is not None

    def merge_commit(self, ours: str) -> str:
        code, output = self.git.attempt("merge-tree", "--write-tree", "--name-only", "--no-messages", ours, self.tip)
        tree, *conflicts = output.split("\n")
        if code:
            reason = f"The work conflicts in {', '.join(conflicts)}" if code == 1 else f"git can't merge it ({tree})"
            fix = f"Nothing was changed. To mend it in the checkout, have the worker run: git merge {ours[:12]}"
            raise CrewError(f"{reason}.", fix)
        return self._commit_tree(tree, [ours, self.tip], f"Merge branch '{self.checkout.branch}'")

    def has_unmerged(self) -> bool:
        """Other branches, a stash and nested repositories count too."""
        kept = self.user("for-each-ref", "--format=^%(objectname)").split()
        revisions = "\n".join([self.tip, *self._refs.values(), f"^{self.checkout.base}", *kept]) + "\n"
        return bool(self._nested or self.git("rev-list", "-n1", "--ignore-missing", "--stdin", stdin=revisions))

    def _read_refs(self) -> dict[str, str]:
        packed = (line.partition(" ") for line in self._read("packed-refs").splitlines())
        refs = {name: value for value, _, name in packed}
        for parent, _, names in os.walk(f"{self._folder}/.git/refs"):
            for name in names:
                ref = os.path.relpath(f"{parent}/{name}", f"{self._folder}/.git")
                refs[ref] = self._read(ref)
        return {name: value for name, value in refs.items() if _OBJECT_ID.fullmatch(value)}

    def _read(self, name: str) -> str:
        path = f"{self._folder}/.git/{name}"
        if os.path.realpath(path) != path or not os.path.isfile(path):
            return ""
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), errors="replace") as file:
            return file.read(2**22).strip()


def _listing(paths: list[str]) -> str:
    return "".join(path + "\0" for path in paths)
