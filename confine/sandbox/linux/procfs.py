"""Asks the kernel about a thread that is waiting for the gate or the observer."""

import ctypes
import errno
import os
import select
import struct
import time
from contextlib import suppress

from confine.model.denial import Actor, Operation
from confine.policy.places import read_link
from confine.syscalls import AT_CWD, NAMES, OF_FILES, WRITE_FLAGS, call

_PATH_MAX = 4096
_Buffer = ctypes.c_char * (_PATH_MAX + 1)
_SPAN = struct.Struct("QQ")
_libc = ctypes.CDLL(None)


def _read(path: str) -> bytes:
    try:
        handle = os.open(path, os.O_RDONLY)
    except OSError:
        return b""
    try:
        return os.read(handle, _PATH_MAX)
    except OSError:
        return b""
    finally:
        os.close(handle)


def inside(thread: int, path: str) -> str:
    """The path by which this process gets to a path of the thread's view. Only the thread can follow its `self`."""
    if path.startswith(("/proc/self/", "/proc/thread-self/")):
        return f"/proc/{thread}/{path.split('/', 3)[3]}"
    return f"/proc/{thread}/root{path}"


def is_mounted_writable(path: str) -> bool:
    try:
        return not os.statvfs(path).f_flag & os.ST_RDONLY
    except OSError:
        return False


def actor(thread: int, engine_stdin: str | None) -> Actor:
    """The engine is known by its stdin, which also holds when a version manager's shim stands before it."""
    words = os.fsdecode(_read(f"/proc/{thread}/cmdline")).rstrip("\0").split("\0")
    name = os.path.basename(words[0]) or os.fsdecode(_read(f"/proc/{thread}/comm")).strip() or "unknown"
    return Actor(name, " ".join(words), stdin_of(thread) == engine_stdin)


def stdin_of(thread: int) -> str:
    return read_link(f"/proc/{thread}/fd/0").removesuffix(" (deleted)")  # as a pty is, once it has been hung up


def parent_of(process: int) -> int:
    return _statistic(process, 1)


def start_of(process: int) -> int:
    """With its id, this tells a process from any later one."""
    return _statistic(process, 19)


def _statistic(process: int, position: int) -> int:
    with open(f"/proc/{process}/stat", "rb") as file:
        return int(file.read().rpartition(b")")[2].split()[position])


def process_of(thread: int) -> int | None:
    return field(f"/proc/{thread}/status", b"Tgid")


def attempt(thread: int, stopped_at: str) -> tuple[str, Operation]:
    """What a thread asked for, and why. The gate itself sees only a look-up of the first closed component."""
    call, arguments = _call_of(thread, tries=20)
    if not arguments:
        return stopped_at, "read"
    return _whole_path(thread, arguments, stopped_at), _operation(call, arguments)


def being_opened(thread: int) -> str | None:
    """The path as a waiting thread spelled it, if its call opens one. It is empty if that can't be told."""
    call, arguments = _call_of(thread, tries=20_000)
    if not arguments:
        return ""
    name = OF_FILES[call][0] if call in OF_FILES else None
    if name is None or name.intent != "open" or name.path is None:
        return None
    return os.fsdecode(string_at(thread, arguments[name.path]))


def _call_of(thread: int, tries: int) -> tuple[str, list[int]]:
    for _ in range(tries):
        # The kernel tells only once the thread has gone to sleep.
        if (fields := _read(f"/proc/{thread}/syscall").split()) != [b"running"]:
            break
        time.sleep(0.0001)
    if len(fields) < 7:
        return "", []
    return NAMES.get(int(fields[0]), ""), [int(argument, 16) for argument in fields[1:7]]


def _whole_path(thread: int, arguments: list[int], stopped_at: str) -> str:
    component = "/" + os.path.basename(stopped_at) + "/"
    for argument in arguments[:4]:
        asked = "/" + os.fsdecode(string_at(thread, argument))
        _, found, rest = asked.partition(stopped_at + "/" if stopped_at + "/" in asked else component)
        if found and ".." not in rest.split("/"):
            return os.path.normpath(f"{stopped_at}/{rest}")
    return stopped_at


