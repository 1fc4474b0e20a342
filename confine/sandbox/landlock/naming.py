"""The warden's part in making, moving and removing names."""

import errno
import os
import stat

from confine.model.profile import Access
from confine.sandbox.landlock import paths
from confine.sandbox.landlock.calls import FOLLOW, REMOVE_FOLDER
from confine.sandbox.landlock.paths import Paths, Target
from confine.sandbox.landlock.shared_memory import SharedMemory
from confine.sandbox.landlock.verdicts import Verdicts
from confine.sandbox.linux import anchor, procfs
from confine.sandbox.linux.anchor import Anchor, fail
from confine.sandbox.linux.mediator import Mediator
from confine.sandbox.linux.observer import Answer

_NO_REPLACING = 1
_PLAIN_KINDS = (0, stat.S_IFREG, stat.S_IFIFO, stat.S_IFSOCK)


class Naming:
    def __init__(self, verdicts: Verdicts, resolver: Paths, mediator: Mediator, memory: SharedMemory) -> None:
        self._verdicts = verdicts
        self._layout = verdicts.layout
        self._paths = resolver
        self._mediator = mediator
        self._memory = memory

    def make_folder(self, thread: int, folder: int, address: int, mode: int) -> Answer:
        place = self._verdicts.for_changing(thread, self._target(thread, folder, address), "mkdir")
        if place.is_granted:
            return None
        with Anchor(place.path) as (parent, name):
            os.mkdir(name, mode & 0o7777 & ~procfs.umask_of(thread), dir_fd=parent)
        return 0

    def make_node(self, thread: int, folder: int, address: int, mode: int) -> Answer:
        target = self._target(thread, folder, address)
        place = self._verdicts.for_changing(thread, target, "create")
        if place.is_granted:
            return None
        if stat.S_IFMT(mode & 0xFFFF) not in _PLAIN_KINDS or self._is_shared_by_name(target.path):
            fail(errno.EPERM)
        with Anchor(place.path) as (parent, name):
            os.mknod(name, mode & 0xFFFF & ~procfs.umask_of(thread), dir_fd=parent)
        return 0

    def remove(self, thread: int, folder: int, address: int, flags: int) -> Answer:
        target = self._target(thread, folder, address)
        if self._memory.covers(target.path):
            return self._memory.remove(target.path)
        place = self._verdicts.for_changing(thread, target, "remove")
        if place.is_granted:
            return None
        self._verdicts.check_not_pinned(place.path)
        if target.must_be_a_folder and not flags & REMOVE_FOLDER:
            fail(errno.ENOTDIR)
        with Anchor(place.path) as (parent, name):
            (os.rmdir if flags & REMOVE_FOLDER else os.unlink)(name, dir_fd=parent)
        return 0

    def rename(self, thread: int, old_folder: int, old: int, new_folder: int, new: int, flags: int) -> Answer:
        source, target = self._target(thread, old_folder, old), self._target(thread, new_folder, new)
        if not flags and self._mediator.replace_config(source.path, target.path):
            return 0
        leaves = self._verdicts.for_changing(thread, source, "remove")
        if source.path == f"{target.path}.lock" and self._layout.decide(target.path).stops_worker:
            with Anchor(leaves.path) as (parent, name):  # it is about to be stopped, and would leave git locked
                os.unlink(name, dir_fd=parent)
        arrives = self._verdicts.for_changing(thread, target, "create" if flags & _NO_REPLACING else "replace")
        if leaves.is_granted and arrives.is_granted:
            return None
        # Across rules, a rename could carry links into a real folder. `mv` falls back to a copy, which can't.
        is_across = self._layout.decide(source.path) is not self._layout.decide(target.path)
        if is_across and (self._is_shared_by_name(source.path) or self._is_shared_by_name(target.path)):
            fail(errno.EXDEV)
        self._verdicts.check_not_pinned(leaves.path)
        self._check_free_to_replace(arrives.path)
        with Anchor(leaves.path) as old_name, Anchor(arrives.path) as new_name:
            anchor.rename(old_name, new_name, flags & 0xFFFFFFFF)
        return 0

    def link(self, thread: int, old_folder: int, old: int, new_folder: int, new: int, flags: int) -> Answer:
        spelled = paths.asked(thread, old_folder, old)
        source = self._paths.resolve(thread, spelled, follow=bool(flags & FOLLOW))
        target = self._target(thread, new_folder, new)
        if self._memory.covers(target.path):
            return self._memory.link(source.path, target.path)
        place = self._new_link(thread, target)
        if source.by_way_of_a_copy and self._layout.decide(source.path).access is Access.COPY:
            source = Target(self._verdicts.for_changing(thread, source, "change").path)
        handle = self._linkable(thread, source.path)
        try:
            with Anchor(place) as (parent, name):
                os.link(f"/proc/self/fd/{handle}", name, dst_dir_fd=parent, follow_symlinks=True)
        finally:
            os.close(handle)
        return 0

    def symlink(self, thread: int, text: int, folder: int, address: int) -> Answer:
        place = self._new_link(thread, self._target(thread, folder, address))
        with Anchor(place) as (parent, name):
            os.symlink(procfs.string_at(thread, text), name, dir_fd=parent)
        return 0

    def _target(self, thread: int, folder: int, address: int) -> Target:
        return self._paths.resolve(thread, paths.asked(thread, folder, address), follow=False)

    def _new_link(self, thread: int, target: Target) -> str:
        if self._is_shared_by_name(target.path):  # the lead follows links there, unconfined
            raise self._verdicts.refusal(thread, target.path, "write")
        place = self._verdicts.for_changing(thread, target, "create").path
        if not os.path.lexists(place):
            self._check_free_to_replace(place)
        return place

    def _linkable(self, thread: int, path: str) -> int:
        """A second name would make a file writable, so it has to be so already. Tools take EXDEV as "copy it"."""
        is_unnamed = path.startswith("/proc/") and os.path.islink(path)
        handle = os.open(path, os.O_PATH) if is_unnamed else anchor.point_at(path)
        rule = self._layout.decide(path)
        if (rule.access is Access.WRITE and not rule.by_name) or (is_unnamed and not os.fstat(handle).st_nlink):
            return handle
        os.close(handle)
        if rule.access is Access.CLOSED:
            raise self._verdicts.refusal(thread, path, "read")
        raise OSError(errno.EXDEV, path)

    def _check_free_to_replace(self, path: str) -> None:
        """Even a pinned name that is missing: what is moved or linked there could bring a guarded file with it."""
        if path.casefold() in self._layout.pinned:
            fail(errno.EBUSY if os.path.lexists(path) else errno.EXDEV)

    def _is_shared_by_name(self, path: str) -> bool:
        rule = self._layout.decide(path)
        return rule.by_name and rule.access is Access.WRITE
