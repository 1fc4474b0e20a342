"""Copies objects between crew's own repositories and a worker's, and keeps crew's own small."""

import glob
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from confine import files
from confine.policy.git import Git, Stream, revisions
from confine.workspace.git import blobs, objects

_SLACK = 8 * 2**20


def reached(git: Git, wanted: Iterable[str], known: Iterable[str] = ()) -> dict[str, str]:
    """Each object's name, with the line that also gives its path, by which git finds the versions of one file."""
    options = ("--objects", "--missing=allow-any", "--ignore-missing", "--stdin")
    lines = git("rev-list", *options, stdin=revisions(wanted, known)).split("\n")
    return {line.partition(" ")[0]: line for line in lines if line}


@contextmanager
def pack_of_missing(source: Git, receiver: Git, found: dict[str, str], scratch: str) -> Iterator[Stream | None]:
    """A pack of those that the receiver lacks, if there are any."""
    had = set(objects.present(receiver, found)) if found else set()
    lines = "".join(f"{line}\n" for name, line in found.items() if name not in had)
    if not lines:
        yield None
        return
    with tempfile.TemporaryFile(dir=scratch, buffering=0) as pack:
        source("pack-objects", "-q", "--stdout", "--window=0", stdin=lines, stdout=pack)
        pack.seek(0)
        yield pack


def size_of(store: str) -> int:
    """What a folder of objects takes on disk."""
    folders = (entry.path for entry in os.scandir(store) if entry.is_dir())
    return sum(entry.stat().st_blocks * 512 for folder in folders for entry in os.scandir(folder))


def has_outgrown(store: str, settled: int) -> bool:
    """Whether it is worth compacting. Waiting for it to grow by half keeps the work in proportion to what is added."""
    return size_of(store) > settled * 3 // 2 + _SLACK


def compact(git: Git, store: str, kept: dict[str, str]) -> int:
    """Leave only these objects in a folder of crew's own, as deltas of one another. Returns its size then.

    What it borrows is not copied in, and what it has is kept even if it could borrow that too. A large loose object
    stays as it is, since git would load all of it.
    """
    incoming = f"{store}/tmp_objdir-crew"
    files.remove(incoming)
    inner = set(os.listdir(store)) - {"info"}
    loose = {path.replace("/", ""): f"{store}/{path}" for path in glob.glob("??/*", root_dir=store)}
    large = {name for name in loose.keys() & kept.keys() if os.path.getsize(loose[name]) > blobs.LARGE}
    os.mkdir(incoming)
    try:
        os.mkdir(f"{incoming}/own")
        for name in inner:
            os.symlink(f"../../{name}", f"{incoming}/own/{name}")
        own = set(objects.present(git.using(GIT_OBJECT_DIRECTORY=f"{incoming}/own"), kept))
        lines = "".join(f"{line}\n" for name, line in kept.items() if name in own and name not in large)
        name = git("pack-objects", "-q", "--delta-base-offset", f"{incoming}/pack", stdin=lines)
        new = [f"pack-{name}.pack", f"pack-{name}.idx"]
        os.makedirs(f"{store}/pack", exist_ok=True)
        for part in new:
            os.replace(f"{incoming}/{part}", f"{store}/pack/{part}")
    finally:
        files.remove(incoming)
    for part in sorted(set(os.listdir(f"{store}/pack")) - set(new)):  # each index goes before its pack
        files.remove(f"{store}/pack/{part}")
    for name in loose.keys() - large:
        os.unlink(loose[name])
    return size_of(store)
