"""How a checkout's work stood when it was last read. Listing many workers reads this, and starts no git."""

import os
from functools import lru_cache

from msgspec import Struct

from confine import files
from confine.model.changes import Size, WorkState


class Summary(Struct, frozen=True):
    state: WorkState
    target: str = ""
    git_folders: tuple[str, ...] = ()
    version: str = ""
    size: Size | None = None
    work_id: str = ""
    tree: str = ""
    """What a merge would give, if it would succeed."""
    own_tree: str = ""
    to_mend: str = ""
    only_undoes: bool = False
    unlanded_path: str = ""
    """Its repository's list of unlanded work."""


class Unlanded(Struct, frozen=True):
    """What one worker would land. The lists of these are keyed by each worker's private folder."""

    name: str
    target: str
    tree: str
    commit: str
    conflicts_with: tuple[str, ...]
    """Of those that were in the list before it."""


def read_unlanded(path: str) -> dict[str, Unlanded]:
    return _read_unlanded(path, _version_of(path))


def _version_of(path: str) -> tuple[int, ...]:
    try:
        found = os.stat(path)
    except OSError:
        return ()
    return found.st_ino, found.st_mtime_ns, found.st_size


@lru_cache(16)
def _read_unlanded(path: str, version: tuple[int, ...]) -> dict[str, Unlanded]:
    """A listing reads it once for all the workers of a repository."""
    return files.load(path, dict[str, Unlanded]) or {}


def overlaps(private: str, known: Summary) -> tuple[str, ...]:
    """The other workers whose unlanded work conflicts with this one's."""
    everyone = read_unlanded(known.unlanded_path)
    own = everyone.get(private)
    if own is None or known.state != "ready":
        return ()
    rivals = (
        other for other, entry in everyone.items() if other in own.conflicts_with or private in entry.conflicts_with
    )
    return tuple(sorted(everyone[other].name for other in rivals if os.path.exists(summary_path(other))))


def summary_path(private: str) -> str:
    return f"{private}/work.json"


def read_summary(private: str) -> Summary | None:
    return files.load(summary_path(private), Summary)


def mark_stale(private: str) -> None:
    """The worker has been at the checkout since it was read."""
    files.save(stale_path(private), True)


def is_stale(private: str) -> bool:
    return os.path.exists(stale_path(private))


def stale_path(private: str) -> str:
    return f"{private}/work.stale"


def fetched_path(private: str) -> str:
    return f"{private}/fetched.json"


def refs_version(git_folders: tuple[str, ...]) -> str:
    """Changes whenever a ref does, since git then replaces a file in one of these folders."""
    times = []
    for git_folder in set(git_folders):
        for folder in (git_folder, f"{git_folder}/reftable", *(found for found, _, _ in os.walk(f"{git_folder}/refs"))):
            try:
                times.append(os.stat(folder).st_mtime_ns)
            except OSError:
                continue
    return f"{len(times)}:{sum(times)}"
