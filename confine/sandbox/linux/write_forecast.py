"""Works out whether a read-only mount is about to refuse a call, from the call's arguments and the profile."""

import os
import stat
from collections.abc import Callable

from confine.policy.profile import Access, Profile
from confine.sandbox.denial import NESTED_SANDBOX, Operation
from confine.sandbox.linux import procfs
from confine.sandbox.linux.view import is_gated
from confine.sandbox.linux.write_calls import MKDIRAT, OPENAT, Name, names_by_number

_Spelling = tuple[bytes, bytes]
"""A folder as a caller named it: where a relative path starts, and the path up to and including its last slash."""

_NEW_FILE = os.O_CREAT | os.O_EXCL
_EXACT_NAME = os.O_EXCL | os.O_NOFOLLOW
_REMEMBERED_FOLDERS = 1024
_MOST_LINKS = 40


class WriteForecast:
    def __init__(self, profile: Profile, on_refusal: Callable[[int, str, Operation], None]) -> None:
        self._profile = profile
        self._on_refusal = on_refusal
        self._calls = names_by_number()
        self._projects = os.fsencode(f"{profile.config}/projects/")
        self._ruled = {rule.path for rule in profile.rules}
        self._writable: dict[_Spelling, tuple[str, str]] = {}
        """Writable folders that have been resolved: their paths in the worker's view, and on the host."""

    def check(self, thread: int, number: int, arguments: list[int]) -> None:
        """Report the call if it will be refused."""
        if (names := self._calls.get(number)) is None:  # the filter passes on no other kind of call
            self._on_refusal(thread, NESTED_SANDBOX, "nest")
            return
        for name in names:
            if (spelled := self._spelled(thread, name, arguments)) is None:
                continue
            flags = os.O_CREAT if name.flags is None else arguments[name.flags]
            if refused := self._refused_path(thread, *spelled, name, flags, renaming=len(names) == 2):
                self._on_refusal(thread, refused, "mkdir" if name.intent == "mkdir" else "write")
                return

    def adds_entry(self, number: int, arguments: list[int]) -> bool:
        """Whether this is an openat or mkdirat that can only make a new name. Then its folder alone decides."""
        names = self._calls.get(number)
        return names is MKDIRAT or (names is OPENAT and _is_new(arguments[2]))

    def is_writable(self, thread: int, handle: int, head: bytes) -> bool:
        folder = _spelling(thread, handle, head)
        return folder is not None and (folder in self._writable or bool(self._remember_if_writable(folder)[1]))

    def _spelled(self, thread: int, name: Name, arguments: list[int]) -> tuple[_Spelling, str] | None:
        """The folder and the last component that a call names, unless they need no further look."""
        path = procfs.string_at(thread, arguments[name.path])
        if path in (b"", b"/dev/null", b"/dev/tty") or (path.startswith(self._projects) and b"/.." not in path):
            return None
        head, slash, leaf = path.rpartition(b"/")
        folder = _spelling(thread, procfs.AT_CWD if name.folder is None else arguments[name.folder], head + slash)
        return folder and (folder, os.fsdecode(leaf))

    def _refused_path(
        self, thread: int, folder: _Spelling, leaf: str, name: Name, flags: int, *, renaming: bool
    ) -> str | None:
        follows = not flags & _EXACT_NAME and not renaming and name.intent in ("open", "change")
        seen, real = self._writable.get(folder) or self._remember_if_writable(folder)
        if not real or f"{seen}/{leaf}" in self._ruled or (follows and os.path.islink(f"{real}/{leaf}")):
            path = self._resolve(folder, leaf, follow_last=follows)
            if self._refuses(path, name, flags) and not _is_mounted_writable(thread, path):
                return path
        if name.intent == "create" or (renaming and not (real and _is_file(f"{real}/{leaf}"))):
            self._writable.clear()  # a new link, or a moved link or folder, changes where spellings lead
        return None

    def _remember_if_writable(self, folder: _Spelling) -> tuple[str, str]:
        base, head = folder
        above, slash, last = head[:-1].rpartition(b"/")
        parent = self._writable.get((base, above + slash)) if last else None  # trees are made from the top down
        path = self._resolve((os.fsencode(parent[0]), last) if parent else folder, "", follow_last=True)
        rule = self._profile.decide(path)
        if not rule.access.allows_writes:
            return path, ""
        if len(self._writable) >= _REMEMBERED_FOLDERS:
            self._writable.clear()
        self._writable[folder] = path, rule.real_path(path)
        return self._writable[folder]

    def _refuses(self, path: str, name: Name, flags: int) -> bool:
        rule = self._profile.decide(path)
        if rule.access is not Access.READ or is_gated(self._profile, rule):  # the gate reports for itself
            return False
        if os.path.lexists(path):
            return name.intent not in ("create", "mkdir") and not _is_new(flags)  # those fail with or without a sandbox
        creates = name.intent in ("create", "mkdir") or (name.intent == "open" and bool(flags & os.O_CREAT))
        return creates and os.path.isdir(os.path.dirname(path))

    def _resolve(self, folder: _Spelling, leaf: str, *, follow_last: bool) -> str:
        """Resolve links as the worker's view does, without entering the gate, which this process serves."""
        base, head = map(os.fsdecode, folder)
        done, ahead, links = base.rstrip("/"), (head + leaf).rstrip("/").split("/")[::-1], 0
        while ahead:
            step = ahead.pop()
            if step == "..":
                done = done.rpartition("/")[0]
            elif step not in ("", "."):
                done += "/" + step
                if links < _MOST_LINKS and (ahead or follow_last) and (target := self._link(done)):
                    links += 1
                    done = "" if target.startswith("/") else done.rpartition("/")[0]
                    ahead += target.split("/")[::-1]
        return done or "/"

    def _link(self, path: str) -> str:
        rule = self._profile.decide(path)
        unseen = rule.access is Access.CLOSED or (rule.access.hides and rule.backing is None)
        return "" if unseen else procfs.link(rule.real_path(path))


def _spelling(thread: int, handle: int, head: bytes) -> _Spelling | None:
    if head.startswith(b"/"):
        return b"", head
    base = procfs.folder_of(thread, handle)
    return (base, head) if base.startswith(b"/") else None


def _is_mounted_writable(thread: int, path: str) -> bool:
    """A guard that was missing at the launch has no mount, and a nested sandbox has mounts of its own."""
    names = [os.path.dirname(path), *([path] if os.path.lexists(path) and not os.path.islink(path) else [])]
    try:
        return not any(os.statvfs(f"/proc/{thread}/root{name}").f_flag & os.ST_RDONLY for name in names)
    except OSError:
        return False


def _is_new(flags: int) -> bool:
    return flags & _NEW_FILE == _NEW_FILE


def _is_file(path: str) -> bool:
    try:
        return stat.S_ISREG(os.lstat(path).st_mode)
    except OSError:
        return True  # nothing is there to be moved
