"""The system calls that the warden sees, and those that are refused outright."""

import errno
import os
import socket
from collections.abc import Callable
from typing import NamedTuple

from confine.sandbox.landlock.ruleset import SCOPES_SIGNALS, SCOPES_SOCKETS
from confine.sandbox.linux import seccomp
from confine.sandbox.linux.procfs import AT_CWD
from confine.sandbox.linux.seccomp import ALLOW, NOTIFY, Numbers, Program, fail, if_among, if_any

NO_FOLLOW, REMOVE_FOLDER, FOLLOW, EMPTY_PATH = 0x100, 0x200, 0x400, 0x1000
"""The AT_ flags."""
_CREAT = os.O_CREAT | os.O_WRONLY | os.O_TRUNC
_TIOCSTI, _TIOCLINUX, _TIOCGPTPEER, _FIOSETOWN, _SIOCSPGRP = 0x5412, 0x541C, 0x5441, 0x8901, 0x8902
_SET_FILE_FLAGS = (0x40086602, 0x401C5820, 0x40806685, 0x40087602)  # chattr's two, fs-verity, and the generation
_F_SETOWN, _F_SETOWN_EX = 8, 15
_SET_DUMPABLE, _NEW_LISTENER, _NEW_MOUNTS, _SOCKET_KIND = 4, 8, 0x20000, 0xF


class Call(NamedTuple):
    numbers: Numbers
    duty: str
    """The name of the warden's function for it."""
    spread: Callable[[list[int]], tuple[int, ...]]
    """From its arguments to that function's. An old call is put in the terms of the newest of its kind."""
    program: Program = NOTIFY


def _first(count: int) -> Callable[[list[int]], tuple[int, ...]]:
    return lambda given: tuple(given[:count])


_OF_FILES = [
    Call((257, 56), "open", _first(4), if_any(2, os.O_PATH, ALLOW, NOTIFY)),
    Call((2, None), "open", lambda a: (AT_CWD, *a[:3]), if_any(1, os.O_PATH, ALLOW, NOTIFY)),
    Call((85, None), "open", lambda a: (AT_CWD, a[0], _CREAT, a[1])),
    Call((59, 221), "run", lambda a: (AT_CWD, a[0])),
    Call((258, 34), "make_folder", _first(3)),
    Call((83, None), "make_folder", lambda a: (AT_CWD, *a[:2])),
    Call((259, 33), "make_node", _first(3)),
    Call((133, None), "make_node", lambda a: (AT_CWD, *a[:2])),
    Call((263, 35), "remove", _first(3)),
    Call((87, None), "remove", lambda a: (AT_CWD, a[0], 0)),
    Call((84, None), "remove", lambda a: (AT_CWD, a[0], REMOVE_FOLDER)),
    Call((316, 276), "rename", _first(5)),
    Call((264, 38), "rename", lambda a: (*a[:4], 0)),
    Call((82, None), "rename", lambda a: (AT_CWD, a[0], AT_CWD, a[1], 0)),
    Call((265, 37), "link", _first(5)),
    Call((86, None), "link", lambda a: (AT_CWD, a[0], AT_CWD, a[1], 0)),
    Call((266, 36), "symlink", _first(3)),
    Call((88, None), "symlink", lambda a: (a[0], AT_CWD, a[1])),
    Call((49, 200), "bind", _first(3)),
    Call((42, 203), "connect", _first(3)),
]
# Each of these starts with a folder, a path and AT_ flags. With no path, the folder is the file itself.
_OF_ATTRIBUTES = [
    Call((452, 452), "set_mode", lambda a: (a[0], a[1], a[3], a[2])),
    Call((268, 53), "set_mode", lambda a: (a[0], a[1], 0, a[2])),
    Call((90, None), "set_mode", lambda a: (AT_CWD, a[0], 0, a[1])),
    Call((91, 52), "set_mode", lambda a: (a[0], 0, 0, a[1])),
    Call((260, 54), "set_owner", lambda a: (a[0], a[1], a[4], a[2], a[3])),
    Call((92, None), "set_owner", lambda a: (AT_CWD, a[0], 0, *a[1:3])),
    Call((94, None), "set_owner", lambda a: (AT_CWD, a[0], NO_FOLLOW, *a[1:3])),
    Call((93, 55), "set_owner", lambda a: (a[0], 0, 0, *a[1:3])),
    Call((280, 88), "set_times", lambda a: (a[0], a[1], a[3], a[2], 1)),
    Call((261, None), "set_times", lambda a: (a[0], a[1], 0, a[2], 1000)),
    Call((235, None), "set_times", lambda a: (AT_CWD, a[0], 0, a[1], 1000)),
    Call((132, None), "set_times", lambda a: (AT_CWD, a[0], 0, a[1], 0)),
    Call((76, 45), "set_length", lambda a: (AT_CWD, a[0], 0, a[1])),
    Call((188, 5), "set_attribute", lambda a: (AT_CWD, a[0], 0, *a[1:5])),
    Call((189, 6), "set_attribute", lambda a: (AT_CWD, a[0], NO_FOLLOW, *a[1:5])),
    Call((190, 7), "set_attribute", lambda a: (a[0], 0, 0, *a[1:5])),
    Call((197, 14), "remove_attribute", lambda a: (AT_CWD, a[0], 0, a[1])),
    Call((198, 15), "remove_attribute", lambda a: (AT_CWD, a[0], NO_FOLLOW, a[1])),
    Call((199, 16), "remove_attribute", lambda a: (a[0], 0, 0, a[1])),
]
_UNLESS_ITSELF = if_among(0, [0], ALLOW, NOTIFY)
_OF_PROCESSES = [
    # prlimit, and the four calls that set how a process is scheduled
    *(
        Call(numbers, "affect", _first(1), _UNLESS_ITSELF)
        for numbers in ((302, 261), (203, 122), (144, 119), (142, 118), (314, 274))
    ),
    Call((141, 140), "affect", lambda a: (a[1],), if_among(0, [os.PRIO_PROCESS], NOTIFY, fail(errno.EPERM))),
    Call((251, 30), "affect", lambda a: (a[1],), if_among(0, [1], NOTIFY, fail(errno.EPERM))),  # ioprio_set
    # setsid and setpgid. Once the warden is gone they fail, so that no process can run from the kill of its group.
    *(Call(numbers, "regroup", _first(0)) for numbers in ((112, 157), (109, 154))),
    *(Call(numbers, "nest", _first(0), if_any(0, _NEW_MOUNTS, NOTIFY)) for numbers in ((272, 97), (56, 220))),
]
_NO_OWNER_BY_ADDRESS = if_among(1, [_F_SETOWN_EX], fail(errno.EPERM))
_OF_SIGNALS = [
    # kill, tkill, tgkill, and the two that queue a signal
    *(Call(numbers, "affect", _first(1)) for numbers in ((62, 129), (200, 130), (234, 131), (129, 138), (297, 240))),
    Call((72, 25), "affect", lambda a: (a[2],), if_among(1, [_F_SETOWN], NOTIFY, _NO_OWNER_BY_ADDRESS)),  # fcntl
]
_CONNECTED_KINDS = (socket.SOCK_STREAM, socket.SOCK_SEQPACKET)
_OF_SOCKETS = [Call((41, 198), "socket", lambda a: (a[1],), if_among(0, [socket.AF_UNIX], NOTIFY))]

