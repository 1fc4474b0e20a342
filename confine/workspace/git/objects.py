"""Moves git's objects, and LFS's, between the user's repository, a checkout and its shadow."""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress

from confine import files
from confine.model.changes import spell_out_name
from confine.model.errors import CrewError
from confine.no_links import open_plain
from confine.policy.git import Git, Stream, revisions
from confine.workspace.git.entries import Entry
from confine.workspace.git.repository import Repository

_PACK_PARTS = (".pack", ".promisor", ".idx")  # git takes a pack for whole once it sees the index
_POINTER = re.compile(r"version https://git-lfs\S+\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\nsize \d+\n?")
_LONGEST_POINTER = 1024


def link_objects(repository: Repository, alternates: str) -> None:
    """Give each object file a second name, which keeps it when the user's `git gc` drops the first."""
    stores = [repository.objects]
    if os.path.exists(f"{repository.objects}/info/alternates"):
        lines = repository.git("count-objects", "-v").split("\n")
        stores += [line.removeprefix("alternate: ") for line in lines if line.startswith("alternate: ")]
    for store in stores:
        for name in _folders(store):
            if len(name) == 2:
                _link_files(f"{store}/{name}", f"{alternates}/objects/{name}")
        for ending in _PACK_PARTS:  # after the loose ones, which a gc may be packing right now
            _link_files(f"{store}/pack", f"{alternates}/objects/pack", ending)


def link_large_files(repository: Repository, alternates: str) -> None:
    """LFS looks for its objects next to each of a repository's alternates, so they are linked there."""
    store = large_file_store(repository)
    for outer in _folders(store):
        for inner in _folders(f"{store}/{outer}"):
            _link_files(f"{store}/{outer}/{inner}", f"{alternates}/lfs/objects/{outer}/{inner}")


def large_file_store(repository: Repository) -> str:
    storage = repository.matching(r"lfs\.storage").get("lfs.storage", "lfs")
    return os.path.join(repository.common, storage, "objects")


def send(source: Git, receiver: Git, wanted: Iterable[str], known: Iterable[str], scratch: str, *checks: str) -> None:
    """Copy history. The receiver hashes each object again, so one that is stored under a forged name can't get in."""
    with tempfile.TemporaryFile(dir=scratch, buffering=0) as pack:
        if write_pack(source, wanted, known, pack):
            receive(receiver, pack, checks)


def also_reading(git: Git, store: str) -> Git:
    """git that can also read another folder of objects."""
    escaped = store.replace("\\", "\\\\").replace('"', '\\"')
    return git.using(GIT_ALTERNATE_OBJECT_DIRECTORIES=f'"{escaped}"')


def present(git: Git, names: Iterable[str]) -> list[str]:
    """Those of these objects that the repository has."""
    found = git("cat-file", "--batch-check=%(objectname)", stdin=revisions(set(names), ())).split("\n")
    return [name for name in found if name and " " not in name]


def write_pack(source: Git, wanted: Iterable[str], known: Iterable[str], pack: Stream) -> int:
    """Into an unbuffered file, which is left at its start. Returns the number of objects."""
    listed = revisions(wanted, present(source, known))
    source("pack-objects", "-q", "--revs", "--stdout", "--missing=allow-any", stdin=listed, stdout=pack)
    pack.seek(8)
    count = int.from_bytes(pack.read(4))
    pack.seek(0)
    return count


def receive(receiver: Git, pack: Stream, checks: tuple[str, ...] = ()) -> str:
    """Returns the path of its index. It is read in a folder apart, since git leaves a pack that has filled the disk."""
    store = receiver("rev-parse", "--path-format=absolute", "--git-path", "objects")
    incoming = f"{store}/tmp_objdir-crew"
    files.remove(incoming)
    try:
        os.makedirs(f"{store}/pack", exist_ok=True)
        os.mkdir(incoming)
        name = receiver("index-pack", "--stdin", *checks, f"{incoming}/new.pack", stdin=pack).split()[-1]
        for ending in (".pack", ".idx"):
            os.chmod(f"{incoming}/new{ending}", os.stat(f"{incoming}/new{ending}").st_mode & 0o444)
            os.replace(f"{incoming}/new{ending}", f"{store}/pack/pack-{name}{ending}")
        return f"{store}/pack/pack-{name}.idx"
    finally:
        files.remove(incoming)


def large_file_of(git: Git, blob: str) -> str | None:
    """The name of the LFS object, if the blob is a pointer to one."""
    size = git.maybe("cat-file", "-s", blob)
    if size is None or int(size) > _LONGEST_POINTER:
        return None
    found = _POINTER.fullmatch(git("cat-file", "blob", blob))
    return found[1] if found else None


def send_large_files(git: Git, entries: list[Entry], sources: list[str], store: str) -> None:
    """Copy the LFS objects that these entries point to, checking each against its name."""
    for entry in entries:
        name = large_file_of(git, entry.blob)
        if name is None:
            continue
        place = f"{name[:2]}/{name[2:4]}/{name}"
        target = f"{store}/{place}"
        if os.path.exists(target) or any(_copy_checked(f"{source}/{place}", target) for source in sources):
            continue
        if entry.status == "A" or any(os.path.lexists(f"{source}/{place}") for source in sources):
            reason = f"The LFS object of {spell_out_name(entry.path)} is missing from the checkout, or damaged."
            raise CrewError(reason, "Have the worker add that file again.")


def _copy_checked(source: str, target: str) -> bool:
    if not os.path.lexists(source):
        return False
    os.makedirs(os.path.dirname(target), exist_ok=True)
    draft = f"{target}.tmp"
    try:
        with open_plain(source) as original, open(draft, "w+b") as copy:
            shutil.copyfileobj(original, copy)
            copy.seek(0)
            intact = hashlib.file_digest(copy, "sha256").hexdigest() == os.path.basename(target)
        if intact:
            os.replace(draft, target)
        return intact
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


def _folders(path: str) -> list[str]:
    if not os.path.isdir(path):
        return []
    return [entry.name for entry in os.scandir(path) if entry.is_dir(follow_symlinks=False)]


def _link_files(source: str, target: str, ending: str = "") -> None:
    os.makedirs(target, exist_ok=True)
    had = set(os.listdir(target))
    with suppress(FileNotFoundError), os.scandir(source) as found:
        for entry in found:
            wanted = entry.name.endswith(ending) and not entry.name.startswith(("tmp_", "."))
            if wanted and entry.name not in had and entry.is_file(follow_symlinks=False):
                _link_or_copy(entry.path, f"{target}/{entry.name}")


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target, follow_symlinks=False)
    except FileNotFoundError:
        return  # packed meanwhile
    except OSError:  # another file system, or another user's file
        shutil.copyfile(source, f"{target}.tmp", follow_symlinks=False)
        os.replace(f"{target}.tmp", target)
