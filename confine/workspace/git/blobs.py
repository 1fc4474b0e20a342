"""Reads and stores files of any size in a fixed amount of memory, git's own included.

git streams a blob that is over `core.bigFileThreshold`, with two exceptions that this file works round: it loads a
file whose line ends it might convert, and it maps the whole of a loose object.
"""

import errno
import hashlib
import os
import threading
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Literal

from confine import files
from confine.model.errors import CrewError
from confine.no_links import open_plain
from confine.policy.git import Git, revisions

LARGE = 8 * 2**20
FRUGAL = {
    "core.bigFileThreshold": str(LARGE), "core.packedGitWindowSize": "8m", "core.packedGitLimit": "32m",
    "core.deltaBaseCacheLimit": "32m", "pack.windowMemory": "16m", "pack.threads": "2",
}  # fmt: skip
NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_CHUNK = 2**20
_SNIFFED = 8000
"""git calls a file binary if it has a NUL within this many bytes."""


def hash_of(name: str) -> Literal["sha1", "sha256"]:
    """The hash that a repository uses, from the name of any of its objects."""
    return "sha256" if len(name) == 64 else "sha1"


def sizes(git: Git, names: Iterable[str]) -> dict[str, int]:
    """Of those that the repository has."""
    asked = revisions(set(names), ())
    lines = git("cat-file", "--batch-check=%(objectname) %(objectsize)", stdin=asked).split("\n") if asked else []
    return {name: int(size) for name, _, size in (line.partition(" ") for line in lines) if size.isdecimal()}


def openings(git: Git, sized: dict[str, int], most: int) -> Iterator[tuple[str, int, bytes]]:
    """Each blob's name, size and first bytes."""
    small = {name: size for name, size in sized.items() if size <= LARGE}
    if small:
        with _output_of(git, "cat-file", "--batch", stdin=revisions(small, ())) as pipe:
            for name, size in small.items():
                pipe.readline()
                yield name, size, _read_exactly(pipe, size + 1)[: min(size, most)]
    for name in sized.keys() - small.keys():
        with _output_of(git, "cat-file", "blob", name) as pipe:
            yield name, sized[name], _read_exactly(pipe, most)


def copy_each(git: Git, names: list[str]) -> Iterator[Iterator[bytes]]:
    """The contents of each blob in turn, in pieces. What is left unread of one is skipped."""

    def pieces(pipe: IO[bytes], size: int) -> Iterator[bytes]:
        for offset in range(0, size, _CHUNK):
            yield _read_exactly(pipe, min(size - offset, _CHUNK))

    with _output_of(git, "cat-file", "--batch", stdin=revisions(names, ())) as pipe:
        for name in names:
            size = pipe.readline().rpartition(b" ")[2].strip()
            if not size.isdigit():
                raise CrewError(f"git could not read the file {name}.", "Check the disk, and try again.")
            content = pieces(pipe, int(size))
            yield content
            for _ in content:
                pass
            pipe.read(1)


def _read_exactly(pipe: IO[bytes], count: int) -> bytes:
    data = pipe.read(count)
    if len(data) < count:
        raise CrewError("git could not read a file of the work.", "Check the free space on the disk, and try again.")
    return data


@contextmanager
def _output_of(git: Git, *arguments: str, stdin: str = "") -> Iterator[IO[bytes]]:
    """Closing the pipe early ends git."""
    ours, theirs = os.pipe()

    def write() -> None:
        with open(theirs, "wb") as pipe, suppress(CrewError):  # the reader then finds too little
            git.run(*arguments, stdin=stdin, stdout=pipe)

    thread = threading.Thread(target=write, daemon=True)
    thread.start()
    try:
        with open(ours, "rb") as pipe:
            yield pipe
    finally:
        thread.join()


def name_of(file: IO[bytes], like: str) -> str:
    """The name that git would give a file as it is, under the same hash as the name `like`."""
    digest = _hash(like, b"blob %d\0" % os.fstat(file.fileno()).st_size)
    while chunk := file.read(_CHUNK):
        digest.update(chunk)
    return digest.hexdigest()


def store(objects: str, content: bytes, like: str) -> str:
    """Write a small blob into a folder of objects that is crew's own, which saves a process for each."""
    data = b"blob %d\0%b" % (len(content), content)
    name = _hash(like, data).hexdigest()
    if not os.path.exists(path := f"{objects}/{name[:2]}/{name[2:]}"):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        files.write_anew(f"{objects}/tmp_obj_crew", zlib.compress(data))
        os.replace(f"{objects}/tmp_obj_crew", path)
    return name


def store_file(objects: str, file: IO[bytes], like: str) -> str:
    """As `store`, for a file of any size. Of one that is being written it takes what is there at first."""
    left, draft = os.fstat(file.fileno()).st_size, f"{objects}/tmp_obj_crew"
    if left <= _CHUNK:
        return store(objects, file.read(left), like)
    start = b"blob %d\0" % left
    sample = os.pread(file.fileno(), 2**16, left // 2)
    digest, stream = _hash(like, start), zlib.compressobj(int(len(zlib.compress(sample, 1)) < 0.9 * len(sample)))
    try:
        with open(draft, "wb") as copy:
            copy.write(stream.compress(start))
            while left:
                chunk = file.read(min(left, _CHUNK))
                if not chunk:
                    raise OSError("The file has shrunk")
                digest.update(chunk)
                copy.write(stream.compress(chunk))
                left -= len(chunk)
            copy.write(stream.flush())
        name = digest.hexdigest()
        os.makedirs(f"{objects}/{name[:2]}", exist_ok=True)
        os.replace(draft, f"{objects}/{name[:2]}/{name[2:]}")
    finally:
        files.remove(draft)
    return name


def store_large_binary(git: Git, path: str, like: str) -> str | None:
    """Returns its name, or None for any other file. One that is stored already is not compressed again."""
    if os.lstat(path).st_size <= LARGE:
        return None
    with open_plain(path) as file:
        if b"\0" not in file.read(_SNIFFED):
            return None
        file.seek(0)
        name = name_of(file, like)
        if sizes(git, [name]):
            return name
    return git.using({"pack.compression": "1"})("hash-object", "-w", "--no-filters", "--", path)


def copy_loose(theirs: str, objects: str, name: str) -> None:
    """Copy a worker's loose object, if it really has that name. Any other is left for git to pack, or to refuse."""
    source = f"{theirs}/{name[:2]}/{name[2:]}"
    if not os.path.isfile(source):
        return
    draft, digest, stream = f"{objects}/tmp_obj_crew", _hash(name, b""), zlib.decompressobj()
    try:
        with suppress(zlib.error), open_plain(source) as original, open(draft, "wb") as copy:
            while data := original.read(_CHUNK):
                copy.write(data)
                while data and not stream.eof:
                    digest.update(stream.decompress(data, _CHUNK))
                    data = stream.unconsumed_tail
            digest.update(stream.flush())
        if stream.eof and not stream.unused_data and digest.hexdigest() == name:
            os.makedirs(f"{objects}/{name[:2]}", exist_ok=True)
            os.replace(draft, f"{objects}/{name[:2]}/{name[2:]}")
    finally:
        files.remove(draft)


def _hash(like: str, data: bytes) -> "hashlib._Hash":
    return hashlib.new(hash_of(like), data, usedforsecurity=False)
