"""Makes seeded file calls in the current folder, and prints each one's result: `file_calls.py SEED COUNT`."""

import ctypes
import errno
import os
import random
import stat
import sys

libc = ctypes.CDLL(None, use_errno=True)
chance = random.Random(int(sys.argv[1]))
NAMES = ["a", "b", "c", "d", "d/a", "d/b", "a/a", "d/d", "d/d/a", "link", "link/a", "d/../a", "d/link"]
ODD = ["", ".", "d/.", "d/..", "a/", "b/", "d/", "link/", "a/.", "link/.", "x" * 256, "y/" * 2100, "d//a", "./c"]
BAD_ADDRESSES = [ctypes.c_void_p(0), ctypes.c_void_p(8)]
ACCESS = [os.O_RDONLY, os.O_WRONLY, os.O_RDWR]
EXTRAS = [os.O_CREAT, os.O_CREAT, os.O_EXCL, os.O_TRUNC, os.O_APPEND, os.O_NOFOLLOW, os.O_DIRECTORY]
IDS = [-1, os.getuid(), -1]
top, only_a_path = os.open(".", os.O_RDONLY), os.open(".", os.O_PATH)


def path():
    roll = chance.random()
    return chance.choice(BAD_ADDRESSES) if roll < 0.02 else chance.choice(ODD if roll < 0.25 else NAMES).encode()


def folder():
    return chance.choice([-100, -100, top, top, only_a_path, 999, 1 << 30])


def mode():
    return chance.choice([0o777, 0o755, 0o766, 0o700, 0o1777])


def flags(*usual):
    return 0x7000000 if chance.random() < 0.03 else chance.choice([0, 0, *usual])


def times():
    return (ctypes.c_long * 4)(5, chance.choice([0, 7, -1, 10**9]), 6, 0)


def open_flags():
    chosen = chance.choice(ACCESS) | chance.choice(EXTRAS) | chance.choice([0, *EXTRAS]) | os.O_NONBLOCK
    return chosen & ~os.O_CREAT if chosen & os.O_DIRECTORY else chosen


CALLS = {
    "openat": lambda: (folder(), path(), open_flags(), mode()),
    "mkdirat": lambda: (folder(), path(), mode()),
    "mkdir": lambda: (path(), mode()),
    "mkfifo": lambda: (path(), mode()),
    "unlinkat": lambda: (folder(), path(), flags(0x200)),
    "rmdir": lambda: (path(),),
    "renameat2": lambda: (folder(), path(), folder(), path(), flags(1, 2)),
    "linkat": lambda: (folder(), path(), folder(), path(), flags(0x400)),
    "symlink": lambda: (chance.choice([b"a", b"d", b"link", b"none", b"d/", b""]), chance.choice([b"link", path()])),
    "chmod": lambda: (path(), mode()),
    "fchmod": lambda: (chance.choice([top, only_a_path, 999]), 0o755),
    "fchownat": lambda: (folder(), path(), chance.choice(IDS), -1, flags(0x100)),
    "truncate": lambda: (path(), ctypes.c_long(chance.choice([0, 9, -1]))),
    "utimensat": lambda: (folder(), chance.choice(NAMES + ODD).encode(), times(), flags(0x100)),
    "setxattr": lambda: (path(), b"user.a", b"1", ctypes.c_size_t(1), chance.choice([0, 1, 2])),
    "umask": lambda: (chance.choice([0, 0o002, 0o022, 0o077]),),
}


def tree(top):
    for name in sorted(os.listdir(top)):
        status = os.lstat(inner := os.path.join(top, name))
        is_folder = stat.S_ISDIR(status.st_mode)
        yield f"{inner} {status.st_mode:o} {0 if is_folder else status.st_size}"
        yield from tree(inner) if is_folder else ()


os.umask(0o022)
for _ in range(int(sys.argv[2])):
    name = chance.choice([*CALLS, "openat", "openat", "mkdir"])
    arguments = CALLS[name]()
    result = getattr(libc, name)(*arguments)
    outcome = errno.errorcode[ctypes.get_errno()] if result < 0 else "ok"
    if name == "openat" and result >= 0:
        os.close(result)
    shown = [word[:20] if isinstance(word, bytes) else word for word in arguments if isinstance(word, bytes | int)]
    print(name, shown, outcome, list(tree(".")))
