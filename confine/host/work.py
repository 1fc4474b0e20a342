"""The calls that read a worker's work and land it.

They always run on this machine, where the user's repository is. Only those at the end differ for a worker on another
machine, whose work is fetched first. git's modules are imported when they are needed, since a listing does without.
"""

import os
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from msgspec import structs

from confine import files
from confine.host.calls import call
from confine.host.flags import Flags
from confine.host.verdicts import Progress, Verdicts
from confine.host.workers import AboutWorkers, Workers
from confine.launch import hidden_checks
from confine.launch.checkout import workspace_of
from confine.model import actions, checks
from confine.model.changes import (
    Branched,
    ChangedFile,
    Changes,
    Landed,
    Landing,
    LeftOut,
    Line,
    Marks,
    Overview,
    Receipt,
    Spot,
    Undone,
    Updated,
    name_some,
    spell_out,
)
from confine.model.errors import CrewError, Mendable, suggest
from confine.model.shown import Worker
from confine.model.spec import Checkout
from confine.model.text import one_line

if TYPE_CHECKING:
    from confine.workspace.land.updating import Bringer
    from confine.workspace.read.review_cache import ReviewCache
    from confine.workspace.workspace import Workspace


_LARGEST_WHOLE = 256 * 1024
_MOST_TRIES = 3
"""How often a landing is checked anew, because the work or the branch has changed while it was checked."""


class Opened(NamedTuple):
    workspace: "Workspace"
    checkout: Checkout
    task: str
    elsewhere: tuple[str, ...] = ()
    """What another machine says of work in the checkout that was not fetched, such as that on a second branch."""


