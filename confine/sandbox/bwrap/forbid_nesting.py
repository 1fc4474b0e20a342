"""Stops a sandbox from making mount namespaces: `python -I -S forbid_nesting.py PID`.

Linux protects a mount point from being renamed only in the namespaces that have the mount. From one of its own, a
worker could replace `.git/config`. User namespaces stay allowed, since browsers' sandboxes need them.
"""

import ctypes
import os
import sys


def main(process: str) -> None:
    if ctypes.CDLL(None).setns(os.open(f"/proc/{process}/ns/user", os.O_RDONLY), 0):
        sys.exit(1)
    with open("/proc/sys/user/max_mnt_namespaces", "w") as limit:  # that of the user namespace just joined
        limit.write("0")


if __name__ == "__main__":
    main(*sys.argv[1:])
