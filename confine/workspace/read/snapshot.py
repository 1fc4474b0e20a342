"""Reads a worker's checkout, as `git add --all` and a commit would, without running anything that it wrote."""

import os
import shutil

from msgspec import structs

from confine import files
from confine.model.errors import CrewError, suggest
from confine.no_links import open_plain
from confine.policy.git import Git, listing, revisions
from confine.workspace.git import blobs, messages, objects
from confine.workspace.git.checkout_paths import CheckoutPaths
from confine.workspace.git.entries import ABSENT, SUBMODULE, Entry, of_each, read_entries, stage
from confine.workspace.git.filters import LFS, Drivers
from confine.workspace.git.repository import unfinished_operation
from confine.workspace.git.shadow import Shadow, Snapshot
from confine.workspace.hooks.running import Hooks
from confine.workspace.read.fetched import through_filters


def take_snapshot(shadow: Shadow) -> Snapshot:
    paths, notes = shadow.paths, shadow.notes
    git, draft = (shadow.git, through_filters(shadow, notes.told)) if notes.told else _read_folder(shadow)
    parents = _parents(shadow, git, draft.head)
    latest, made_from = notes.latest, (draft.whole_tree, *parents)
    if latest and notes.made_from == made_from:
        snapshot = structs.replace(draft, tip=latest.tip, parents=latest.parents)
    elif len(parents) == 1 and git("rev-parse", f"{parents[0]}^{{tree}}") == draft.whole_tree:
        snapshot = structs.replace(draft, tip=parents[0])
    elif earlier := _handed_as(shadow, git, draft.whole_tree, parents):
        snapshot = structs.replace(draft, tip=earlier)
    else:
        tip = git.commit(draft.whole_tree, parents, messages.of_uncommitted(shadow, git, parents, draft.whole_tree))
        snapshot = structs.replace(draft, tip=tip, parents=parents)
    if snapshot != latest:
        # From here on git reads only the shadow's objects, which the worker can neither forge nor take away.
        known = [*shadow.tips(), shadow.checkout.base, *([latest.tip] if latest else [])]
        wanted = [snapshot.tip, snapshot.tracked_tree]
        objects.send(git, shadow.git, wanted, [*known, *_take_large_blobs(shadow, git, wanted, known)], paths.shadow)
        notes.latest, notes.made_from = snapshot, made_from
        shadow.save()
    return snapshot


def _take_large_blobs(shadow: Shadow, git: Git, wanted: list[str], known: list[str]) -> list[str]:
    """Returns the large blobs of the work that the shadow then holds, and that need not be packed for it."""
    options = ("--objects", "--no-object-names", "--missing=allow-any", "--ignore-missing", "--stdin")
    reached = git("rev-list", *options, stdin=revisions(wanted, known)).split()
    large = [name for name, size in blobs.sizes(git, reached).items() if size > blobs.LARGE]
    for name in set(large) - set(objects.present(shadow.git, large) if large else ()):
        blobs.copy_loose(f"{shadow.paths.git_folder}/objects", shadow.objects, name)
    return objects.present(shadow.git, large) if large else []


def _read_folder(shadow: Shadow) -> tuple[Git, Snapshot]:
    paths = shadow.paths
    if not paths.read("HEAD") or os.path.realpath(paths.folder) != paths.folder:
        name = shadow.checkout.branch.removeprefix("crew/")
        reason = f"The checkout {paths.folder} is no longer a git repository."
        raise CrewError(reason, suggest("rm --force", name, "Copy out what you need, then run"))
    reader = _Reader(shadow, paths.head(paths.refs()) or shadow.checkout.base)
    return reader.git, reader.read()


def seal(shadow: Shadow, snapshot: Snapshot, hooks: Hooks) -> Snapshot:
    """Make crew's commit of the uncommitted work in the user's name, and signed if they sign."""
    if snapshot.parents:
        tip = _commit(shadow, snapshot, snapshot.parents, hooks)
        snapshot = shadow.notes.latest = structs.replace(snapshot, tip=tip, parents=())
        shadow.save()
    return snapshot


def seal_alone(shadow: Shadow, snapshot: Snapshot, hooks: Hooks) -> str:
    """A commit of all the work, with only the history that the worker has now."""
    git, parents = shadow.git, (snapshot.head,)
    if git("rev-parse", f"{snapshot.head}^{{tree}}") == snapshot.whole_tree:
        return snapshot.head
    earlier = _handed_as(shadow, git, snapshot.whole_tree, parents)
    return earlier or _commit(shadow, snapshot, parents, hooks)


def _commit(shadow: Shadow, snapshot: Snapshot, parents: tuple[str, ...], hooks: Hooks) -> str:
    message = messages.of_uncommitted(shadow, shadow.git, parents, snapshot.whole_tree)
    return hooks.commit(snapshot.whole_tree, parents, message)


