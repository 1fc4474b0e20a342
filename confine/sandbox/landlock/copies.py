"""Copy-on-write without mounts. A copy of a folder starts as links to the real entries, and each becomes the
worker's own when it first writes there.

The worker can change all of it, so nothing here follows a link on the way.
"""

import os
import shutil
import stat
from contextlib import suppress

from confine import files
from confine.model.paths import parents
from confine.model.profile import Access, Profile
from confine.sandbox.linux.anchor import Anchor, exchange

_DRAFT = ".crew-copying"
_DATABASES = (".db", ".sqlite", ".sqlite3")
"""SQLite follows a link by itself, and would find the real file read-only. So these are copied at the start."""
_LARGEST_DATABASE = 2**22


class Copies:
    def __init__(self, root: str, profile: Profile) -> None:
        """The copy of a real path is that path under `root`."""
        self.root = root
        self._profile = profile
        files.make_private_folder(root)

    def of_folder(self, folder: str) -> str:
        """Made even if there is no real one."""
        with suppress(OSError):  # the worker has put something else there, which is its own affair
            self.take(f"{folder}/-", whole=False, make_missing=True)
            for name in os.listdir(folder):
                path = f"{folder}/{name}"
                is_shown = self._profile.decide(path).access is Access.COPY
                if name.endswith(_DATABASES) and is_shown and os.lstat(path).st_size < _LARGEST_DATABASE:
                    self.take(path, whole=True)
        return self.root + folder

    def take(self, path: str, *, whole: bool, make_missing: bool = False) -> str:
        """Make the folders on the way the worker's own and, if `whole`, what the path names. Returns the copy."""
        for place in [*reversed(parents(path)[:-1]), *([path] if whole else [])]:
            with Anchor(self.root + place) as (folder, name):
                if _is_still_real(folder, name, place):
                    self._copy(folder, name, place, make_missing=make_missing)
        return self.root + path

    def has_file(self, path: str) -> bool:
        """Whether the worker has written a file of its own under this real name."""
        copy = self.root + path
        return os.path.isfile(copy) and os.path.realpath(copy) == copy

    def _copy(self, folder: int, name: str, real: str, *, make_missing: bool) -> None:
        """In one step, since the worker's other threads may be looking."""
        with suppress(FileNotFoundError):
            os.unlink(_DRAFT, dir_fd=folder)
        if os.path.isfile(real):
            _copy_file(real, folder)
        elif os.path.isdir(real) or make_missing:
            self._link_entries(real, folder)
        else:
            return
        try:
            exchange(folder, _DRAFT, name)
            os.unlink(_DRAFT, dir_fd=folder)
        except FileNotFoundError:
            os.rename(_DRAFT, name, src_dir_fd=folder, dst_dir_fd=folder)

    def _link_entries(self, real: str, folder: int) -> None:
        os.mkdir(_DRAFT, 0o700, dir_fd=folder)
        if self._profile.decide(real).access is not Access.COPY or not os.path.isdir(real):
            return  # only a step on the way
        draft = os.open(_DRAFT, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
        try:
            for name in os.listdir(real):
                path = f"{real}/{name}"
                rule = self._profile.decide(path)
                os.symlink(rule.stand_in(path) if rule.access is Access.PRIVATE else path, name, dir_fd=draft)
        finally:
            os.close(draft)


def _is_still_real(folder: int, name: str, real: str) -> bool:
    try:
        return os.readlink(name, dir_fd=folder) == real
    except OSError as error:
        return isinstance(error, FileNotFoundError)


def _copy_file(real: str, folder: int) -> None:
    with Anchor(real) as (parent, name):
        source = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
    with open(source, "rb") as reading:
        status = os.fstat(source)
        draft = os.open(_DRAFT, os.O_WRONLY | os.O_CREAT | os.O_EXCL, stat.S_IMODE(status.st_mode), dir_fd=folder)
        with open(draft, "wb") as writing:
            shutil.copyfileobj(reading, writing)
            writing.flush()
            os.utime(draft, ns=(status.st_atime_ns, status.st_mtime_ns))
