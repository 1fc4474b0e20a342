"""Mounts the gate and serves it. The host's mount lasts only until the sandbox has bound what it needs."""

import ctypes
import os
import socket
import subprocess
import threading
from collections.abc import Callable

from confine import files
from confine.model.errors import Refused
from confine.policy import programs
from confine.policy.host_layout import mount_table
from confine.policy.places import Places, read_link
from confine.sandbox.bwrap import system
from confine.sandbox.bwrap.gate import Gate

_LIBRARIES = ("libfuse3.so.3", "libfuse3.so.4")
_SILENCE = ctypes.CFUNCTYPE(None)(lambda: None)


def make_point(private: str) -> str:
    """It lies in /tmp, since a home with a mount inside can't be an overlay's layer. A link lets `detach` find it."""
    point = f"{os.path.realpath('/tmp')}/crew-gate-{os.urandom(8).hex()}"
    files.make_private_folder(private)
    files.remove(f"{private}/gate")
    os.symlink(point, f"{private}/gate")
    os.mkdir(point, 0o700)
    return point


def mount(places: Places, point: str) -> int:
    """Returns the connection to serve. Requests wait on it until `serve` answers them."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        helper = subprocess.run(
            [system.tool(places, "fusermount3"), "-o", "fsname=crew-gate,subtype=crew", "--", point],
            env={"_FUSE_COMMFD": str(theirs.fileno())},
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
        if helper.returncode:
            raise system.fuse_failed(helper.stderr.decode(errors="replace").strip().partition("\n")[0])
        connection = socket.recv_fds(ours, 1, 1)[1][0]
    os.set_inheritable(connection, False)
    return connection


def detach(places: Places, private: str) -> None:
    """Take the gate out of the host's view. The sandbox's binds keep it alive for as long as they last."""
    link = f"{private}/gate"
    point = read_link(link)
    if not point:
        return
    if any(mounted == point for _, _, mounted in mount_table()):
        command = [system.tool(places, "fusermount3"), "-uz", "--", point]
        subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env={})
    files.remove_empty([point])
    os.unlink(link)


def serve(places: Places, connection: int, make_gate: Callable[[Callable[[], int]], Gate]) -> threading.Thread:
    """Answer requests in a thread that ends with the mount. The gate is given a way to learn which thread asks."""
    os.environ["FUSE_LIBRARY_PATH"] = programs.environment(places).get("FUSE_LIBRARY_PATH") or _library()
    import mfusepy

    gate = make_gate(lambda: int(mfusepy.fuse_get_context()[2]))
    uncached = {"attr_timeout": 0, "entry_timeout": 0, "negative_timeout": 0}  # unless the gate says otherwise
    options = {**uncached, "nothreads": True, "hard_remove": True, "foreground": True}
    arguments = (gate, f"/dev/fd/{connection}")
    thread = threading.Thread(target=mfusepy.FUSE, args=arguments, kwargs=options, name="gate", daemon=True)
    thread.start()
    return thread


def _library() -> str:
    """mfusepy would prefer libfuse 2, and would run ldconfig to look for it."""
    for name in _LIBRARIES:
        try:
            library = ctypes.CDLL(name)
        except OSError:
            continue
        library.fuse_set_log_func(_SILENCE)  # under `crew exec`, stderr is the command's
        return name
    raise Refused("sandbox_unavailable", "The libfuse3 library is not installed.", system.install_fix("fuse3"))