def _operation(call: str, arguments: list[int]) -> Operation:
    if call not in OF_FILES or call in ("openat2", "link", "linkat"):  # which of a link's two names it was is unknown
        return "read"
    name = OF_FILES[call][0]
    if name.intent == "open" and not name.flags_in(arguments) & WRITE_FLAGS:
        return "read"
    return "mkdir" if name.intent == "mkdir" else "write"


def folder_of(thread: int, handle: int) -> bytes:
    """Where a relative path starts, given the folder argument of a call such as openat."""
    handle &= 0xFFFFFFFF  # an int in a 64-bit register
    try:
        return os.readlink(b"/proc/%d/cwd" % thread if handle == AT_CWD else b"/proc/%d/fd/%d" % (thread, handle))
    except OSError:
        return b""


def string_at(thread: int, address: int) -> bytes:
    """Empty if no whole path can be read there. A read stops early at an unmapped page."""
    buffer = _Buffer()
    ours, theirs = _SPAN.pack(ctypes.addressof(buffer), _PATH_MAX), _SPAN.pack(address, _PATH_MAX)
    length = _libc.process_vm_readv(thread, ours, 1, theirs, 1, 0)
    return text if len(text := buffer.value) < length else b""


def path_at(thread: int, address: int) -> bytes:
    """Raises the OSError that the kernel would, if there is no whole path."""
    path = string_at(thread, address)
    if not path and bytes_at(thread, address, 1) != b"\0":
        bytes_at(thread, address, _PATH_MAX)
        raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))
    return path


def number_at(thread: int, address: int) -> int:
    """Zero if nothing can be read there."""
    number = ctypes.c_uint64()
    _libc.process_vm_readv(thread, _SPAN.pack(ctypes.addressof(number), 8), 1, _SPAN.pack(address, 8), 1, 0)
    return number.value


def bytes_at(thread: int, address: int, length: int) -> bytes:
    """Raises OSError unless all of them can be read."""
    buffer = ctypes.create_string_buffer(length)
    ours, theirs = _SPAN.pack(ctypes.addressof(buffer), length), _SPAN.pack(address, length)
    if length and _libc.process_vm_readv(thread, ours, 1, theirs, 1, 0) != length:
        raise OSError(errno.EFAULT, os.strerror(errno.EFAULT))
    return buffer.raw


def write_at(thread: int, address: int, data: bytes) -> None:
    buffer = ctypes.create_string_buffer(data)
    _libc.process_vm_writev(
        thread, _SPAN.pack(ctypes.addressof(buffer), len(data)), 1, _SPAN.pack(address, len(data)), 1, 0
    )


def field(file: str, name: bytes, base: int = 10) -> int | None:
    """A number from a file of `Name: value` lines, such as /proc/N/status."""
    _, found, rest = _read(file).partition(b"\n" + name + b":")
    return int(rest.split(None, 1)[0], base) if found else None


def umask_of(thread: int) -> int:
    umask = field(f"/proc/{thread}/status", b"Umask", 8)
    return 0o077 if umask is None else umask


def number_in(file: str) -> int | None:
    """A kernel setting, such as those in /proc/sys."""
    text = _read(file).strip()
    return int(text) if text.isdigit() else None


class ProcessHandle:
    """Unlike a process id, it can't come to mean another process."""

    def __init__(self, process: int) -> None:
        self._handle = call("pidfd_open", process, 0)

    def signal(self, number: int) -> None:
        """Does nothing if the process has ended."""
        with suppress(OSError):
            call("pidfd_send_signal", self._handle, int(number), None, 0)

    def descriptor(self, number: int) -> int:
        """A duplicate of one of its own. Containers usually forbid this."""
        return call("pidfd_getfd", self._handle, number, 0)

    def has_exited(self, within: float = 0) -> bool:
        waiting = select.poll()
        waiting.register(self._handle, select.POLLIN)
        return bool(waiting.poll(within * 1000))

    def close(self) -> None:
        os.close(self._handle)
