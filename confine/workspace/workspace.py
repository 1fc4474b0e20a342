"""One worker's checkout, from its making to its removal."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from confine import files
from confine.locks import try_lock
from confine.model.changes import Changes
from confine.model.errors import CrewError
from confine.model.spec import Checkout
from confine.policy.places import Places
from confine.workspace.checkout import create_checkout
from confine.workspace.snapshot import MERGED, Conflicts, Merged, Snapshot

_DIFF = ("diff-tree", "-r", "-p", "-M", "--no-ext-diff", "--no-textconv")


class Workspace:
    def __init__(self, places: Places, name: str, private: str) -> None:
        """`private` is a folder of this worker's that no worker can reach."""
        self.folder = f"{places.checkouts}/{name}"
        self._places = places
        self._name = name
        self._private = private

    def create(self, source: str) -> Checkout:
        """Make the checkout from the repository that holds the folder `source`. Raises Refused."""
        return create_checkout(self._places, source, self._name)[1]

    @contextmanager
    def snapshot(self, checkout: Checkout) -> Iterator[Snapshot]:
        if not os.path.isdir(self.folder):
            raise CrewError(f"The checkout {self.folder} is gone.", f"Run: crew rm {self._name}")
        files.make_private_folder(self._private)
        while (lock := try_lock(f"{self._private}/git.lock")) is None:
            time.sleep(0.05)
        try:
            yield Snapshot(self._places, checkout, self.folder, f"{self._private}/git")
        finally:
            os.close(lock)

    def changes(self, work: Snapshot) -> Changes:
        git, base = work.git, work.checkout.base
        return Changes(
            branch=work.checkout.branch,
            merged=not work.has_unmerged(),
            commits=git("log", "--reverse", "--format=%h %s", f"{base}..{work.head}").splitlines(),
            committed=git(*_DIFF, base, work.head),
            uncommitted=git(*_DIFF, work.head, work.tracked_tree),
            untracked=git(*_DIFF, work.tracked_tree, work.whole_tree),
        )

    def try_merge(self, work: Snapshot) -> Merged | Conflicts:
        """What merging into the user's branch would give. Changes nothing of the user's."""
        return work.merge_into(work.user("rev-parse", "HEAD"))

    def land(self, work: Snapshot) -> str:
        """Merge all of the work, committed or not, or change nothing. Returns a line that says what happened."""
        user, repository = work.user, work.checkout.repository
        branch = user.maybe("symbolic-ref", "--short", "HEAD")
        if branch is None:
            raise CrewError(f"{repository} is not on a branch.", "Switch to the branch that should get the work.")
        if user("status", "--porcelain", "--untracked-files=no", "--ignore-submodules=dirty"):
            raise CrewError(f"{repository} has uncommitted changes.", "Commit or stash them, then merge again.")
        ours = user("rev-parse", "HEAD")
        if work.contains(ours, work.tip):
            return f"{branch} already has all of {self._name}'s work."
        merged = self.try_merge(work)
        if isinstance(merged, Conflicts):
            fix = f"Nothing was changed. To mend it in the checkout, have the worker run: git merge {ours[:12]}"
            raise CrewError(f"The work conflicts in {', '.join(merged.paths)}.", fix)
        result = merged.commit
        for path in work.git("diff-tree", "-r", "-z", "--name-only", "--diff-filter=A", ours, result).split("\0")[:-1]:
            if os.path.isfile(f"{repository}/{path}"):
                raise CrewError(f"The work would overwrite the untracked file {path}.", "Move it, then merge again.")
        work.git("update-ref", "refs/heads/result", result)
        # Fetching hashes and checks every object again, so a forged one can't get in.
        user.settings += ["fetch.fsckObjects=true", "protocol.file.allow=always", "merge.verifySignatures=false"]
        user("fetch", "-q", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", work.shadow, "result")
        user("merge", "-q", "--ff-only", "--no-overwrite-ignore", "--no-autostash", result)
        work.git("update-ref", MERGED, work.tip)
        return f"Merged {self._name} into {branch}."

    def remove(self, checkout: Checkout, *, force: bool) -> None:
        if not force and os.path.isdir(self.folder):
            with self.snapshot(checkout) as work:
                if work.has_unmerged():
                    fix = f"Run crew merge {self._name}, or discard it: crew rm --force {self._name}"
                    raise CrewError(f"{self._name} has work that is not merged.", fix)
        files.remove(self.folder)
