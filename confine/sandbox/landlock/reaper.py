"""Confines a command with Landlock and seccomp, stays outside as its parent, and ends all that it started.

It runs as `python -I -S reaper.py FD COMMAND...`, so it can use only the standard library. Orphans come to it, as
they would to a namespace's init. It ends them when the command ends, on SIGTERM, and when the keeper dies.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import _thread
import ctypes
import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypedDict

    class Confinement(TypedDict):
        ruleset: int  # Landlock's, as a descriptor
        seccomp: bytes
        closed: list[str]  # each must refuse to open
        calls: dict[str, int]  # the numbers of system calls, by name


_SET_DEATH_SIGNAL, _SET_SUBREAPER, _NO_NEW_PRIVILEGES = 1, 36, 38
_CAPABILITIES_V3 = 0x20080522
_NEW_LISTENER, _SPEC_ALLOW, _WAIT_KILLABLE_RECV = 8, 4, 32
_AWAITED = {_signal.SIGCHLD, _signal.SIGTERM}
_libc = ctypes.CDLL(None, use_errno=True)
_word = ctypes.c_long


def main() -> None:
    _signal.pthread_sigmask(_signal.SIG_BLOCK, _AWAITED)
    set_option(_SET_SUBREAPER, 1)
    set_option(_SET_DEATH_SIGNAL, _signal.SIGTERM)
    worker = os.fork()
    if worker == 0:
        try:
            confine(_socket.socket(fileno=int(sys.argv[1])))
            os.execv(sys.argv[2], sys.argv[2:])
        except OSError as error:
            print(error.strerror, file=sys.stderr, flush=True)
            os._exit(error.errno or 1)
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))  # or none of the worker's pipes would ever close
    code = wait_for(worker)
    end_all()
    os._exit(code)


def confine(channel: "_socket.socket") -> None:
    with open(channel.fileno(), "rb", closefd=False) as file:
        plan: Confinement = marshal.load(file)
    ruleset, code, calls = plan["ruleset"], plan["seccomp"], plan["calls"]
    _signal.pthread_sigmask(_signal.SIG_UNBLOCK, _AWAITED)
    os.setsid()
    set_option(_SET_DEATH_SIGNAL, _signal.SIGKILL)
    set_option(_NO_NEW_PRIVILEGES, 1)
    check("dropping capabilities", _libc.capset((ctypes.c_uint32 * 2)(_CAPABILITIES_V3, 0), bytes(24)))
    check("Landlock", _libc.syscall(_word(calls["landlock_restrict_self"]), _word(ruleset), _word(0)))
    os.close(ruleset)
    for path in plan["closed"]:  # now, since later the supervisor would refuse it before Landlock could
        try:
            os.open(path, os.O_RDONLY)
        except PermissionError:
            continue
        raise OSError(0, f"Landlock let the closed path {path} open")
    # The filter makes `sendmsg` wait for the supervisor, which waits for this message. So another thread sends it.
    rights: list[tuple[int, int, bytes]] = []
    is_ready, is_sent = _thread.allocate_lock(), _thread.allocate_lock()

    def send() -> None:
        with is_ready:
            try:
                channel.sendmsg([b"%d" % os.getpid()], rights)
            finally:
                is_sent.release()

    is_ready.acquire()
    is_sent.acquire()
    _thread.start_new_thread(send, ())
    buffer = ctypes.create_string_buffer(code)
    program = (ctypes.c_size_t * 2)(len(code) // 8, ctypes.addressof(buffer))
    flags = _NEW_LISTENER | _SPEC_ALLOW | _WAIT_KILLABLE_RECV
    listener = check("seccomp", _libc.syscall(_word(calls["seccomp"]), _word(1), _word(flags), program))
    rights.append((_socket.SOL_SOCKET, _socket.SCM_RIGHTS, listener.to_bytes(4, sys.byteorder)))
    is_ready.release()
    is_sent.acquire()
    os.close(listener)
    channel.close()


def wait_for(worker: int) -> int:
    """Returns its exit code, as a shell would give it."""
    while _signal.sigwait(_AWAITED) == _signal.SIGCHLD:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == worker:
                code = os.waitstatus_to_exitcode(ended[1])
                return 128 - code if code < 0 else code
    return 128 + int(_signal.SIGKILL)


def end_all() -> None:
    """A child's id can't be reused until it is reaped. Killing its group too catches one that keeps forking away."""
    while True:
        try:
            os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return
        found = children()
        for child, group in found:
            for target in (child, -group) if group != os.getpgrp() else (child,):
                try:  # noqa: SIM105, since contextlib is slow to import
                    os.kill(target, _signal.SIGKILL)
                except OSError:
                    pass
        for child, _ in found:
            os.waitpid(child, 0)


def children() -> list[tuple[int, int]]:
    """Each with its process group."""
    found = []
    for name in filter(str.isdecimal, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb") as file:
                _, parent, group, *_ = file.read().rpartition(b")")[2].split()
        except (OSError, ValueError):
            continue
        if int(parent) == os.getpid():
            found.append((int(name), int(group)))
    return found


def set_option(option: int, value: int) -> None:
    check("prctl", _libc.prctl(option, _word(value), _word(0), _word(0), _word(0)))


def check(what: str, result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{what}: {os.strerror(ctypes.get_errno())}")
    return result


if __name__ == "__main__":
    main()
