"""The supervisor's part in making, moving and removing names."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from confine.model.profile import Access
from confine.policy.places import read_link
from confine.sandbox.landlock.open_calls import NewMode, new_mode
from confine.sandbox.landlock.ownership import Processes
from confine.sandbox.landlock.paths import PathArgument, Target
from confine.sandbox.landlock.permissions import Permissions, Place
from confine.sandbox.linux import anchor, procfs
from confine.sandbox.linux.anchor import Anchor, fail
from confine.sandbox.linux.broker import Broker
from confine.sandbox.linux.observer import Answer
from confine.syscalls import EMPTY_PATH, FOLLOW, NO_REPLACE, REMOVE_FOLDER

_PLAIN_KINDS = (0, stat.S_IFREG, stat.S_IFIFO, stat.S_IFSOCK)
_RENAME_FLAGS = (0, NO_REPLACE, 2)
"""The last is an exchange. Any other is invalid, or makes a whiteout."""
_FAILS_ANYWAY = None
"""The answer for a call that can't succeed, such as one on a name that is `.`. The kernel knows the right error."""


class NameCalls:
    def __init__(self, permissions: Permissions, processes: Processes, broker: Broker) -> None:
        self._processes = processes
        self._permissions = permissions
        self._layout = permissions.layout
        self._verdicts = permissions.verdicts
        self._broker = broker

    def make_folder(self, argument: PathArgument, mode: int, *_: int) -> Answer:
        target = argument.entry()
        if target.ending == ".":
            return _FAILS_ANYWAY
        place = self._permissions.for_changing(argument.thread, target.path, "mkdir")
        if place.is_granted:
            return None
        wanted = new_mode(argument.thread, os.path.dirname(place.path), mode & 0o7777)
        with self._changing(place, target) as (parent, name):
            os.mkdir(name, wanted.given, dir_fd=parent)
        return _mended(place.path, wanted)

    def make_node(self, argument: PathArgument, mode: int, *_: int) -> Answer:
        target = argument.entry()
        if target.ending == ".":
            return _FAILS_ANYWAY
        place = self._permissions.for_changing(argument.thread, target.path, "create")
        if place.is_granted:
            return None
        if stat.S_IFMT(mode & 0xFFFF) not in _PLAIN_KINDS or self._verdicts.is_shared_by_name(target.path):
            fail(errno.EPERM)
        wanted = new_mode(argument.thread, os.path.dirname(place.path), mode & 0xFFFF)
        with self._changing(place, target) as (parent, name):
            os.mknod(name, wanted.given, dir_fd=parent)
        return _mended(place.path, wanted)

    def remove(self, argument: PathArgument, *_: int) -> Answer:
        if argument.flags & ~REMOVE_FOLDER:
            return errno.EINVAL
        target = argument.entry()
        if target.ending == ".":
            return _FAILS_ANYWAY
        place = self._permissions.for_changing(argument.thread, target.path, "remove")
        if place.is_granted:
            return None
        if self._layout.is_pinned(place.path) and os.path.lexists(place.path):
            return errno.ENOTEMPTY if argument.flags and os.listdir(place.path) else errno.EBUSY
        with self._changing(place, target) as (parent, name):
            (os.rmdir if argument.flags else os.unlink)(name, dir_fd=parent)
        return 0

    def rename(self, old: PathArgument, new: PathArgument) -> Answer:
        if new.flags not in _RENAME_FLAGS:
            return errno.EINVAL
        thread, source = old.thread, old.entry()
        try:
            target = new.entry()
        except OSError:
            os.stat(f"{os.path.dirname(source.path)}/.")  # the kernel finds fault with the first name first
            raise
        if "." in (source.ending, target.ending):
            return _FAILS_ANYWAY
        if not new.flags and self._broker.replace_config(source.path, target.path):
            return 0
        leaves = self._permissions.for_changing(thread, source.path, "remove")
        if source.path == f"{target.path}.lock" and self._layout.decide(target.path).stops_worker:
            with Anchor(leaves.path) as (parent, name):  # it is about to be stopped, and would leave git locked
                os.unlink(name, dir_fd=parent)
        arrives = self._permissions.for_changing(
            thread, target.path, "create" if new.flags == NO_REPLACE else "replace"
        )
        # Inside another Landlock domain, even one about ports alone, the kernel would refuse a move between folders.
        if leaves.is_granted and arrives.is_granted and os.path.dirname(leaves.path) == os.path.dirname(arrives.path):
            return None
        is_a_link_into_temp = os.path.dirname(target.path) in self._permissions.shared.folders and os.path.islink(
            leaves.path
        )
        if is_a_link_into_temp or not self._verdicts.may_move(source.path, target.path):
            fail(errno.EXDEV)
        for path in (leaves.path, arrives.path):
            self._check_free_to_replace(thread, path, is_source=path == leaves.path)
        with self._changing(leaves, source) as old_name, self._changing(arrives, target) as new_name:
            anchor.rename(old_name, new_name, new.flags or NO_REPLACE * arrives.is_claimed)
        return 0

    def link(self, old: PathArgument, new: PathArgument) -> Answer:
        if old.flags & ~(FOLLOW | EMPTY_PATH):
            return errno.EINVAL
        if old.flags & EMPTY_PATH and not old.as_given():
            source = Target(f"/proc/{old.thread}/fd/{old.folder & 0xFFFFFFFF}")
            source = Target(read_link(source.path)) if os.stat(source.path).st_nlink else source
        else:
            source = old.file(follow=bool(old.flags & FOLLOW))
        handle = self._linkable(old.thread, source)
        try:
            target = new.entry()
            if target.ending == ".":
                return _FAILS_ANYWAY
            with self._changing(self._new_link(new.thread, target), target) as (parent, name):
                os.link(f"/proc/self/fd/{handle}", name, dst_dir_fd=parent, follow_symlinks=True)
        finally:
            os.close(handle)
        return 0

    def symlink(self, address: int, new: PathArgument) -> Answer:
        text, target = procfs.path_at(new.thread, address) or fail(errno.ENOENT), new.entry()
        if target.ending == ".":
            return _FAILS_ANYWAY
        place = self._new_link(new.thread, target)
        if place.is_claimed:
            raise self._permissions.refusal(new.thread, target.path, "write")
        with self._changing(place, target) as (parent, name):
            os.symlink(text, name, dir_fd=parent)
        return 0

    @contextmanager
    def _changing(self, place: Place, target: Target) -> Iterator[tuple[int, str]]:
        """The folder, and the name as it was spelled, so that the kernel fails the call as it would the worker's."""
        with Anchor(place.path) as (parent, name):
            yield parent, name + target.ending
        self._permissions.shared.settle(place.path)

    def _new_link(self, thread: int, target: Target) -> Place:
        if self._verdicts.is_shared_by_name(target.path):
            raise self._permissions.refusal(thread, target.path, "write")
        place = self._permissions.for_changing(thread, target.path, "create")
        if not os.path.lexists(place.path):
            self._check_free_to_replace(thread, place.path, is_source=False)
        return place

    def _linkable(self, thread: int, source: Target) -> int:
        """A descriptor for the file that is to get a second name. If it may not, EXDEV makes tools copy it instead."""
        path = source.path
        is_unnamed = path.startswith("/proc/") and os.path.islink(path)
        if is_unnamed and not self._processes.may_see(path):  # or it could give a name to a temp file of the user's
            fail(errno.ENOENT)
        handle = os.open(path, os.O_PATH) if is_unnamed else anchor.point_at(path)
        rule, status = self._layout.decide(path), os.fstat(handle)
        is_its_own = self._verdicts.may_hard_link(path) or self._permissions.shared.owns(path)
        is_no_folder = bool(source.ending) and not stat.S_ISDIR(status.st_mode)
        if not is_no_folder and (is_its_own or (is_unnamed and not status.st_nlink)):
            return handle
        os.close(handle)
        if rule.access is Access.CLOSED or rule.engine_only:
            raise self._permissions.refusal(thread, path, "read")
        raise OSError(errno.ENOTDIR if is_no_folder else errno.EXDEV, path)

    def _check_free_to_replace(self, thread: int, path: str, *, is_source: bool) -> None:
        """A rule follows its name, so the names on the way to one stay where they are.

        That holds even for one that is missing: what is moved or linked there could bring a guarded file with it.
        """
        if not self._layout.is_pinned(path):
            return
        if os.path.lexists(path):
            self._permissions.refusal(thread, path, "write")
            fail(errno.EBUSY)
        fail(errno.ENOENT if is_source else errno.EXDEV)


def _mended(path: str, mode: NewMode) -> int:
    if mode.missing:
        handle = anchor.point_at(path)
        try:
            mode.mend(handle)
        finally:
            os.close(handle)
    return 0
