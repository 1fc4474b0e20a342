"""Holds the files that a rewind takes away and no checkpoint has: those that were ignored, or too large.

They are moved, through no link, into a folder for the turn that the rewind leaves.
"""

import ctypes
import errno
import os
import shutil
import stat
import struct
from collections.abc import Iterable, Mapping
from contextlib import suppress

from confine import files
from confine.no_links import entered, open_plain
from confine.workspace.checkpoints.git_folder import remove_emptied
from confine.workspace.checkpoints.store import Store, version_of
from confine.workspace.git import blobs

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, _BTIME_OFFSET = -100, 0x100, 0x800, 80
_statx = getattr(ctypes.CDLL(None), "statx", None)


def folder_of(store: Store, number: int) -> str:
    return f"{store.path}/aside/{number}"


def put(store: Store, number: int, paths: Iterable[str]) -> list[str]:
    """Returns those that were moved."""
    moved, target = [], folder_of(store, number)
    for path in sorted(paths):
        files.make_private_folder(target)
        if _move(store.folder, target, path):
            moved.append(path)
    return moved


def bring_back(store: Store, number: int, left_out: Mapping[str, str], last: int) -> list[str]:
    """All that was taken from that turn, and what its checkpoint left out. Returns those that are not back."""
    own, missing = folder_of(store, number), []
    for parent, folders, names in list(os.walk(own)):
        links = [name for name in folders if os.path.islink(f"{parent}/{name}")]
        paths = (os.path.relpath(f"{parent}/{name}", own) for name in (*names, *links))
        missing += [path for path in paths if not _move(own, store.folder, path)]
    holders = [folder for other in range(last + 1) if os.path.isdir(folder := folder_of(store, other))]
    for path, version in left_out.items():
        if version_of(f"{store.folder}/{path}") != version:
            holder = next((folder for folder in holders if version_of(f"{folder}/{path}") == version), None)
            if not (holder and _move(holder, store.folder, path)):
                missing.append(path)
    return sorted(set(missing))


def made_at(path: str) -> float:
    """Where the file system does not say when a file was made, when it was last written."""
    found = ctypes.create_string_buffer(256)
    is_read = _statx and not _statx(_AT_FDCWD, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, found)
    if is_read and struct.unpack_from("I", found)[0] & _STATX_BTIME:
        seconds, nanoseconds = struct.unpack_from("qI", found, _BTIME_OFFSET)
        return float(seconds + nanoseconds / 1e9)
    with suppress(OSError):
        about = os.lstat(path)
        return float(getattr(about, "st_birthtime", about.st_mtime))
    return 0.0


def _move(source: str, target: str, path: str) -> bool:
    """It writes over nothing."""
    old, leaf = os.path.split(f"{source}/{path}")
    new = os.path.dirname(f"{target}/{path}")
    try:
        with entered(old) as here, entered(new, make_below=target) as there:
            if os.path.lexists(f"{new}/{leaf}"):
                return False
            try:
                os.rename(leaf, leaf, src_dir_fd=here, dst_dir_fd=there)
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
                _copy(f"{old}/{leaf}", here, there)
                os.unlink(leaf, dir_fd=here)
    except OSError as error:
        if error.errno in blobs.NO_ROOM:
            raise
        return False
    remove_emptied(old, source)
    return True


def _copy(path: str, here: int, there: int) -> None:
    leaf = os.path.basename(path)
    about = os.lstat(leaf, dir_fd=here)
    if stat.S_ISLNK(about.st_mode):
        os.symlink(os.readlink(leaf, dir_fd=here), leaf, dir_fd=there)
    else:
        made = os.open(leaf, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=there)
        try:
            with open(made, "wb") as copy, open_plain(path) as original:
                shutil.copyfileobj(original, copy)
                os.fchmod(made, about.st_mode & 0o777)
        except OSError:
            os.unlink(leaf, dir_fd=there)
            raise
    os.utime(leaf, ns=(about.st_atime_ns, about.st_mtime_ns), dir_fd=there, follow_symlinks=False)
