"""The system calls that change a named file, and the seccomp filter that reports just those, and attempts to nest."""

import errno
import os
from collections.abc import Callable
from typing import Literal, NamedTuple

from confine.sandbox.linux import seccomp

Intent = Literal["open", "create", "mkdir", "bind", "connect", "remove", "replace", "change"]
NEW_FILE = os.O_CREAT | os.O_EXCL
WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_RENAME_NOREPLACE, _AT_SYMLINK_NOFOLLOW = 1, 0x100


class Name(NamedTuple):
    """Which arguments of a call name a file, and what the call means to do with it."""

    folder: int | None
    path: int | None
    """None for a call that takes only a descriptor."""
    intent: Intent
    flags: int | None = None
    flags_by_address: bool = False
    follows_links: bool = True

    def open_flags(self, arguments: list[int], read: Callable[[int], int]) -> int:
        """The call's flags, as `open` would put them. `read` gives the number at an address."""
        if self.flags is None:
            return os.O_CREAT | (0 if self.follows_links else os.O_NOFOLLOW)
        given = arguments[self.flags]
        if self.intent == "replace":
            return NEW_FILE if given & _RENAME_NOREPLACE else os.O_CREAT
        if self.intent == "change":
            return os.O_CREAT | (os.O_NOFOLLOW if given & _AT_SYMLINK_NOFOLLOW else 0)
        return read(given) if self.flags_by_address else given


_CHANGE = (Name(None, 0, "change"),)
_CHANGE_LINK = (Name(None, 0, "change", follows_links=False),)
_CHANGE_OPEN = (Name(0, None, "change"),)
# The number on x86-64, the number on arm64, and the names.
_CALLS: list[tuple[int, int | None, tuple[Name, ...]]] = [
    (257, 56, (Name(0, 1, "open", flags=2),)),  # openat
    (437, 437, (Name(0, 1, "open", flags=2, flags_by_address=True),)),  # openat2
    (2, None, (Name(None, 0, "open", flags=1),)),  # open
    (85, None, (Name(None, 0, "open"),)),  # creat
    (258, 34, (Name(0, 1, "mkdir"),)),  # mkdirat
    (83, None, (Name(None, 0, "mkdir"),)),  # mkdir
    (263, 35, (Name(0, 1, "remove"),)),  # unlinkat
    (87, None, (Name(None, 0, "remove"),)),  # unlink
    (84, None, (Name(None, 0, "remove"),)),  # rmdir
    (316, 276, (Name(0, 1, "remove"), Name(2, 3, "replace", flags=4))),  # renameat2
    (264, 38, (Name(0, 1, "remove"), Name(2, 3, "replace"))),  # renameat
    (82, None, (Name(None, 0, "remove"), Name(None, 1, "replace"))),  # rename
    (265, 37, (Name(2, 3, "create"),)),  # linkat
    (86, None, (Name(None, 1, "create"),)),  # link
    (266, 36, (Name(1, 2, "create"),)),  # symlinkat
    (88, None, (Name(None, 1, "create"),)),  # symlink
    (259, 33, (Name(0, 1, "create"),)),  # mknodat
    (133, None, (Name(None, 0, "create"),)),  # mknod
    (49, 200, (Name(None, 1, "bind"),)),  # bind
    (42, 203, (Name(None, 1, "connect"),)),  # connect
    (452, 452, (Name(0, 1, "change", flags=3),)),  # fchmodat2
    (268, 53, (Name(0, 1, "change"),)),  # fchmodat
    (90, None, _CHANGE),  # chmod
    (91, 52, _CHANGE_OPEN),  # fchmod
    (76, 45, _CHANGE),  # truncate
    (260, 54, (Name(0, 1, "change", flags=4),)),  # fchownat
    (92, None, _CHANGE),  # chown
    (94, None, _CHANGE_LINK),  # lchown
    (93, 55, _CHANGE_OPEN),  # fchown
    (280, 88, (Name(0, 1, "change", flags=3),)),  # utimensat
    (261, None, (Name(0, 1, "change"),)),  # futimesat
    (235, None, _CHANGE),  # utimes
    (132, None, _CHANGE),  # utime
    (463, 463, (Name(0, 1, "change", flags=2),)),  # setxattrat
    (188, 5, _CHANGE),  # setxattr
    (189, 6, _CHANGE_LINK),  # lsetxattr
    (190, 7, _CHANGE_OPEN),  # fsetxattr
    (466, 466, (Name(0, 1, "change", flags=2),)),  # removexattrat
    (197, 14, _CHANGE),  # removexattr
    (198, 15, _CHANGE_LINK),  # lremovexattr
    (199, 16, _CHANGE_OPEN),  # fremovexattr
]
_NAMESPACE_CALLS: list[seccomp.Numbers] = [(272, 97), (56, 220)]  # unshare, clone
_CLONE3 = (435, 435)
_NEW_MOUNTS = 0x20000


def names_by_number() -> dict[int | None, tuple[Name, ...]]:
    return {seccomp.number(call[:2]): call[2] for call in _CALLS}


def seccomp_filter(*, report_nesting: bool) -> tuple[int, bytes] | None:
    """The number of seccomp(2) and the program for it, or None on a machine with other call numbers."""
    if not seccomp.knows_this_machine():
        return None
    programs = {call[:2]: _if_it_writes(call[2][0]) for call in _CALLS}
    if report_nesting:
        programs |= dict.fromkeys(_NAMESPACE_CALLS, seccomp.if_any(0, _NEW_MOUNTS, seccomp.NOTIFY))
        programs[_CLONE3] = seccomp.fail(errno.ENOSYS)  # its flags can't be seen, and programs fall back
    return seccomp.assemble(programs, foreign=seccomp.ALLOW)


def _if_it_writes(name: Name) -> seccomp.Program:
    if name.intent == "open" and name.flags and not name.flags_by_address:
        return seccomp.if_any(name.flags, WRITE_FLAGS, seccomp.NOTIFY)
    return seccomp.NOTIFY
