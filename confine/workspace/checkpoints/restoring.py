"""Puts a checkpoint back into its folder. Each write goes through no link, whatever has been left there."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress

from confine import files
from confine.model.errors import CrewError
from confine.no_links import entered
from confine.policy.git import Git, listing, revisions
from confine.workspace.checkpoints import permissions
from confine.workspace.checkpoints.git_folder import GitFolder, State, remove_emptied
from confine.workspace.checkpoints.permissions import Modes
from confine.workspace.checkpoints.store import TOP, Checkpoint, Store
from confine.workspace.git import blobs, objects, packing
from confine.workspace.git.checkout_paths import read_text, write_text
from confine.workspace.git.entries import ABSENT, LINK, Entry, between

_DRAFT = ".crew-is-writing"
_LOCKS = ("index.lock", "HEAD.lock", "packed-refs.lock")


def in_the_way(store: Store, now: Checkpoint, goal: Checkpoint) -> list[str]:
    """The ignored files that a restore would write over."""
    added = (entry.path for entry in between(store.git, now.tree, goal.tree) if entry.old_mode == ABSENT)
    return [path for path in added if os.path.lexists(f"{store.folder}/{path}")]


def git_locks(store: Store) -> list[str]:
    folders = {folder for pair in store.notes.git_folders.values() for folder in pair}
    return sorted(path for folder in folders for name in _LOCKS if os.path.lexists(path := f"{folder}/{name}"))


def restore(store: Store, now: Checkpoint, goal: Checkpoint) -> list[str]:
    """`now` is how the folder stands. Returns the files that could not be written. It is safe to do again."""
    changes, modes = between(store.git, now.tree, goal.tree), _modes_of(store, goal, goal.tree)
    unusual = {path: modes[path] for path in sorted({*now.modes, *goal.modes}) if path in modes}
    for path, (kind, bits) in unusual.items():  # a private folder is closed before its files are in it
        if kind == permissions.FOLDER:
            with suppress(OSError), entered(f"{store.folder}/{path}", make_below=store.folder):
                permissions.change(store.folder, path, bits | 0o700)
    skipped = _restore_files(store, changes, modes)
    for path, state in goal.repositories.items():
        if state.head:
            _restore_repository(store, path, now.repositories.get(path, State()), state)
    touched = {folder for entry in changes for folder in folders_above(entry.path)}
    for path in sorted(touched.union(unusual).intersection(modes), reverse=True):
        permissions.change(store.folder, path, modes[path][1])
    return skipped


def restore_ignored(store: Store, now: Checkpoint, goal: Checkpoint) -> list[str]:
    """After `restore`, for the small ignored files. It deletes none, and writes over only what `now` has."""
    if now.ignored == goal.ignored:
        return []
    changes = (entry for entry in between(store.git, now.ignored, goal.ignored) if entry.mode != ABSENT)
    safe = [one for one in changes if one.old_mode != ABSENT or not os.path.lexists(f"{store.folder}/{one.path}")]
    return list(_write_each(store, safe, _modes_of(store, goal, goal.ignored)))


def folders_above(path: str) -> list[str]:
    return [path[:end] for end, letter in enumerate(path) if letter == "/"]


def _modes_of(store: Store, goal: Checkpoint, tree: str) -> Modes:
    listed = (line.partition("\t") for line in store.git.fields("ls-tree", "-r", "-t", "-z", tree))
    kinds = ((path, summary.split()[0]) for summary, _, path in listed if not summary.startswith(LINK))
    return {path: (kind, permissions.for_kind(goal.modes.get(path, store.notes.usual), kind)) for path, kind in kinds}


def _restore_files(store: Store, changes: list[Entry], modes: Modes) -> list[str]:
    """The rules for ignoring go first. A file that they hide may be one of the user's that no checkpoint had then."""
    rules = [entry for entry in changes if os.path.basename(entry.path) == ".gitignore"]
    written = [entry for entry in changes if entry.mode != ABSENT]
    list(_write_each(store, [entry for entry in rules if entry.mode != ABSENT], modes))
    gone = {entry.path for entry in changes if entry.mode == ABSENT}
    skipped = [path for entry in rules if entry.mode == ABSENT for path in _delete(store, entry.path)]
    needed = {entry.path for entry in written}
    needed |= {folder for path in needed for folder in folders_above(path)}
    for path in gone - (store.ignored(gone) - needed):
        skipped += _delete(store, path)
    return sorted({*skipped, *_write_each(store, written, modes)})


def _delete(store: Store, path: str) -> list[str]:
    """Returns the path if it stays."""
    parent, leaf = os.path.split(f"{store.folder}/{path}")
    try:
        with suppress(FileNotFoundError), entered(parent) as folder:
            os.unlink(leaf, dir_fd=folder)
    except OSError:
        return [path]
    remove_emptied(parent, store.folder)
    return []


