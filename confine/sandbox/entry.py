"""The first program in every sandbox. It tests the confinement from inside, then becomes the worker.

It runs under `python -I -S`, so it can use only the standard library, and every import delays the start. Its argument
is a socket. This source arrives over that, and then the command and environment, so no command line shows them.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import _thread
import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypedDict

    class Namespaces(TypedDict):
        """What only a process inside bubblewrap's namespaces can check or set up."""

        mounted: dict[str, tuple[int, int]]  # the device and inode that each bind must turn out to have
        absent: list[str]
        first_sockets: list[tuple[int, ...]]  # the kinds of socket to make for the keeper
        given_sockets: list[str] | None  # None if Landlock may not be used on files
        seccomp: bytes | None
        env_if_unobserved: dict[str, str]
        calls: dict[str, int]  # the numbers of system calls, by name

    class Plan(TypedDict):
        command: list[str]
        env: dict[str, str]
        folder: str
        stdio: list[int]
        terminal: bool  # whether stdin is to become its controlling terminal
        closed: list[str]  # each must refuse to open
        read_only: list[str]
        namespaces: Namespaces | None

    class Outcome(TypedDict):
        problem: str | None
        is_observed: bool  # whether the last descriptor that comes with this is a seccomp listener


_REFER, _RESOLVE_UNIX, _ABSTRACT_SOCKETS = 1 << 13, 1 << 16, 1
_NEW_LISTENER, _SPEC_ALLOW, _WAIT_KILLABLE_RECV = 8, 4, 32


def main() -> None:
    channel = _socket.socket(fileno=int(sys.argv[1]))
    os.set_inheritable(channel.fileno(), False)
    channel.send(b"?")  # lets the keeper finish the sandbox around this process
    with open(channel.fileno(), "rb", closefd=False) as file:
        plan: Plan = marshal.load(file)
    # Once the seccomp filter holds this thread, its `sendmsg` would wait for the keeper, and the keeper is waiting for
    # that very message. So a thread that was started before the filter sends it.
    message: list[bytes] = []
    rights: list[tuple[int, int, bytes]] = []
    is_ready = _thread.allocate_lock()
    is_ready.acquire()
    _thread.start_new_thread(lambda: is_ready.acquire() and channel.sendmsg(message, rights), ())
    outcome: Outcome = {"problem": None, "is_observed": False}
    try:
        outcome["problem"] = self_test(plan)
        if namespaces := plan["namespaces"]:
            handles = make_sockets(namespaces["first_sockets"])
            keep_to_own_sockets(namespaces["given_sockets"], namespaces["calls"])
            listener = install_filter(namespaces["seccomp"], namespaces["calls"])
            if listener is None:
                plan["env"] |= namespaces["env_if_unobserved"]
            else:
                outcome["is_observed"] = True
                handles.append(listener)
            packed = b"".join(handle.to_bytes(4, sys.byteorder) for handle in handles)
            rights.append((_socket.SOL_SOCKET, _socket.SCM_RIGHTS, packed))
    except OSError as error:
        outcome["problem"] = f"setting up failed ({error})"
    message.append(marshal.dumps(dict(outcome)))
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
    if plan["namespaces"] and (problem := test_namespaces(plan["namespaces"])):
        return problem
    os.chdir(plan["folder"])
    os.listdir(".")
    probe = os.path.join(plan["env"]["TMPDIR"], ".crew-self-test")
    os.close(os.open(probe, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600))
    os.unlink(probe)
    return None


def test_namespaces(namespaces: "Namespaces") -> str | None:
    for path in namespaces["absent"]:
        if os.path.lexists(path):
            return f"{path} was left in the sandbox"
    # Another worker in the same folder could swap a path for a link just as it is being mounted.
    for path, identity in namespaces["mounted"].items():
        status = os.lstat(path)
        if (status.st_dev, status.st_ino) != identity:
            return f"{path} changed during the launch"
    return None if os.getppid() == 1 else "the worker shares the host's processes"


def make_sockets(kinds: list[tuple[int, ...]]) -> list[int]:
    """A socket stays in the network namespace that it was made in, whoever uses it later."""
    handles = []
    for kind in kinds:
        try:  # noqa: SIM105, since contextlib is slow to import
            handles.append(_socket.socket(*kind).detach())
        except OSError:  # a kernel may have no IPv6
            pass
    return handles


def install_filter(code: bytes | None, calls: dict[str, int]) -> int | None:
    """Returns the seccomp listener, if this kernel gives one."""
    import ctypes

    if code is None:
        return None
    syscall, word = ctypes.CDLL(None).syscall, ctypes.c_long
    buffer = ctypes.create_string_buffer(code)
    program = (ctypes.c_size_t * 2)(len(code) // 8, ctypes.addressof(buffer))
    # The second try is for a kernel before 5.19, where a signal can fail a call that waits for the keeper.
    for flags in (_NEW_LISTENER | _SPEC_ALLOW | _WAIT_KILLABLE_RECV, _NEW_LISTENER | _SPEC_ALLOW):
        if (listener := syscall(word(calls["seccomp"]), word(1), word(flags), program)) >= 0:
            return int(listener)
    return None


def keep_to_own_sockets(given: list[str] | None, calls: dict[str, int]) -> None:
    """As far as this kernel's Landlock can: abstract ones from ABI 6, and those with a path from ABI 9."""
    import ctypes

    syscall, word = ctypes.CDLL(None).syscall, ctypes.c_long
    for handled in (0,) if given is None else (_RESOLVE_UNIX | _REFER, 0):
        wishes = (ctypes.c_uint64 * 3)(handled, 0, _ABSTRACT_SOCKETS)
        ruleset = syscall(word(calls["landlock_create_ruleset"]), wishes, word(ctypes.sizeof(wishes)), word(0))
        if ruleset < 0:
            continue
        # A ruleset about files forbids moving one between folders, unless it says otherwise.
        for path, access in [("/", _REFER), *((path, _RESOLVE_UNIX) for path in given or ())] if handled else []:
            rule = (ctypes.c_uint64 * 2)(access, os.open(path, os.O_PATH))
            syscall(word(calls["landlock_add_rule"]), word(ruleset), word(1), rule, word(0))
        syscall(word(calls["landlock_restrict_self"]), word(ruleset), word(0))
        return


if __name__ == "__main__":
    main()
