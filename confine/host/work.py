"""The calls that read a worker's work and land it.

They always run on this machine, where the user's repository is. Only the four at the end differ for a worker on another
machine, whose work is fetched first. git's modules are imported when they are needed, since a listing does without.
"""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from msgspec import structs

from confine.host.calls import call
from confine.host.workers import AboutWorkers
from confine.launch import hidden_checks
from confine.launch.checkout import workspace_of
from confine.model import actions
from confine.model.changes import (
    Branched,
    ChangedFile,
    Changes,
    Landed,
    Landing,
    Line,
    Marks,
    Overview,
    PullRequest,
    Spot,
    Updated,
    name_some,
)
from confine.model.errors import CrewError, suggest
from confine.model.shown import Worker
from confine.model.spec import Checkout

if TYPE_CHECKING:
    from confine.workspace.read.review_cache import ReviewCache
    from confine.workspace.workspace import Workspace


class Opened(NamedTuple):
    workspace: "Workspace"
    checkout: Checkout
    task: str
    elsewhere: tuple[str, ...] = ()
    """What another machine says of work in the checkout that was not fetched, such as that on a second branch."""


class Work(AboutWorkers):
    # Reading

    def changes(self, name: str, *, with_patches: bool = True) -> Changes:
        """What a merge would bring."""
        workspace, checkout, _, elsewhere = self.open(name)
        changes = workspace.changes(checkout, with_patches=with_patches)
        return changes if changes.files else structs.replace(changes, notes=[*changes.notes, *elsewhere])

    def overview(self, name: str, *, fresh: bool = False, since: str | None = None) -> Overview:
        """As it stood when the checkout was last read, unless it has to be `fresh`. `since` is an earlier version."""
        if not (fresh or since) and (known := self.known_overview(name)):
            return known
        from confine.workspace.read import reviewing

        workspace, checkout, _, elsewhere = self.open(name)
        with workspace.read(checkout) as work:
            overview = reviewing.since(work, since) if since else reviewing.look_again(work)
            return overview if work.entries else structs.replace(overview, notes=[*overview.notes, *elsewhere])

    def changed_files(self, name: str, version: str, start: int, count: int) -> list[ChangedFile]:
        """Conflicts come first, and then the files that the user's tools will run."""
        return self.review_cache(name).files(version, start, count)

    def changed_lines(self, name: str, version: str, start: Spot, count: int) -> list[Line]:
        return self.review_cache(name).lines(version, start, count)

    def search(self, name: str, version: str, text: str, after: Spot) -> Spot | None:
        """The next line or path that holds `text`, going round at the end."""
        return self.review_cache(name).search(version, text, after)

    def marks(self, name: str) -> Marks:
        return self.review_cache(name, anew=True).marks()

    def set_marks(self, name: str, marks: Marks) -> None:
        self.review_cache(name).save_marks(marks)

    # Landing

    def land(self, name: str, how: Landing | None = None) -> Landed:
        """Merge a worker's work into the current branch."""
        worker, how = self.workers.checked("land", name), how or Landing()
        if not how.force and (doubt := actions.doubt(worker)):
            raise doubt
        with _offering_to_send(worker):
            workspace, checkout, _, elsewhere = self.open(name)
            landed = workspace.land(checkout, how)
        return structs.replace(landed, unfinished=worker.unfinished, notes=(*landed.notes, *elsewhere))

    def branch(self, name: str, branch: str | None = None) -> Branched:
        """Put the work on a local branch."""
        worker = self.workers.checked("branch", name)
        with _offering_to_send(worker):
            workspace, checkout, *_ = self.open(name)
            branch = checkout.branch if branch is None else branch
            workspace.branch(checkout, branch)
        return Branched(name, branch, worker.unfinished)

    def pull_request(self, name: str, *, force: bool = False) -> PullRequest:
        """Push that branch, and open a pull request."""
        worker = self.workers.checked("pull_request", name)
        if not force and (doubt := actions.doubt(worker, "pr")):
            raise doubt
        with _offering_to_send(worker):
            workspace, checkout, task, _ = self.open(name)
            return workspace.pull_request(checkout, task)

    def update(self, name: str) -> Updated:
        """Bring the current branch into the checkout. A conflict goes to the worker as a message."""
        worker = self.workers.checked("update", name)
        with _offering_to_send(worker):
            updated = self.merge_branch_in(name)
        if updated.conflicts and not worker.converses:
            reason = f"{updated.branch} conflicts with {name}'s work in {name_some(updated.conflicts)}."
            raise CrewError(reason, f"A command takes no messages: resolve it in {worker.folder}, and commit.")
        if updated.conflicts:
            self.workers.send(
                name,
                f"I began to merge {updated.branch} into your branch, and these files conflict: "
                f"{name_some(updated.conflicts, 200)}. Resolve them so that both changes keep their purpose, "
                "check that the result works, and commit the merge.",
            )
        return updated

    # Where the work is

    @call("never")
    def open(self, name: str) -> Opened:
        record = self.store.find(name)
        spec = record.spec()
        if spec.checkout is None:
            raise actions.no_checkout(name, spec.folder)
        return Opened(workspace_of(self.places, record), spec.checkout, spec.task)

    @call("never")
    def review_cache(self, name: str, *, anew: bool = False) -> "ReviewCache":
        """`anew` is for the start of a review, when the name may be another worker's than the last time."""
        return workspace_of(self.places, self.store.find(name)).review_cache()

    @call("never")
    def known_overview(self, name: str) -> Overview | None:
        return self.review_cache(name).current()

    @call("never")
    def merge_branch_in(self, name: str) -> Updated:
        from confine.launch.side_sandbox import run_line  # asyncio and the sandbox

        record, (workspace, checkout, *_) = self.store.find(name), self.open(name)
        in_use = hidden_checks.files_in_use(self.places, record.spec())
        return workspace.update(checkout, partial(run_line, self.places, record), in_use)


@contextmanager
def _offering_to_send(worker: Worker) -> Iterator[None]:
    """What a person would have to mend in the checkout, a worker that takes messages can be asked to."""
    from confine.workspace.read.work import NeedsMending

    try:
        yield
    except NeedsMending as error:
        if worker.converses:
            fix = suggest("send", worker.name, "Have the worker mend it", shlex.quote(error.request))
        elif worker.host:
            fix = suggest("shell", worker.name, f"{error.request}, in")
        else:
            raise
        raise CrewError(error.reason, fix) from None
