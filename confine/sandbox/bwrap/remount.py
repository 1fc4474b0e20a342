"""Makes one path read-only or writable in a running sandbox: `python -I -S remount.py PID PATH read-only|writable`.

`git config` replaces `.git/config` by a rename, and a mount does not survive that.
"""

import ctypes
import fcntl
import os
import sys

_NS_GET_USERNS = 0xB701
_MS_RDONLY, _MS_REMOUNT, _MS_BIND = 1, 32, 4096
_KEPT_FLAGS = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC  # a user namespace may not drop these


def main(process: str, path: str, mode: str) -> int:
    read_only = _MS_RDONLY if mode == "read-only" else 0
    libc = ctypes.CDLL(None)
    mounts = os.open(f"/proc/{process}/ns/mnt", os.O_RDONLY)
    if libc.setns(fcntl.ioctl(mounts, _NS_GET_USERNS), 0) or libc.setns(mounts, 0) or os.path.realpath(path) != path:
        return 1
    if os.statvfs(path).f_flag & os.ST_RDONLY == read_only:
        return 0
    name = os.fsencode(path)
    flags = _MS_BIND | _MS_REMOUNT | read_only | os.statvfs(path).f_flag & _KEPT_FLAGS
    return 1 if libc.mount(name, name, None, _MS_BIND, None) or libc.mount(None, name, None, flags, None) else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
