"""The two ways to keep a real place from a worker: close it, or put a private one in its stead."""

import os

from confine.model.profile import Access, Rule


def closed(path: str, reason: str, *, about: str, locked: bool = False) -> list[Rule]:
    """Close a name and, if it is a link, what it points to."""
    name = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    spellings = dict.fromkeys((name, os.path.realpath(path) if os.path.islink(name) else name))
    # People link a history to /dev/null, to keep none.
    kept = (spelling for spelling in spellings if not spelling.startswith("/dev/") or spelling.startswith("/dev/shm/"))
    return [Rule(spelling, Access.CLOSED, reason, locked=locked, about=about) for spelling in kept]


def private_backing(private: str, kind: str, path: str) -> str:
    """Backing folders are siblings. One inside another could be swapped for a link before the next launch."""
    return f"{private}/{kind}{flattened(path)}"


def flattened(path: str) -> str:
    """A file name that stands for a whole path."""
    return path.replace("-", "--").replace("/", "-")[-200:]
