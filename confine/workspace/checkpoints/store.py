"""Takes checkpoints of one folder, into a git repository that no worker can reach.

Files are kept byte for byte, with no filter and no change of line ends, so one that is put back is the same. The files
of repositories inside the folder count like any others. What `.gitignore` names is left out, unless git tracks it.
Small ignored files, such as `.env`, have a tree of their own, since they are no part of the work.
"""

import glob
import hashlib
import os
import shutil
import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from msgspec import Struct, structs

from confine import files
from confine.model.changes import Size
from confine.model.errors import CrewError
from confine.model.text import in_binary_units
from confine.no_links import entered, open_plain
from confine.policy.git import Git, GitFailed, listing
from confine.policy.places import Places
from confine.threads import in_background
from confine.workspace.checkpoints import ignored_files, permissions
from confine.workspace.checkpoints.git_folder import GitFolder, Reftable, State
from confine.workspace.git import blobs, objects, packing
from confine.workspace.git.checkout_paths import CheckoutPaths, write_text
from confine.workspace.git.entries import ABSENT, LINK, SUBMODULE, Entry, between, stage
from confine.workspace.git.repository import Repository

MOST_FILES, MOST_BYTES = 200_000, 2 * 2**30
"""Of what one checkpoint has to read: at first the whole folder, and later what has changed."""
TOP = "."
_MOST_REPOSITORIES = 256
_FEW = 32
_SEED = ".crew-looks-here"
_AS_THEY_ARE = "* -text -filter -ident -working-tree-encoding !diff !merge\n"
_SETTINGS = {
    "core.bare": "false", "core.protectNTFS": "false", "core.compression": "1", "core.fsync": "none",
    "core.attributesFile": os.devnull, "core.excludesFile": os.devnull,
}  # fmt: skip


class TooLarge(CrewError):
    pass


class Checkpoint(Struct, frozen=True):
    tree: str
    repositories: dict[str, State] = {}
    """By the path of each one's work tree."""
    modes: dict[str, int] = {}
    """The permissions of the files and folders that don't have the usual ones."""
    left_out: dict[str, str] = {}
    """The files that were too large to keep, each with its `version_of`. The tree lacks them."""
    ignored: str = ""
    """The tree of small ignored files."""


class Notes(Struct, kw_only=True):
    folder: str
    empty_tree: str
    git_folders: dict[str, tuple[str, str]] = {}
    """For each repository that has been seen: its own git folder, and the one that has its objects and refs."""
    subfolder: str = ""
    """The way from the top of the user's work tree to the folder, with a slash."""
    is_reftable: bool = False
    nested: list[str] = []
    """The folders in which a repository has been seen."""
    borrowed: list[str] = []
    """Folders of objects that no worker can remove."""
    shared: list[str] = []
    """The commits whose history is left to those."""
    usual: int = 0o644
    """The permissions that most files had at first."""
    folders: list[str] = []
    """Those that hold the files. git does not notice when their permissions change."""
    latest: Checkpoint | None = None
    stamps: dict[str, str] = {}
    """How each index stood on disk at that checkpoint. The key of crew's own is empty."""
    ignored: dict[str, str] = {}
    """How each small ignored file that has been seen stood on disk at that checkpoint."""
    settled: int = 0
    """The size of the objects after the first checkpoint, or when they were last compacted."""
    first_size: int = 0


