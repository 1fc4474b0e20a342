"""The first program in every sandbox. It tests the confinement from inside, then becomes the worker.

It runs as `python -I -S entry.py FD`, so it can use only the standard library, and every import delays the start.
The command and environment arrive over FD, which keeps them out of the sandbox launcher's command line.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import _thread
import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Plan = dict[str, Any]

_LANDLOCK_CREATE_RULESET, _LANDLOCK_ADD_RULE, _LANDLOCK_RESTRICT_SELF = 444, 445, 446
_REFER, _RESOLVE_UNIX, _ABSTRACT_SOCKETS = 1 << 13, 1 << 16, 1


def main() -> None:
    channel = _socket.socket(fileno=int(sys.argv[1]))
    os.set_inheritable(channel.fileno(), False)
    channel.send(b"?")  # lets the keeper finish the sandbox around this process
    with open(channel.fileno(), "rb", closefd=False) as file:
        plan = marshal.load(file)
    # The filter that is about to hold this thread makes `sendmsg` wait for the keeper, which waits for this message.
    message: list[Any] = []
    is_ready = _thread.allocate_lock()
    is_ready.acquire()
    _thread.start_new_thread(lambda: is_ready.acquire() and channel.sendmsg(*message), ())
    try:
        problem = self_test(plan)
        report, handles = inside_namespaces(plan) if plan["namespaces"] else ({}, [])
    except OSError as error:
        problem, report, handles = f"setting up failed ({error})", {}, []
    rights = b"".join(handle.to_bytes(4, sys.byteorder) for handle in handles)
    ancillary = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)] if handles else []
    message += [marshal.dumps({"problem": problem, **report})], ancillary
    is_ready.release()
    if channel.recv(1) != b"!":  # anything but the keeper's word, its death included, means no
        sys.exit(1)
    for number, handle in enumerate(plan["stdio"]):
        os.dup2(handle, number)
        os.close(handle)
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ, _signal.SIGINT, _signal.SIGHUP):
        _signal.signal(number, _signal.SIG_DFL)
    if plan["terminal"]:
        take_terminal()
    try:
        os.execvpe(plan["command"][0], plan["command"], plan["env"])
    except OSError as error:
        channel.send(str(error.strerror).encode())
        sys.exit(127)


def take_terminal() -> None:
    import fcntl
    import termios

    if os.getsid(0) != os.getpid():
        os.setsid()
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


def self_test(plan: "Plan") -> str | None:
    for path in plan["closed"]:
        try:
            os.close(os.open(path, os.O_RDONLY))
        except PermissionError:
            continue
        return f"the closed path {path} opened"
    for path in plan["read_only"]:
        if os.access(path, os.W_OK):
            return f"the read-only path {path} is writable"
    for path in plan["absent"]:
        if os.path.lexists(path):
            return f"{path} was left in the sandbox"
    # Another worker in the same folder could swap a path for a link just as it is being mounted.
    for path, identity in plan["mounted"].items():
        status = os.lstat(path)
        if (status.st_dev, status.st_ino) != identity:
            return f"{path} changed during the launch"
    if plan["namespaces"] and os.getppid() != 1:
        return "the worker shares the host's processes"
    os.chdir(plan["folder"])
    os.listdir(".")
    probe = os.path.join(plan["env"]["TMPDIR"], ".crew-self-test")
    os.close(os.open(probe, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600))
    os.unlink(probe)
    return None


def inside_namespaces(plan: "Plan") -> "tuple[Plan, list[int]]":
    """Set up what only a process inside can. Returns a report, and descriptors for the keeper to serve."""
    import ctypes

    handles = []
    for kind in plan["first_sockets"]:  # a socket stays in the network namespace it was made in, whoever uses it
        try:  # noqa: SIM105, since contextlib is slow to import
            handles.append(_socket.socket(*kind).detach())
        except OSError:  # a kernel may have no IPv6
            pass

    syscall = ctypes.CDLL(None, use_errno=True).syscall
    word = ctypes.c_long
    keep_to_own_sockets(plan["sockets"])

    observer = -1
    if plan["seccomp"]:
        number, code = plan["seccomp"]
        buffer = ctypes.create_string_buffer(code)
        program = (ctypes.c_size_t * 2)(len(code) // 8, ctypes.addressof(buffer))
        # NEW_LISTENER and SPEC_ALLOW, with WAIT_KILLABLE_RECV (Linux 5.19) so that signals don't fail the call.
        for flags in (8 | 4 | 32, 8 | 4):
            if (observer := syscall(word(number), word(1), word(flags), program)) >= 0:
                handles.append(observer)
                break
    if observer < 0:
        plan["env"] |= plan["env_if_unobserved"]
    return {"observed": observer >= 0}, handles


def keep_to_own_sockets(given: "list[str] | None") -> None:
    """As far as this kernel's Landlock can: abstract ones from ABI 6, and those with a path from ABI 9."""
    import ctypes

    syscall, word = ctypes.CDLL(None).syscall, ctypes.c_long
    for handled in (0,) if given is None else (_RESOLVE_UNIX | _REFER, 0):
        wishes = (ctypes.c_uint64 * 3)(handled, 0, _ABSTRACT_SOCKETS)
        ruleset = syscall(word(_LANDLOCK_CREATE_RULESET), wishes, word(ctypes.sizeof(wishes)), word(0))
        if ruleset < 0:
            continue
        # A ruleset about files forbids moving one between folders, unless it says otherwise.
        for path, access in [("/", _REFER), *((path, _RESOLVE_UNIX) for path in given or ())] if handled else []:
            rule = (ctypes.c_uint64 * 2)(access, os.open(path, os.O_PATH))
            syscall(word(_LANDLOCK_ADD_RULE), word(ruleset), word(1), rule, word(0))
        syscall(word(_LANDLOCK_RESTRICT_SELF), word(ruleset), word(0))
        return


if __name__ == "__main__":
    main()
