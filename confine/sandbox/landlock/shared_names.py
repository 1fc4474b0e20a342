"""/tmp, /var/tmp and /dev/shm, which all programs share. With no mounts a worker can't have its own.

So it gets what another user of the machine would: it makes new names there, and uses only those. They go when it ends.
"""

import ctypes
import errno
import os
import pwd
import re
from collections.abc import Iterable
from contextlib import suppress

from confine import files
from confine.policy.tools import catalogue
from confine.sandbox.linux.anchor import fail
from confine.sandbox.linux.syscalls import AT_CWD, NO_FOLLOW, call

_MEMORY = "/dev/shm"
_INODE_AND_BIRTH = 0x900


class SharedNames:
    def __init__(self, temp_folders: Iterable[str]) -> None:
        self.folders = frozenset({*temp_folders, _MEMORY})
        self._made: dict[str, bytes | None] = {}
        """Each name, with the identity of its file."""
        user = [str(os.getuid())]
        with suppress(KeyError):
            user.append(re.escape(pwd.getpwuid(os.getuid()).pw_name))
        self._reserved = re.compile(f"{catalogue().trusted_in_temp}|[-_.]({'|'.join(user)})$")

    def owns(self, path: str) -> bool:
        """Whether this is, or lies in, something that the worker made."""
        for folder in self.folders if self._made else ():
            if path.startswith(f"{folder}/"):
                top = f"{folder}/{path[len(folder) + 1 :].partition('/')[0]}"
                return top in self._made and self._made[top] == _identity(top)
        return False

    def may_claim(self, path: str) -> bool:
        folder, name = os.path.split(path)
        if folder not in self.folders or os.path.lexists(path):
            return False
        return folder == _MEMORY or not (self._reserved.search(name) or name in catalogue().sought_upwards)

    def settle(self, path: str) -> None:
        """After the warden has made, replaced or removed a name that the worker may have."""
        if os.path.dirname(path) not in self.folders:
            return
        self._made.pop(path, None)
        if os.path.islink(path):  # the user's tools would follow it, since it is not another user's
            os.unlink(path)
            fail(errno.EPERM)
        if identity := _identity(path):
            self._made[path] = identity

    def clear(self) -> None:
        for path in filter(self.owns, list(self._made)):
            with suppress(OSError):
                files.remove(path)


def _identity(path: str) -> bytes | None:
    """The inode's number and its time of birth, since a number alone is soon used again."""
    status = ctypes.create_string_buffer(256)
    try:
        call("statx", ctypes.c_uint(AT_CWD), os.fsencode(path), NO_FOLLOW, _INODE_AND_BIRTH, status)
    except OSError:
        return None
    return status.raw[32:40] + status.raw[80:96]