class Work(AboutWorkers):
    def __init__(self, workers: Workers, verdicts: Verdicts, flags: Flags) -> None:
        super().__init__(workers)
        self._verdicts = verdicts
        self._flags = flags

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

    def receipt(self, name: str) -> Receipt:
        workspace, checkout, *_ = self.open(name)
        checks, flags = (workspace.open_check(checkout), self.workers.spec(name).check), self._flags.of(name).flags
        with workspace.read(checkout) as work:
            return work.receipt(checks, flags)

    def changed_files(self, name: str, version: str, start: int, count: int) -> list[ChangedFile]:
        """Conflicts come first, and then the files that the user's tools will run."""
        return self.review_cache(name).files(version, start, count)

    def changed_lines(self, name: str, version: str, start: Spot, count: int) -> list[Line]:
        return self.review_cache(name).lines(version, start, count)

    def file_lines(self, name: str, blob: str) -> list[str] | None:
        """All of a changed file, as a review shows lines. None for a large one, or one of a submodule."""
        workspace, checkout, *_ = self.open(name)
        with workspace.shadow(checkout) as shadow:
            size = shadow.git.maybe("cat-file", "-s", "--", blob)
            if not size or int(size) > _LARGEST_WHOLE:
                return None
            content = shadow.git.run("cat-file", "blob", "--", blob).stdout
        return [spell_out(os.fsdecode(line.removesuffix(b"\r"))) for line in content.removesuffix(b"\n").split(b"\n")]

    def search(self, name: str, version: str, text: str, after: Spot) -> Spot | None:
        """The next line or path that holds `text`, going round at the end."""
        return self.review_cache(name).search(version, text, after)

    def marks(self, name: str) -> Marks:
        return self.review_cache(name, anew=True).marks()

    def set_marks(self, name: str, marks: Marks) -> None:
        self.review_cache(name).save_marks(marks)

    # Checking

    def check(self, name: str, progress: Progress = lambda worker: None) -> Worker:
        """Run its checks again, on what would land."""
        worker, tree, open_check = self.workers.checked("check", name), None, None
        if worker.branch:
            with offering_to_send(worker):
                workspace, checkout, *_ = self.open(name)
                open_check = workspace.open_check(checkout)
                if open_check is None and self.workers.spec(name).check is None:
                    raise actions.no_check(name)
                tree = workspace.merged_tree(checkout)
            self.make_checkable(name, tree)
        self._verdicts.judge(name, tree, open_check, progress)
        return self.workers.get(name)

    def send_back(self, name: str) -> Worker:
        """Tell a worker what keeps its work from landing. If that comes of the user's branch, it is updated first."""
        worker = self.workers.get(name)
        actions.check("send_back", worker)
        if worker.work != "conflicts" and worker.check != "failed":
            return self.workers.send(name, worker.to_mend)
        failed_on_a_merge = worker.checks and worker.checks[-1].tree != worker.checks[-1].own_tree
        if worker.work == "conflicts" or failed_on_a_merge:
            is_told = bool(self.update(name).conflicts)
            if is_told or worker.check != "failed":
                return self.workers.get(name)
        return self._verdicts.tell_of_failure(name)

    # Landing

    def land(self, name: str, how: Landing | None = None, progress: Progress = lambda worker: None) -> Landed:
        """Merge a worker's work into the current branch, once its checks have passed on exactly the result."""
        from confine.workspace.land.landing import Unchecked

        worker, how = self.workers.get(name), how or Landing()
        actions.check("land", worker)
        if not how.force and (doubt := actions.doubt(worker)):
            raise doubt
        has_hidden_check = self.workers.spec(name).check is not None
        for tries_left in reversed(range(_MOST_TRIES + 1)):
            try:
                with offering_to_send(worker):
                    workspace, checkout, _, elsewhere = self.open(name)
                    open_check = None if how.force else workspace.open_check(checkout)
                    is_checked = not how.force and bool(open_check or has_hidden_check)
                    passed = checks.passed_trees(worker.checks, open_check) if is_checked else None
                    landed = workspace.land(checkout, structs.replace(how, passed=passed))
                break
            except Unchecked as unchecked:
                if not tries_left:
                    raise
                worker = self._checked_on(name, unchecked.tree, open_check, progress)
        high = (flag for flag in self._flags.of(name).unreviewed if flag.severity == "high")
        return structs.replace(
            landed,
            unfinished=worker.unfinished,
            notes=(*landed.notes, *elsewhere),
            is_checked=is_checked and landed.commit is not None,
            high_flags=tuple(flag.path for flag in high),
        )

    def land_each(
        self, names: Iterable[str], how: Landing, progress: Progress = lambda worker: None
    ) -> Iterator[Landed | LeftOut]:
        """In turn, so that each is checked together with those before it."""
        for name in names:
            try:
                yield self.land(name, how, progress)
            except (CrewError, OSError) as error:
                problem = CrewError.of(error)
                yield LeftOut(name, problem.reason, problem.fix)

    def undo(self, folder: str, *, verify: bool = True) -> Undone:
        """Take back the last landing in the work tree that holds this folder."""
        from confine.launch.hook_sandbox import HookSandbox
        from confine.workspace.land import undoing

        sandbox = HookSandbox(self.places, ".undo") if verify else None
        return undoing.undo(undoing.repository_at(self.places, folder), sandbox)

    def last_landing(self, folder: str) -> tuple[str, str]:
        """The worker and the branch of the one that `undo` would take back."""
        from confine.workspace.land import undoing

        landing = undoing.last_landing(undoing.repository_at(self.places, folder))
        return landing.worker, landing.branch

    def _checked_on(self, name: str, tree: str, open_check: str | None, progress: Progress) -> Worker:
        self.make_checkable(name, tree)
        worker = self._verdicts.judge(name, tree, open_check, progress)
        if worker.checks[-1].failed:
            reason = (
                f"{name} fails its check on the merged result: {one_line(checks.last_line(worker.check_output), 200)}"
            )
            command, lead = ("retry", "To send that back") if worker.converses else ("show", "For the output")
            raise CrewError(reason, suggest(command, name, f"Nothing was merged. {lead}"))
        return worker

    def branch(self, name: str, branch: str | None = None, *, verify: bool = True) -> Branched:
        """Put the work on a local branch."""
        worker = self.workers.checked("branch", name)
        with offering_to_send(worker):
            workspace, checkout, *_ = self.open(name)
            branch = checkout.branch if branch is None else branch
            workspace.branch(checkout, branch, verify=verify)
        return Branched(name, branch, worker.unfinished)

    def update(self, name: str, *, verify: bool = True) -> Updated:
        """Bring the current branch into the checkout. A conflict goes to the worker as a message."""
        worker = self.workers.checked("update", name)
        with offering_to_send(worker):
            updated = self.merge_branch_in(name, verify=verify)
        self.hand_over_conflicts(worker, updated)
        return updated

    def drop(self, name: str, path: str) -> None:
        """Take one file out of the work, by putting it back as it was in the checkout."""
        from confine.workspace.land import updating

        with offering_to_send(self.workers.checked("update", name)):
            self.merge_branch_in(name, partial(updating.drop, path))
        self.tell_later(name, f"The user has dropped your change to {path} from your work. Do not make it again.")

    @call("once")
    def tell_later(self, name: str, text: str) -> None:
        """Its agent hears this with the next message."""
        path = self.store.find(name).news_path
        files.save(path, f"{files.load(path, str) or ''}\n[From crew] {text}".lstrip())

    def hand_over_conflicts(self, worker: Worker, updated: Updated) -> None:
        name = worker.name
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

    # Where the work is

    @call("never")
    def open(self, name: str) -> Opened:
        record = self.store.find(name)
        spec = record.spec()
        if spec.checkout is None:
            raise actions.no_work_yet(name) if spec.wants_checkout else actions.no_checkout(name, spec.folder)
        return Opened(workspace_of(self.places, record), spec.checkout, spec.task)

    @call("never")
    def make_checkable(self, name: str, tree: str) -> None:
        """See that the machine on which the worker's checks run has this tree. This one has."""

    @call("never")
    def review_cache(self, name: str, *, anew: bool = False) -> "ReviewCache":
        """`anew` is for the start of a review, when the name may be another worker's than the last time."""
        return workspace_of(self.places, self.store.find(name)).review_cache()

    @call("never")
    def known_overview(self, name: str) -> Overview | None:
        return self.review_cache(name).current()

    @call("never")
    def merge_branch_in(self, name: str, bring: "Bringer | None" = None, *, verify: bool = True) -> Updated:
        """The user's branch, unless `bring` merges something else."""
        from confine.launch.side_sandbox import run_line  # asyncio and the sandbox
        from confine.workspace.land import updating

        record, (workspace, checkout, *_) = self.store.find(name), self.open(name)
        in_use = hidden_checks.files_in_use(self.places, record.spec())
        return workspace.update(
            checkout, partial(run_line, self.places, record), in_use, bring or updating.update, verify=verify
        )


@contextmanager
def offering_to_send(worker: Worker) -> Iterator[None]:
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
    except Mendable as error:
        if not worker.converses:
            raise
        raise CrewError(error.reason, suggest("retry", worker.name, f"{error.fix} To send it back")) from None
