"""One worker's checkout, from its making to its removal."""

import hashlib
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial

from msgspec import structs

from confine import files
from confine.locks import turn
from confine.model.changes import Changes, Landed, Landing, PullRequest, Updated, WorkState
from confine.model.errors import CrewError, Mendable, Refused, suggest
from confine.model.forge import Proposal
from confine.model.spec import Checkout
from confine.policy.given import checkouts
from confine.policy.places import Places
from confine.store import disk
from confine.workspace.forge import opening, polling
from confine.workspace.forge.gh import Gh
from confine.workspace.git import objects
from confine.workspace.git.checkout_paths import CheckoutPaths
from confine.workspace.git.repository import Repository
from confine.workspace.git.shadow import Shadow, find_repository, repository_of
from confine.workspace.hooks.stage import Sandbox
from confine.workspace.land import landing, publishing, pushing, transaction, updating
from confine.workspace.make import following, project
from confine.workspace.make.checkout import Limits, Start, make_checkout, plan_checkout
from confine.workspace.make.project import setup_line
from confine.workspace.read import nested, overlaps, reviewing, tidying
from confine.workspace.read.diffs import try_merge, work_state
from confine.workspace.read.losses import Loss
from confine.workspace.read.review_cache import ReviewCache
from confine.workspace.read.work import Work, export
from confine.workspace.summary import Summary, is_stale, read_summary, refs_version, stale_path, summary_path
from confine.workspace.tracking import read as read_tracked

Source = tuple["Workspace", Checkout]


