"""Does for the keeper what takes a process inside a sandbox's namespaces, which a process with threads can't join.

    python -I -S namespaces.py finish                               mount the homes, with a plan on stdin
    python -I -S namespaces.py remount PID PATH read-only|writable
    python -I -S namespaces.py sockets PID FD FAMILY TYPE COUNT     make sockets, and send them over FD

It runs without site packages, so it can use only the standard library.
"""

import _socket
import ctypes
import fcntl
import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypedDict

    class HomePlan(TypedDict):
        """The paths in `moved` and `parts` are relative to `root`."""

        root: str
        stage: str  # holds the overlay's layers: `real`, `gate` and `layers`
        moved: list[str]  # the mounts that bubblewrap has made in the home, which go on top of the overlay
        parts: list[tuple[str, str]]  # each given place and its layer's name, for a home that can't be one layer

    class Plan(TypedDict):
        process: int
        stage: str
        homes: list[HomePlan]
        forbid_nesting: bool


NO_NESTING = 3
"""The exit code for a failure to forbid mount namespaces."""
_NS_GET_USERNS = 0xB701
_READ_ONLY, _NO_SUID_NO_DEV, _REMOUNT, _BIND, _MOVE, _RECURSIVE, _DETACH = 1, 6, 32, 4096, 8192, 16384, 2
_KEPT_FLAGS = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC  # a user namespace may not drop these
_libc = ctypes.CDLL(None, use_errno=True)


def finish() -> None:
    """Completes a sandbox before its self-test. It answers with the homes whose files it had to keep in memory."""
    data = sys.stdin.buffer.read()
    if not data:  # the launch was given up
        return
    plan: Plan = marshal.loads(data)
    users, proc = os.open(f"/proc/{plan['process']}/ns/user", os.O_RDONLY), os.open("/proc", os.O_PATH)
    owner = join(str(plan["process"]), "mnt")
    in_memory = [home["root"] for home in plan["homes"] if not Builder(home).build()]
    check(_libc.umount2(os.fsencode(plan["stage"]), _DETACH), plan["stage"])
    os.rmdir(plan["stage"])
    if plan["forbid_nesting"]:
        forbid_nesting(users if os.fstat(users).st_ino != os.fstat(owner).st_ino else None, proc)
    sys.stdout.buffer.write(marshal.dumps(in_memory))


def remount(process: str, path: str, mode: str) -> None:
    """`git config` replaces `.git/config` by a rename. The mount on it does not survive that, so it is made again."""
    read_only = _READ_ONLY if mode == "read-only" else 0
    join(process, "mnt")
    if os.path.realpath(path) != path:
        raise OSError(0, "a link is in the way", path)
    now = os.statvfs(path).f_flag
    if now & os.ST_RDONLY != read_only:
        mount(path, path, _BIND)
        mount("", path, _BIND | _REMOUNT | read_only | now & _KEPT_FLAGS)


def sockets(process: str, *numbers: str) -> None:
    """A socket stays in the network namespace that it was made in, whoever uses it later."""
    channel, family, kind, count = map(int, numbers)
    join(process, "net")
    rights = b"".join(_socket.socket(family, kind).detach().to_bytes(4, sys.byteorder) for _ in range(count))
    _socket.socket(fileno=channel).sendmsg([b"!"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)])


def join(process: str, kind: str) -> int:
    """Enters one of a process's namespaces, by way of the user namespace that owns it. Returns that owner."""
    namespace = os.open(f"/proc/{process}/ns/{kind}", os.O_RDONLY)
    owner = fcntl.ioctl(namespace, _NS_GET_USERNS)
    check(_libc.setns(owner, 0) or _libc.setns(namespace, 0), "the sandbox's namespaces")
    return owner


class Builder:
    """Mounts the overlay of one home."""

    def __init__(self, home: "HomePlan") -> None:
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
        sys.exit(NO_NESTING)


def mount(source: str, target: str, flags: int) -> None:
    check(_libc.mount(os.fsencode(source), os.fsencode(target), None, flags, None), target)


def check(failed: int, what: str) -> None:
    if failed:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), what)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
