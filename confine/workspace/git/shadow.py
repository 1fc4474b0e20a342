"""crew's own repository for a checkout. git never runs in the checkout's `.git` outside a sandbox; it runs here."""

import hashlib
import os
from contextlib import suppress
from functools import cached_property

from msgspec import Struct, structs

from confine import files
from confine.model.errors import CrewError
from confine.model.spec import Checkout
from confine.model.text import clean
from confine.policy.git import Git
from confine.policy.places import Places
from confine.workspace.git import blobs
from confine.workspace.git.checkout_paths import CheckoutPaths, read_text, write_text
from confine.workspace.git.repository import NoRepository, Repository
from confine.workspace.git.settings import CONVERSIONS


class Snapshot(Struct, frozen=True):
    """A checkout at one moment, as objects that the shadow holds."""

    head: str
    tracked_tree: str
    whole_tree: str
    tip: str
    """A commit of all the work, committed or not."""
    parents: tuple[str, ...] = ()
    """Set while the tip is a draft of crew's own, which has yet to be made in the user's name."""
    unfinished: str | None = None
    """The git command that the worker is in the middle of."""
    unresolved: tuple[str, ...] = ()
    unfiltered: tuple[str, ...] = ()
    """Paths that the user's filter could not be run on."""
    nested: tuple[str, ...] = ()
    """Untracked repositories."""
    staged_only: bool = False
    """Whether the index holds a version of a file that is nowhere else."""
    bypassed: tuple[tuple[str, str], ...] = ()
    """Each submodule that the worker moved without its ever having been at the recorded commit, and that commit."""

    @property
    def id(self) -> str:
        """The same for the same work, whatever commit crew has made of it."""
        rest = (self.unfinished, self.unresolved, self.nested, self.staged_only)
        return hashlib.sha256(files.encode((self.head, self.tracked_tree, self.whole_tree, rest))).hexdigest()[:32]

    def on_commit(self, commit: str) -> "Snapshot":
        """As it will be once the checkout is on this commit of all its work."""
        return structs.replace(self, head=commit, tracked_tree=self.whole_tree, staged_only=False)


class Updating(Struct, frozen=True):
    """An update that has begun to change the checkout, and is not known to have ended."""

    head: str
    tip: str
    """All of the work, as it was before."""
    result: str
    conflicts: tuple[str, ...]


class Notes(Struct):
    """What crew remembers of a checkout."""

    given: dict[str, str] = {}
    """The user's refs, as the checkout last got them."""
    seen: list[str] = []
    """Each commit that the user's branch was known to be at."""
    handed: list[tuple[str, str]] = []
    """Each tip that was offered to the user's repository, and the commit that carried it there."""
    own: list[str] = []
    """The commits that those brought."""
    stand_ins: list[tuple[str, str]] = []
    """Each commit that an update merged in place of the user's branch, and the commit of theirs that it stood for."""
    branches: list[str] = []
    """The user's branches that were made for this work."""
    placed: dict[str, str] = {}
    """Where crew left each of those."""
    pushed: dict[str, str] = {}
    """What crew last pushed, by the name of its remote-tracking ref."""
    added: list[tuple[str, str]] = []
    """Each time that others added to the pushed branch: what crew had pushed, and where they left the branch."""
    merged: list[str] = []
    """The pushed commits whose work the forge has merged."""
    brought: list[str] = []
    """Files that were copied in from the user's folder."""
    fingerprints: dict[str, str] = {}
    """Those files, by the name that git would have given each when it was copied."""
    delivered: list[str] = []
    """The commits that first reached the user's repository from this checkout."""
    unverified: list[str] = []
    """Those that went there under `--no-verify`. The hooks still judge them before they go further."""
    dropped: list[str] = []
    """Files that the user took out of the work, and that its commits still have."""
    to_mend: dict[str, str] = {}
    """What to tell the worker of the last refusal of its work, by the id that the work had."""
    landed_at: float = 0.0
    """When its work was last merged."""
    was_rewound: bool = False
    has_lost_task: bool = False
    """A rewind has taken out all that came of the task, which so describes nothing."""
    undoing: str = ""
    """The files as a rewind has left them, if it went back to before what has been merged."""
    updating: Updating | None = None
    latest: Snapshot | None = None
    made_from: tuple[str, ...] = ()
    """The tree and parents of the latest tip."""
    told: Snapshot | None = None
    """For a checkout on another machine: what was last fetched from there. It stands in for the folder."""
    settled: int = 0
    """The size of the shadow's objects when they were last compacted."""
    shared: list[str] = []
    """The commits that such a machine is known to have."""

    @property
    def given_commits(self) -> list[str]:
        return [value for value in self.given.values() if not value.startswith("ref: ")]


