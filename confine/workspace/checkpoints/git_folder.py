"""Reads and writes the refs, stashes and unfinished merges of a repository that a worker can write to.

No link is followed, and nothing runs under that repository's config.
"""

import os
import re
import shutil
from contextlib import suppress
from typing import IO

from msgspec import Struct

from confine.model.errors import CrewError
from confine.model.paths import within
from confine.no_links import entered
from confine.policy.git import Git
from confine.workspace.git.checkout_paths import CheckoutPaths

STASH = "refs/stash"
_PROGRESS_FILES = (
    "MERGE_HEAD", "MERGE_MSG", "MERGE_MODE", "MERGE_AUTOSTASH", "SQUASH_MSG", "CHERRY_PICK_HEAD", "REVERT_HEAD",
    "REBASE_HEAD", "BISECT_LOG", "BISECT_START", "BISECT_TERMS", "BISECT_NAMES", "BISECT_EXPECTED_REV",
)  # fmt: skip
_PROGRESS_FOLDERS = ("rebase-merge", "rebase-apply", "sequencer")
_MOST_PROGRESS = 2**20
_STASH_LINE = re.compile(r"[0-9a-f]{40,64} [0-9a-f]{40,64} .*")
_REF = re.compile(r"refs(/[^\x00-\x20/.][^\x00-\x20/]*)+(?<!\.lock)")


class State(Struct, frozen=True, omit_defaults=True):
    """One repository at one moment, without its files."""

    head: str = ""
    """A commit, or `ref: ` and a branch."""
    refs: dict[str, str] = {}
    stashes: tuple[str, ...] = ()
    """The lines of the stash's log, oldest first."""
    staged: str = ""
    """The index, as a tree. Empty if git could not read it."""
    unmerged: tuple[str, ...] = ()
    """The entries of the index that a tree can't hold, as `git ls-files --unmerged` gives them."""
    intended: tuple[str, ...] = ()
    """The paths that `git add --intent-to-add` has put in the index, which a tree can't hold either."""
    progress: dict[str, str] = {}
    """The files in which git notes a merge, rebase or bisection that is under way."""

    @property
    def commit(self) -> str | None:
        return self.refs.get(self.head.removeprefix("ref: ")) if self.head.startswith("ref: ") else self.head or None

    @property
    def tips(self) -> set[str]:
        """The objects from which all that it needs is reached."""
        noted = re.findall(r"\b[0-9a-f]{40}(?:[0-9a-f]{24})?\b", " ".join(self.progress.values()))
        listed = (line.split()[1] for line in (*self.stashes, *self.unmerged))
        return set(filter(None, (self.commit, self.staged, *self.refs.values(), *listed, *noted)))


class GitFolder:
    def __init__(self, own: str, common: str) -> None:
        """The two differ for a linked work tree."""
        self.own, self.common = (CheckoutPaths(path, path, "", "") for path in (own, common))
        self.objects = f"{common}/objects"
        self.index = f"{own}/index"

    def read(self) -> State:
        """All but the index."""
        head, refs, stashes = self._read_refs()
        refs = {name: value for name, value in refs.items() if name != STASH and _REF.fullmatch(name)}
        is_sound = re.fullmatch(r"[0-9a-f]{40,64}", head) or _REF.fullmatch(head.removeprefix("ref: "))
        stashes = [line for line in stashes if _STASH_LINE.fullmatch(line)]
        return State(head if is_sound else "", refs, tuple(stashes), progress=self._read_progress())

    def changed_since(self, moment: float) -> bool:
        """Whether a commit, a switch or a stash has come after that moment."""
        own, common = self.own.git_folder, self.common.git_folder
        marks = [f"{own}/HEAD", f"{own}/logs/HEAD"]
        marks += (f"{common}/{name}" for name in (f"logs/{STASH}", "refs/heads", "refs/tags", "reftable/tables.list"))
        return any(os.lstat(path).st_mtime > moment for path in marks if os.path.lexists(path))

    def write(self, now: State, goal: State) -> None:
        """All but the index."""
        for name in now.progress.keys() - goal.progress.keys():
            _unlink(self.own, name)
        for name in _PROGRESS_FOLDERS:
            if not any(within(other, name) for other in goal.progress):
                with suppress(OSError), entered(self.own.git_folder) as folder:
                    shutil.rmtree(name, dir_fd=folder)
        for name, text in goal.progress.items() - now.progress.items():
            self.own.write(name, text and f"{text}\n")
        self._write_refs(now, goal)

    def put(self, name: str, content: IO[bytes]) -> None:
        """Add a file to its packs."""
        with entered(f"{self.objects}/pack", make_below=self.common.git_folder) as folder:
            with suppress(FileNotFoundError):
                os.unlink("tmp_pack_crew", dir_fd=folder)
            draft = os.open("tmp_pack_crew", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o444, dir_fd=folder)
            with open(draft, "wb") as copy:
                shutil.copyfileobj(content, copy)
            os.rename("tmp_pack_crew", name, src_dir_fd=folder, dst_dir_fd=folder)

    def _read_refs(self) -> tuple[str, dict[str, str], list[str]]:
        return self.own.read("HEAD"), self.common.refs(), self.common.read(f"logs/{STASH}").split("\n")

    def _read_progress(self) -> dict[str, str]:
        top = self.own.git_folder
        paths = [f"{top}/{name}" for name in _PROGRESS_FILES]
        for name in _PROGRESS_FOLDERS:
            paths += (f"{folder}/{leaf}" for folder, _, leaves in os.walk(f"{top}/{name}") for leaf in leaves)
        found, room = {}, _MOST_PROGRESS
        for path in filter(os.path.isfile, paths):
            name = path.removeprefix(f"{top}/")
            room -= os.lstat(path).st_size + len(name)
            if room > 0:
                found[name] = self.own.read(name)
        return found

    def _write_refs(self, now: State, goal: State) -> None:
        common = self.common
        old, new = (one.refs | ({STASH: one.stashes[-1].split()[1]} if one.stashes else {}) for one in (now, goal))
        if gone := old.keys() - new.keys():
            # The line after a tag, which starts with ^, belongs to it.
            packed = re.split(r"\n(?!\^)", common.read("packed-refs"))
            left = [entry for entry in packed if entry.partition("\n")[0].partition(" ")[2] not in gone]
            if left != packed:
                common.write("packed-refs", "".join(f"{entry}\n" for entry in left))
            for name in gone:
                _unlink(common, name)
                _unlink(common, f"logs/{name}")
        for name, value in new.items() - old.items():
            common.write(name, f"{value}\n")
        if goal.stashes and goal.stashes != now.stashes:
            common.write(f"logs/{STASH}", "".join(f"{line}\n" for line in goal.stashes))
        if goal.head and goal.head != now.head:
            self.own.write("HEAD", f"{goal.head}\n")
        with entered(f"{common.git_folder}/refs", make_below=common.git_folder):
            pass  # git takes a folder without this one for no repository


