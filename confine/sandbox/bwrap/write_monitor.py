"""Reports the writes that read-only mounts refuse, since the kernel tells nobody.

Mounts do the confining. The few calls that this answers itself are those that would otherwise seem to work, and the
harmless ones that it carries out. A path swapped after it was read can get a call past it, but not past a mount.
"""

import errno
import os
import socket
import stat

from confine.model.denial import NESTED_SANDBOX
from confine.model.profile import Access
from confine.policy.verdicts import Verdicts, could_not_change, is_socket, is_stale_socket
from confine.sandbox.bwrap.view import View
from confine.sandbox.bwrap.worker_paths import Spelling, WorkerPaths, spelling
from confine.sandbox.linux import procfs, seccomp
from confine.sandbox.linux.broker import Broker
from confine.sandbox.linux.callers import Callers
from confine.sandbox.linux.observer import Answer, check_still_waiting
from confine.syscalls import NEW_FILE, NEW_MOUNTS, NO_FOLLOW, NO_REPLACE, OF_FILES, WRITE_FLAGS, FileArgument

_EXACT_NAME = os.O_EXCL | os.O_NOFOLLOW
_UNIX_FAMILY = bytes([socket.AF_UNIX])  # how the two bytes that start such an address read as a string
_ADDS_A_NAME = ("create", "mkdir", "bind")
_MOST_SOCKETS = 4096


def seccomp_filter(*, report_nesting: bool) -> bytes | None:
    """None on a machine whose call numbers crew does not have."""
    if not seccomp.knows_this_machine():
        return None
    programs = dict.fromkeys(OF_FILES, seccomp.NOTIFY) | seccomp.of_network()
    programs["socket"] = seccomp.if_among(0, [socket.AF_VSOCK], seccomp.fail(errno.EAFNOSUPPORT))  # it has no namespace
    for call in ("open", "openat"):
        programs[call] = seccomp.if_any(OF_FILES[call][0].flags or 0, WRITE_FLAGS, seccomp.NOTIFY)
    if report_nesting:
        programs |= dict.fromkeys(("unshare", "clone"), seccomp.if_any(0, NEW_MOUNTS, seccomp.NOTIFY))
        programs["clone3"] = seccomp.fail(errno.ENOSYS)  # its flags can't be seen, and programs fall back
    return seccomp.assemble(programs, foreign=seccomp.ALLOW)


