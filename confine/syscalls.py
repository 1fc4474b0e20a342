"""The one table of system calls: their numbers, and for those that name a file, what each argument means."""

import ctypes
import os
from typing import Literal, NamedTuple

# The number on x86-64, and on arm64. A call from 424 on has the same number everywhere.
_NUMBERS: dict[str, tuple[int, int | None]] = {
    "open": (2, None), "creat": (85, None), "openat": (257, 56), "openat2": (437, 437), "execve": (59, 221),
    "mkdir": (83, None), "mkdirat": (258, 34), "mknod": (133, None), "mknodat": (259, 33),
    "unlink": (87, None), "rmdir": (84, None), "unlinkat": (263, 35),
    "rename": (82, None), "renameat": (264, 38), "renameat2": (316, 276),
    "link": (86, None), "linkat": (265, 37), "symlink": (88, None), "symlinkat": (266, 36),
    "chmod": (90, None), "fchmod": (91, 52), "fchmodat": (268, 53), "fchmodat2": (452, 452),
    "chown": (92, None), "fchown": (93, 55), "lchown": (94, None), "fchownat": (260, 54), "truncate": (76, 45),
    "utime": (132, None), "utimes": (235, None), "futimesat": (261, None), "utimensat": (280, 88),
    "setxattr": (188, 5), "lsetxattr": (189, 6), "fsetxattr": (190, 7), "setxattrat": (463, 463),
    "removexattr": (197, 14), "lremovexattr": (198, 15), "fremovexattr": (199, 16), "removexattrat": (466, 466),
    "file_setattr": (469, 469), "statx": (332, 291), "ioctl": (16, 29), "fcntl": (72, 25), "io_uring_setup": (425, 425),
    "socket": (41, 198), "socketpair": (53, 199), "bind": (49, 200), "connect": (42, 203),
    "listen": (50, 201), "sendto": (44, 206), "sendmsg": (46, 211), "sendmmsg": (307, 269),
    "clone": (56, 220), "clone3": (435, 435), "unshare": (272, 97), "setsid": (112, 157), "setpgid": (109, 154),
    "setns": (308, 268), "mount": (165, 40), "umount2": (166, 39), "pivot_root": (155, 41),
    "open_tree": (428, 428), "fsopen": (430, 430), "kcmp": (312, 272),
    "kill": (62, 129), "tkill": (200, 130), "tgkill": (234, 131),
    "rt_sigqueueinfo": (129, 138), "rt_tgsigqueueinfo": (297, 240),
    "pidfd_send_signal": (424, 424), "pidfd_open": (434, 434), "pidfd_getfd": (438, 438),
    "prlimit64": (302, 261), "setpriority": (141, 140), "ioprio_set": (251, 30), "sched_setaffinity": (203, 122),
    "sched_setscheduler": (144, 119), "sched_setparam": (142, 118), "sched_setattr": (314, 274),
    "prctl": (157, 167), "seccomp": (317, 277),
    "shmget": (29, 194), "shmat": (30, 196), "shmctl": (31, 195),
    "semget": (64, 190), "semop": (65, 193), "semctl": (66, 191), "semtimedop": (220, 192),
    "msgget": (68, 186), "msgsnd": (69, 189), "msgrcv": (70, 188), "msgctl": (71, 187),
    "mq_open": (240, 180), "mq_unlink": (241, 181), "add_key": (248, 217), "request_key": (249, 218),
    "keyctl": (250, 219),
    "landlock_create_ruleset": (444, 444), "landlock_add_rule": (445, 445), "landlock_restrict_self": (446, 446),
}  # fmt: skip
_COLUMN = 0 if os.uname().machine == "x86_64" else 1
NUMBERS = {name: number for name, numbers in _NUMBERS.items() if (number := numbers[_COLUMN]) is not None}
"""Those that this machine has."""
NAMES = {number: name for name, number in NUMBERS.items()}

AT_CWD = -100 & 0xFFFFFFFF
NO_FOLLOW, REMOVE_FOLDER, FOLLOW, EMPTY_PATH = 0x100, 0x200, 0x400, 0x1000
"""The AT_ flags."""
NO_REPLACE = 1
NEW_MOUNTS = 0x20000
SOCKET_KIND = 0xF
"""The bits of a socket's type that are not flags."""
NEW_FILE = os.O_CREAT | os.O_EXCL
WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_libc = ctypes.CDLL(None, use_errno=True)

