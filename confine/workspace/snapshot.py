"""Reads a worker's checkout.

git is never run in the checkout's own `.git`. A shadow repository in the data folder borrows its objects and uses its
files as a work tree, and its refs are read here as plain text.
"""

import os
import re

from msgspec import Struct

from confine import files
from confine.model.errors import CrewError
from confine.model.spec import Checkout
from confine.policy.places import Places
from confine.workspace.checkout import init_borrowing
from confine.workspace.git import Git, users_git

_OBJECT_ID = re.compile(r"[0-9a-f]{40}([0-9a-f]{24})?")
MERGED = "refs/crew/merged"


class Merged(Struct, frozen=True):
    commit: str


class Conflicts(Struct, frozen=True):
    paths: tuple[str, ...]
    target: str


class Snapshot:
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
        parents = [self.head, *filter(None, [self.git.maybe("rev-parse", "--verify", "-q", MERGED)])]
        parents = self.git("merge-base", "--independent", *parents).split()
        if len(parents) == 1 and self.git("rev-parse", f"{parents[0]}^{{tree}}") == self.whole_tree:
            return parents[0]
        return self._commit_tree(self.whole_tree, parents, f"Add the uncommitted work of {self.checkout.branch}")

    def _commit_tree(self, tree: str, parents: list[str], message: str) -> str:
        return self.git("commit-tree", tree, "-m", message, *(word for parent in parents for word in ("-p", parent)))

    def contains(self, commit: str, ancestor: str) -> bool:
        return self.git.maybe("merge-base", "--is-ancestor", ancestor, commit) is not None

    def merge_into(self, ours: str) -> "Merged | Conflicts":
        if self.contains(self.tip, ours):
            return Merged(self.tip)
        code, output = self.git.attempt("merge-tree", "--write-tree", "--name-only", "--no-messages", ours, self.tip)
        tree, *conflicts = output.split("\n")
        if code == 1:
            return Conflicts(tuple(conflicts), ours)
        if code:
            raise CrewError(f"git can't merge it ({tree}).", "Nothing was changed. crew needs git 2.38 or later.")
        return Merged(self._commit_tree(tree, [ours, self.tip], f"Merge branch '{self.checkout.branch}'"))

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
