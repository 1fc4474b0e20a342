"""Turns a layout into a Landlock ruleset."""

import ctypes
import os
import stat
import struct

from confine.sandbox.landlock.layout import Layout
from confine.sandbox.linux.anchor import point_at
from confine.sandbox.linux.syscalls import call

OLDEST = 2
"""The first ABI that lets a file be moved between folders."""
SCOPES_SIGNALS, SCOPES_SOCKETS = 6, 9
"""The ABIs from which Landlock keeps signals, and Unix sockets that have a path, inside the sandbox."""

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_FOLDER = 1, 2, 4, 8
_MAKE_DEVICES, _MAKE_SOCKET, _TRUNCATE, _RESOLVE_UNIX = 1 << 6 | 1 << 11, 1 << 9, 1 << 14, 1 << 16
_ALL_OF_ABI_2 = (1 << 14) - 1
_READ = _EXECUTE | _READ_FILE | _READ_FOLDER
_WRITE = (_ALL_OF_ABI_2 | _TRUNCATE) & ~_MAKE_DEVICES & ~_READ
_OF_A_FILE = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _RESOLVE_UNIX
_ABSTRACT_SOCKETS_AND_SIGNALS = 3
_CONNECT_TCP, _SEND_UDP = 2, 8
_NO_NEW_PRIVILEGES = 38


def kernel_abi() -> int:
    """Raises OSError if there is no Landlock."""
    return call("landlock_create_ruleset", None, ctypes.c_size_t(0), 1)


def build(layout: Layout, abi: int) -> int:
    """Returns its descriptor. It uses nothing that is newer than `abi`."""
    handled = _ALL_OF_ABI_2 | (_TRUNCATE if abi >= 3 else 0) | (_RESOLVE_UNIX if abi >= SCOPES_SOCKETS else 0)
    of_network = (_CONNECT_TCP if abi >= 4 else 0) | (_SEND_UDP if abi >= 10 else 0)  # the warden does these by hand
    wishes = struct.pack("QQQ", handled, of_network, _ABSTRACT_SOCKETS_AND_SIGNALS if abi >= SCOPES_SIGNALS else 0)
    ruleset = call("landlock_create_ruleset", wishes, ctypes.c_size_t(len(wishes)), 0)
    grants = [(path, _READ) for path in layout.readable()]
    grants += [(path, _WRITE if is_whole else _MAKE_SOCKET) for path, is_whole in layout.writable()]
    grants += [(path, _READ_FILE | _WRITE_FILE | _TRUNCATE) for path in layout.lent]
    grants += [(path, _RESOLVE_UNIX) for path in layout.verdicts.given_sockets()]
    try:
        for path, access in grants:
            _grant(ruleset, path, access & handled)
    except BaseException:
        os.close(ruleset)
        raise
    return ruleset


def restrict_this_thread(ruleset: int) -> None:
    call("prctl", _NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    call("landlock_restrict_self", ruleset, 0)


def _grant(ruleset: int, path: str, access: int) -> None:
    """Whatever is missing, or has just been swapped for a link, gets no grant."""
    try:
        target = point_at(path)
    except OSError:
        return
    try:
        mode = os.fstat(target).st_mode
        access = access if stat.S_ISDIR(mode) else access & _OF_A_FILE
        if access and not stat.S_ISLNK(mode):
            call("landlock_add_rule", ruleset, 1, struct.pack("=Qi", access, target), 0)
    finally:
        os.close(target)
