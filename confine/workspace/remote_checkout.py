"""Stands in for a checkout on another machine: a shadow repository with no work tree.

Work is fetched into it. From there it is reviewed and landed by the same code as any other.
"""

from collections.abc import Callable

from confine import files
from confine.model.changes import Updated
from confine.model.spec import Checkout
from confine.policy import trust
from confine.workspace.git.checkout_paths import CheckoutPaths
from confine.workspace.git.shadow import Shadow, Snapshot
from confine.workspace.land import updating
from confine.workspace.make import following
from confine.workspace.read.work import Work
from confine.workspace.summary import fetched_path, mark_stale
from confine.workspace.workspace import Workspace

RunThere = Callable[[Shadow, list[str], str], tuple[int, str]]
"""Sends commits to the checkout, and runs a line in its sandbox."""


class RemoteCheckout(Workspace):
    @property
    def _paths(self) -> CheckoutPaths:
        private = self._private
        return CheckoutPaths(f"{private}/empty", f"{private}/theirs", f"{private}/lent", f"{private}/git")

    def begin(self, checkout: Checkout) -> None:
        """Makes it. Until work is fetched, it looks like a checkout with no changes."""
        trust.note_repository(self._places, checkout.repository)
        for folder in (self.folder, f"{self._paths.git_folder}/objects"):
            files.make_private_folder(folder)
        with self._turn():
            shadow = Shadow(self._places, checkout, self._paths)
            tree = shadow.git("rev-parse", f"{checkout.base}^{{tree}}")
            shadow.notes.seen, shadow.notes.told = [], Snapshot(checkout.base, tree, tree, checkout.base)
            _follow(shadow)

    @property
    def fetched_id(self) -> str:
        """What the other machine calls the work that was last fetched."""
        return files.load(fetched_path(self._private), str) or ""

    def take(self, shadow: Shadow, told: Snapshot, work_id: str) -> None:
        shadow.notes.told = told
        shadow.notes.shared = list(dict.fromkeys([*shadow.notes.shared, told.head]))
        mark_stale(self._private)
        shadow.save()
        files.save(fetched_path(self._private), work_id)

    def update_there(
        self, checkout: Checkout, run: RunThere, bring: updating.Bringer, *, verify: bool = True
    ) -> Updated:
        commits: list[str] = []
        with self.shadow(checkout) as shadow:
            _follow(shadow)
        with self.read(checkout, verify=verify) as work:
            return bring(work, lambda line: run(work.shadow, commits, line), commits.append)

    def take_back_there(self, checkout: Checkout, run: RunThere) -> bool:
        """Returns whether an update had been cut off. The work then has to be fetched again."""
        commits: list[str] = []
        with self.shadow(checkout) as shadow:
            if shadow.notes.updating is None:
                return False
            updating.take_back(Work(shadow), lambda line: run(shadow, commits, line), commits.append)
        return True

    def _check_is_migrated(self) -> None:
        """The checkout itself is the other machine's to migrate."""


def _follow(shadow: Shadow) -> None:
    shadow.notes.given = following.share_refs(shadow, ())
    shadow.save()
