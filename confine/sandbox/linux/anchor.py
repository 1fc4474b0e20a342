"""Acts on a name within its open parent folder, so that the file that was judged is the one that is used."""

import ctypes
import os
from collections.abc import Iterable
from contextlib import suppress
from typing import NoReturn

from confine.no_links import open_folder
from confine.syscalls import call


def fail(number: int) -> NoReturn:
    raise OSError(number, os.strerror(number))


class Anchor:
    """A descriptor for a path's parent folder, and the name within it."""

    def __init__(self, path: str) -> None:
        self._parent, _, self._name = path.rpartition("/")

    def __enter__(self) -> tuple[int, str]:
        self._folder = open_folder(self._parent or "/")
        return self._folder, self._name or "."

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


def rename(old: tuple[int, str], new: tuple[int, str], flags: int = 0) -> None:
    call("renameat2", old[0], os.fsencode(old[1]), new[0], os.fsencode(new[1]), ctypes.c_uint(flags))