Intent = Literal["open", "create", "mkdir", "bind", "connect", "remove", "replace", "change"]


class FileArgument(NamedTuple):
    """Which arguments of a call name a file, and what the call means to do with it."""

    folder: int | None
    path: int | None
    """None for a call that takes only a descriptor."""
    intent: Intent
    flags: int | None = None
    implied: int = 0
    """The flags of a call that has no argument for them."""

    def folder_in(self, arguments: list[int]) -> int:
        return AT_CWD if self.folder is None else arguments[self.folder]

    def flags_in(self, arguments: list[int]) -> int:
        return self.implied if self.flags is None else arguments[self.flags] & 0xFFFFFFFF


_CHANGE = (FileArgument(None, 0, "change"),)
_CHANGE_LINK = (FileArgument(None, 0, "change", implied=NO_FOLLOW),)
_CHANGE_OPEN = (FileArgument(0, None, "change"),)
OF_FILES: dict[str, tuple[FileArgument, ...]] = {
    "openat": (FileArgument(0, 1, "open", flags=2),),
    "openat2": (FileArgument(0, 1, "open", flags=2),),  # that argument is the address of its flags
    "open": (FileArgument(None, 0, "open", flags=1),),
    "creat": (FileArgument(None, 0, "open", implied=os.O_CREAT | os.O_WRONLY | os.O_TRUNC),),
    "mkdirat": (FileArgument(0, 1, "mkdir"),),
    "mkdir": (FileArgument(None, 0, "mkdir"),),
    "mknodat": (FileArgument(0, 1, "create"),),
    "mknod": (FileArgument(None, 0, "create"),),
    "unlinkat": (FileArgument(0, 1, "remove", flags=2),),
    "unlink": (FileArgument(None, 0, "remove"),),
    "rmdir": (FileArgument(None, 0, "remove", implied=REMOVE_FOLDER),),
    "renameat2": (FileArgument(0, 1, "remove"), FileArgument(2, 3, "replace", flags=4)),
    "renameat": (FileArgument(0, 1, "remove"), FileArgument(2, 3, "replace")),
    "rename": (FileArgument(None, 0, "remove"), FileArgument(None, 1, "replace")),
    "linkat": (FileArgument(2, 3, "create", flags=4),),
    "link": (FileArgument(None, 1, "create"),),
    "symlinkat": (FileArgument(1, 2, "create"),),
    "symlink": (FileArgument(None, 1, "create"),),
    "bind": (FileArgument(None, 1, "bind"),),
    "connect": (FileArgument(None, 1, "connect"),),
    "fchmodat2": (FileArgument(0, 1, "change", flags=3),),
    "fchmodat": (FileArgument(0, 1, "change"),),
    "chmod": _CHANGE,
    "fchmod": _CHANGE_OPEN,
    "truncate": _CHANGE,
    "fchownat": (FileArgument(0, 1, "change", flags=4),),
    "chown": _CHANGE,
    "lchown": _CHANGE_LINK,
    "fchown": _CHANGE_OPEN,
    "utimensat": (FileArgument(0, 1, "change", flags=3),),
    "futimesat": (FileArgument(0, 1, "change"),),
    "utimes": _CHANGE,
    "utime": _CHANGE,
    "setxattrat": (FileArgument(0, 1, "change", flags=2),),
    "setxattr": _CHANGE,
    "lsetxattr": _CHANGE_LINK,
    "fsetxattr": _CHANGE_OPEN,
    "removexattrat": (FileArgument(0, 1, "change", flags=2),),
    "removexattr": _CHANGE,
    "lremovexattr": _CHANGE_LINK,
    "fremovexattr": _CHANGE_OPEN,
}
"""The calls that can change a named file. What a call is to do follows the last argument that names the file."""


def call(name: str, *arguments: object) -> int:
    """For the calls that Python has no function for. Raises OSError."""
    result: int = _libc.syscall(ctypes.c_long(NUMBERS[name]), *arguments)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
