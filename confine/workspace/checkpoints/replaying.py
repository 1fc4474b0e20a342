"""Carries the user's own changes over to an earlier checkpoint. Where both changed the same lines, theirs stand."""

from typing import TypeVar

from msgspec import structs

from confine import files
from confine.workspace.checkpoints.git_folder import State
from confine.workspace.checkpoints.store import TOP, Checkpoint, Store
from confine.workspace.git import blobs
from confine.workspace.git.entries import ABSENT, SUBMODULE, Entry, between, read_entries

T = TypeVar("T")


class Replay:
    def __init__(self, store: Store, onto: Checkpoint) -> None:
        self._store = store
        self.result = onto
        self.kept: set[str] = set()
        """The files and refs in which something of the worker's stays with the user's change."""
        self.unstaged: set[str] = set()
        """The files in which the user had staged a change of the worker's."""

    def add(self, before: Checkpoint, after: Checkpoint) -> None:
        """The user has made `after` of `before`."""
        ours = self.result
        tree, repositories = self._of_trees(before.tree, after.tree, ours.tree, self.kept), dict(ours.repositories)
        bases = {path: before.repositories.get(path, State()) for path in after.repositories}
        changed = {path: state for path, state in after.repositories.items() if state != bases[path]}
        for path, state in changed.items():
            repositories[path] = self._of_repository(path, bases[path], state, repositories.get(path, bases[path]))
        ignored = self._of_trees(before.ignored, after.ignored, ours.ignored, self.kept)
        self.result = Checkpoint(tree, repositories, self._of_modes(before, after, ours, tree), ours.left_out, ignored)
        for path in changed:
            repositories[path] = self._unstage(path, bases[path], ours.repositories.get(path, bases[path]), after)

    def _of_modes(self, before: Checkpoint, after: Checkpoint, ours: Checkpoint, tree: str) -> dict[str, int]:
        """What is there only for the user's sake keeps the permissions that it has."""
        theirs = {path for path, _ in before.modes.items() ^ after.modes.items()}
        changes = read_entries(self._store.git, "diff-tree", "-r", "-t", ours.tree, tree)
        theirs |= {entry.path for entry in changes if entry.old_mode == ABSENT}
        modes = {path: bits for path, bits in ours.modes.items() if path not in theirs}
        return modes | {path: bits for path, bits in after.modes.items() if path in theirs}

    def _unstage(self, path: str, base: State, ours: State, after: Checkpoint) -> State:
        """To stage a change of the worker's does not make it the user's. It leaves the index as it leaves the file."""
        store, theirs, merged = self._store, after.repositories[path], self.result.repositories[path]
        if not (base.staged and theirs.staged and ours.staged):
            return merged
        git, below = store.git, "" if path == TOP else f"{path}/"
        above = store.notes.subfolder if path == TOP else ""
        undone = {entry.path: entry for entry in between(git, after.tree, self.result.tree)}
        for inner, state in after.repositories.items():
            if (commit := self.result.repositories.get(inner, state).commit) != state.commit:
                undone[inner] = Entry(inner, SUBMODULE, SUBMODULE, state.commit or "", commit or "", "M")
        undone = {above + name.removeprefix(below): entry for name, entry in undone.items() if name.startswith(below)}
        staged = {entry.path: entry for entry in between(git, base.staged, theirs.staged) if entry.path in undone}
        if staged and theirs.commit and theirs.commit != base.commit:  # what they have committed stays
            uncommitted = {entry.path for entry in between(git, theirs.commit, theirs.staged)}
            staged = {name: entry for name, entry in staged.items() if name in uncommitted}
        changes = []
        for earlier in between(git, merged.staged, ours.staged) if staged else ():
            if entry := staged.get(earlier.path):
                undoing = undone[entry.path]
                rest = self._of_file(
                    structs.replace(entry, old_mode=undoing.old_mode, old_blob=undoing.old_blob), undoing
                )
                if rest is None or (rest.mode, rest.blob) != (entry.mode, entry.blob):
                    changes.append(rest or earlier)
                    self.unstaged.add(below + entry.path.removeprefix(above))
        gone = {name for name, entry in undone.items() if entry.mode == ABSENT}.difference(ours.intended)
        intended = tuple(name for name in merged.intended if name not in gone)
        return structs.replace(merged, staged=store.changed(merged.staged, changes), intended=intended)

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
        no_longer_intended = set(base.intended) - set(theirs.intended).intersection(ours.intended)
        trees = (base.staged, theirs.staged, ours.staged)
        return State(
            head=head,
            refs={name: value for name, value in refs.items() if value},
            stashes=tuple(stashes),
            staged=self._of_trees(*trees, set()) if all(trees) else _choose(*trees),
            unmerged=_choose(base.unmerged, theirs.unmerged, ours.unmerged),
            intended=tuple(sorted({*ours.intended, *theirs.intended} - no_longer_intended)),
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
            if other and merged is None:
                kept.add(entry.path)
                merged = self._of_file(entry, other, "--theirs")
            changes.append(merged or entry)
        return self._store.changed(ours, changes)

    def _of_file(self, theirs: Entry, ours: Entry, *options: str) -> Entry | None:
        store, names = self._store, [ours.blob, theirs.old_blob, theirs.blob]
        if not (theirs.is_file and ours.is_file and theirs.old_mode.startswith("100")):
            return None
        sizes = blobs.sizes(store.git, names)
        if any(sizes.get(name, blobs.LARGE) >= blobs.LARGE for name in names):
            return None
        sides = [f"{store.path}/side-{number}" for number in range(3)]
        for side, name in zip(sides, names, strict=True):
            files.write_anew(side, store.git.run("cat-file", "blob", name).stdout)
        done = store.git.run("merge-file", "-p", *options, *sides)
        for side in sides:
            files.remove(side)
        if done.returncode:
            return None
        mode = _choose(theirs.old_mode, theirs.mode, ours.mode)
        return Entry(theirs.path, theirs.old_mode, mode, "", blobs.store(store.objects, done.stdout, ours.blob), "M")


def _choose(base: T, theirs: T, ours: T) -> T:
    return ours if theirs == base else theirs
