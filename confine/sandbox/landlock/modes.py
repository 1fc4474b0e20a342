"""Gives a file that the warden makes the mode that the worker's own call would have given it."""

import os
import stat
from functools import cache
from typing import NamedTuple

from confine.sandbox.linux import procfs


class NewMode(NamedTuple):
    given: int
    """What to pass to the kernel."""
    missing: int = 0
    """The bits that the keeper's umask then takes away, and the worker's would not. A process has only one umask."""

    def mend(self, handle: int) -> None:
        if self.missing:
            os.chmod(f"/proc/self/fd/{handle}", stat.S_IMODE(os.fstat(handle).st_mode) | self.missing)


def new_mode(thread: int, folder: str, mode: int) -> NewMode:
    theirs, ours = procfs.umask_of(thread), _own_umask()
    if theirs == ours or _has_default_acl(folder):  # which overrides any umask
        return NewMode(mode)
    return NewMode(mode & ~theirs, mode & ~theirs & ours)


@cache
def _own_umask() -> int:
    return procfs.umask_of(os.getpid())


def _has_default_acl(folder: str) -> bool:
    try:
        return bool(os.getxattr(folder, "system.posix_acl_default"))
    except OSError:
        return False
