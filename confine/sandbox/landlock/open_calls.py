"""The seccomp supervisor's part in opening a file."""

import errno
import fcntl
import os
import stat
from functools import cache, lru_cache, partial
from typing import NamedTuple

from confine.model.paths import within
from confine.model.profile import Access
from confine.no_links import has_links
from confine.policy.verdicts import Visibility
from confine.sandbox.landlock import paths
from confine.sandbox.landlock.ownership import Processes
from confine.sandbox.landlock.paths import PathArgument, Target
from confine.sandbox.landlock.permissions import Intent, Permissions, Place
from confine.sandbox.linux import procfs
from confine.sandbox.linux.anchor import Anchor, fail
from confine.sandbox.linux.observer import AddFd, Answer
from confine.syscalls import NEW_FILE, WRITE_FLAGS

_UNNAMED = os.O_TMPFILE & ~os.O_DIRECTORY
_REMEMBERED_FOLDERS = 4096


class NewMode(NamedTuple):
    """How a file that the supervisor makes gets the mode that the worker's own call would have given it."""

    given: int
    """What to pass to the kernel."""
    missing: int = 0
    """The bits that the keeper's umask then takes away, and the worker's would not. A process has only one umask."""

    def mend(self, handle: int) -> None:
        if self.missing:
            os.chmod(f"/proc/self/fd/{handle}", stat.S_IMODE(os.fstat(handle).st_mode) | self.missing)


def new_mode(thread: int, folder: str, mode: int) -> NewMode:
    theirs, ours = procfs.umask_of(thread), _own_umask()
    if theirs == ours or _has_default_acl(folder):  # which overrides any umask
        return NewMode(mode)
    return NewMode(mode & ~theirs, mode & ~theirs & ours)


@cache
def _own_umask() -> int:
    return procfs.umask_of(os.getpid())


def _has_default_acl(folder: str) -> bool:
    try:
        return bool(os.getxattr(folder, "system.posix_acl_default"))
    except OSError:
        return False


