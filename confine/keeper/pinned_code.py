"""A copy of crew's code in the data folder, from which its background processes run.

An upgrade replaces the installed files under every running keeper, which goes on importing modules, running scripts and
starting other keepers for days. So each runs from a copy of the version that started it. The data folder is closed to
every worker. A copy is in use while a shared lock on it is held, and unused ones go when the next is made.
"""

import hashlib
import importlib.util
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import confine
from confine import files
from confine.locks import try_lock
from confine.model.errors import CrewError
from confine.policy.places import Places

LIBRARIES = (
    "acp", "annotated_types", "dnslib", "h11", "mfusepy", "msgspec", "platformdirs", "psutil", "pydantic",
    "pydantic_core", "tomli_w", "typing_extensions", "typing_inspection", "yaml",
)  # fmt: skip
"""What a keeper may import. cryptography is loaded only by a process of its own, so always in one version."""
_LOCK = "in-use"
"""Made last and removed first, so a copy that has it is whole."""

Listing = list[tuple[str, int, int]]
"""The name, size and time of each file."""


@contextmanager
def held(places: Places) -> Iterator[tuple[str, int]]:
    """The folder of this version's copy, and a descriptor that keeps it there. A child process can inherit that."""
    folder, lock = _hold(places)
    try:
        yield folder, lock
    finally:
        os.close(lock)


def move_in(places: Places) -> None:
    """Make this process load all further code from the copy, for a keeper that was not started from there."""
    if _own_copy(places):
        return
    folder, _ = _hold(places)
    sys.path.insert(0, folder)
    for name, module in list(sys.modules.items()):
        package = f"{folder}/{name.replace('.', '/')}"
        if hasattr(module, "__path__") and os.path.isdir(package):
            module.__path__ = [package]
        elif name.startswith("confine."):  # some find their scripts by this
            module.__file__ = f"{package}.py"


def _own_copy(places: Places) -> str | None:
    folder = os.path.dirname(confine.__path__[0])
    return folder if os.path.dirname(folder) == f"{places.data}/code" else None


def _hold(places: Places) -> tuple[str, int]:
    if own := _own_copy(places):
        return own, _share(own)
    source, libraries = confine.__path__[0], _find_libraries()
    listing = _list(source)
    versions = [(path, os.stat(path).st_ino, os.stat(path).st_mtime_ns) for path in libraries]
    name = hashlib.sha256(files.encode((sys.version, source, listing, versions))).hexdigest()[:16]
    folder = f"{places.data}/code/{name}"
    lock = _share_if_sound(folder, listing)
    if lock is None:
        with _turn_to_copy(places):
            lock = _share_if_sound(folder, listing)
            if lock is None:
                _copy(source, libraries, folder)
                lock = _share_if_sound(folder, listing)
    if lock is None:
        raise CrewError("crew's own files changed while it was starting a worker.", "Try again after the upgrade.")
    return folder, lock


def _share(folder: str) -> int:
    import fcntl  # Windows has none, and must get as far as its refusal

    lock = os.open(f"{folder}/{_LOCK}", os.O_RDWR)
    fcntl.flock(lock, fcntl.LOCK_SH)
    return lock


def _share_if_sound(folder: str, listing: Listing) -> int | None:
    """A copy differs if an upgrade ran while it was made, or if the power failed just afterwards."""
    with suppress(FileNotFoundError):
        lock = _share(folder)
        if os.fstat(lock).st_nlink and _agree(listing, _list(f"{folder}/confine")):
            return lock
        os.close(lock)
    return None


def _agree(source: Listing, copy: Listing) -> bool:
    """The data folder's file system may keep times only to the second."""
    coarse = [[(name, size, time // 10**9) for name, size, time in listing] for listing in (source, copy)]
    return coarse[0] == coarse[1]


@contextmanager
def _turn_to_copy(places: Places) -> Iterator[None]:
    import fcntl

    files.make_private_folder(f"{places.data}/code")
    with open(f"{places.data}/code/lock", "wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _copy(source: str, libraries: list[str], folder: str) -> None:
    _remove_unused(os.path.dirname(folder))
    files.remove(folder)
    try:
        _link_or_copy(source, f"{folder}/confine", is_library=False)
        for path in libraries:
            target = f"{folder}/{os.path.basename(path)}"
            try:
                _link_or_copy(path, target, is_library=True)
            except OSError:  # it is another user's, or on another disk, so it is loaded from where it is installed
                files.remove(target)
        open(f"{folder}/{_LOCK}", "xb").close()
    except BaseException:
        files.remove(folder)  # it may be what filled the disk
        raise


def _link_or_copy(source: str, target: str, *, is_library: bool) -> None:
    """Installers and Python replace a file and never write into it, so a hard link keeps the old one.

    crew's own sources are copied, since in a clone of its repository an editor may write into them.
    """
    if os.path.isdir(source):
        os.makedirs(target, 0o700)
        for name in os.listdir(source):
            _link_or_copy(f"{source}/{name}", f"{target}/{name}", is_library=is_library)
    elif is_library:
        os.link(source, target)
    elif "/__pycache__/" not in source:
        shutil.copy2(source, target)
    else:
        try:
            os.link(source, target)
        except OSError:  # it is another user's, or on another disk
            with suppress(FileNotFoundError):  # Python compiles the source again
                shutil.copy2(source, target)


def _remove_unused(parent: str) -> None:
    for folder in (entry.path for entry in os.scandir(parent) if entry.is_dir()):
        lock = try_lock(f"{folder}/{_LOCK}")
        if lock is not None:
            files.remove(f"{folder}/{_LOCK}")
            os.close(lock)
            files.remove(folder)


def _find_libraries() -> list[str]:
    """The folder of each that is installed, or its one file."""
    origins = (spec.origin for spec in map(importlib.util.find_spec, LIBRARIES) if spec and spec.origin)
    return [origin.removesuffix("/__init__.py") for origin in origins if os.path.isfile(origin)]


def _list(folder: str, prefix: str = "") -> Listing:
    listing: Listing = []
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            if not entry.is_dir():
                status = entry.stat()
                listing.append((f"{prefix}/{entry.name}", status.st_size, status.st_mtime_ns))
            elif entry.name != "__pycache__":
                listing += _list(entry.path, f"{prefix}/{entry.name}")
    return sorted(listing)