class Shadow:
    def __init__(
        self, places: Places, checkout: Checkout, paths: CheckoutPaths, repository: Repository | None = None
    ) -> None:
        self.places, self.checkout, self.paths = places, checkout, paths
        self.repository = repository or find_repository(places, checkout)
        identity = {"user.name": "crew", "user.email": "crew@localhost"}
        self.git = Git(places, paths.shadow, GIT_DIR=paths.shadow).using(identity | blobs.FRUGAL)
        self.objects = f"{paths.shadow}/objects"
        self.index = f"{paths.shadow}/index"
        self._notes_path = f"{paths.shadow}/notes.json"
        notes = files.load(self._notes_path, Notes)
        self.notes = notes or self._begin()
        files.remove(f"{self.index}.lock")
        self._borrow()

    def save(self) -> None:
        files.save(self._notes_path, self.notes)

    @cached_property
    def submodules(self) -> "dict[str, Shadow]":
        """Those that crew checked out, and that are still there."""
        located = ((submodule, self.paths.of(submodule)) for submodule in self.checkout.submodules)
        present = ((submodule, paths) for submodule, paths in located if os.path.lexists(f"{paths.folder}/.git"))
        return {submodule.path: Shadow(self.places, submodule.checkout, paths) for submodule, paths in present}

    def need_repository(self) -> Repository:
        return self.repository or repository_of(self.places, self.checkout)

    def tips(self) -> list[str]:
        return self.repository.tips() if self.repository else []

    def carried_to(self, commits: list[str]) -> list[str]:
        """The tips whose work these commits have, by a merge or a squash, oldest first."""
        handed = self.notes.handed
        missing = set(self.git.commits([carrier for _, carrier in handed], commits)) if handed else set()
        return [tip for tip, carrier in handed if carrier not in missing]

    def target(self) -> str:
        """The commit that the work would be merged into."""
        if self.repository is None:
            return self.checkout.base
        branch = self.target_branch() if self.has_lost_work_tree else None
        return self.repository.resolve(f"refs/heads/{branch}" if branch else "HEAD") or self.checkout.base

    def target_branch(self) -> str | None:
        """The user's branch where the worker started. If that work tree is gone, the one that it had then."""
        repository, first = self.need_repository(), self.checkout.target
        if self.has_lost_work_tree and first and repository.resolve(f"refs/heads/{first}"):
            return first
        return repository.branch()

    @property
    def has_lost_work_tree(self) -> bool:
        """The linked work tree that the worker started in is gone, and the main one stands in for it."""
        return self.repository is not None and self.repository.top != self.checkout.repository

    def in_folder(self, folder: str, index: str) -> Git:
        """git with a work tree, under the user's rules for line ends and ignored files, and with no filter."""
        settings = {"core.bare": "false", "core.untrackedCache": "false"}
        if os.path.exists(f"{self.paths.shadow}/info/sparse-checkout"):
            settings["core.sparseCheckout"] = "true"
        if self.repository:
            settings |= self.repository.matching(rf"{CONVERSIONS}|core\.sparsecheckoutcone")
            chosen = self.repository.matching(r"core\.(excludes|attributes)file")
            usual = self.places.env.get("XDG_CONFIG_HOME") or f"{self.places.home}/.config"
            for key, name in {"core.excludesfile": "ignore", "core.attributesfile": "attributes"}.items():
                settings[key] = self.places.expand(chosen.get(key) or f"{usual}/git/{name}", self.repository.top)
        return self.git.using(settings, folder=folder, GIT_WORK_TREE=folder, GIT_INDEX_FILE=index)

    def as_user(self) -> Git:
        """The user's git, with their settings, reading and writing the shadow's objects."""
        repository = self.need_repository()
        return repository.git.using(repository.identity, GIT_OBJECT_DIRECTORY=self.objects)

    def commit_as_user(self, tree: str, parents: list[str] | tuple[str, ...], message: str) -> str:
        """Runs no hook; `Hooks.commit` does. The message may quote a worker, so it loses its control characters."""
        repository, message = self.need_repository(), clean(message)
        signing = repository.signing()
        if signing is None:
            return self.as_user().commit(tree, parents, message)
        try:
            git = signing.using(repository.identity, GIT_OBJECT_DIRECTORY=self.objects)
            return git.commit(tree, parents, message, "-S")
        except CrewError as error:
            raise CrewError(error.reason, "Nothing was changed. Make `git commit -S` work, then try again.") from None

    def shallow_commits(self) -> str:
        return read_text(f"{self.paths.shadow}/shallow")

    def _begin(self) -> Notes:
        init_repository(self.git, self.paths.shadow, self.checkout.base)
        os.makedirs(f"{self.paths.alternates}/objects/pack", exist_ok=True)
        return Notes(seen=[self.checkout.base])

    def _borrow(self) -> None:
        wanted = {"objects/info/alternates": f"{self.paths.alternates}/objects\n"}
        if self.repository:
            common = self.repository.common
            wanted["objects/info/alternates"] += f"{self.repository.objects}\n"
            wanted |= {name: read_text(f"{common}/{name}") for name in ("info/exclude", "info/attributes")}
            ends = {*self.shallow_commits().split(), *read_text(f"{common}/shallow").split()}
            wanted["shallow"] = "".join(f"{commit}\n" for commit in sorted(ends))
        for name, text in wanted.items():
            if read_text(f"{self.paths.shadow}/{name}") != text:
                write_text(f"{self.paths.shadow}/{name}", text)


def find_repository(places: Places, checkout: Checkout) -> Repository | None:
    """Work can be read without it."""
    try:
        return repository_of(places, checkout)
    except NoRepository:
        return None


def repository_of(places: Places, checkout: Checkout) -> Repository:
    """Where the checkout was made from. If that was a linked work tree and is gone, the main one."""
    try:
        return Repository.at(places, checkout.repository)
    except NoRepository:
        common = os.path.dirname(checkout.objects)
        with suppress(NoRepository):
            main = Repository(places, common.removesuffix("/.git"))
            if os.path.realpath(main.objects) == checkout.objects:
                return main
        raise


def init_repository(git: Git, git_folder: str, base: str) -> None:
    """Make a bare repository of the same hash as the commit `base`."""
    files.make_private_folder(git_folder)
    git = git.using(folder=git_folder, GIT_DIR=git_folder, GIT_DEFAULT_REF_FORMAT="files")
    git("init", "-q", "--bare", "--template=", f"--object-format={blobs.hash_of(base)}")