class WriteMonitor:
    def __init__(self, verdicts: Verdicts, view: View, broker: Broker, callers: Callers) -> None:
        self._profile = profile = verdicts.profile
        self._view = view
        self._paths = WorkerPaths(verdicts, view)
        self._broker = broker
        self._callers = callers
        self._gated = tuple(os.fsencode(f"{folder}/") for folder in profile.conversation_folders)
        self._ruled = {rule.path for rule in profile.rules} | view.pinned
        guards = () if profile.nested_sandboxes else (rule.path for rule in profile.rules if rule.guard)
        self._standing_guards = set(filter(os.path.lexists, guards))
        self._given_sockets = verdicts.given_sockets()
        self._own_sockets: dict[str, None] = {}
        """The names that it has bound, oldest first."""
        self._is_moving_its_socket = False

    def check(self, thread: int, call: str, arguments: list[int]) -> Answer:
        """Report the call if it is refused."""
        names = OF_FILES.get(call)
        if names is None:  # the filter passes on no other kind of call
            self._callers.report(thread, NESTED_SANDBOX, "nest")
            return None
        renaming = len(names) == 2
        for name in names:
            spelled = self._spelled(thread, name, arguments)
            if spelled is None:
                continue
            if name.intent == "connect":
                return self._connect(thread, self._paths.resolve(thread, *spelled, follow_last=True))
            if name.intent == "bind" or (renaming and self._own_sockets):
                self._note_socket(thread, name, self._paths.resolve(thread, *spelled, follow_last=False))
            flags = _as_open_flags(thread, call, name, arguments)
            path = self._read_only_target(thread, *spelled, name, flags, renaming=renaming)
            if path is None:
                continue
            if self._brokered(thread, path, name, names[0], arguments):
                return 0
            if path in self._view.pinned:  # the kernel refuses it, and tells nobody
                self._callers.report(thread, path, "write")
                return None
            must_refuse = self._has_no_mount(path)
            if must_refuse or not _is_open(thread, path):
                if not could_not_change(path):
                    self._callers.report(thread, path, "mkdir" if name.intent == "mkdir" else "write")
                return errno.EROFS if must_refuse else None
        return None

    def _spelled(self, thread: int, name: FileArgument, arguments: list[int]) -> tuple[Spelling, str] | None:
        """The folder and the last component that a call names, unless they need no further look."""
        handle = name.folder_in(arguments)
        path = b"" if name.path is None else procfs.string_at(thread, arguments[name.path])
        if name.intent in ("bind", "connect") and name.path is not None:
            path = procfs.string_at(thread, arguments[name.path] + 2) if path == _UNIX_FAMILY else b""
        elif not path and name.intent == "change":  # of an open file
            opened = os.fsdecode(procfs.folder_of(thread, handle))
            is_suspect = opened.startswith("/") and self._paths.is_read_only(opened)
            path = b"/proc/self/fd/%d" % (handle & 0xFFFFFFFF) if is_suspect else b""
        if path in (b"", b"/dev/null", b"/dev/tty") or (path.startswith(self._gated) and b"/.." not in path):
            return None
        head, slash, leaf = (path.rstrip(b"/") or path).rpartition(b"/")
        folder = spelling(thread, handle, head + slash)
        return folder and (folder, os.fsdecode(leaf))

    def _read_only_target(
        self, thread: int, folder: Spelling, leaf: str, name: FileArgument, flags: int, *, renaming: bool
    ) -> str | None:
        if not flags & WRITE_FLAGS:
            return None
        follows = not flags & _EXACT_NAME and name.intent in ("open", "change")
        place = self._paths.writable(thread, folder)
        entry = self._paths.reach(thread, f"{place.path}/{leaf}", place.rule) if place else ""
        is_ordinary = place is not None and leaf != ".." and f"{place.path}/{leaf}" not in self._ruled
        if not is_ordinary or (follows and os.path.islink(entry)):
            path = self._paths.resolve(thread, folder, leaf, follow_last=follows)
            is_held = self._paths.is_read_only(path) or path in self._broker.missing_folders
            is_held = is_held or (renaming and path in self._view.pinned)
            if is_held and _would_change(procfs.inside(thread, path), name, flags):
                return path
        if name.intent == "create" or (renaming and not (entry and _is_file(entry))):
            self._paths.forget()  # a new link, or a moved link or folder, changes where spellings lead
        return None

    def _brokered(self, thread: int, path: str, name: FileArgument, first: FileArgument, arguments: list[int]) -> bool:
        source = self._spelled(thread, first, arguments) if name.intent == "replace" else None
        lock = source and self._paths.resolve(thread, *source, follow_last=False)
        check_still_waiting()
        if name.intent == "mkdir":
            return self._broker.make_folder(path)
        return lock is not None and self._broker.replace_config(lock, path)

    def _has_no_mount(self, path: str) -> bool:
        """Whether the kernel may let this through: a link can't be mounted, and the host can make a mount drop off."""
        if self._profile.decide(path).path in self._standing_guards:
            return True
        return self._view.home_of(path) is not None  # it would go to the worker's own layer, and seem to have worked

    def _note_socket(self, thread: int, name: FileArgument, path: str) -> None:
        """Some servers bind under one name, and move the socket to another."""
        if name.intent == "remove":
            self._is_moving_its_socket = path in self._own_sockets
        elif self._is_moving_its_socket if name.intent == "replace" else not is_socket(procfs.inside(thread, path)):
            self._own_sockets[path] = None
            if len(self._own_sockets) > _MOST_SOCKETS:
                del self._own_sockets[next(iter(self._own_sockets))]

    def _connect(self, thread: int, path: str) -> Answer:
        """The user's sockets are closed wherever they lie. A mount does not see to that, even a read-only one."""
        rule = self._profile.decide(path)
        if path in self._own_sockets or path in self._given_sockets or not is_socket(path):
            return None
        if rule.access is Access.PRIVATE:  # under this name the worker finds its own, or nothing
            return None
        if is_stale_socket(rule, path):
            return errno.ECONNREFUSED
        self._callers.report(thread, path, "write")
        return errno.EACCES


def _as_open_flags(thread: int, call: str, name: FileArgument, arguments: list[int]) -> int:
    """The call's flags, as `open` would put them."""
    given = name.flags_in(arguments)
    if name.intent == "open":
        return procfs.number_at(thread, arguments[2]) if call == "openat2" else given
    if name.intent == "replace" and given & NO_REPLACE:
        return NEW_FILE
    return os.O_CREAT | (os.O_NOFOLLOW if name.intent == "change" and given & NO_FOLLOW else 0)


def _would_change(path: str, name: FileArgument, flags: int) -> bool:
    """False for a call that fails with or without a sandbox."""
    if os.path.lexists(path):
        return name.intent not in _ADDS_A_NAME and flags & NEW_FILE != NEW_FILE
    creates = name.intent not in ("remove", "change") and bool(flags & os.O_CREAT)
    return creates and os.path.isdir(os.path.dirname(path))


def _is_open(thread: int, path: str) -> bool:
    """A guard that was missing at the launch has no mount, and a nested sandbox has mounts of its own."""
    names = [os.path.dirname(path), *([path] if os.path.lexists(path) and not os.path.islink(path) else [])]
    return all(procfs.is_mounted_writable(procfs.inside(thread, name)) for name in names)


def _is_file(path: str) -> bool:
    try:
        return stat.S_ISREG(os.lstat(path).st_mode)
    except OSError:
        return True  # nothing is there to be moved
