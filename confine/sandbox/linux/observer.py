"""Reports the writes that read-only mounts refuse, since the kernel tells nobody.

It only watches. Every call goes on to the kernel unchanged, so a path swapped after it was read can cost a flag and
nothing more.
"""

import ctypes
import fcntl
import os
import select
import struct
import threading
from collections.abc import Callable
from contextlib import suppress

from confine.policy.profile import Access, Profile
from confine.sandbox.denial import Operation
from confine.sandbox.linux import procfs
from confine.sandbox.linux.view import is_gated
from confine.sandbox.linux.write_calls import Name, names_by_number

_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_NOTICE = struct.Struct("QIIiIQ6Q")
_REPLY = struct.Struct("QqiI")
_CONTINUE = _SAME_CPU_WAKE_UP = 1
_AT_CWD = -100 & 0xFFFFFFFF
_REMEMBERED_FOLDERS = 1024


class Observer(threading.Thread):
    def __init__(self, listener: int, profile: Profile, on_refusal: Callable[[int, str, Operation], None]) -> None:
        super().__init__(name="observer", daemon=True)
        self._listener = listener
        self._profile = profile
        self._on_refusal = on_refusal
        self._ruled_folders = {os.path.dirname(rule.path) for rule in profile.rules}
        self._free_folders: set[tuple[str, bytes]] = set()
        """Folders, as callers spelled them, where any new name may be made. Unpacking stays on this fast path."""
        self._buffer = ctypes.create_string_buffer(procfs.PATH_MAX + 1)
        self._local = (ctypes.c_size_t * 2)(ctypes.addressof(self._buffer), procfs.PATH_MAX)
        self._remote = (ctypes.c_size_t * 2)(0, 0)
        self._read_memory = ctypes.CDLL(None).process_vm_readv

    def run(self) -> None:
        with suppress(OSError):  # Linux 6.6; without it each call costs a little more
            fcntl.ioctl(self._listener, _SET_FLAGS, _SAME_CPU_WAKE_UP)
        calls = names_by_number()
        waiting = select.poll()
        waiting.register(self._listener, select.POLLIN)
        try:
            while waiting.poll()[0][1] & select.POLLIN:
                with suppress(OSError):  # the caller was killed meanwhile
                    self._serve_one(calls)
        finally:
            os.close(self._listener)

    def _serve_one(self, calls: dict[int, tuple[Name, ...]]) -> None:
        notice = bytearray(_NOTICE.size)
        fcntl.ioctl(self._listener, _RECEIVE, notice)
        ticket, thread, _, number, _, _, *arguments = _NOTICE.unpack(notice)
        try:
            names = calls[number]
            for name in names:
                if self._judge(thread, name, arguments, renaming=len(names) == 2):
                    break
        finally:
            fcntl.ioctl(self._listener, _SEND, _REPLY.pack(ticket, 0, 0, _CONTINUE))

    def _judge(self, thread: int, name: Name, arguments: list[int], renaming: bool) -> bool:
        """Report the name if the kernel is about to refuse it. Returns whether the call is settled by that."""
        spelled = self._string_at(thread, arguments[name.path])
        base = ""
        if not spelled.startswith(b"/"):
            folder = _AT_CWD if name.folder is None else arguments[name.folder] & 0xFFFFFFFF
            base = procfs.link(f"/proc/{thread}/cwd" if folder == _AT_CWD else f"/proc/{thread}/fd/{folder}")
            if not spelled or not base.startswith("/"):
                return False
        flags = os.O_CREAT if name.flags is None else arguments[name.flags]
        follows = name.intent in ("open", "change") and not renaming and not flags & (os.O_EXCL | os.O_NOFOLLOW)
        head, slash, _ = spelled.rpartition(b"/")
        if name.intent == "create" or renaming:  # a new link may change where a remembered spelling leads
            self._free_folders.clear()
        elif not follows and (base, head + slash) in self._free_folders:
            return False

        path = self._resolve(os.path.join(base, os.fsdecode(spelled)), follows)
        rule = self._profile.decide(path)
        if is_gated(self._profile, rule):
            return False  # the gate reports for itself
        if rule.access is not Access.READ:
            if not follows and os.path.dirname(path) not in self._ruled_folders and not spelled.endswith(b"/"):
                if len(self._free_folders) >= _REMEMBERED_FOLDERS:
                    self._free_folders.clear()
                self._free_folders.add((base, head + slash))
            return False
        exists = os.path.lexists(path)
        if rule.guard and not os.path.lexists(rule.path):
            return False  # nothing is mounted there, so this succeeds, and the audit flags it
        if name.intent in ("create", "mkdir"):
            blocked = not exists and os.path.isdir(os.path.dirname(path))
        else:
            blocked = exists or (
                name.intent == "open" and flags & os.O_CREAT > 0 and os.path.isdir(os.path.dirname(path))
            )
        if blocked:
            self._on_refusal(thread, path, "mkdir" if name.intent == "mkdir" else "write")
        return blocked

    def _string_at(self, thread: int, address: int) -> bytes:
        # Try the rest of the page first: it is cheaper, and the next page may not be mapped.
        for length in (min(256, 4096 - address % 4096), 4096 - address % 4096, procfs.PATH_MAX):
            self._remote[0], self._remote[1] = address, length
            got = self._read_memory(thread, self._local, 1, self._remote, 1, 0)
            text, ended, _ = ctypes.string_at(self._buffer, max(got, 0)).partition(b"\0")
            if ended:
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
