"""Runs a command in a cleared environment, cut off from the network: `isolate.py [--as UID] [--container] CMD...`.

Root gets namespaces, with loopback as the only network. It has two more addresses that stand for the internet, and a
private one. The mounts are private, so the user gets a /dev/fuse node of their own and the machine's is left alone.
Where there can be no namespaces, a fence stands in. `--container` then takes
namespaces and mounts away, as Docker does.
"""

import argparse
import ctypes
import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from tests.support import fences

NEW_MOUNTS, NEW_NETWORK = 0x20000, 0x40000000
SET_INTERFACE_FLAGS, UP = 0x8914, 1
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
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


def set_up_namespaces(uid, scratch):
    mount("--make-rprivate", "/")
    with socket.socket() as probe:
        fcntl.ioctl(probe, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
    for address in (fences.PUBLIC, fences.PUBLIC_V6, fences.PRIVATE) if shutil.which("ip", path=SYSTEM_PATH) else ():
        subprocess.run(["ip", "address", "add", address, "dev", "lo"], env={"PATH": SYSTEM_PATH}, check=False)
    mount("-t", "tmpfs", "-o", "mode=755", "none", scratch)
    if not os.path.ismount("/sys/fs/fuse/connections"):  # a test aborts its own gate through this
        mount("-t", "fusectl", "none", "/sys/fs/fuse/connections")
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


def enter(uid, scratch, *, container):
    os.umask(0o022)
    if ctypes.CDLL(None).unshare(NEW_MOUNTS | NEW_NETWORK) == 0:
        set_up_namespaces(uid, scratch)
    else:
        scratch.chmod(0o755)
        fences.only_scripted_servers()
    if container:
        fences.like_a_container()
    (scratch / "home").mkdir()
    if uid != os.getuid():
        os.chown(scratch / "home", uid, uid)
        os.setgroups([])
        os.setgid(uid)
        os.setuid(uid)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--as", dest="uid", type=int, default=os.getuid())
    parser.add_argument("--container", action="store_true")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    given = parser.parse_args()
    path = ":".join(filter(None, [os.environ.get("TOOL_PATH"), SYSTEM_PATH]))
    with tempfile.TemporaryDirectory(prefix="crew-isolate-") as scratch:
        env = {"PATH": path, "HOME": f"{scratch}/home", "LANG": "C.UTF-8", "TERM": os.environ.get("TERM", "dumb")}
        prepare = partial(enter, given.uid, Path(scratch), container=given.container)
        return subprocess.run(given.command, env=env, preexec_fn=prepare).returncode


if __name__ == "__main__":
    sys.exit(main())
