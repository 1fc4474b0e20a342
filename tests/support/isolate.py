"""Runs a command with loopback as its only network and a cleared environment: `isolate.py [--as UID] CMD...`.

Needs root. The mounts are private, so the user gets a /dev/fuse node of their own and the machine's is left alone.
"""

import ctypes
import fcntl
import os
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

NEW_MOUNTS, NEW_NETWORK = 0x20000, 0x40000000
SET_INTERFACE_FLAGS, UP = 0x8914, 1
PROJECT = Path(__file__).resolve().parents[2]


def mount(*arguments):
    subprocess.run(["mount", *map(str, arguments)], check=True)


def open_the_way(needed, scratch):
    """Python or the checkout may be under root's home. Cover each such folder, and bind back only what is needed."""
    barred = {}
    for number, path in enumerate(sorted(needed)):
        if wall := next((parent for parent in reversed(path.parents) if not parent.stat().st_mode & 0o001), None):
            (held := scratch / f"held-{number}").mkdir()
            mount("--rbind", path, held)
            barred.setdefault(wall, []).append((held, path))
    for wall, paths in barred.items():
        mount("-t", "tmpfs", "-o", "mode=755", "none", wall)
        for held, path in paths:
            path.mkdir(parents=True, exist_ok=True)
            mount("--rbind", held, path)


def enter(uid, scratch):
    if ctypes.CDLL(None).unshare(NEW_MOUNTS | NEW_NETWORK):
        sys.exit("isolate: can't make namespaces. Run this as root.")
    mount("--make-rprivate", "/")
    with socket.socket() as probe:
        fcntl.ioctl(probe, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
    mount("-t", "tmpfs", "-o", "mode=755", "none", scratch)
    if not os.path.ismount("/sys/fs/fuse/connections"):  # a test aborts its own gate through this
        mount("-t", "fusectl", "none", "/sys/fs/fuse/connections")
    os.umask(0o022)
    (scratch / "home").mkdir()
    if uid:
        os.mknod(scratch / "fuse", 0o020000, os.makedev(10, 229))
        os.chmod(scratch / "fuse", 0o666)
        mount("--bind", scratch / "fuse", "/dev/fuse")
        account = f"tester:x:{uid}:{uid}::{scratch}/home:/bin/sh\n"  # fusermount3 looks the user up
        (scratch / "passwd").write_text(Path("/etc/passwd").read_text() + account)
        mount("--bind", scratch / "passwd", "/etc/passwd")
        tools = {Path(folder).resolve().parent for folder in os.environ.get("TOOL_PATH", "").split(":") if folder}
        open_the_way({PROJECT, Path(sys.base_prefix).resolve(), Path(sys.prefix).resolve(), *tools}, scratch)
        os.chdir(PROJECT)
        os.chown(scratch / "home", uid, uid)
        os.setgroups([])
        os.setgid(uid)
        os.setuid(uid)


def main(arguments):
    uid = int(arguments[1]) if arguments[0] == "--as" else 0
    command = arguments[2:] if arguments[0] == "--as" else arguments
    path = ":".join(filter(None, [os.environ.get("TOOL_PATH"), "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"]))
    with tempfile.TemporaryDirectory(prefix="crew-isolate-") as scratch:
        env = {"PATH": path, "HOME": f"{scratch}/home", "LANG": "C.UTF-8", "TERM": os.environ.get("TERM", "dumb")}
        return subprocess.run(command, env=env, preexec_fn=lambda: enter(uid, Path(scratch))).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