def _handed_as(shadow: Shadow, git: Git, tree: str, parents: tuple[str, ...]) -> str | None:
    """The tip with this tree and these parents that the user has been given before."""
    if not shadow.notes.handed:
        return None
    tips = revisions((tip for tip, _ in shadow.notes.handed), ())
    listed = git("log", "--no-walk", "--ignore-missing", "--stdin", "--format=%H %T %P", stdin=tips).split("\n")
    return next((words[0] for words in map(str.split, listed) if words[1:] == [tree, *parents]), None)


def pointers_in(git: Git, tree: str) -> dict[str, str]:
    """The commit that a tree records for each submodule."""
    lines = (line.partition("\t") for line in git.fields("ls-tree", "-r", "-d", "-z", tree))
    return {path: summary.split()[2] for summary, _, path in lines if summary.startswith(SUBMODULE)}


def reading_worker(paths: CheckoutPaths, git: Git) -> Git:
    """`git`, able to read the worker's objects too."""
    return objects.also_reading(git, f"{paths.git_folder}/objects")


def copy_index(shadow: Shadow, head: str) -> None:
    """Give the shadow a copy of the worker's index, or else the index of the commit `head`."""
    paths = shadow.paths
    files.remove(shadow.index)
    if os.path.lexists(f"{paths.git_folder}/index"):
        with open_plain(f"{paths.git_folder}/index") as original, open(shadow.index, "wb") as copy:
            shutil.copyfileobj(original, copy)
            written = os.fstat(original.fileno()).st_mtime_ns
        os.utime(shadow.index, ns=(written, written))  # git distrusts the entries that are as new as the index
    elif os.path.exists(f"{paths.shadow}/info/sparse-checkout"):
        raise CrewError(f"The sparse checkout {paths.folder} has no index.", "Have the worker run: git reset")
    else:
        reading_worker(paths, shadow.in_folder(paths.folder, shadow.index))("read-tree", head)


def _parents(shadow: Shadow, git: Git, head: str) -> tuple[str, ...]:
    """The tip follows what the user's branch has taken before, so that the same change is not merged twice.

    It follows nothing that is only on another branch, since the worker may have rewritten that to take something out.
    """
    kept = shadow.carried_to([shadow.target()]) if shadow.notes.handed else []
    if not kept:
        return (head,)
    independent = git("merge-base", "--independent", head, kept[-1]).split()
    return tuple(sorted(independent, key=lambda commit: commit != head))


