"""Carries the user's own changes over to an earlier checkpoint. Where both changed the same lines, theirs stand."""

from typing import TypeVar

from confine import files
from confine.workspace.checkpoints.git_folder import State
from confine.workspace.checkpoints.store import TOP, Checkpoint, Store
from confine.workspace.git import blobs
from confine.workspace.git.entries import Entry, between

T = TypeVar("T")


class Replay:
    def __init__(self, store: Store, onto: Checkpoint) -> None:
        self._store = store
        self.result = onto
        self.kept: set[str] = set()
        """The files and refs in which something of the worker's stays with the user's change."""

    def add(self, before: Checkpoint, after: Checkpoint) -> None:
        """The user has made `after` of `before`."""
        ours = self.result
        repositories = dict(ours.repositories)
        for path, state in after.repositories.items():
            base = before.repositories.get(path, State())
            if state != base:
                repositories[path] = self._of_repository(path, base, state, repositories.get(path, base))
        self.result = Checkpoint(self._of_trees(before.tree, after.tree, ours.tree, self.kept), repositories)

    def _of_repository(self, path: str, base: State, theirs: State, ours: State) -> State:
        refs = dict(ours.refs)
        for name, _ in theirs.refs.items() ^ base.refs.items():
            if ours.refs.get(name) not in (base.refs.get(name), theirs.refs.get(name)):
                self.kept.add(name if path == TOP else f"{name} of {path}")
            refs[name] = theirs.refs.get(name, "")
        head = _choose(base.head, theirs.head, ours.head)
        if theirs.commit != base.commit:  # they have gone on from there, wherever the worker had left them
            head = theirs.head
        if head == theirs.head and head.startswith("ref: ") and theirs.commit:
            refs.setdefault(head.removeprefix("ref: "), theirs.commit)
        old, new = ({line.split()[1] for line in state.stashes} for state in (base, theirs))
        stashes = [line for line in ours.stashes if line.split()[1] not in old ^ new]
        stashes += [line for line in theirs.stashes if line.split()[1] not in old]
        trees = (base.staged, theirs.staged, ours.staged)
        return State(
            head=head,
            refs={name: value for name, value in refs.items() if value},
            stashes=tuple(stashes),
            staged=self._of_trees(*trees, set()) if all(trees) else _choose(*trees),
            unmerged=_choose(base.unmerged, theirs.unmerged, ours.unmerged),
            progress=_choose(base.progress, theirs.progress, ours.progress),
        )

    def _of_trees(self, base: str, theirs: str, ours: str, kept: set[str]) -> str:
        if base in (theirs, ours):
            return _choose(base, theirs, ours)
        git = self._store.git
        undone, changes = {entry.path: entry for entry in between(git, base, ours)}, []
        for entry in between(git, base, theirs):
            other = undone.get(entry.path)
            merged = self._of_file(entry, other) if other and other.blob != entry.blob else entry
            if merged is None:
                kept.add(entry.path)
            changes.append(merged or entry)
        return self._store.changed(ours, changes)

    def _of_file(self, theirs: Entry, ours: Entry) -> Entry | None:
        store, names = self._store, [ours.blob, theirs.old_blob, theirs.blob]
        if not (theirs.is_file and ours.is_file and theirs.old_mode.startswith("100")):
            return None
        sizes = blobs.sizes(store.git, names)
        if any(sizes.get(name, blobs.LARGE) >= blobs.LARGE for name in names):
            return None
        sides = [f"{store.path}/side-{number}" for number in range(3)]
        for side, name in zip(sides, names, strict=True):
            files.write_anew(side, store.git.run("cat-file", "blob", name).stdout)
        done = store.git.run("merge-file", "-p", *sides)
        for side in sides:
            files.remove(side)
        if done.returncode:
            return None
        mode = _choose(theirs.old_mode, theirs.mode, ours.mode)
        return Entry(theirs.path, theirs.old_mode, mode, "", blobs.store(store.objects, done.stdout, ours.blob), "M")


def _choose(base: T, theirs: T, ours: T) -> T:
    return ours if theirs == base else theirs
