"""Takes in work from another machine, which is trusted no more than a worker is. None of it is checked out here."""

import os
import threading

from msgspec import structs

from confine import files
from confine.model.errors import CrewError, suggest
from confine.policy.git import Git, GitFailed, Stream, revisions
from confine.workspace.git import blobs, objects
from confine.workspace.git.entries import Entry, between, stage
from confine.workspace.git.filters import LFS, Drivers
from confine.workspace.git.shadow import Shadow, Snapshot

_MOST_NAME_BYTES = 2**27
"""Of all the paths in a tree. A few small trees that name each other can stand for billions of files."""


def wrap(shadow: Shadow, snapshot: Snapshot) -> str:
    """On the worker's machine: one commit for all the work. Its parent has the tracked files, and follows the head."""
    tracked = shadow.git.commit(snapshot.tracked_tree, [snapshot.head], "Tracked")
    return shadow.git.commit(snapshot.whole_tree, [tracked], "Whole")


def unwrap(shadow: Shadow, pack: Stream, commit: str) -> Snapshot:
    """What `wrap` was given, once git has checked every object of the pack."""
    git = shadow.git
    try:
        index = objects.receive(git, pack, ("--strict",))
    except GitFailed as error:
        raise _unsound(shadow, error.reason) from None
    try:
        _check_names_nothing_else(shadow, index, commit)
        names = (f"{commit}^^", f"{commit}^^{{tree}}", f"{commit}^{{tree}}")
        head, tracked, whole = git("rev-parse", *names).split()
        if not all(_is_of_bounded_size(git, tree) for tree in {git("rev-parse", f"{head}^{{tree}}"), tracked, whole}):
            raise _unsound(shadow, "it has too many files")
    except GitFailed as error:
        raise _unsound(shadow, error.reason) from None
    return Snapshot(head, tracked, whole, head)


def _check_names_nothing_else(shadow: Shadow, index: str, commit: str) -> None:
    """An object of the user's that was never sent would otherwise go to that machine with the next update."""
    git, shared = shadow.git, shadow.notes.shared

    def reached(wanted: list[str], known: list[str]) -> set[str]:
        options = ("--objects", "--no-object-names", "--missing=allow-any", "--stdin")
        return set(git("rev-list", *options, stdin=revisions(wanted, known)).split())

    with open(index, "rb") as file:
        listed = git("show-index", f"--object-format={blobs.hash_of(commit)}", stdin=file)
    shared = objects.present(git, shared)
    others = reached([commit], shared) - {line.split()[1] for line in listed.splitlines()}
    if others and others - reached(shared, []):
        raise _unsound(shadow, "it names objects that were neither sent there nor sent back")


def _is_of_bounded_size(git: Git, tree: str) -> bool:
    """Lists the tree into a pipe that is closed at the limit, which makes git fail."""
    ours, theirs = os.pipe()

    def read() -> None:
        with open(ours, "rb") as pipe:
            for _ in range(_MOST_NAME_BYTES // 2**16):
                if not pipe.read(2**16):
                    break

    threading.Thread(target=read, daemon=True).start()
    with open(theirs, "wb") as pipe:
        return git.run("ls-tree", "-r", "-t", "-z", "--name-only", tree, stdout=pipe).returncode == 0


def _unsound(shadow: Shadow, why: str) -> CrewError:
    name = shadow.checkout.worker or "the worker"
    reason = f"The work of {name} was not taken: {why.rstrip('.')}."
    return CrewError(reason, suggest("shell", name, "Nothing was changed. Look at it there"))


def through_filters(shadow: Shadow, told: Snapshot) -> Snapshot:
    """The other machine has none of the user's filters or their keys, so its new files go through them here."""
    repository = shadow.repository
    if not repository or not repository.filters:
        return told
    git, drivers = shadow.in_folder(shadow.paths.folder, shadow.index), Drivers(shadow, shadow.target())
    trees: list[str] = []
    unfiltered: set[str] = set()
    for tree in (told.tracked_tree, told.whole_tree):
        git("read-tree", tree)
        changed = [entry for entry in between(git, shadow.checkout.base, tree) if entry.is_file]
        names = drivers.filtered((entry.path for entry in changed), also=git)
        changed = [entry for entry in changed if entry.path in names]
        users = set(objects.present(repository.git, (entry.blob for entry in changed)))
        cleaned = []
        for entry in changed:
            if entry.blob in users or (names[entry.path] == LFS and objects.large_file_of(git, entry.blob)):
                continue
            blob = _clean(shadow, drivers, entry, names[entry.path])
            if blob:
                cleaned.append(structs.replace(entry, blob=blob))
            else:
                unfiltered.add(entry.path)
        stage(git, cleaned)
        trees.append(git("write-tree", "--missing-ok"))
    return structs.replace(told, tracked_tree=trees[0], whole_tree=trees[1], unfiltered=tuple(sorted(unfiltered)))


def _clean(shadow: Shadow, drivers: Drivers, entry: Entry, name: str) -> str | None:
    """The path is safe to write, since git has refused every one that would lead out of the folder."""
    folder = f"{shadow.paths.shadow}/unfiltered"
    files.remove(folder)
    try:
        os.makedirs(os.path.dirname(f"{folder}/{entry.path}"))
        with open(f"{folder}/{entry.path}", "wb") as file:
            shadow.git("cat-file", "blob", entry.blob, stdout=file)
        return drivers.clean(folder, entry.path, name)
    finally:
        files.remove(folder)