class _Reader:
    """Starts from a copy of the worker's index, which says what is tracked, what is sparse and what is unchanged.

    A false index can't hide anything. The diff, the check and the merge all come from the tree that is written here.
    """

    def __init__(self, shadow: Shadow, head: str) -> None:
        self._shadow, self._head = shadow, head
        self._folder = shadow.paths.folder
        self.git = reading_worker(shadow.paths, shadow.in_folder(self._folder, shadow.index))
        self._target = shadow.target()
        self._drivers = Drivers(shadow, self._target)
        self._unfiltered: list[str] = []

    def read(self) -> Snapshot:
        git = self.git
        copy_index(self._shadow, self._head)
        changed = read_entries(git, "diff-files")
        unresolved = sorted({entry.path for entry in changed if entry.status == "U"})
        gone = {entry.path for entry in changed if entry.status == "D" or not self._can_be_stored(entry.path)}
        gone |= self._copies_in_index()
        edited = {entry.path for entry in changed} - gone
        staged = read_entries(git, "diff-index", "--cached", self._head) if changed else []
        self._update("--force-remove", gone)
        self._add(edited, self._maybe_stored_unfiltered() - gone - edited)
        bypassed = self._keep_pointers([entry for entry in changed if entry.path in edited])
        tracked_tree = git("write-tree", "--missing-ok")

        others = set(git.fields("ls-files", "-z", "--others", "--exclude-standard")) - set(self._shadow.notes.brought)
        nested = {path for path in others if path.endswith("/")}
        self._add(others - nested, set())
        return Snapshot(
            head=self._head,
            tracked_tree=tracked_tree,
            whole_tree=git("write-tree", "--missing-ok") if others else tracked_tree,
            tip=self._head,
            unfinished=unfinished_operation(self._shadow.paths.git_folder),
            unresolved=tuple(unresolved),
            unfiltered=tuple(sorted(self._unfiltered)),
            nested=tuple(sorted(path.rstrip("/") for path in nested)),
            staged_only=self._is_only_copy(staged),
            bypassed=bypassed,
        )

    def _keep_pointers(self, changed: list[Entry]) -> tuple[tuple[str, str], ...]:
        """Put back what was recorded for each submodule that the worker has not moved. Returns the bypassed ones."""
        bypassed = []
        for entry in changed:
            if entry.status != "M" or entry.mode != SUBMODULE:
                continue
            pointer = _Gitlink(self._shadow, self.git, entry.path, entry.old_blob)
            if pointer.is_left_behind(self.git("rev-parse", f":0:{entry.path}"), self._head):
                stage(self.git, [structs.replace(entry, blob=entry.old_blob)])
            elif not pointer.was_reached():
                bypassed.append((entry.path, entry.old_blob))
        return tuple(bypassed)

    def _copies_in_index(self) -> set[str]:
        """The files that crew copied in are not work, even if the worker has added them."""
        brought = self._shadow.notes.brought
        if not brought:
            return set()
        unlike_target = read_entries(self.git, "diff-index", "--cached", self._target)
        added = {entry.path for entry in unlike_target if entry.status == "A"}
        return added.intersection(brought)

    def _can_be_stored(self, path: str) -> bool:
        """A pipe or a socket can't."""
        return any(test(f"{self._folder}/{path}") for test in (os.path.isfile, os.path.islink, os.path.isdir))

    def _maybe_stored_unfiltered(self) -> set[str]:
        """Files that the worker's own git has stored, with the filter or without."""
        if not self._shadow.repository or not self._shadow.repository.filters:
            return set()
        since_base = read_entries(self.git, "diff-index", "--cached", self._shadow.checkout.base)
        unlike_target = {entry.path for entry in read_entries(self.git, "diff-index", "--cached", self._target)}
        new = {entry.path: entry for entry in since_base if entry.is_file and entry.blob != entry.old_blob}
        names = self._drivers.filtered(new.keys() & unlike_target, also=self.git)
        pointers = {path for path in names if names[path] == LFS and objects.large_file_of(self.git, new[path].blob)}
        return {path for path in names.keys() - pointers if os.path.lexists(f"{self._folder}/{path}")}

    def _add(self, paths: set[str], suspects: set[str]) -> None:
        plain_files = [path for path in paths | suspects if self._is_plain_file(path)]
        names = self._drivers.filtered(plain_files, also=self.git)
        cleaned = []
        for path, name in names.items():
            blob = self._drivers.clean(self._folder, path, name)
            if blob is None:
                self._unfiltered.append(path)
            else:
                cleaned.append(self._entry(path, blob))
        for path in paths.intersection(plain_files) - names.keys():
            if blob := blobs.store_large_binary(self._shadow.git, f"{self._folder}/{path}", self._head):
                cleaned.append(self._entry(path, blob))
        # Not `git add`: it runs git inside nested repositories, under their config.
        self._update("--add", paths - {entry.path for entry in cleaned})
        stage(self.git, cleaned)

    def _entry(self, path: str, blob: str) -> Entry:
        mode = "100755" if os.lstat(f"{self._folder}/{path}").st_mode & 0o100 else "100644"
        return Entry(path, ABSENT, mode, "", blob, "M")

    def _is_plain_file(self, path: str) -> bool:
        return os.path.isfile(f"{self._folder}/{path}") and not os.path.islink(f"{self._folder}/{path}")

    def _update(self, action: str, paths: set[str]) -> None:
        if paths:
            self.git("update-index", action, "--remove", "--replace", "-z", "--stdin", stdin=listing(sorted(paths)))

    def _is_only_copy(self, staged: list[Entry]) -> bool:
        """Whether a file was staged, and then changed again or deleted."""
        versions = {entry.path: entry.blob for entry in staged if entry.mode not in (ABSENT, SUBMODULE)}
        if not versions:
            return False
        now = {entry.path: entry.blob for entry in read_entries(self.git, "diff-index", "--cached", self._head)}
        empty = self.git("hash-object", "--stdin")
        return any(blob not in (now.get(path), empty) for path, blob in versions.items())


class _Gitlink:
    """One submodule, whose work tree is not at the commit `recorded` that the index has for it.

    Either the worker has moved it, or git has left it behind: a merge, rebase or switch changes the recorded commit and
    not the work tree. `git status` shows both cases alike, and to commit the second would undo the change.
    """

    def __init__(self, shadow: Shadow, git: Git, path: str, recorded: str) -> None:
        self._shadow, self._path, self._recorded = shadow, path, recorded
        self._git = git.using(GIT_LITERAL_PATHSPECS="1")
        self._first = self._git.maybe("rev-parse", "-q", "--verify", f"{shadow.checkout.base}:{path}")

    def was_reached(self) -> bool:
        """Whether the work tree has ever been at the recorded commit."""
        paths = self._shadow.paths.nested(self._path)
        moves = [line.partition("\t") for line in paths.read("logs/HEAD").split("\n")] if paths else []
        reached = [move.split()[1:2] for move, _, why in moves if not why.startswith("clone:")]
        return self._recorded == self._first or [self._recorded] in reached

    def is_left_behind(self, actual: str, head: str) -> bool:
        """Whether the work tree is at `actual` only because that was recorded before."""
        if not self.was_reached():
            return actual in self._history([head, *self._shadow.notes.seen])
        # It has moved away from the recorded commit. That is not the worker's change if the record went there and back.
        history = self._history([head])
        return actual in history and self._recorded in history[: history.index(actual)]

    def _history(self, tips: list[str]) -> list[str | None]:
        """What was recorded at the checkout's start and since, oldest first."""
        options = ("--ignore-missing", "--full-history", "--topo-order", "--reverse", "--stdin")
        commits = self._git("rev-list", *options, "--", self._path, stdin=revisions(tips, [self._shadow.checkout.base]))
        changes = of_each(self._git, commits.split(), self._path)
        return [self._first, *(entry.blob for entry in changes if entry.mode == SUBMODULE)]
