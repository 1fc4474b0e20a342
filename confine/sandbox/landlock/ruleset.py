"""Turns a layout into a Landlock ruleset."""

import ctypes
import os
import stat
import struct

from confine.sandbox.landlock.layout import Layout
from confine.sandbox.linux.anchor import fail, point_at

OLDEST = 2
"""The first ABI that lets a file be moved between folders."""
SCOPES_SIGNALS, SCOPES_SOCKETS = 6, 9
"""The ABIs from which Landlock keeps signals, and Unix sockets that have a path, inside the sandbox."""

_CREATE, _ADD_RULE, _RESTRICT_SELF = map(ctypes.c_long, (444, 445, 446))
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_FOLDER = 1, 2, 4, 8
_MAKE_DEVICES, _MAKE_SOCKET, _TRUNCATE, _RESOLVE_UNIX = 1 << 6 | 1 << 11, 1 << 9, 1 << 14, 1 << 16
_ALL_OF_ABI_2 = (1 << 14) - 1
_READ = _EXECUTE | _READ_FILE | _READ_FOLDER
_WRITE = (_ALL_OF_ABI_2 | _TRUNCATE) & ~_MAKE_DEVICES & ~_READ
_OF_A_FILE = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_ABSTRACT_SOCKETS_AND_SIGNALS = 3
_NO_NEW_PRIVILEGES = 38
_libc = ctypes.CDLL(None, use_errno=True)


def kernel_abi() -> int:
    """Raises OSError if there is no Landlock."""
    return _checked(_libc.syscall(_CREATE, None, ctypes.c_size_t(0), 1))


def build(layout: Layout, abi: int) -> int:
    """Returns its descriptor. It uses nothing that is newer than `abi`."""
    handled = _ALL_OF_ABI_2 | (_TRUNCATE if abi >= 3 else 0) | (_RESOLVE_UNIX if abi >= SCOPES_SOCKETS else 0)
    wishes = struct.pack("QQQ", handled, 0, _ABSTRACT_SOCKETS_AND_SIGNALS if abi >= SCOPES_SIGNALS else 0)
    ruleset = _checked(_libc.syscall(_CREATE, wishes, ctypes.c_size_t(len(wishes)), 0))
    grants = [(path, _READ) for path in layout.readable()]
    grants += [(path, _WRITE if is_whole else _MAKE_SOCKET) for path, is_whole in layout.writable()]
    grants += [(path, _READ_FILE | _WRITE_FILE | _TRUNCATE) for path in layout.lent]
    try:
        for path, access in grants:
            _grant(ruleset, path, access & handled)
    except BaseException:
        os.close(ruleset)
        raise
    return ruleset


def restrict_this_thread(ruleset: int) -> None:
    _checked(_libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0))))
    _checked(_libc.syscall(_RESTRICT_SELF, ruleset, 0))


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
            _checked(_libc.syscall(_ADD_RULE, ruleset, 1, struct.pack("=Qi", access, target), 0))
    finally:
        os.close(target)


def _checked(result: int) -> int:
    return result if result >= 0 else fail(ctypes.get_errno())