def _write_each(store: Store, entries: list[Entry], modes: Modes) -> Iterator[str]:
    """Yields the paths that could not be written."""
    contents = blobs.copy_each(store.git, [entry.blob for entry in entries]) if entries else iter(())
    for entry, content in zip(entries, contents, strict=True):
        parent, leaf = os.path.split(f"{store.folder}/{entry.path}")
        try:
            with entered(parent, make_below=store.folder) as folder:
                _write(folder, leaf, None if entry.mode == LINK else modes[entry.path][1], content)
        except OSError as error:
            if error.errno in blobs.NO_ROOM:
                raise
            yield entry.path


def _write(folder: int, name: str, bits: int | None, content: Iterator[bytes]) -> None:
    """Without permissions, it is a link."""
    earlier = None
    with suppress(FileNotFoundError):
        earlier = os.lstat(name, dir_fd=folder)
    with suppress(FileNotFoundError):
        os.unlink(_DRAFT, dir_fd=folder)
    try:
        if bits is None:
            os.symlink(b"".join(content), _DRAFT, dir_fd=folder)
        else:
            with open(os.open(_DRAFT, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as file:
                file.writelines(content)
                os.fchmod(file.fileno(), bits & 0o777)
        if earlier and stat.S_ISDIR(earlier.st_mode):
            os.rmdir(name, dir_fd=folder)
        os.rename(_DRAFT, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(_DRAFT, dir_fd=folder)


def _restore_repository(store: Store, path: str, now: State, goal: State) -> None:
    repository, top = store.git_folder(path), os.path.normpath(f"{store.folder}/{path}")
    own = repository.own.git_folder
    if own.startswith(f"{store.folder}/"):  # the worker may have removed all of it
        with entered(own, make_below=store.folder), entered(top, make_below=store.folder) as folder:
            if path != TOP and not os.path.lexists(f"{top}/.git"):
                with open(os.open(".git", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder), "wb") as file:
                    file.write(os.fsencode(f"gitdir: {os.path.relpath(own, top)}\n"))
    _restore_objects(store, repository, goal)
    repository.write(now, goal)
    if goal.staged and (now.staged, now.unmerged, now.intended) != (goal.staged, goal.unmerged, goal.intended):
        _restore_index(store, repository, now, goal)


def _restore_objects(store: Store, repository: GitFolder, goal: State) -> None:
    """Any part of the history may have been deleted, unless the repository only borrows it."""
    with entered(repository.objects, make_below=repository.common.git_folder):
        theirs = store.git.using(GIT_OBJECT_DIRECTORY=repository.objects)
    shared = objects.present(theirs, store.notes.shared)
    is_whole = (
        os.path.exists(f"{repository.objects}/info/alternates")
        or not theirs.run("rev-list", "--objects", "--quiet", "--stdin", stdin=revisions(shared, ())).returncode
    )
    needed = packing.reached(store.git, goal.tips, shared if is_whole else ())
    with packing.pack_of_missing(store.git, theirs, needed, store.path) as pack:
        if pack is None:
            return
        outgoing = f"{store.path}/outgoing"
        files.remove(outgoing)
        os.mkdir(outgoing)
        try:
            index = objects.receive(store.git.using(GIT_OBJECT_DIRECTORY=outgoing), pack)
            for part in (f"{index.removesuffix('.idx')}.pack", index):
                with open(part, "rb") as content:
                    repository.put(os.path.basename(part), content)
        finally:
            files.remove(outgoing)


def _restore_index(store: Store, repository: GitFolder, now: State, goal: State) -> None:
    """Only the entries that differ, so that the rest keep their file times and their marks of a sparse checkout."""
    git, empty = store.copy_of_index(repository), store.notes.empty_tree
    if not now.staged or git.run("diff-tree", "-r", "--quiet", now.staged, goal.staged).returncode > 1:
        git, now = store.scratch(), State(staged=empty)
    conflicted = {line.partition("\t")[2] for line in (*now.unmerged, *goal.unmerged)}
    lines = [f"0 {'0' * len(empty)}\t{path}" for path in (*conflicted, *now.intended)]
    lines += (f"{entry.mode} {entry.blob}\t{entry.path}" for entry in between(git, now.staged, goal.staged))
    git("update-index", "--add", "--replace", "-z", "--index-info", stdin=listing([*lines, *goal.unmerged]))
    if goal.intended:
        _intend_to_add(git, f"{store.path}/intended", goal.intended)
    git("update-index", "--no-split-index", "--force-write-index")
    try:
        repository.own.write("index", read_text(f"{store.path}/scratch"))
    except FileExistsError:
        raise CrewError(f"git is at work in {store.folder}.", "Rewind again once it has ended.") from None


def _intend_to_add(git: Git, folder: str, paths: tuple[str, ...]) -> None:
    """Only `git add` makes such entries. It is given empty files in a folder of crew's own."""
    files.remove(folder)
    files.make_private_folder(folder)
    for path in paths:
        with suppress(OSError):
            write_text(f"{folder}/{path}", "")
    git = git.using(folder=folder, GIT_WORK_TREE=folder, GIT_LITERAL_PATHSPECS="1")
    git.run("add", "--intent-to-add", "--force", "--pathspec-from-file=-", "--pathspec-file-nul", stdin=listing(paths))
    files.remove(folder)
