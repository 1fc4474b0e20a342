"""Reports the writes that read-only mounts refuse, since the kernel tells nobody.

Mounts do the confining. The few calls that this answers itself are those that would otherwise seem to work, and the
harmless ones that it carries out. A path swapped after it was read can get a call past it, but not past a mount.
"""

import errno
import os
import socket
import stat
from collections.abc import Callable, Sequence

from confine.model.denial import NESTED_SANDBOX, Operation
from confine.model.paths import parents, within
from confine.model.profile import Access, Profile
from confine.sandbox.bwrap.worker_paths import Spelling, WorkerPaths, spelling
from confine.sandbox.bwrap.write_calls import NEW_FILE, WRITE_FLAGS, Name, names_by_number
from confine.sandbox.linux import procfs
from confine.sandbox.linux.mediator import Mediator
from confine.sandbox.linux.observer import Answer

_EXACT_NAME = os.O_EXCL | os.O_NOFOLLOW
_UNIX_FAMILY = bytes([socket.AF_UNIX])  # how the two bytes that start such an address read as a string
_ADDS_A_NAME = ("create", "mkdir", "bind")


class WriteForecast:
    def __init__(
        self,
        paths: WorkerPaths,
        areas: Sequence[str],
        mediator: Mediator,
        on_refusal: Callable[[int, str, Operation], None],
    ) -> None:
        """In `areas`, a write to a read-only name would go to a private layer, and look as if it had worked."""
        profile = paths.profile
        self._profile: Profile = profile
        self._paths = paths
        self._areas = areas
        self._mediator = mediator
        self._on_refusal = on_refusal
        self._calls = names_by_number()
        self._gated = tuple(os.fsencode(f"{folder}/") for folder in profile.conversation_folders)
        self._ruled = {rule.path for rule in profile.rules}
        guards = () if profile.nested_sandboxes else (rule.path for rule in profile.rules if rule.guard)
        self._standing_guards = set(filter(os.path.lexists, guards))

    def check(self, thread: int, number: int, arguments: list[int]) -> Answer:
        """Report the call if it is refused."""
        names = self._calls.get(number)
        if names is None:  # the filter passes on no other kind of call
            self._on_refusal(thread, NESTED_SANDBOX, "nest")
            return None
        for name in names:
            spelled = self._spelled(thread, name, arguments)
            if spelled is None:
                continue
            if name.intent == "connect":
                return self._connect(thread, self._paths.resolve(thread, *spelled, follow_last=True))
            flags = name.open_flags(arguments, lambda address: procfs.number_at(thread, address))
            path = self._read_only_target(thread, *spelled, name, flags, renaming=len(names) == 2)
            if path is None:
                continue
            if self._mediated(thread, path, name, names[0], arguments):
                return 0
            must_refuse = self._has_no_mount(path)
            if must_refuse or not _is_open(thread, path):
                self._on_refusal(thread, path, "mkdir" if name.intent == "mkdir" else "write")
                return errno.EROFS if must_refuse else None
        return None

    def _spelled(self, thread: int, name: Name, arguments: list[int]) -> tuple[Spelling, str] | None:
        """The folder and the last component that a call names, unless they need no further look."""
        handle = procfs.AT_CWD if name.folder is None else arguments[name.folder]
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
        self, thread: int, folder: Spelling, leaf: str, name: Name, flags: int, *, renaming: bool
    ) -> str | None:
        if not flags & WRITE_FLAGS:
            return None
        follows = not flags & _EXACT_NAME and name.intent in ("open", "change")
        place = self._paths.writable(thread, folder)
        entry = place.reach(thread, leaf) if place else ""
        is_ordinary = place is not None and leaf != ".." and f"{place.path}/{leaf}" not in self._ruled
        if not is_ordinary or (follows and os.path.islink(entry)):
            path = self._paths.resolve(thread, folder, leaf, follow_last=follows)
            is_held = self._paths.is_read_only(path) or path in self._mediator.missing_folders
            if is_held and _would_change(procfs.inside(thread, path), name, flags):
                return path
        if name.intent == "create" or (renaming and not (entry and _is_file(entry))):
            self._paths.forget()  # a new link, or a moved link or folder, changes where spellings lead
        return None

    def _mediated(self, thread: int, path: str, name: Name, first: Name, arguments: list[int]) -> bool:
        if name.intent == "mkdir":
            return self._mediator.make_folder(path)
        source = self._spelled(thread, first, arguments) if name.intent == "replace" else None
        if source is None:
            return False
        return self._mediator.replace_config(self._paths.resolve(thread, *source, follow_last=False), path)

    def _has_no_mount(self, path: str) -> bool:
        """Whether the kernel may let this through: a link can't be mounted, and the host can make a mount drop off."""
        if self._profile.decide(path).path in self._standing_guards:
            return True
        in_area = any(within(path, area) for area in self._areas)
        return in_area and not any(self._profile.decide(above).access is Access.WRITE for above in parents(path))

    def _connect(self, thread: int, path: str) -> Answer:
        """A socket on a read-only mount still connects. One under a private layer does not, and says nothing."""
        rule, real = self._profile.decide(path), _socket_time(path)
        if real is None:
            return None
        if rule.access is Access.COPY:  # the worker may have put one of its own under that name
            is_the_users = _socket_time(procfs.inside(thread, path)) in (None, real)
        else:
            is_the_users = rule.access is Access.CLOSED or (rule.access is Access.READ and rule.path in self._areas)
        if not is_the_users:
            return None
        self._on_refusal(thread, path, "write")
        return errno.EACCES


def _would_change(path: str, name: Name, flags: int) -> bool:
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


def _socket_time(path: str) -> int | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_mtime_ns if stat.S_ISSOCK(status.st_mode) else None
