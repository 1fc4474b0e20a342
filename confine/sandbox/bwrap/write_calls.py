"""The system calls that change a named file, and the seccomp filter that reports just those, and attempts to nest."""

import os
import struct
from typing import Literal, NamedTuple

Intent = Literal["open", "create", "mkdir", "bind", "remove", "replace", "change"]
NEW_FILE = os.O_CREAT | os.O_EXCL
_RENAME_NOREPLACE = 1


class Name(NamedTuple):
    """Which arguments of a call name a file, and what the call means to do with it."""

    folder: int | None
    path: int
    intent: Intent
    flags: int | None = None

    def open_flags(self, arguments: list[int]) -> int:
        """The call's flags, as `open` would put them."""
        if self.flags is None:
            return os.O_CREAT
        if self.intent == "replace":
            return NEW_FILE if arguments[self.flags] & _RENAME_NOREPLACE else os.O_CREAT
        return arguments[self.flags]


OPENAT = (Name(0, 1, "open", flags=2),)
MKDIRAT = (Name(0, 1, "mkdir"),)
# The number on x86-64, the number on arm64, and the names.
_CALLS: list[tuple[int, int | None, tuple[Name, ...]]] = [
    (257, 56, OPENAT),
    (2, None, (Name(None, 0, "open", flags=1),)),  # open
    (85, None, (Name(None, 0, "open"),)),  # creat
    (258, 34, MKDIRAT),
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
    (452, 452, (Name(0, 1, "change"),)),  # fchmodat2
    (268, 53, (Name(0, 1, "change"),)),  # fchmodat
    (90, None, (Name(None, 0, "change"),)),  # chmod
    (76, 45, (Name(None, 0, "change"),)),  # truncate
]
_NAMESPACE_CALLS = [(272, 97), (56, 220)]  # unshare, clone
_NEW_MOUNTS = 0x20000
_MACHINES = {"x86_64": (0, 0xC000003E, 317), "aarch64": (1, 0xC00000B7, 277)}  # column, audit arch, seccomp(2)
_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000


def names_by_number() -> dict[int, tuple[Name, ...]]:
    column = _MACHINES[os.uname().machine][0]
    return {number: call[2] for call in _CALLS if (number := call[:2][column]) is not None}


def seccomp_filter(*, report_nesting: bool) -> tuple[int, bytes] | None:
    """The number of seccomp(2) and the program for it, or None on a machine with other call numbers."""
    if (machine := _MACHINES.get(os.uname().machine)) is None:
        return None
    column, architecture, seccomp = machine
    allow, notify = (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _NOTIFY)
    program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, architecture), allow, (_LOAD, 0, 0, 0)]

    def if_any(argument: int, bits: int) -> list[tuple[int, int, int, int]]:
        return [(_LOAD, 0, 0, 16 + 8 * argument), (_IF_ANY_BIT, 0, 1, bits), notify, allow]

    bodies = {  # an open for reading goes straight through
        number: [notify] if first.flags is None else if_any(first.flags, _WRITE_FLAGS)
        for number, (first, *_) in names_by_number().items()
    }
    if report_nesting:
        bodies |= {numbers[column]: if_any(0, _NEW_MOUNTS) for numbers in _NAMESPACE_CALLS}
    for number, body in bodies.items():
        program += [(_IF_EQUAL, 0, len(body), number), *body]
    return seccomp, b"".join(struct.pack("HBBI", *instruction) for instruction in (*program, allow))
