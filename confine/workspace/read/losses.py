"""What would be lost with a checkout, and how to keep it."""

import os
import shlex
import shutil
import tempfile

from msgspec import Struct

from confine.model.changes import name_some, spell_out_name
from confine.no_links import open_plain
from confine.policy.git import Git, GitFailed, revisions
from confine.workspace.git.checkout_paths import CheckoutPaths
from confine.workspace.git.entries import read_entries
from confine.workspace.git.shadow import Shadow, Snapshot
from confine.workspace.read.nested import foreign_repositories
from confine.workspace.read.snapshot import pointers_in, reading_worker


class Loss(Struct, frozen=True):
    what: str
    first: str | None = None
    """The command that must come before a merge can bring it."""
    can_be_merged: bool = True

    def remedy(self, worker: str) -> str:
        if not self.can_be_merged:
            return "Push its work or move it out of the checkout"
        return f"Run {self.first}, then crew merge {worker}" if self.first else f"Run crew merge {worker}"


class Losses:
    """Of one repository, without its submodules."""

    def __init__(self, shadow: Shadow, snapshot: Snapshot) -> None:
        self._shadow, self._snapshot = shadow, snapshot
        self._git = reading_worker(shadow.paths, shadow.git)
        tips, notes = [*shadow.tips(), *shadow.notes.merged], shadow.notes
        carried = shadow.carried_to(tips)
        if any(map(self._has_it_all, carried)):  # on a branch other than the one that the tip is made for
            carried.append(snapshot.tip)
        self._kept = [*tips, *carried]
        self._users = [commit for commit in (*notes.seen, *notes.given_commits) if commit not in notes.own]

    def of_the_work(self) -> Loss | None:
        git, tip = self._git, self._snapshot.tip
        lost = set(git.commits([tip], self._kept))
        if lost & set(self._shadow.notes.own) or (lost and git.commits([tip], [*self._kept, *self._users])):
            return Loss("its changes")
        if self._snapshot.staged_only:
            return Loss("a staged version of a file", self._command("commit"))
        return None

    def of_other_refs(self) -> Loss | None:
        refs = {
            name: value for name, value in self._shadow.paths.refs().items() if not name.startswith("refs/remotes/")
        }
        others = set(self._git.commits(refs.values(), [*self._kept, *self._users, self._snapshot.tip]))
        if not others:
            return None
        # An annotated tag's value is not a commit.
        names = [name for name, value in refs.items() if value in others] or [
            name for name, value in refs.items() if self._git.maybe("rev-parse", f"{value}^{{commit}}") in others
        ]
        if names[0] == "refs/stash":
            return Loss("a stash", self._command("stash", "pop"))
        short = names[0].split("/", 2)[-1]
        where = [short] if names[0].startswith("refs/heads/") else ["--detach", names[0]]
        return Loss(spell_out_name(short), self._command("switch", *where))

    def of_repositories(self, *, search: bool) -> Loss | None:
        """With `search`, ignored folders are looked through too."""
        shadow, snapshot = self._shadow, self._snapshot
        found = foreign_repositories(shadow.paths, shadow.checkout) if search else list(snapshot.nested)
        recorded = tuple(f"{path}/" for path in pointers_in(shadow.git, snapshot.whole_tree)) if found else ()
        lost = [path for path in found if not (f"{path}/".startswith(recorded) and self._can_be_cloned_again(path))]
        return Loss(f"the repository {name_some(lost)}", can_be_merged=False) if lost else None

    def _has_it_all(self, commit: str) -> bool:
        is_alike = self._git.maybe("rev-parse", f"{commit}^{{tree}}") == self._snapshot.whole_tree
        return is_alike and self._git.contains(commit, self._snapshot.head)

    def _command(self, *words: str) -> str:
        return spell_out_name(shlex.join(["git", "-C", self._shadow.paths.folder, *words]))

    def _can_be_cloned_again(self, path: str) -> bool:
        """Whether a submodule that the worker fetched itself holds nothing but what its remotes have."""
        paths = self._shadow.paths.nested(path)
        refs = paths.refs() if paths else {}
        head = paths and paths.head(refs)
        if not paths or not head:
            return False
        if not is_on_a_remote(reading_worker(paths, self._shadow.git), [head, *refs.values()], refs):
            return False
        try:
            return self._is_clean(paths, head)
        except (OSError, GitFailed):
            return False

    def _is_clean(self, paths: CheckoutPaths, head: str) -> bool:
        with tempfile.TemporaryDirectory(dir=self._shadow.paths.shadow) as scratch:
            git = reading_worker(paths, self._shadow.in_folder(paths.folder, f"{scratch}/index"))
            git = git.using({"core.sparseCheckout": "false"})
            with open_plain(f"{paths.git_folder}/index") as original, open(f"{scratch}/index", "wb") as copy:
                shutil.copyfileobj(original, copy)
            if read_entries(git, "diff-index", "--cached", head):
                return False
            os.unlink(f"{scratch}/index")  # a new one has no file times or marks, so every file is compared
            git("read-tree", head)
            git.run("update-index", "-q", "--ignore-submodules", "--refresh")
            return not read_entries(git, "diff-files") and not git("ls-files", "--others", "--exclude-standard")


def is_on_a_remote(git: Git, commits: list[str], refs: dict[str, str]) -> bool:
    remote = remote_tips(refs)
    wanted = set(commits) - set(remote)
    if not wanted:
        return True
    done = git.run("rev-list", "-1", "--stdin", stdin=revisions(wanted, remote))
    return not done.returncode and not done.stdout


def remote_tips(refs: dict[str, str]) -> list[str]:
    return [value for name, value in refs.items() if name.startswith("refs/remotes/") and not value.startswith("ref: ")]