class Store:
    """Only for whoever holds its lock."""

    def __init__(self, places: Places, path: str, notes: Notes) -> None:
        self.places, self.path, self.notes = places, path, notes
        self.objects = f"{path}/objects"
        self.finds_new_ignored = False
        """Otherwise only the first checkpoint looks for ignored files, since that is another walk of the folder."""
        self.git = Git(places, path, GIT_DIR=path).using(blobs.FRUGAL | _SETTINGS)
        for lock in glob.glob(f"{glob.escape(path)}/*.lock"):
            files.remove(lock)

    @classmethod
    def open(cls, places: Places, path: str) -> "Store | None":
        notes = files.load(f"{path}/notes.json", Notes)
        return cls(places, path, notes) if notes else None

    @classmethod
    def create(cls, places: Places, path: str, folder: str, hash_name: str) -> "Store":
        """It exists once its notes are saved. The files are what `git init` would write, which saves a process."""
        files.remove(path)
        for inner in ("objects/pack", "refs", "states"):
            files.make_private_folder(f"{path}/{inner}")
        write_text(f"{path}/HEAD", "ref: refs/heads/none\n")
        write_text(f"{path}/config", f"[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = {hash_name}\n")
        write_text(f"{path}/info/attributes", _AS_THEY_ARE)
        empty = hashlib.new(hash_name, b"tree 0\0", usedforsecurity=False).hexdigest()
        return cls(places, path, Notes(folder=folder, empty_tree=empty))

    @property
    def folder(self) -> str:
        return self.notes.folder

    @property
    def _in_folder(self) -> Git:
        return self.git.using({"index.skipHash": "true"}, folder=self.folder, GIT_WORK_TREE=self.folder)

    def save(self) -> None:
        files.save(f"{self.path}/notes.json", self.notes)

    def move(self, folder: str) -> None:
        """The folder is there now. What differs in it counts as the user's change."""
        notes = self.notes
        old, new = (f"{each}/".removesuffix(notes.subfolder) for each in (notes.folder, folder))

        def moved(path: str) -> str:
            return new + path.removeprefix(old) if path.startswith(old) else path

        notes.git_folders = {path: (moved(own), moved(common)) for path, (own, common) in notes.git_folders.items()}
        notes.folder = folder
        self.save()

    def borrow(self, stores: Iterable[str]) -> None:
        self.notes.borrowed = list(stores)
        lines = (os.path.relpath(store, self.objects) for store in self.notes.borrowed)
        write_text(f"{self.objects}/info/alternates", "".join(f"{line}\n" for line in lines))

    # Checkpoints by name

    def keep(self, checkpoint: Checkpoint) -> str:
        name = hashlib.sha256(files.encode(checkpoint)).hexdigest()[:32]
        if not os.path.exists(f"{self.path}/states/{name}"):
            files.save(f"{self.path}/states/{name}", checkpoint)
        return name

    def load(self, name: str) -> Checkpoint:
        found = files.load(f"{self.path}/states/{name}", Checkpoint)
        if found is None:
            raise CrewError(f"A checkpoint in {self.path} is missing or damaged.", "Choose another turn.")
        return found

    def size(self, old: str, new: str) -> Size:
        counted = self.git.fields("diff-tree", "-r", "-z", "--numstat", old, new) if old != new else []
        added, removed = ([line.split("\t")[side] for line in counted] for side in (0, 1))
        return Size(len(counted), *(sum(int(count) for count in side if count != "-") for side in (added, removed)))

    def compact(self, names: Collection[str]) -> None:
        """Drop all that these checkpoints and the latest one don't need."""
        notes = self.notes
        for name in set(os.listdir(f"{self.path}/states")) - set(names):
            files.remove(f"{self.path}/states/{name}")
        kept = [*map(self.load, names), *filter(None, [notes.latest])]
        tips = {tip for checkpoint in kept for state in checkpoint.repositories.values() for tip in state.tips}
        trees = {tree for checkpoint in kept for tree in (checkpoint.tree, checkpoint.ignored) if tree}
        needed = packing.reached(self.git, tips, notes.shared) | packing.reached(self.git, trees)
        notes.settled = packing.compact(self.git, self.objects, needed)
        self.save()

    # Trees

    def scratch(self) -> Git:
        """git with an empty index of its own, until the next call."""
        files.remove(f"{self.path}/scratch")
        return self.git.using(GIT_INDEX_FILE=f"{self.path}/scratch")

    def changed(self, tree: str, entries: list[Entry]) -> str:
        if not entries:
            return tree
        git = self.scratch()
        git("read-tree", tree)
        stage(git, entries)
        return git("write-tree", "--missing-ok")

    def ignored(self, paths: Collection[str]) -> set[str]:
        asked = listing(f"./{path}" for path in paths)  # or a colon would start a pattern
        done = self._in_folder.run("check-ignore", "--no-index", "-z", "--stdin", stdin=asked) if paths else None
        return {path[2:] for path in os.fsdecode(done.stdout).split("\0")[:-1]} if done else set()

    def others(self, tree: str, rules: str | None = None) -> set[str]:
        """The files that this tree lacks, unless they are ignored. `rules` stand in for all but `.gitignore` files."""
        self.scratch()("read-tree", tree)
        self._ignore(rules)
        git = self._in_folder.using(GIT_INDEX_FILE=f"{self.path}/scratch")
        return {path for path in git.fields("ls-files", "-z", "--others", "--exclude-standard") if path[-1] != "/"}

    def _ignore(self, rules: str | None = None) -> None:
        if rules is None:
            own_rules = self.git_folder(TOP).common.read("info/exclude") if TOP in self.notes.git_folders else ""
            rules = "\n".join((*ignored_files.REBUILDABLE, own_rules, ""))
        write_text(f"{self.path}/info/exclude", rules)

    # Repositories

    def git_folder(self, path: str) -> GitFolder:
        own, common = self.notes.git_folders[path]
        if path == TOP and self.notes.is_reftable:
            return Reftable(own, common, Git(self.places, self.folder, own_config=True, GIT_DIR=own))
        return GitFolder(own, common)

    def reading(self, other: str) -> Git:
        return objects.also_reading(self.git, other)

    def copy_of_index(self, repository: GitFolder) -> Git:
        self.scratch()
        own = repository.own.git_folder
        parts = {f"{own}/{name}": name for name in glob.glob("sharedindex.*", root_dir=own)[:_FEW]}
        for path, name in (parts | {repository.index: "scratch"}).items():
            with suppress(OSError), open_plain(path) as original, open(f"{self.path}/{name}", "wb") as copy:
                shutil.copyfileobj(original, copy)
        return self.reading(repository.objects).using(GIT_INDEX_FILE=f"{self.path}/scratch")

    def copy_from(self, source: Git, wanted: Iterable[str], known: Iterable[str] = ()) -> None:
        """Each object is hashed again as it comes in, so one that is stored under a forged name stays out."""
        with packing.pack_of_missing(source, self.git, packing.reached(source, wanted, known), self.path) as pack:
            if pack:
                objects.receive(self.git, pack)

    def link_pushed(self) -> None:
        """After the first checkpoint in place. History that a remote has is not copied, only given a second name."""
        for path in self.notes.git_folders:
            with suppress(CrewError):
                objects.link_objects(Repository(self.places, f"{self.folder}/{path}"), f"{self.path}/linked")
        if os.path.isdir(f"{self.path}/linked"):
            self.borrow([f"{self.path}/linked/objects"])

    # Taking a checkpoint

    def take(self, also: Iterable[str] = (), *, whole: bool = False) -> Checkpoint:
        """`also` are paths to keep even if they are ignored.

        Past the limit, the largest files are left out. If it has to be `whole`, that raises TooLarge.
        """
        notes = self.notes
        if not os.path.isdir(self.folder) or os.path.realpath(self.folder) != self.folder:
            raise CrewError(f"{self.folder} is gone, or has become a link.", "Make that folder again.")
        before, stamps = notes.latest or Checkpoint(notes.empty_tree), dict(notes.stamps)
        known_modes = in_background(permissions.read, self.folder, {*notes.folders, *before.modes})
        paths = {*self._changed_paths(), *also}
        states = {}
        for path in self._repositories():
            earlier = before.repositories.get(path, State())
            state = self._read_repository(path, earlier, stamps)
            if state.head or earlier.head or state.refs:
                states[path] = state
                paths.update(self._newly_tracked(path, earlier, state))
        present, left_out = self._storable(paths, before.left_out, whole=whole)
        is_same = not paths and stamps.get("") == _stamp(f"{self.path}/index")
        tree = before.tree if is_same else self._read_files(before.tree, paths, present)
        seen = self._ignored_files()
        changes = ignored_files.changes(notes.ignored, seen)
        edited = [self._stored(path) if stamp else self._absent(path) for path, stamp in changes]
        ignored = self.changed(before.ignored or notes.empty_tree, edited)
        modes = self._read_modes(present | {entry.path for entry in edited}, known_modes.result())
        checkpoint = Checkpoint(tree, states, modes, left_out, ignored)
        stamps[""] = _stamp(f"{self.path}/index")
        if (checkpoint, stamps, seen) != (notes.latest, notes.stamps, notes.ignored):
            notes.latest, notes.stamps, notes.ignored = checkpoint, stamps, seen
            self.save()
        return checkpoint

    def check_size(self) -> None:
        """Raises TooLarge if a whole checkpoint would."""
        self._storable(self._changed_paths(), {}, whole=True)

    def _changed_paths(self) -> set[str]:
        git, notes = self._in_folder, self.notes
        self._ignore()
        edited = in_background(git.fields, "diff-files", "-z", "--name-only")
        seeds: set[str] = set()
        while True:
            new = git.fields("ls-files", "-z", "--others", "--exclude-standard")
            found = edited.result()
            nested = [path.removesuffix("/") for path in new if path.endswith("/")]
            more = {f"{path}/{_SEED}" for path in nested} - seeds
            if not more:
                return {*found, *seeds, *(path for path in new if not path.endswith("/"))}
            # git does not look into a repository, unless the index has a path inside it.
            stage(git, [Entry(path, ABSENT, "100644", "", notes.empty_tree, "A") for path in more])
            seeds |= more
            notes.nested = sorted({*notes.nested, *nested})

    def _ignored_files(self) -> ignored_files.Stamps:
        listing_them = ("ls-files", "-z", "-oi", "--exclude-standard", "--directory")
        looks = self.finds_new_ignored or self.notes.latest is None
        listed = self._in_folder.fields(*listing_them) if looks else []
        return ignored_files.choose(self.folder, self.notes.ignored, listed)

    def _repositories(self) -> list[str]:
        notes = self.notes
        top = CheckoutPaths(self.folder, notes.git_folders.get(TOP, (f"{self.folder}/.git",))[0], "", "")
        for path in (TOP, *notes.nested[:_MOST_REPOSITORIES]):
            found = None if path in notes.git_folders else top.nested(path)
            if found and found.read("commondir") in ("", ".") and not os.path.lexists(f"{found.git_folder}/reftable"):
                notes.git_folders = notes.git_folders | {path: (found.git_folder, found.git_folder)}
        return list(notes.git_folders)

    def _read_repository(self, path: str, earlier: State, stamps: dict[str, str]) -> State:
        repository, notes = self.git_folder(path), self.notes
        index = {"staged": earlier.staged, "unmerged": earlier.unmerged, "intended": earlier.intended}
        state = structs.replace(repository.read(), **index)
        if any(len(tip) != len(notes.empty_tree) for tip in (state.commit, *state.refs.values()) if tip):
            return State()  # it uses another hash
        stamp = _stamp(repository.index)
        if stamps.get(path) != stamp:
            state = structs.replace(state, **self._read_index(repository))
        if new := state.tips - earlier.tips:
            self._note_shallow(repository)
            if notes.latest is None and not notes.borrowed:
                pushed = (tip for name, tip in state.refs.items() if name.startswith("refs/remotes/"))
                notes.shared = sorted({*notes.shared, *pushed})
            known = [*notes.shared, *objects.present(self.git, state.tips | earlier.tips)]
            try:
                self.copy_from(self.reading(repository.objects), new, known)
            except GitFailed as error:  # a repository that the worker has damaged is when a rewind is needed most
                if notes.latest is None or "disk is full" in error.reason:
                    raise
        stamps[path] = stamp
        return state

    def _read_index(self, repository: GitFolder) -> dict[str, object]:
        git, unmerged, intended = self.copy_of_index(repository), list[str](), list[str]()
        try:
            if (tree := git.maybe("write-tree", "--missing-ok")) is None:
                unmerged = git.fields("ls-files", "-z", "--unmerged")
                paths = {line.partition("\t")[2] for line in unmerged}
                stage(git, list(map(self._absent, paths)))
                tree = git("write-tree", "--missing-ok")
            options = ("--cached", "--ita-visible-in-index", "-z", "--name-only", "--ignore-submodules=all")
            intended = (git.maybe("diff-index", *options, tree) or "").split("\0")
        except GitFailed as error:
            if "disk is full" in error.reason:
                raise
            tree = ""
        return {"staged": tree, "unmerged": tuple(unmerged), "intended": tuple(filter(_is_plain, intended))}

    def _note_shallow(self, repository: GitFolder) -> None:
        ends = [end for end in repository.common.read("shallow").split() if len(end) == len(self.notes.empty_tree)]
        if ends := [end for end in ends if not end.strip("0123456789abcdef")]:
            known = CheckoutPaths("", self.path, "", "").read("shallow").split()
            write_text(f"{self.path}/shallow", "".join(f"{end}\n" for end in sorted({*known, *ends})))

    def _newly_tracked(self, path: str, earlier: State, state: State) -> Iterator[str]:
        """They count even if they are ignored."""
        if not state.staged or state.staged == earlier.staged:
            return
        git = self.reading(self.git_folder(path).objects)
        options = ("-r", "-z", "--name-only", "--diff-filter=A", "--ignore-submodules=all")
        added = git.maybe("diff-tree", *options, earlier.staged or self.notes.empty_tree, state.staged) or ""
        below = "" if path == TOP else f"{path}/"
        above = self.notes.subfolder if path == TOP else ""
        for name in added.split("\0")[:-1]:
            if name.startswith(above) and _is_plain(name):
                yield below + name.removeprefix(above)

    def _read_files(self, old: str, paths: set[str], present: set[str]) -> str:
        """git only hashes the files, since a link could lead it to one that is closed to the worker."""
        git = self._in_folder
        if gone := paths - present:
            git("update-index", "--force-remove", "-z", "--stdin", stdin=listing(gone))
        adding = ("update-index", "--info-only", "--add", "--remove", "--replace", "-z", "--stdin")
        if present and git.run(*adding, stdin=listing(sorted(present))).returncode:  # a file changed under its hands
            stage(git, [self._stored(path) for path in sorted(present)])
        tree = git("write-tree", "--missing-ok")
        new = [entry for entry in between(git, old, tree) if entry.mode != ABSENT]
        had = set(objects.present(git, (entry.blob for entry in new))) if len(new) > _FEW else set()
        found = ((entry, self._stored(entry.path)) for entry in new if entry.blob not in had or entry.mode == SUBMODULE)
        if differing := [actual for entry, actual in found if actual.blob != entry.blob]:
            stage(git, differing)
            return git("write-tree", "--missing-ok")
        return tree

    def _storable(self, paths: set[str], earlier: dict[str, str], *, whole: bool) -> tuple[set[str], dict[str, str]]:
        """The links and the files that can be read, and those of them that are left out instead.

        One that was left out `earlier` is so until it changes, or the next checkpoint would take it for new.
        """
        sizes, left_out, total = {}, {}, 0
        real_folders = {parent for parent in set(map(os.path.dirname, paths)) if self._is_real(parent)}
        for path in paths:
            with suppress(OSError):
                about = os.lstat(place := f"{self.folder}/{path}")
                is_file = stat.S_ISREG(about.st_mode) and os.access(place, os.R_OK)
                if not (is_file or stat.S_ISLNK(about.st_mode)) or os.path.dirname(path) not in real_folders:
                    continue
                if path in earlier and earlier[path] == version_of(place):
                    left_out[path] = earlier[path]
                else:
                    sizes[path] = about.st_size
                    total += about.st_size
            if whole and (left_out or len(sizes) > MOST_FILES or total > MOST_BYTES):
                is_many = len(sizes) > MOST_FILES
                limit = f"{MOST_FILES:,} files" if is_many else in_binary_units(MOST_BYTES)
                reason = f"{self.folder} has more than {limit} that {'are new' if self.notes.latest else 'count'}"
                reason = f"{self.folder} has files that were too large" if left_out else reason
                raise TooLarge(f"{reason} for a checkpoint.", "Name what need not be kept in a .gitignore there.")
        by_size = sorted(sizes, key=sizes.__getitem__)
        while len(by_size) > MOST_FILES or total > MOST_BYTES:
            largest = by_size.pop()
            total -= sizes[largest]
            left_out[largest] = version_of(f"{self.folder}/{largest}")
        return set(by_size), dict(sorted(left_out.items()))

    def _read_modes(self, changed: set[str], known: permissions.Modes) -> dict[str, int]:
        """`known` are those of the folders seen before, and of the files that had unusual ones."""
        notes, paths = self.notes, set(changed)
        for path in changed:
            while (path := os.path.dirname(path)) and path not in paths:
                paths.add(path)
        found = known | permissions.read(self.folder, paths)
        if notes.latest is None:
            notes.usual = permissions.most_common(found)
        notes.folders = [path for path, (kind, _) in found.items() if kind == permissions.FOLDER]
        unusual = {pair for pair in set(found.values()) if pair[1] != permissions.for_kind(notes.usual, pair[0])}
        return dict(sorted((path, pair[1]) for path, pair in found.items() if pair in unusual))

    def _is_real(self, inner: str) -> bool:
        path = os.path.normpath(f"{self.folder}/{inner}")
        return os.path.realpath(path) == path

    def _stored(self, path: str) -> Entry:
        """Stores a file as it is now, through no link. One that can't be read is absent."""
        like, whole = self.notes.empty_tree, f"{self.folder}/{path}"
        try:
            if os.path.islink(whole):
                with entered(os.path.dirname(whole)) as folder:
                    target = os.readlink(os.path.basename(whole), dir_fd=folder)
                return Entry(path, ABSENT, LINK, "", blobs.store(self.objects, os.fsencode(target), like), "M")
            with open_plain(whole) as file:
                mode = "100755" if os.fstat(file.fileno()).st_mode & 0o100 else "100644"
                return Entry(path, ABSENT, mode, "", blobs.store_file(self.objects, file, like), "M")
        except OSError as error:
            if error.errno in blobs.NO_ROOM:
                raise
            return self._absent(path)

    def _absent(self, path: str) -> Entry:
        return Entry(path, ABSENT, ABSENT, "", "0" * len(self.notes.empty_tree), "D")


def version_of(path: str) -> str:
    """Changes when a file is written, and not when it is moved."""
    with suppress(OSError):
        about = os.lstat(path)
        return f"{about.st_size} {about.st_mtime_ns}"
    return "none"


def _is_plain(path: str) -> bool:
    return not {"", ".", "..", ".git"}.intersection(path.split("/"))


def _stamp(path: str) -> str:
    with suppress(OSError):
        about = os.lstat(path)
        return f"{about.st_ino} {about.st_size} {about.st_ctime_ns}"
    return "none"
