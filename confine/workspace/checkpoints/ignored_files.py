"""Chooses the ignored files that a checkpoint keeps: small ones, such as `.env`, that may exist nowhere else."""

import os
import stat
from collections.abc import Collection, Iterable
from contextlib import suppress

REBUILDABLE = ("node_modules/", ".venv/", "__pycache__/")
_MOST_FILES, _LARGEST = 500, 2**20
_MOST_IN_A_FOLDER = 50

Stamps = dict[str, str]
"""How each file stands on disk, by its path. It is empty for one that is gone or has grown too large."""


def choose(top: str, known: Collection[str], listed: Iterable[str]) -> Stamps:
    """Nearest the top first. `listed` is what git says is ignored, where a folder ends in a slash."""
    paths = set(known)
    for path in listed:
        paths.update(_few_files_in(top, path) if path.endswith("/") else [path])
    stamps = {path: _stamp_if_small(f"{top}/{path}") for path in paths}
    wanted = (path for path in paths if stamps[path] or path in known)
    first = sorted(wanted, key=lambda path: (not stamps[path], path.count("/"), path))[:_MOST_FILES]
    return {path: stamps[path] for path in first}


def changes(before: Stamps, now: Stamps) -> list[tuple[str, str]]:
    """The stamps that have changed. Those that are now empty come first, since a folder may have replaced a file."""
    changed = {path: now.get(path, "") for path, _ in before.items() ^ now.items()}
    return sorted(changed.items(), key=lambda pair: pair[::-1])


def _few_files_in(top: str, folder: str) -> list[str]:
    """None of a folder that is large, can be made again, or holds a repository."""
    found: list[str] = []
    for visited, (parent, folders, names) in enumerate(os.walk(f"{top}/{folder}")):
        found += (os.path.relpath(f"{parent}/{name}", top) for name in names)
        if visited + len(found) > _MOST_IN_A_FOLDER or ".git" in (*folders, *names):
            return []
    return [path for path in found if not any(f"/{name}" in f"/{path}" for name in REBUILDABLE)]


def _stamp_if_small(path: str) -> str:
    with suppress(OSError):
        about = os.lstat(path)
        if about.st_size <= _LARGEST and (stat.S_ISREG(about.st_mode) or stat.S_ISLNK(about.st_mode)):
            return f"{about.st_ino} {about.st_size} {about.st_ctime_ns}"
    return ""
