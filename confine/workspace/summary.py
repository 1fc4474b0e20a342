"""How a checkout's work stood when it was last read. Listing many workers reads this, and starts no git."""

import os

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