class Workspace:
    def __init__(self, places: Places, name: str, private: str, sandbox: Sandbox) -> None:
        """`private` is a folder of this worker's that no worker can reach. The user's hooks run in `sandbox`."""
        self._sandbox = sandbox
        self._places = places
        self._name = name
        self._private = private
        self._root = f"{places.checkouts}/{name}"
        """The checkout itself, or the folder that holds it and the links to what lies beside it."""
        self._claim = f"{private}/checkout"
        """Exists from before the folder does, so that a half-made one is known to be this worker's."""

    @property
    def folder(self) -> str:
        return self._paths.folder

    @property
    def _paths(self) -> CheckoutPaths:
        folder = checkouts.folder_of(self._places, self._name)
        return CheckoutPaths(
            folder, f"{folder}/.git", checkouts.alternates_folder(self._places, self._name), f"{self._private}/git"
        )

    # Making

    def plan(self, folder: str, start: str | None = None) -> Checkout:
        """What `create` would make. Raises Refused."""
        with _refusing(folder):
            checkout = plan_checkout(self._places, folder, self._name, start)
        if self._name and os.path.lexists(self._root) and not os.path.exists(self._claim):
            fix = "Move it away, or choose another name."
            raise Refused("checkout_failed", f"{self._root} is in the way.", fix, self._root)
        return checkout

    def create(
        self,
        folder: str,
        start: str | Source | Start | None = None,
        limits: Limits | None = None,
        also: Sequence[str | Source | Start] = (),
    ) -> Checkout:
        """Make the checkout from the repository that holds `folder`, in place of any half-made one. Raises Refused.

        It starts from the user's HEAD, from a branch, tag or commit, or from the work in another checkout; merged
        with those in `also`.
        """
        checkout = self.plan(folder, start if isinstance(start, str) else None)
        with _refusing(folder):
            starts = [self._start(folder, one, checkout) for one in filter(None, (start, *also))]
            with self._turn():
                self._discard()
                files.save(self._claim, self._root)
                try:
                    self._make_folder(checkout)
                    checkout = make_checkout(self._places, checkout, self._paths, limits or Limits(), starts)
                    self._summarise(self._shadow(checkout))
                except BaseException:
                    self._discard()
                    raise
        return checkout

    def _make_folder(self, checkout: Checkout) -> None:
        files.make_private_folder(self._root)
        if checkout.beside:
            os.makedirs(self._paths.alternates, exist_ok=True)
            nesting = project.nesting(checkout.repository, checkout.beside)
            os.symlink(nesting, f"{self._paths.alternates}/{checkouts.NESTING}")
            os.makedirs(self.folder)
            project.link_neighbours(self.folder, checkout.beside)

    def _start(self, folder: str, start: str | Source | Start, planned: Checkout) -> Start:
        if isinstance(start, Start):
            return start
        if isinstance(start, str):
            return Start(start, plan_checkout(self._places, folder, self._name, start).base)
        return start[0].offer(start[1], planned)

    def offer(self, checkout: Checkout, to: Checkout) -> Start:
        """This checkout's work as a commit, for another to start from."""
        if checkout.objects != to.objects:
            raise CrewError(f"{self._name} works on {checkout.repository}.", "Start in that repository.")
        with self.read(checkout, verify=False) as work:  # the hooks judge that commit when it lands
            work.check_is_whole()
            return Start(self._name, work.sealed_tip(), work.shadow)

    def with_current_setup(self, checkout: Checkout) -> Checkout:
        """For another try, after the user has mended the line. Raises Refused."""
        with _refusing(checkout.repository):
            line = setup_line(Repository.at(self._places, checkout.repository), checkout.base)
        return structs.replace(checkout, setup=line)

    def start_folder(self, checkout: Checkout) -> str:
        return os.path.normpath(f"{self.folder}/{checkout.subfolder}")

    def migrate(self, checkout: Checkout) -> None:
        """For one that release 0.1.0 made. Nothing may be running in it."""
        from confine.workspace.migrate import migrate  # no other command needs it

        if os.path.isdir(self.folder):
            with self._turn():
                migrate(self._places, checkout, self._paths)

    # While it is in use

    def follow(self, checkout: Checkout, hidden: Collection[str] = ()) -> None:
        """Bring its branches and tags up to the user's."""
        with self._turn():
            following.follow(self._shadow(checkout), hidden)

    def disarm(self, checkout: Checkout) -> list[str]:
        """Put aside what git would run in repositories that the worker has made. Returns the paths."""
        with self._turn():
            return nested.disarm(self._places, self._paths, checkout)

    @contextmanager
    def read(self, checkout: Checkout, *, verify: bool = True) -> Iterator[Work]:
        """The work as it is now. Commands on one checkout take turns. `verify` is for the user's hooks."""
        with self._turn(self._check_is_there):
            work = Work(self._shadow(checkout), self._sandbox if verify else None)
            try:
                yield work
            except Mendable as refusal:
                told = f"The user could not take your work, and was told:\n\n{refusal.reason}\n\n{refusal.request}."
                work.shadow.notes.to_mend = {work.snapshot.id: told}
                work.shadow.save()
                self._summarise(work.shadow)
                raise
            with suppress(OSError):  # on a full disk, what was done is still done
                self._summarise(work.shadow)

    @contextmanager
    def shadow(self, checkout: Checkout) -> Iterator[Shadow]:
        """With the checkout's turn, and without reading its files."""
        with self._turn(self._check_is_there):
            yield self._shadow(checkout)

    def review_cache(self) -> ReviewCache:
        return ReviewCache(f"{self._private}/git")

    def changes(self, checkout: Checkout, *, with_patches: bool = True) -> Changes:
        with self.read(checkout) as work:
            return work.changes(with_patches=with_patches)

    def state(self, checkout: Checkout, repository: Repository | None = None) -> WorkState:
        """How the work stands against the user's branch now. The checkout is read only if it may have changed."""
        with self._turn(self._check_is_there):
            known = None if is_stale(self._private) else read_summary(self._private)
            try:
                shadow = self._shadow(checkout, repository)
                if known is None:
                    Work(shadow)
                return self._summarise(shadow, known)
            finally:
                files.remove(stale_path(self._private))

    def export(self, checkout: Checkout, folder: str, tree: str | None) -> tuple[str, str, str]:
        """Copy a tree, or else the worker's own files, into `folder`, laid out as its checkout is.

        Returns the top of the copy, the tree that was copied, and that of the worker's own files.
        """
        top = os.path.normpath(f"{folder}/{project.nesting(checkout.repository, checkout.beside)}")
        with self.read(checkout) as work:
            tree = tree or work.snapshot.whole_tree
            export(work, top, tree)
        project.link_neighbours(top, checkout.beside)
        return top, tree, work.snapshot.whole_tree

    def merged_tree(self, checkout: Checkout) -> str:
        """What a merge would give. Raises if it would not succeed."""
        with self.read(checkout) as work:
            work.check_is_whole()
            landing.check_no_conflict(work)
            return work.merge.tree

    def open_check(self, checkout: Checkout) -> str | None:
        return project.check_line(repository_of(self._places, checkout))

    def update(
        self,
        checkout: Checkout,
        run: updating.Runner,
        hidden: Collection[str] = (),
        bring: updating.Bringer = updating.update,
        *,
        verify: bool = True,
    ) -> Updated:
        self.take_back_update(checkout, run)
        self.follow(checkout, hidden)
        with self.read(checkout, verify=verify) as work:
            updated = bring(work, run, None)
            Work(work.shadow)
        return updated

    def take_back_update(self, checkout: Checkout, run: updating.Runner) -> None:
        """One that was cut off, if there is one."""
        with self._turn():
            shadow = self._shadow(checkout)
            if shadow.notes.updating:
                updating.take_back(Work(shadow), run)
                self._summarise(Work(shadow).shadow)

    # Landing

    def land(self, checkout: Checkout, how: Landing) -> Landed:
        """Merge all of the work, committed or not, or change nothing."""
        with (
            transaction.exclusive(repository_of(self._places, checkout)),
            self.read(checkout, verify=how.verify) as work,
        ):
            return landing.land(work, how)

    def branch(self, checkout: Checkout, branch: str, *, verify: bool = True) -> None:
        with transaction.exclusive(repository_of(self._places, checkout)), self.read(checkout, verify=verify) as work:
            landing.put_on_branch(work, branch)

    def pull_request(
        self, checkout: Checkout, asked: Proposal, wording: Proposal, *, verify: bool = True
    ) -> PullRequest:
        repository, branch = repository_of(self._places, checkout), checkout.branch
        gh, remote = Gh(self._places, repository.online()), publishing.remote_for(repository, branch)
        with transaction.exclusive(repository), self.read(checkout, verify=verify) as work:
            if not work.entries:
                raise CrewError(f"{self._name} has no work that your branch lacks.", suggest("diff", self._name))
            tip = landing.put_on_branch(work, branch, partial(pushing.check, work, remote, branch))
            publishing.check_submodules(work.shadow, tip)
        self._push(work.shadow, remote, tip)
        work_ids = work.snapshot.id, work.snapshot.on_commit(tip).id
        pushed = opening.Pushed(branch, work.shadow.target_branch() or checkout.target, tip, work_ids)
        opened = opening.propose(self._places, gh, self._private, pushed, asked, wording)
        return structs.replace(opened, has_commit_of_crews=tip != work.snapshot.head)

    def _push(self, shadow: Shadow, remote: str, tip: str) -> None:
        repository, branch = shadow.need_repository(), shadow.checkout.branch
        tracking = f"refs/remotes/{remote}/{branch}"
        replaceable = shadow.notes.pushed.get(tracking)
        if replaceable is None:  # the user may have pushed the branch just as crew made it
            there = repository.resolve(tracking)
            replaceable = there if (there, there) in shadow.notes.handed else None
        publishing.push(repository, remote, branch, tip, replaceable)
        with self._turn():
            shadow = self._shadow(shadow.checkout)
            shadow.notes.pushed = shadow.notes.pushed | {tracking: tip}
            shadow.save()

    # Removing

    def check_can_remove(self, checkout: Checkout) -> None:
        if not os.path.isdir(self.folder):
            return
        lost = self._only_copy(checkout)
        if lost and polling.refresh(self._places, self._private):  # its pull request may have been merged since
            lost = self._only_copy(checkout)
        if lost:
            fix = suggest("rm --force", self._name, f"{lost.remedy(self._name)}, or remove it all the same")
            raise CrewError(f"{self._name} has work that is not merged: {lost.what}.", fix)

    def _only_copy(self, checkout: Checkout) -> Loss | None:
        tracked = read_tracked(self._private)
        with self.read(checkout) as work:
            work.shadow.notes.merged = list(tracked.merged) if tracked else []
            return work.only_copy()

    def remove(self, checkout: Checkout | None) -> None:
        """Without `checkout`, only one that this worker is known to have begun. Safe to do again."""
        if checkout or os.path.exists(self._claim):
            with self._turn():
                self._discard()

    def teardown_line(self, checkout: Checkout) -> str | None:
        """Never a worker's version of it."""
        repository = find_repository(self._places, checkout)
        return project.users_project(repository, "HEAD").teardown if repository else None

    def leave_start(self, checkout: Checkout, even_unmerged: bool) -> str | None:
        """A commit in the user's repository that has this work, for a checkout to start from once this one is gone."""
        with self.read(checkout, verify=False) as work:
            shadow, is_merged = work.shadow, not (work.merge.changes_files or work.merge.conflicts)
            if is_merged and not checkout.repository.startswith(f"{self._places.mirrors}/"):
                return shadow.target()
            if not even_unmerged:
                return None
            work.check_is_whole()
            tip, repository = work.sealed_tip(), shadow.need_repository()
            objects.send(shadow.git, repository.git, [tip], repository.tips(), shadow.paths.shadow, "--strict")
            return tip

    def put_away(self, checkout: Checkout | None, folder: str) -> None:
        """Like `remove`, but its files and the objects that it borrows are moved into `folder`."""
        if checkout or os.path.exists(self._claim):
            with self._turn():
                disk.move(self._root, f"{folder}/files")
                disk.move(self._paths.alternates, f"{folder}/lent")

    def take_back(self, folder: str) -> None:
        """From where `put_away` has put it. Safe to do again."""
        if os.path.isdir(f"{folder}/lent"):
            files.remove(self._paths.alternates)
        disk.move(f"{folder}/lent", self._paths.alternates)
        disk.move(f"{folder}/files", self._root)

    def _discard(self) -> None:
        """The folder leaves its place in one step, so that no half-deleted one is ever read as work."""
        leaving = f"{self._places.checkouts}/.leaving/{self._name}"
        files.remove(leaving)
        if os.path.lexists(self._root):
            files.make_private_folder(os.path.dirname(leaving))
            os.chmod(self._root, 0o700)
            os.rename(self._root, leaving)
        for path in (leaving, self._paths.alternates, self._paths.shadow, summary_path(self._private), self._claim):
            files.remove(path)

    def _turn(self, check: Callable[[], None] = lambda: None) -> AbstractContextManager[None]:
        return turn(f"{self._private}/git.lock", check)

    def _check_is_there(self) -> None:
        """Also asked while waiting for a turn, so that no lock file is made in a folder that is being removed."""
        if not os.path.isdir(self.folder):
            raise CrewError(f"The checkout {self.folder} is gone.", suggest("rm", self._name))

    def _shadow(self, checkout: Checkout, repository: Repository | None = None) -> Shadow:
        self._check_is_there()
        self._check_is_migrated()
        return Shadow(self._places, checkout, self._paths, repository)

    def _check_is_migrated(self) -> None:
        checkouts.check_is_migrated(self._places, self._name)

    def _summarise(self, shadow: Shadow, known: Summary | None = None) -> WorkState:
        repository, latest = shadow.repository, shadow.notes.latest
        folders = (repository.git_folder, repository.common) if repository else ()
        version, target = refs_version(folders), shadow.target()
        found = structs.replace(known or Summary("none"), target=target, git_folders=folders, version=version)
        if latest and (known is None or known.target != target or not known.own_tree):
            merge = try_merge(shadow, latest.tip, target)
            state = "conflicts" if latest.unfinished or latest.unresolved else work_state(shadow, merge)
            unlanded = f"{self._places.data}/unlanded/{_digest(shadow.checkout.objects)}.json"
            found = structs.replace(
                found,
                state=state,
                size=reviewing.prepare(shadow, merge),
                tree="" if state == "conflicts" else merge.tree,
                own_tree=latest.whole_tree,
                unlanded_path=unlanded,
            )
            overlaps.note(shadow, self._name, unlanded, merge if state == "ready" else None)
        work_id = latest.id if latest else ""
        to_mend = shadow.notes.to_mend.get(work_id, "")
        is_as_rewound = latest is not None and latest.whole_tree == shadow.notes.undoing
        only_undoes = is_as_rewound and any(tip in shadow.carried_to([target]) for tip, _ in shadow.notes.handed[-1:])
        found = structs.replace(found, work_id=work_id, to_mend=to_mend, only_undoes=only_undoes)
        files.save(summary_path(self._private), found)
        with suppress(CrewError, OSError):  # nothing is lost, and the next reading tries again
            tidying.drop_old_work(shadow, found.unlanded_path, found.tree)
        return found.state


def _digest(path: str) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:32]


@contextmanager
def _refusing(folder: str) -> Iterator[None]:
    try:
        yield
    except (CrewError, OSError) as error:
        problem = CrewError.of(error)
        raise Refused("checkout_failed", problem.reason, problem.fix, folder) from None
