"""Reports the writes that read-only mounts refuse, since the kernel tells nobody.

It only watches. Every call goes on to the kernel unchanged, so a path swapped after it was read can cost a flag and
nothing more.
"""

import ctypes
import fcntl
import os
import select
import stat
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from operator import itemgetter

from confine.policy.profile import Access, Profile
from confine.sandbox.denial import Operation
from confine.sandbox.linux import procfs
from confine.sandbox.linux.view import is_gated
from confine.sandbox.linux.write_calls import Name, names_by_number

_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_NOTICE = struct.Struct("QIIiIQ6Q")
_BLANK = bytes(_NOTICE.size)
_EXACT_NAME = os.O_EXCL | os.O_NOFOLLOW
_GO_ON = struct.pack("qiI", 0, 0, 1)  # follows the call's ticket: no value, no error, FLAG_CONTINUE
_SAME_CPU_WAKE_UP = 1
_AT_CWD = -100 & 0xFFFFFFFF
_REMEMBERED_FOLDERS = 1024
_SHAPE = itemgetter(1, 3, 6, 8)  # the thread, the call's number, and openat's folder and flags
_STREAK_SECONDS = 0.001
"""For this long, a call like the last one, into a folder spelled the same, is taken to be as harmless."""


class Observer(threading.Thread):
    def __init__(self, listener: int, profile: Profile, on_refusal: Callable[[int, str, Operation], None]) -> None:
        super().__init__(name="observer", daemon=True)
        self.outlived_worker = False
        self._listener = listener
        self._profile = profile
        self._on_refusal = on_refusal
        self._projects = os.fsencode(f"{profile.config}/projects/")
        self._above_read_only = {os.path.dirname(rule.path) for rule in profile.rules if rule.access is Access.READ}
        self._free_folders: dict[tuple[bytes, bytes], str] = {}
        """Where folders, as callers spelled them, really are, if anything in them may be written. The fast path."""
        self._calls = names_by_number()
        self._buffer = ctypes.create_string_buffer(procfs.PATH_MAX + 1)
        self._local = (ctypes.c_size_t * 2)(ctypes.addressof(self._buffer), procfs.PATH_MAX)
        self._remote = (ctypes.c_size_t * 2)(0, procfs.PATH_MAX)
        self._read_memory = ctypes.CDLL(None).process_vm_readv

    def run(self) -> None:
        with suppress(OSError):  # Linux 6.6; without it each call costs a little more
            fcntl.ioctl(self._listener, _SET_FLAGS, _SAME_CPU_WAKE_UP)
        hang_up = select.poll()
        hang_up.register(self._listener, select.POLLHUP)
        try:
            while not self.outlived_worker:
                try:
                    self._serve()
                except OSError:  # the caller was killed meanwhile, or was the last process
                    self.outlived_worker = bool(hang_up.poll(0))
        finally:
            os.close(self._listener)

    def _serve(self) -> None:
        """Unpacking makes thousands of files in a row, and waits here for each. So this loop does all but nothing."""
        listener, ioctl, unpack, now, string_at = (
            self._listener,
            fcntl.ioctl,
            _NOTICE.unpack,
            time.monotonic,
            self._string_at,
        )
        streak, folder, until = None, b"", 0.0
        while True:
            notice = unpack(raw := ioctl(listener, _RECEIVE, _BLANK))
            try:
                call = _SHAPE(notice)
                if call != streak or now() > until or string_at(notice[1], notice[7]).rpartition(b"/")[0] != folder:
                    folder = self._judge(notice[1], self._calls[notice[3]], notice[6:])
                    streak, until = call if folder else None, now() + _STREAK_SECONDS
            finally:
                ioctl(listener, _SEND, raw[:8] + _GO_ON)

    def _judge(self, thread: int, names: tuple[Name, ...], arguments: tuple[int, ...]) -> bytes:
        """Report the call if it will be refused. If it makes a new file in a free folder, return that as spelled."""
        if any(self._is_blocked(thread, name, arguments, len(names) == 2) for name in names):
            return b""
        if names[0].flags != 2 or not arguments[2] & os.O_EXCL:
            return b""
        head = self._string_at(thread, arguments[1]).rpartition(b"/")[0]
        base = b"" if head[:1] == b"/" else self._folder_of(thread, arguments[0] & 0xFFFFFFFF)
        return head if (base, head + b"/") in self._free_folders else b""

    def _is_blocked(self, thread: int, name: Name, arguments: tuple[int, ...], renaming: bool) -> bool:
        """Whether the kernel is about to refuse this name. If so, it has been reported."""
        spelled, base = self._string_at(thread, arguments[name.path]), b""
        if spelled in (b"/dev/null", b"/dev/tty") or (spelled.startswith(self._projects) and b"/.." not in spelled):
            return False
        if spelled[:1] != b"/":
            base = self._folder_of(thread, _AT_CWD if name.folder is None else arguments[name.folder] & 0xFFFFFFFF)
            if not spelled or base[:1] != b"/":
                return False
        flags = os.O_CREAT if name.flags is None else arguments[name.flags]
        follows = not flags & _EXACT_NAME and not renaming and name.intent in ("open", "change")
        head, slash, leaf = spelled.rpartition(b"/")
        free = self._free_folders.get(key := (base, head + slash))
        if free is None or (follows and os.path.islink(f"{free}/{os.fsdecode(leaf)}")):
            path = self._resolve(os.fsdecode(os.path.join(base, spelled)), follows)
            if self._refuses(path, name, flags):
                self._on_refusal(thread, path, "mkdir" if name.intent == "mkdir" else "write")
                return True
            self._remember(key)
        if name.intent == "create" or (renaming and (free is None or not _is_file(f"{free}/{os.fsdecode(leaf)}"))):
            self._free_folders.clear()  # a new link, or a moved link or folder, changes where spellings lead
        return False

    def _remember(self, key: tuple[bytes, bytes]) -> None:
        folder = self._resolve(os.fsdecode(os.path.join(*key)), True)
        rule = self._profile.decide(folder)
        if rule.access.allows_writes and folder not in self._above_read_only:
            if len(self._free_folders) >= _REMEMBERED_FOLDERS:
                self._free_folders.clear()
            self._free_folders[key] = rule.real_path(folder)

    def _refuses(self, path: str, name: Name, flags: int) -> bool:
        rule = self._profile.decide(path)
        if rule.access is not Access.READ or is_gated(self._profile, rule):  # the gate reports for itself
            return False
        if rule.guard and not os.path.lexists(rule.path):  # nothing is mounted there; the audit flags what appears
            return False
        if os.path.lexists(path):
            return name.intent not in ("create", "mkdir")
        creates = name.intent in ("create", "mkdir") or (name.intent == "open" and bool(flags & os.O_CREAT))
        return creates and os.path.isdir(os.path.dirname(path))

    def _folder_of(self, thread: int, handle: int) -> bytes:
        try:
            return os.readlink(b"/proc/%d/cwd" % thread if handle == _AT_CWD else b"/proc/%d/fd/%d" % (thread, handle))
        except OSError:
            return b""

    def _string_at(self, thread: int, address: int) -> bytes:
        remote = self._remote
        remote[0] = address
        for length in (256, procfs.PATH_MAX):  # most paths are short; a read stops early at an unmapped page
            remote[1] = length
            got = self._read_memory(thread, self._local, 1, remote, 1, 0)
            if len(text := self._buffer.value) < got:
                return text
        return b""

    def _resolve(self, path: str, follow_last: bool) -> str:
        """Resolve links as the worker's view does, without entering the gate, which this process serves."""
        done, ahead, hops = "", path.rstrip("/").split("/")[::-1], 0
        while ahead:
            step = ahead.pop()
            if step == "..":
                done = done.rpartition("/")[0]
            elif step not in ("", "."):
                done += "/" + step
                rule = self._profile.decide(done)
                unseen = rule.access is Access.CLOSED or (rule.access.hides and rule.backing is None)
                if (
                    hops < 40
                    and not unseen
                    and (ahead or follow_last)
                    and (target := procfs.link(rule.real_path(done)))
                ):
                    hops += 1
                    done = "" if target.startswith("/") else done.rpartition("/")[0]
                    ahead += target.split("/")[::-1]
        return done or "/"


def _is_file(path: str) -> bool:
    try:
        return stat.S_ISREG(os.lstat(path).st_mode)
    except OSError:
        return True  # nothing is there to be moved
