"""Prepares a landing without touching the user's files, and refuses one that would overwrite anything of theirs."""

import os
import shutil
import stat

from confine.model.changes import name_some
from confine.model.errors import CrewError
from confine.model.paths import parents
from confine.policy.git import Git
from confine.workspace.git.entries import ABSENT, SUBMODULE, Entry, between, read_entries, stage
from confine.workspace.git.filters import Drivers, filter_failed
from confine.workspace.git.repository import Repository


def prepare(repository: Repository, drivers: Drivers, old: str, new: str, folder: str) -> dict[str, str]:
    """Write the next `index` and the changed `files` in `folder`. Returns how each of the user's files stands."""
    top, index, ready = repository.top, f"{folder}/index", f"{folder}/files"
    git = repository.git.using(GIT_INDEX_FILE=index)
    if os.path.exists(f"{repository.git_folder}/index"):
        shutil.copy2(f"{repository.git_folder}/index", index)
    changed = between(git, old, new)
    before = {entry.path: version(f"{top}/{entry.path}") for entry in changed}
    _check_no_edits(git, drivers, top, old, changed)
    _check_way_is_clear(top, changed)

    repository.fetch_missing(old, new)
    os.mkdir(ready)
    # In an empty work tree, git writes just the files that change, and keeps whatever else the user has staged.
    in_ready = git.using({"sparse.expectFilesOutsideOfPatterns": "true"}, folder=ready, GIT_WORK_TREE=ready)
    in_ready("read-tree", "-m", "-u", old, new)
    written = [entry for entry in changed if entry.is_file and os.path.isfile(f"{ready}/{entry.path}")]
    names = drivers.filtered((entry.path for entry in written), also=in_ready)
    failed = drivers.smudge(written, names, ready)
    if failed:
        raise filter_failed(failed)
    stage(git, [entry for entry in written if entry.path in names])
    return before


def version(path: str) -> str:
    """Changes when a file or link does. Empty if there is none."""
    try:
        status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return ""
    return "" if stat.S_ISDIR(status.st_mode) else f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}"


def _check_no_edits(git: Git, drivers: Drivers, top: str, old: str, changed: list[Entry]) -> None:
    touched = {entry.path: entry for entry in changed}
    staged = read_entries(git, "diff-index", "--cached", old)
    edited = {entry.path for entry in staged if entry.path in touched or entry.status == "U"}
    # git does not look at a file that is marked assume-unchanged or skip-worktree, so it would miss an edit there.
    marked = [line[2:] for line in git.fields("ls-files", "-z", "-v") if not line.startswith("H ")]
    present = [path for path in marked if path in touched and version(f"{top}/{path}") and path not in edited]
    stage(git, [Entry(path, ABSENT, touched[path].old_mode, "", touched[path].old_blob, "M") for path in present])
    git.run("update-index", "-q", "--ignore-submodules", "--unmerged", "--refresh")
    unstaged = [entry for entry in read_entries(git, "diff-files") if entry.path in touched]
    unstaged = [entry for entry in unstaged if entry.old_mode != SUBMODULE]
    names = drivers.filtered(entry.path for entry in unstaged if entry.is_file and entry.mode == entry.old_mode)
    for entry in unstaged:
        if entry.path not in names or drivers.clean(top, entry.path, names[entry.path]) != entry.old_blob:
            edited.add(entry.path)
    if edited:
        reason = f"{top} has uncommitted changes in {name_some(sorted(edited))}, which this would change too."
        raise CrewError(reason, "Commit or stash them, then try again.")


def _check_way_is_clear(top: str, changed: list[Entry]) -> None:
    """Ignored files are in the way too, since one such as `.env` is often the only copy."""
    leaving = {entry.path for entry in changed if entry.old_mode not in (ABSENT, SUBMODULE)}
    harmless = {"", *(version(f"{top}/{path}") for path in leaving)}  # a disk may not tell `a` from `A`
    in_the_way: set[str] = set()
    folders: set[str] = set()
    for entry in changed:
        path = f"{top}/{entry.path}"
        above = [top + parent for parent in parents(f"/{entry.path}")[:-1]]
        folders.update(above)
        if entry.mode == ABSENT:
            continue
        blocking = [place for place in above if version(place)][-1:]
        if not blocking:
            blocking = [path] if version(path) or entry.mode == SUBMODULE else _files_below(path)
        in_the_way.update(place for place in blocking if version(place) not in harmless)
    if in_the_way:
        named = name_some(sorted(os.path.relpath(path, top) for path in in_the_way))
        raise CrewError(f"The work would overwrite the untracked file {named}.", "Move it, then try again.")
    for folder in (top, *sorted(folders)):
        if os.path.isdir(folder) and not os.path.islink(folder) and not os.access(folder, os.W_OK | os.X_OK):
            raise CrewError(f"The work changes files in {folder}, which is read-only.", f"Run: chmod u+w {folder}")


def _files_below(path: str) -> list[str]:
    return [f"{parent}/{name}" for parent, folders, names in os.walk(path) for name in (*folders, *names)]