class OpenCalls:
    def __init__(self, permissions: Permissions, processes: Processes) -> None:
        self._permissions = permissions
        self._layout = permissions.layout
        self._processes = processes
        self._is_plain = lru_cache(_REMEMBERED_FOLDERS)(self._holds_only_granted_files)

    def open(self, argument: PathArgument, mode: int, *_: int) -> Answer:
        thread, flags, spelled = argument.thread, argument.flags, argument.spelled()
        if not flags & WRITE_FLAGS:  # nearly every call ends here
            above, _slash, name = spelled.rpartition(b"/")
            if self._is_plain(above) and name != b".." and not has_links(spelled):
                return None
        follows = not flags & os.O_NOFOLLOW and flags & NEW_FILE != NEW_FILE
        target = paths.resolve(thread, spelled, follow=not flags & os.O_CREAT if spelled.endswith(b"/") else follows)
        path = target.path
        if path in self._layout.streams or (
            target.ending and flags & os.O_CREAT
        ):  # the second fails, whatever it names
            return None
        if within(path, "/proc") or (self._layout.profile.decide(path).path == "/dev" and not within(path, "/dev/shm")):
            return self._open_special(path, flags)
        place = self._place_for(thread, target, flags)
        # Before ABI 3, Landlock would take a truncating open that asks for no writing for a read.
        if place.is_granted and (flags & os.O_ACCMODE or not flags & os.O_TRUNC):
            return None
        return self._by_hand(thread, place, flags | (os.O_DIRECTORY if target.ending else 0), mode & 0o7777)

    def run(self, argument: PathArgument) -> Answer:
        """Landlock judges `execve` by itself. The supervisor sees it in order to flag a refusal.

        Waiting here also keeps a file that was just written from being run while the supervisor still has it open.
        """
        path = argument.file(follow=True).path
        visibility = self._permissions.verdicts.look(path).visibility
        if os.path.lexists(path) and visibility is Visibility.WITHHELD:
            self._permissions.for_reading(argument.thread, path)
        if os.path.isfile(path) and (visibility is Visibility.REFUSED or self._permissions.shared.owns(path)):
            raise self._permissions.refusal(argument.thread, path, "read")
        return None

    def _place_for(self, thread: int, target: Target, flags: int) -> Place:
        if flags & _UNNAMED and target.path in self._permissions.shared.folders:
            return Place(target.path)
        if flags & WRITE_FLAGS:
            return self._permissions.for_changing(thread, target.path, _intent(flags))
        return self._permissions.for_reading(thread, target.path)

    def _holds_only_granted_files(self, spelled: bytes) -> bool:
        if b"/.." in spelled:
            return False
        folder = os.path.normpath("/" + os.fsdecode(spelled).lstrip("/"))
        rule, users = self._layout.profile.decide(folder), self._layout.users_name(folder)
        is_shown = rule.access in (Access.READ, Access.WRITE, Access.COPY) and not rule.locked
        may_lack_something = users is not None and self._layout.profile.decide(users).access is not Access.COPY
        return is_shown and not may_lack_something and self._layout.reads_by_itself(rule, folder)

    def _open_special(self, path: str, flags: int) -> Answer:
        """Of the system's processes and terminals, a worker gets only its own."""
        if path.startswith("/proc/") and os.path.islink(path):
            return None  # a pipe or a deleted file, which the kernel judges well
        if within(path, "/proc"):
            # The supervisor is the parent of them all, so the kernel would let it into a process's memory.
            if flags & WRITE_FLAGS or path.endswith("/mem"):
                fail(errno.EACCES)
            opened = _open(path, flags, 0)
            if self._processes.may_see(path):  # asked last, so that the id can't have gone to another process
                return opened
            os.close(opened.handle)
        elif self._processes.owns_terminal(path) or (path in ("/dev", "/dev/pts") and not flags & WRITE_FLAGS):
            return _open(path, flags & ~os.O_CREAT, 0)
        return errno.ENOENT

    def _by_hand(self, thread: int, place: Place, flags: int, mode: int) -> Answer:
        path = place.path
        if flags & _UNNAMED or (flags & os.O_CREAT and (place.is_claimed or not os.path.lexists(path))):
            wanted = new_mode(thread, path if flags & _UNNAMED else os.path.dirname(path), mode)
            try:
                opened = _open(path, flags | (0 if flags & _UNNAMED else os.O_EXCL), wanted.given)
            except FileExistsError:  # the user's own program has just made it
                if place.is_claimed or flags & os.O_EXCL:
                    raise
            else:
                wanted.mend(opened.handle)
                self._permissions.shared.settle(path)
                return opened
        if self._layout.profile.among_conversations(path):
            return self._open_conversation(thread, path, flags, mode)
        try:
            return _open(path, flags, mode)
        except OSError as error:
            if error.errno == errno.ENXIO and not flags & os.O_NONBLOCK:  # a named pipe, until it has a reader
                return partial(_open, path, flags, mode, waits=True)
            raise

    def _open_conversation(self, thread: int, path: str, flags: int, mode: int) -> AddFd:
        opened = _open(path, flags & ~os.O_TRUNC, mode)
        try:
            self._permissions.check_not_anothers(thread, path, os.fstat(opened.handle))
        except OSError:
            os.close(opened.handle)
            raise
        if flags & os.O_TRUNC:
            os.ftruncate(opened.handle, 0)
        return opened


def _open(path: str, flags: int, mode: int, *, waits: bool = False) -> AddFd:
    safe = flags | os.O_NOFOLLOW | os.O_NOCTTY | (0 if waits else os.O_NONBLOCK)
    with Anchor(path) as (folder, name):
        handle = os.open(name, safe & 0x7FFFFFFF, mode, dir_fd=folder)
    if not flags & os.O_NONBLOCK:
        fcntl.fcntl(handle, fcntl.F_SETFL, flags & (os.O_APPEND | os.O_DIRECT | os.O_NOATIME))
    return AddFd(handle, bool(flags & os.O_CLOEXEC))


def _intent(flags: int) -> Intent:
    if flags & NEW_FILE == NEW_FILE:
        return "create"
    return "write" if flags & os.O_CREAT else "change"