class Reftable(GitFolder):
    """Only git reads this format. So it is for the user's own repository alone, whose config no worker can change."""

    def __init__(self, own: str, common: str, users_git: Git) -> None:
        super().__init__(own, common)
        self._git = users_git

    def _read_refs(self) -> tuple[str, dict[str, str], list[str]]:
        git = self._git
        branch = git.maybe("symbolic-ref", "-q", "HEAD")
        head = f"ref: {branch}" if branch else git.maybe("rev-parse", "-q", "--verify", "HEAD") or ""
        listed = git.maybe("for-each-ref", "--format=%(refname) %(objectname) %(symref)") or ""
        refs = {words[0]: words[1] for words in map(str.split, listed.split("\n")) if len(words) == 2}
        stashes = git.maybe("log", "-g", "--format=%H %H %gs", STASH, "--") or ""
        return head, refs, stashes.split("\n")[::-1]

    def _write_refs(self, now: State, goal: State) -> None:
        git = self._git
        for tables in (f"{paths.git_folder}/reftable" for paths in (self.own, self.common)):
            if os.path.realpath(tables) != tables:
                raise CrewError(f"{tables} has become a link.", "Put the folder back, and rewind again.")
        for name in now.refs.keys() - goal.refs.keys():
            git("update-ref", "--no-deref", "-d", name)
        for name, value in goal.refs.items() - now.refs.items():
            git("update-ref", "--no-deref", name, value)
        if goal.stashes != now.stashes:
            git("update-ref", "-d", STASH)
            for _, commit, message in (line.split(" ", 2) for line in goal.stashes):
                git("update-ref", "--create-reflog", "-m", message or "Stash", STASH, commit)
        if goal.head.startswith("ref: "):
            git("symbolic-ref", "HEAD", goal.head.removeprefix("ref: "))
        elif goal.head:
            git("update-ref", "--no-deref", "HEAD", goal.head)


def _unlink(paths: CheckoutPaths, name: str) -> None:
    """With the folders that this leaves empty below `refs/heads` and the like, since a ref may need their name."""
    parent, leaf = os.path.split(f"{paths.git_folder}/{name}")
    with suppress(FileNotFoundError, NotADirectoryError), entered(parent) as folder:
        os.unlink(leaf, dir_fd=folder)
    remove_emptied(parent, os.path.join(paths.git_folder, *name.split("/")[: 3 if name.startswith("logs/") else 2]))


def remove_emptied(folder: str, top: str) -> None:
    """This folder and those above it, for as long as they are empty and below `top`."""
    with suppress(OSError):
        while folder.startswith(f"{top}/"):
            folder, leaf = os.path.split(folder)
            with entered(folder) as handle:
                os.rmdir(leaf, dir_fd=handle)
