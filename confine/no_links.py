"""Opens paths through no symbolic link, even one that a running worker plants meanwhile."""

import ctypes
import errno
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

_NO_SYMLINKS = 4
_POINT = getattr(os, "O_PATH", os.O_RDONLY)
_How = ctypes.c_uint64 * 3
_FOLDER = _How(_POINT | os.O_DIRECTORY | os.O_CLOEXEC, 0, _NO_SYMLINKS)
_ANYTHING = _How(_POINT | os.O_CLOEXEC, 0, _NO_SYMLINKS)
_SIZE = ctypes.c_size_t(24)
_syscall = None
if sys.platform == "linux":
    from confine.syscalls import NUMBERS

    _syscall, _OPENAT2 = ctypes.CDLL(None, use_errno=True).syscall, ctypes.c_long(NUMBERS["openat2"])


def open_folder(path: str) -> int:
    """A descriptor to use as a `dir_fd`. Raises OSError."""
    if _syscall:
        folder: int = _syscall(_OPENAT2, -1, os.fsencode(path), _FOLDER, _SIZE)
        if folder >= 0:
            return folder
        number = ctypes.get_errno()
        if number not in (errno.ENOSYS, errno.EPERM):  # a container's filter may refuse the call itself
            raise OSError(number, os.strerror(number), path)
    return _descend(os.open("/", _POINT), path, make=False)


def has_links(path: bytes) -> bool:
    """Whether there is a link in as much of the path as exists. Only on Linux."""
    assert _syscall is not None
    handle = _syscall(_OPENAT2, -1, path, _ANYTHING, _SIZE)
    if handle < 0:
        return ctypes.get_errno() == errno.ELOOP
    os.close(handle)
    return False


@contextmanager
def entered(path: str, make_below: str | None = None) -> Iterator[int]:
    """A descriptor of a folder. Those that are missing between it and the folder `make_below` are made."""
    if make_below:
        folder = _descend(open_folder(make_below), path.removeprefix(make_below), make=True)
    else:
        folder = open_folder(path)
    try:
        yield folder
    finally:
        os.close(folder)


@contextmanager
def open_plain(path: str) -> Iterator[IO[bytes]]:
    """Open a regular file. Raises OSError for anything else."""
    parent, name = os.path.split(path)
    with entered(parent) as folder:
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    try:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise OSError(f"{path} is not a regular file")
        with open(descriptor, "rb", closefd=False) as file:
            yield file
    finally:
        os.close(descriptor)


def _descend(folder: int, path: str, *, make: bool) -> int:
    """Goes down from a folder, one name at a time. It closes the descriptor that it is given."""
    for name in filter(None, path.split("/")):
        outer = folder
        try:
            if make:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=outer)
            folder = os.open(name, _POINT | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=outer)
        finally:
            os.close(outer)
    return folder
