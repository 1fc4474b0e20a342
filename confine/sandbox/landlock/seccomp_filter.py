"""The seccomp filter on Landlock: the calls that the supervisor sees, and those that are refused outright."""

import errno
import os
import socket

from confine.sandbox.landlock.ruleset import SCOPES_SIGNALS, SCOPES_SOCKETS
from confine.sandbox.landlock.shared_network import can_take_descriptors
from confine.sandbox.linux import seccomp
from confine.sandbox.linux.seccomp import ALLOW, NOTIFY, Program, fail, if_among, if_any
from confine.syscalls import NEW_MOUNTS, OF_FILES, SOCKET_KIND

_TIOCSTI, _TIOCLINUX, _TIOCGPTPEER, _FIOSETOWN, _SIOCSPGRP = 0x5412, 0x541C, 0x5441, 0x8901, 0x8902
_SET_FILE_FLAGS = (0x40086602, 0x401C5820, 0x40806685, 0x40087602)  # chattr's two, fs-verity, and the generation
_F_SETOWN, _F_SETOWN_EX = 8, 15
_SET_DUMPABLE, _NEW_LISTENER, _OF_A_PROCESS = 4, 8, 1

_PROTOCOLS = (0, socket.IPPROTO_TCP, socket.IPPROTO_UDP)

SCHEDULING = ("prlimit64", "sched_setaffinity", "sched_setscheduler", "sched_setparam", "sched_setattr")
SIGNALS = ("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo")
_SYSTEM_V = ("shmget", "shmat", "shmctl", "semget", "semop", "semtimedop", "semctl")
_UNSEEN = ("io_uring_setup", "clone3", "openat2", "setxattrat", "removexattrat", "file_setattr")
"""What these are given can't be seen, or can be swapped. Programs fall back to an older call."""
_SHARED_WITH_THE_HOST = (
    "msgget", "msgsnd", "msgrcv", "msgctl", "mq_open", "mq_unlink", "add_key", "request_key", "keyctl",
)  # fmt: skip


def build(abi: int) -> bytes:
    """seccomp takes over where Landlock is too old."""
    programs: dict[str, Program] = {
        "openat": if_any(2, os.O_PATH, ALLOW, NOTIFY),  # first, since it is the most frequent
        "open": if_any(1, os.O_PATH, ALLOW, NOTIFY),
    }
    programs |= dict.fromkeys((*(OF_FILES.keys() - programs.keys()), "execve", *_SYSTEM_V), NOTIFY)
    programs |= dict.fromkeys((*_UNSEEN, *_SHARED_WITH_THE_HOST), fail(errno.ENOSYS))
    programs |= dict.fromkeys(SCHEDULING, if_among(0, [0], ALLOW, NOTIFY))
    programs["setpriority"] = if_among(0, [os.PRIO_PROCESS], NOTIFY, fail(errno.EPERM))
    programs["ioprio_set"] = if_among(0, [_OF_A_PROCESS], NOTIFY, fail(errno.EPERM))
    # Once the supervisor is gone these fail, so that no process can run from the kill of its group.
    programs |= dict.fromkeys(("setsid", "setpgid"), NOTIFY)
    programs |= dict.fromkeys(("unshare", "clone"), if_any(0, NEW_MOUNTS, NOTIFY))
    forbidden = (_TIOCSTI, _TIOCLINUX, _FIOSETOWN, _SIOCSPGRP, *_SET_FILE_FLAGS)
    # Without TIOCGPTPEER a program opens a new terminal's other end by name, which the supervisor can do for it.
    programs["ioctl"] = if_among(1, forbidden, fail(errno.EPERM), if_among(1, [_TIOCGPTPEER], fail(errno.EINVAL)))
    programs["prctl"] = if_among(0, [_SET_DUMPABLE], fail(0))  # the supervisor could no longer read its paths
    programs["seccomp"] = if_any(1, _NEW_LISTENER, fail(errno.EBUSY))  # or it could be its own supervisor
    if abi < SCOPES_SIGNALS:
        programs |= dict.fromkeys(SIGNALS, NOTIFY)
        programs["fcntl"] = if_among(1, [_F_SETOWN], NOTIFY, if_among(1, [_F_SETOWN_EX], fail(errno.EPERM)))
        programs["pidfd_send_signal"] = fail(errno.ENOSYS)
    programs |= seccomp.of_network()
    # Any other family or protocol could leave by a way that the supervisor does not know.
    of_ip = if_among(2, _PROTOCOLS, ALLOW if can_take_descriptors() else NOTIFY, fail(errno.EPROTONOSUPPORT))
    of_ip = if_among(1, [socket.SOCK_STREAM, socket.SOCK_DGRAM], of_ip, fail(errno.EPERM), mask=SOCKET_KIND)
    others = if_among(0, [socket.AF_NETLINK], ALLOW, fail(errno.EAFNOSUPPORT))
    others = if_among(0, [socket.AF_INET, socket.AF_INET6], of_ip, others)
    programs["socket"] = if_among(0, [socket.AF_UNIX], NOTIFY if abi < SCOPES_SOCKETS else ALLOW, others)
    if abi < SCOPES_SOCKETS:
        connected = (socket.SOCK_STREAM, socket.SOCK_SEQPACKET)  # a datagram socket can send to any path
        programs["socketpair"] = if_among(1, connected, ALLOW, fail(errno.EACCES), mask=SOCKET_KIND)
    return seccomp.assemble(programs, foreign=fail(errno.ENOSYS))
