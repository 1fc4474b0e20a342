"""Works out whether a read-only mount is about to refuse a call, from the call's arguments and the profile."""

import os
import socket
import stat
from collections.abc import Callable

from confine.model.denial import NESTED_SANDBOX, Operation
from confine.model.profile import Profile
from confine.sandbox.bwrap import procfs
from confine.sandbox.bwrap.worker_paths import Spelling, WorkerPaths, spelling
from confine.sandbox.bwrap.write_calls import NEW_FILE, Name, names_by_number

_EXACT_NAME = os.O_EXCL | os.O_NOFOLLOW
_UNIX_FAMILY = bytes([socket.AF_UNIX])  # how the two bytes that start such an address read as a string
_ADDS_A_NAME = ("create", "mkdir", "bind")


class WriteForecast:
    def __init__(self, profile: Profile, on_refusal: Callable[[int, str, Operation], None]) -> None:
        self._on_refusal = on_refusal
        self._calls = names_by_number()
        self._paths = WorkerPaths(profile)
        self._gated = tuple(os.fsencode(f"{folder}/") for folder in profile.conversation_folders)
        self._ruled = {rule.path for rule in profile.rules}

    def check(self, thread: int, number: int, arguments: list[int]) -> None:
        """Report the call if it will be refused."""
        if (names := self._calls.get(number)) is None:  # the filter passes on no other kind of call
            self._on_refusal(thread, NESTED_SANDBOX, "nest")
            return
        for name in names:
            if (spelled := self._spelled(thread, name, arguments)) is None:
                continue
            flags = name.open_flags(arguments)
            if refused := self._refused_path(thread, *spelled, name, flags, renaming=len(names) == 2):
                self._on_refusal(thread, refused, "mkdir" if name.intent == "mkdir" else "write")
                return

    def _spelled(self, thread: int, name: Name, arguments: list[int]) -> tuple[Spelling, str] | None:
        """The folder and the last component that a call names, unless they need no further look."""
        path = procfs.string_at(thread, arguments[name.path])
        if name.intent == "bind":
            path = procfs.string_at(thread, arguments[name.path] + 2) if path == _UNIX_FAMILY else b""
        if path in (b"", b"/dev/null", b"/dev/tty") or (path.startswith(self._gated) and b"/.." not in path):
            return None
        head, slash, leaf = path.rpartition(b"/")
        folder = spelling(thread, procfs.AT_CWD if name.folder is None else arguments[name.folder], head + slash)
        return folder and (folder, os.fsdecode(leaf))

    def _refused_path(
        self, thread: int, folder: Spelling, leaf: str, name: Name, flags: int, *, renaming: bool
    ) -> str | None:
        follows = not flags & _EXACT_NAME and name.intent in ("open", "change")
        place = self._paths.writable(thread, folder)
        entry = place.reach(thread, leaf) if place else ""
        is_ordinary = place is not None and leaf != ".." and f"{place.path}/{leaf}" not in self._ruled
        if not is_ordinary or (follows and os.path.islink(entry)):
            path = self._paths.resolve(thread, folder, leaf, follow_last=follows)
            if self._paths.is_read_only(path) and _would_change(path, name, flags) and not _is_open(thread, path):
                return path
        if name.intent == "create" or (renaming and not (entry and _is_file(entry))):
            self._paths.forget()  # a new link, or a moved link or folder, changes where spellings lead
        return None


def _would_change(path: str, name: Name, flags: int) -> bool:
    """False for a call that fails with or without a sandbox."""
    if os.path.lexists(path):
        return name.intent not in _ADDS_A_NAME and not _is_new(flags)
    creates = name.intent not in ("remove", "change") and bool(flags & os.O_CREAT)
    return creates and os.path.isdir(os.path.dirname(path))


def _is_open(thread: int, path: str) -> bool:
    """A guard that was missing at the launch has no mount, and a nested sandbox has mounts of its own."""
    names = [os.path.dirname(path), *([path] if os.path.lexists(path) and not os.path.islink(path) else [])]
    return all(procfs.is_mounted_writable(procfs.inside(thread, name)) for name in names)


def _is_new(flags: int) -> bool:
    return flags & NEW_FILE == NEW_FILE


def _is_file(path: str) -> bool:
    try:
        return stat.S_ISREG(os.lstat(path).st_mode)
    except OSError:
        return True  # nothing is there to be moved
