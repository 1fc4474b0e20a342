"""Opens a path with no link on the way, so that the file that was judged is the one that is used."""

import ctypes
import errno
import os
from collections.abc import Iterable
from contextlib import suppress
from typing import NoReturn

from confine.sandbox.linux.syscalls import NUMBERS, call

_OPENAT2, _NO_SYMLINKS = ctypes.c_long(NUMBERS["openat2"]), 4
_How = ctypes.c_uint64 * 3
_FOLDER = _How(os.O_PATH | os.O_DIRECTORY | os.O_CLOEXEC, 0, _NO_SYMLINKS)
_ANYTHING = _How(os.O_PATH | os.O_CLOEXEC, 0, _NO_SYMLINKS)
_SIZE = ctypes.c_size_t(24)
_syscall = ctypes.CDLL(None, use_errno=True).syscall


def fail(number: int) -> NoReturn:
    raise OSError(number, os.strerror(number))


class Anchor:
    """A descriptor for a path's parent folder, and the name within it."""

    def __init__(self, path: str) -> None:
        self._parent, _, self._name = path.rpartition("/")

    def __enter__(self) -> tuple[int, str]:
        self._folder: int = _syscall(_OPENAT2, -1, os.fsencode(self._parent or "/"), _FOLDER, _SIZE)
        return (self._folder, self._name or ".") if self._folder >= 0 else fail(ctypes.get_errno())

    def __exit__(self, *_: object) -> None:
        os.close(self._folder)


def point_at(path: str) -> int:
    """An O_PATH descriptor for the entry itself, even if that is a link."""
    with Anchor(path) as (folder, name):
        return os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)


def make_folders(paths: Iterable[str]) -> None:
    for path in paths:
        with suppress(FileExistsError), Anchor(path) as (folder, name):
            os.mkdir(name, 0o700, dir_fd=folder)


def has_links(path: bytes) -> bool:
    """Whether there is a link in as much of the path as exists."""
    handle = _syscall(_OPENAT2, -1, path, _ANYTHING, _SIZE)
    if handle < 0:
        return ctypes.get_errno() == errno.ELOOP
    os.close(handle)
    return False


def rename(old: tuple[int, str], new: tuple[int, str], flags: int = 0) -> None:
    call("renameat2", old[0], os.fsencode(old[1]), new[0], os.fsencode(new[1]), ctypes.c_uint(flags))
