"""Reads and puts back the permissions of files and folders, which a git tree can't hold.

A checkpoint lists only those that differ from the folder's usual ones.
"""

import os
import stat
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from confine.no_links import entered

FILE, PROGRAM, FOLDER = "100644", "100755", "040000"
Modes = dict[str, tuple[str, int]]
"""For each file and folder: its mode in git, and its permissions."""


def read(top: str, paths: Iterable[str]) -> Modes:
    """Of those that are there. No file is to be made setuid."""
    found = {}
    for path in paths:
        try:
            mode = os.lstat(f"{top}/{path}").st_mode
        except OSError:
            continue
        if stat.S_ISDIR(mode):
            found[path] = FOLDER, stat.S_IMODE(mode)
        elif stat.S_ISREG(mode):
            found[path] = PROGRAM if mode & 0o100 else FILE, mode & 0o777
    return found


def most_common(found: Modes) -> int:
    """For a file that is no program. It is never wider than a usual umask allows."""
    counts = Counter(bits & 0o666 for _, bits in found.values())
    return max((0o644, 0o664, 0o640, 0o660, 0o600), key=counts.__getitem__)


def for_kind(bits: int, kind: str) -> int:
    """Whoever may read a program or a folder may also run or enter it."""
    if kind == FILE:
        return bits & 0o666 if bits & 0o100 else bits
    return bits if bits & 0o100 else bits | 0o100 | (bits & 0o044) >> 2


def change(top: str, path: str, bits: int) -> None:
    """Through no link. What is missing, or another user's, stays as it is."""
    parent, leaf = os.path.split(f"{top}/{path}")
    with suppress(OSError, NotImplementedError, ValueError), entered(parent) as folder:
        about = os.lstat(leaf, dir_fd=folder)
        is_own = stat.S_ISDIR(about.st_mode) or (stat.S_ISREG(about.st_mode) and about.st_nlink == 1)
        if is_own and stat.S_IMODE(about.st_mode) != bits:
            os.chmod(leaf, bits, dir_fd=folder, follow_symlinks=False)
