"""Finishes a sandbox from outside, before its self-test: `python -I -S furnish.py`, with a plan on stdin.

It mounts the areas that `layers.py` planned, and can forbid mount namespaces. It starts beside bubblewrap and may
use only the standard library. It answers with the paths that it had to leave read-only.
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
    read_only = [path for area in plan["areas"] for path in Builder(area).build()]
    if plan["areas"]:
        check(_libc.umount2(os.fsencode(plan["stage"]), _DETACH), plan["stage"])
        os.rmdir(plan["stage"])
    if plan["forbid_nesting"]:
        forbid_nesting(users if os.fstat(users).st_ino != os.fstat(owner).st_ino else None, proc)
    sys.stdout.buffer.write(marshal.dumps(read_only))


class Builder:
    def __init__(self, area: "Plan") -> None:
        self._area = area
        self._read_only: list[str] = []
        self._overlays = 0

    def build(self) -> list[str]:
        area = self._area
        os.chdir(area["stage"])  # so every path in an overlay's options is short and plain
        for name in ("skeleton", "merged", "view"):
            os.mkdir(name)
        whole = self._overlay("real", "layers/changed", "merged")
        if area["folders"]:
            self._fill_skeleton(whole)
        elif whole:
            mount("merged", "view", _BIND)
        else:
            self._without_overlay("", "view")
        for path in area["moved"]:
            mount(f"{area['root']}/{path}", f"view/{path}", _MOVE)
        mount("view", area["root"], _MOVE)
        return self._read_only

    def _fill_skeleton(self, whole: bool) -> None:
        area = self._area
        for folder in area["folders"][1:]:
            os.mkdir(f"skeleton/{folder}", 0o700)
        for path, kind, how in area["entries"]:
            if kind == "link":
                os.symlink(how, f"skeleton/{path}")
            else:
                (os.mkdir if kind == "folder" else os.mknod)(f"skeleton/{path}")
        for path in area["moved"]:
            if os.path.dirname(path) in area["folders"]:
                (os.mkdir if os.path.isdir(f"{area['root']}/{path}") else os.mknod)(f"skeleton/{path}")
        if not self._overlay("skeleton", "layers/new", "view"):
            mount("skeleton", "view", _BIND)  # new names then live in memory

        for path, kind, how in area["entries"]:
            try:
                if kind == "link":
                    continue
                if how == "read" or whole:
                    mount(f"{'real' if how == 'read' else 'merged'}/{path}", f"view/{path}", _BIND | _RECURSIVE)
                elif kind == "file" or not self._overlay(f"real/{path}", f"layers/changed/{path}", f"view/{path}"):
                    self._without_overlay(path, f"view/{path}")
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                continue  # gone or changed since the listing, so an empty stand-in stays

    def _overlay(self, lower: str, upper: str, target: str) -> bool:
        """Fails before Linux 5.11, if a mount lies inside `lower`, or if the data folder's disk can't hold a layer."""
        self._overlays += 1
        number = self._overlays
        os.makedirs(upper, 0o700, exist_ok=True)
        os.mkdir(f"layers/work/{number}")
        os.symlink(lower, f"lower-{number}")
        os.symlink(upper, f"upper-{number}")
        # Volatile, or the end of each sandbox would wait for the whole disk to be flushed.
        options = f"lowerdir=lower-{number},upperdir=upper-{number},workdir=layers/work/{number},userxattr,volatile"
        return not _libc.mount(b"overlay", os.fsencode(target), b"overlay", _NO_SUID_NO_DEV, options.encode())

    def _without_overlay(self, path: str, target: str) -> None:
        """Read-only, with empty private folders for the caches."""
        mount(f"real/{path}", target, _BIND | _RECURSIVE)
        if not os.path.isdir(target):
            self._read_only.append(f"{self._area['root']}/{path}")
            return
        caches = [cache for cache in self._area["caches"] if not cache or f"{path}/".startswith(f"{cache}/")]
        if not caches:
            self._read_only.append(f"{self._area['root']}/{path}".rstrip("/"))
        inner = [cache for cache in self._area["caches"] if cache.startswith(f"{path}/")]
        for cache in [path] if caches else inner:
            place = target + cache[len(path) :]
            if os.path.realpath(place) == os.path.abspath(place) and os.path.isdir(place):
                own = "layers/cache-" + cache.replace("-", "--").replace("/", "-")[-200:]
                os.makedirs(own, 0o700, exist_ok=True)
                mount(own, place, _BIND)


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
