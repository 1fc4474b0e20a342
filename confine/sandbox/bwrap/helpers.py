"""The keeper's side of `namespaces.py`: starts that script, and turns its failures into refusals."""

import errno
import marshal
import socket
import subprocess
import sys

from confine.model.errors import RUN_DOCTOR, Refused
from confine.policy import programs
from confine.policy.places import Places
from confine.sandbox.bwrap import namespaces

_PATIENCE = 60
_SOCKETS_AT_ONCE = 16


class Finisher:
    """Mounts a new sandbox's homes. It is started early, so that its Python loads while bubblewrap works."""

    def __init__(self, places: Places) -> None:
        pipe, env = subprocess.PIPE, programs.library_path(places)
        self._process = subprocess.Popen(_argv("finish"), stdin=pipe, stdout=pipe, stderr=pipe, env=env, cwd="/")

    def run(self, plan: "namespaces.Plan") -> list[str]:
        """Returns the homes whose own files live in memory."""
        try:
            answer, complaint = self._process.communicate(marshal.dumps(dict(plan)), _PATIENCE)
        except subprocess.TimeoutExpired:
            raise Refused(
                "sandbox_unavailable", "Mounting the home folder hung.", "Look for a dead mount in it."
            ) from None
        if self._process.returncode == namespaces.NO_NESTING:
            reason = "Nested sandboxes can't be ruled out here, and from one a worker could replace git's config."
            fix = "Make /proc/sys writable, or accept that with nested_sandboxes = true in a profile."
            raise Refused("sandbox_unavailable", reason, fix)
        if self._process.returncode:
            last_line = complaint.decode(errors="replace").strip().rpartition("\n")[2]
            raise Refused(
                "self_test_failed", f"The sandbox could not be made ready for its self-test ({last_line}).", RUN_DOCTOR
            )
        in_memory: list[str] = marshal.loads(answer)
        return in_memory

    def close(self) -> None:
        with self._process:
            self._process.kill()


def remount(places: Places, process: int, path: str, *, writable: bool = False) -> bool:
    argv = [*_argv("remount"), str(process), path, "writable" if writable else "read-only"]
    env = programs.library_path(places)
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, env=env, timeout=_PATIENCE)
    return done.returncode == 0


def make_sockets(places: Places, process: int, family: int, kind: int) -> list[socket.socket]:
    """A few, in the network of a sandbox's process. Raises OSError."""
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            numbers = map(str, map(int, (process, theirs.fileno(), family, kind, _SOCKETS_AT_ONCE)))
            argv, env, quiet = [*_argv("sockets"), *numbers], programs.library_path(places), subprocess.DEVNULL
            subprocess.run(argv, stdin=quiet, stderr=quiet, env=env, pass_fds=[theirs.fileno()], cwd="/")
        handles = socket.recv_fds(ours, 1, _SOCKETS_AT_ONCE, socket.MSG_CMSG_CLOEXEC)[1]
    if not handles:
        raise OSError(errno.ENETDOWN, "no socket can be made in the sandbox")
    return [socket.socket(fileno=handle) for handle in handles]


def _argv(job: str) -> list[str]:
    return [sys.executable, "-I", "-S", namespaces.__file__, job]
