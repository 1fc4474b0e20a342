"""Limits that a process can put on itself and its children, with no privileges."""

import ctypes
import errno
import os
import socket
import struct
from pathlib import Path

from confine.sandbox.landlock.ruleset import kernel_abi, restrict_this_thread
from confine.sandbox.linux import seccomp
from confine.sandbox.linux.seccomp import ALLOW, fail, if_among, if_any
from confine.syscalls import NUMBERS

PUBLIC, PUBLIC_V6, PRIVATE = "198.51.100.7", "2001:db8::7", "10.9.8.7"
"""Addresses that the tests make in their own network namespace."""

_libc, _word = ctypes.CDLL(None, use_errno=True), ctypes.c_long
_NOT_IN_DOCKER = ("unshare", "setns", "mount", "umount2", "pivot_root", "pidfd_getfd", "kcmp", "open_tree", "fsopen")
_ANY_NAMESPACE = 0x7E020000
_DROP_CAPABILITY, _NO_NEW_PRIVILEGES, _SYS_ADMIN, _SYS_PTRACE = 24, 38, 21, 19
_PORT_RULES, _CONNECT = 4, 2


def like_a_container():
    """No namespace and no mount, as under Docker's defaults."""
    programs = dict.fromkeys(_NOT_IN_DOCKER, fail(errno.EPERM))
    _install(programs | {"clone3": fail(errno.ENOSYS), "clone": if_any(0, _ANY_NAMESPACE, fail(errno.EPERM))})
    for capability in (_SYS_ADMIN, _SYS_PTRACE):
        _libc.prctl(_DROP_CAPABILITY, _word(capability), _word(0), _word(0), _word(0))


def without_landlock():
    _install({"landlock_create_ruleset": fail(errno.ENOSYS)})


def only_scripted_servers():
    """In place of a network namespace. With no UDP no name can be looked up, and TCP reaches only the kind of port
    that the scripted servers are given."""
    no_datagrams = if_among(1, [socket.SOCK_DGRAM], fail(errno.EACCES), ALLOW, mask=0xF)
    _install({"socket": if_among(0, [socket.AF_INET, socket.AF_INET6], no_datagrams)})
    if not has_port_rules():
        return
    wishes = struct.pack("QQ", 0, _CONNECT)
    ruleset = _libc.syscall(_word(NUMBERS["landlock_create_ruleset"]), wishes, _word(len(wishes)), _word(0))
    first, last = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
    for port in range(first, last + 1):
        _libc.syscall(
            _word(NUMBERS["landlock_add_rule"]), _word(ruleset), _word(2), struct.pack("QQ", _CONNECT, port), _word(0)
        )
    restrict_this_thread(ruleset)
    os.close(ruleset)


def has_port_rules():
    try:
        return kernel_abi() >= _PORT_RULES
    except OSError:
        return False


def is_cut_off():
    """Whether this process has loopback alone, or is behind `only_scripted_servers`."""
    try:
        socket.socket(type=socket.SOCK_DGRAM).close()
    except PermissionError:
        return True
    return len(Path("/proc/net/route").read_text().splitlines()) <= 1


def _install(programs):
    _libc.prctl(_NO_NEW_PRIVILEGES, _word(1), _word(0), _word(0), _word(0))  # a container's root needs it too
    code = seccomp.assemble(programs, foreign=ALLOW)
    buffer = ctypes.create_string_buffer(code)
    program = (ctypes.c_size_t * 2)(len(code) // 8, ctypes.addressof(buffer))
    assert _libc.syscall(_word(NUMBERS["seccomp"]), _word(1), _word(0), program) == 0, os.strerror(ctypes.get_errno())
