"""The warden's part in opening a file."""

import errno
import fcntl
import os
from functools import lru_cache, partial

from confine.model.paths import within
from confine.model.profile import Access
from confine.sandbox.landlock import paths
from confine.sandbox.landlock.paths import Paths, Target
from confine.sandbox.landlock.processes import Processes
from confine.sandbox.landlock.shared_memory import SharedMemory
from confine.sandbox.landlock.verdicts import Intent, Verdicts
from confine.sandbox.linux import procfs
from confine.sandbox.linux.anchor import Anchor, fail, has_links
from confine.sandbox.linux.observer import Answer, Gift

_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_NEW_FILE = os.O_CREAT | os.O_EXCL
_REMEMBERED_FOLDERS = 4096


class Opening:
    def __init__(self, verdicts: Verdicts, resolver: Paths, processes: Processes, memory: SharedMemory) -> None:
        self._verdicts = verdicts
        self._layout = verdicts.layout
        self._paths = resolver
        self._processes = processes
        self._memory = memory
        self._is_plain = lru_cache(_REMEMBERED_FOLDERS)(self._holds_only_granted_files)

    def open(self, thread: int, folder: int, address: int, flags: int, mode: int) -> Answer:
        spelled = paths.asked(thread, folder, address)
        writes = flags & _WRITES
        if not writes:  # nearly every call ends here
            above, _, name = spelled.rpartition(b"/")
            if self._is_plain(above) and name != b".." and not has_links(spelled):
                return None
        follows = not flags & os.O_NOFOLLOW and flags & _NEW_FILE != _NEW_FILE
        target = self._paths.resolve(thread, spelled, follow=follows)
        path = target.path
        if path in self._layout.lent:
            return None
        if within(path, "/proc") or self._layout.profile.decide(path).path == "/dev":
            return self._open_special(thread, path, flags, mode)
        if flags & os.O_TRUNC and not flags & os.O_ACCMODE:
            flags |= os.O_RDWR  # before ABI 3, Landlock would take this for a read
            return self._by_hand(thread, self._verdicts.for_changing(thread, target, "change").path, flags, mode)
        if writes:
            place = self._verdicts.for_changing(thread, target, _intent(flags))
        else:
            place = self._verdicts.for_reading(thread, path)
        return None if place.is_granted else self._by_hand(thread, place.path, _as_spelled(flags, target), mode)

    def run(self, thread: int, folder: int, address: int) -> Answer:
        """Only so that it is flagged. It also makes a program wait until the warden has closed the file."""
        path = self._paths.resolve(thread, paths.asked(thread, folder, address), follow=True).path
        if self._layout.profile.decide(path).access is Access.CLOSED and os.path.lexists(path):
            raise self._verdicts.refusal(thread, path, "read")
        return None

    def _holds_only_granted_files(self, spelled: bytes) -> bool:
        if b"/.." in spelled:
            return False
        folder = os.path.normpath("/" + os.fsdecode(spelled).lstrip("/"))
        rule = self._layout.profile.decide(folder)
        is_shown = rule.access in (Access.READ, Access.WRITE) and not rule.locked
        return is_shown and self._layout.reads_by_itself(rule, folder)

    def _open_special(self, thread: int, path: str, flags: int, mode: int) -> Answer:
        """Of the system's processes, terminals and shared memory, a worker gets only its own."""
        if path.startswith("/proc/") and os.path.islink(path):
            return None  # a pipe or a deleted file, which the kernel judges well
        if within(path, "/proc"):
            if flags & _WRITES:
                fail(errno.EACCES)
            gift = _open(path, flags, 0)
            if self._processes.may_see(path):  # asked last, so that the id can't have gone to another process
                return gift
            os.close(gift.handle)
        elif self._processes.owns_terminal(path) or (path in ("/dev", "/dev/pts") and not flags & _WRITES):
            return _open(path, flags & ~os.O_CREAT, 0)
        elif self._memory.covers(path):
            return self._memory.open(path, flags, partial(_open, path, mode=mode & 0o700))
        return errno.ENOENT

    def _by_hand(self, thread: int, path: str, flags: int, mode: int) -> Answer:
        if flags & (os.O_CREAT | os.O_TMPFILE & ~os.O_DIRECTORY):
            mode &= ~procfs.umask_of(thread)
        if self._layout.profile.among_conversations(path):
            return self._open_conversation(thread, path, flags, mode)
        try:
            return _open(path, flags, mode)
        except OSError as error:
            if error.errno == errno.ENXIO and not flags & os.O_NONBLOCK:  # a named pipe, until it has a reader
                return partial(_open, path, flags, mode, waits=True)
            raise

    def _open_conversation(self, thread: int, path: str, flags: int, mode: int) -> Gift:
        """A second hard link means that this name may be another conversation's file."""
        gift = _open(path, flags & ~os.O_TRUNC, mode)
        if os.fstat(gift.handle).st_nlink > 1 and not os.path.isdir(path):
            os.close(gift.handle)
            raise self._verdicts.refusal(thread, path, "read")
        if flags & os.O_TRUNC:
            os.ftruncate(gift.handle, 0)
        return gift


def _open(path: str, flags: int, mode: int, *, waits: bool = False) -> Gift:
    safe = flags | os.O_NOFOLLOW | os.O_NOCTTY | (0 if waits else os.O_NONBLOCK)
    with Anchor(path) as (folder, name):
        handle = os.open(name, safe & 0x7FFFFFFF, mode & 0o7777, dir_fd=folder)
    if not flags & os.O_NONBLOCK:
        fcntl.fcntl(handle, fcntl.F_SETFL, flags & (os.O_APPEND | os.O_DIRECT | os.O_NOATIME))
    return Gift(handle, bool(flags & os.O_CLOEXEC))


def _intent(flags: int) -> Intent:
    if flags & _NEW_FILE == _NEW_FILE:
        return "create"
    return "write" if flags & os.O_CREAT else "change"


def _as_spelled(flags: int, target: Target) -> int:
    if target.must_be_a_folder and flags & os.O_CREAT:
        fail(errno.EISDIR)
    return flags | (os.O_DIRECTORY if target.must_be_a_folder else 0)
