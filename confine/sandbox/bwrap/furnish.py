"""Finishes a sandbox from outside, before its self-test: `python -I -S furnish.py`, with a plan on stdin.

It mounts the homes that `layers.py` planned, and can forbid mount namespaces. It starts beside bubblewrap and may
use only the standard library. It answers with the homes whose files it had to keep in memory.
"""

import ctypes
import fcntl
import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Plan = dict[str, Any]

_NS_GET_USERNS = 0xB701
_NO_SUID_NO_DEV, _BIND, _MOVE, _RECURSIVE, _DETACH = 6, 4096, 8192, 16384, 2
_NO_NESTING = 3
"""The exit code for a failure to forbid mount namespaces."""
_libc = ctypes.CDLL(None, use_errno=True)


def main() -> None:
    data = sys.stdin.buffer.read()
    if not data:  # the launch was given up
        return
    plan = marshal.loads(data)
    users, mounts = (os.open(f"/proc/{plan['process']}/ns/{kind}", os.O_RDONLY) for kind in ("user", "mnt"))
    proc = os.open("/proc", os.O_PATH)
    owner = fcntl.ioctl(mounts, _NS_GET_USERNS)
    check(_libc.setns(owner, 0) or _libc.setns(mounts, 0), "the sandbox's namespaces")
    in_memory = [home["root"] for home in plan["homes"] if not Builder(home).build()]
    check(_libc.umount2(os.fsencode(plan["stage"]), _DETACH), plan["stage"])
    os.rmdir(plan["stage"])
    if plan["forbid_nesting"]:
        forbid_nesting(users if os.fstat(users).st_ino != os.fstat(owner).st_ino else None, proc)
    sys.stdout.buffer.write(marshal.dumps(in_memory))


class Builder:
    def __init__(self, home: "Plan") -> None:
        self._home = home
        self._overlays = 0

    def build(self) -> bool:
        """Returns whether the worker's own files are kept on disk."""
        home = self._home
        os.chdir(home["stage"])  # so every path in an overlay's options is short and plain
        os.mkdir("view")
        on_disk = self._lay("layers")
        if not on_disk:  # the data folder's disk can't hold a layer, as NFS can't
            for layer in ("changed", "apart", "work"):
                os.makedirs(f"memory/{layer}")
            check(not self._lay("memory"), f"an overlay on {home['root']}")
        for path in home["moved"]:
            mount(f"{home['root']}/{path}", make_point(path, like=f"{home['root']}/{path}"), _MOVE)
        mount("view", home["root"], _MOVE)
        return on_disk

    def _lay(self, layers: str) -> bool:
        if self._overlay(["gate", "real"], layers, "changed", "view"):
            return True
        # A folder with a mount inside can't be a layer. So the given parts are put in one by one.
        if not self._overlay(["gate"], layers, "changed", "view"):
            return False
        for path, name in self._home["parts"]:
            try:
                point = make_point(path, like=f"real/{path}")
                if not self._overlay([f"real/{path}"], layers, f"apart/{name}", point):
                    mount(f"real/{path}", point, _BIND | _RECURSIVE)
            except OSError:
                continue  # gone since the listing, or the worker has put something else there
        return True

    def _overlay(self, lower: list[str], layers: str, upper: str, target: str) -> bool:
        self._overlays += 1
        work = f"{layers}/work/{self._overlays}"
        links = [f"layer-{self._overlays}-{number}" for number in range(len(lower) + 1)]
        for folder in (f"{layers}/{upper}", work):
            os.makedirs(folder, 0o700, exist_ok=True)
        for layer, link in zip((f"{layers}/{upper}", *lower), links, strict=True):
            os.symlink(layer, link)
        # Volatile, or the end of each sandbox would wait for the whole disk to be flushed.
        options = f"lowerdir={':'.join(links[1:])},upperdir={links[0]},workdir={work},userxattr,volatile,xino=off"
        return not _libc.mount(b"overlay", os.fsencode(target), b"overlay", _NO_SUID_NO_DEV, options.encode())


def make_point(path: str, *, like: str) -> str:
    """The gate has a mount point for each rule, unless the worker has removed a folder above it and made its own."""
    point = f"view/{path}".rstrip("/")
    if os.path.realpath(point) != os.path.abspath(point):
        raise OSError(0, "a link is in the way", point)
    if not os.path.lexists(point):
        os.makedirs(os.path.dirname(point), 0o700, exist_ok=True)
        (os.mkdir if os.path.isdir(like) else os.mknod)(point)
    return point


def forbid_nesting(users: int | None, proc: int) -> None:
    """Linux keeps a mount point from being renamed only in the namespaces that have the mount.

    From one of its own, a worker could replace `.git/config`. User namespaces stay, as browsers' sandboxes need them.
    """
    try:
        check(0 if users is None else _libc.setns(users, 0), "the worker's user namespace")
        os.write(os.open("sys/user/max_mnt_namespaces", os.O_WRONLY, dir_fd=proc), b"0")  # of the one just joined
    except OSError:
        sys.exit(_NO_NESTING)


def mount(source: str, target: str, flags: int) -> None:
    check(_libc.mount(os.fsencode(source), os.fsencode(target), None, flags, None), target)


def check(failed: int, what: str) -> None:
    if failed:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), what)


if __name__ == "__main__":
    main()