# What these are given can't be seen, or can be swapped. Programs fall back to an older call.
_UNSEEN: list[Numbers] = [(number, number) for number in (425, 435, 437, 463, 466, 469)]
"""io_uring_setup, clone3, openat2, setxattrat, removexattrat and file_setattr."""
_SHARED_WITH_THE_HOST: list[Numbers] = [
    (29, 194), (30, 196), (31, 195), (64, 190), (65, 193), (66, 191), (220, 192), (68, 186), (69, 189), (70, 188),
    (71, 187), (240, 180), (241, 181), (248, 217), (249, 218), (250, 219),
]  # fmt: skip
"""System V's memory, semaphores and messages, POSIX message queues, and the kernel's keyrings."""


def seen(abi: int) -> list[Call]:
    """seccomp takes over where Landlock is too old."""
    signals = _OF_SIGNALS if abi < SCOPES_SIGNALS else []
    sockets = _OF_SOCKETS if abi < SCOPES_SOCKETS else []
    return [*_OF_FILES, *_OF_ATTRIBUTES, *_OF_PROCESSES, *signals, *sockets]


def seccomp_filter(abi: int) -> tuple[int, bytes]:
    programs = {call.numbers: call.program for call in seen(abi)}
    programs |= dict.fromkeys([*_UNSEEN, *_SHARED_WITH_THE_HOST], fail(errno.ENOSYS))
    forbidden = (_TIOCSTI, _TIOCLINUX, _FIOSETOWN, _SIOCSPGRP, *_SET_FILE_FLAGS)
    # Without TIOCGPTPEER a program opens a new terminal's other end by name, which the warden can do for it.
    programs[16, 29] = if_among(1, forbidden, fail(errno.EPERM), if_among(1, [_TIOCGPTPEER], fail(errno.EINVAL)))
    programs[157, 167] = if_among(0, [_SET_DUMPABLE], fail(0))  # the warden could no longer read its paths
    programs[317, 277] = if_any(1, _NEW_LISTENER, fail(errno.EBUSY))  # or it could be its own warden, once ours is gone
    if abi < SCOPES_SIGNALS:
        programs[424, 424] = fail(errno.ENOSYS)  # pidfd_send_signal
    if abi < SCOPES_SOCKETS:  # socketpair: a datagram socket can send to any path
        programs[53, 199] = if_among(1, _CONNECTED_KINDS, ALLOW, fail(errno.EACCES), mask=_SOCKET_KIND)
    return seccomp.assemble(programs, foreign=fail(errno.ENOSYS))
