"""Works out where a worker's path leads in its own view, without entering the gate, which this process serves."""

import os
from functools import lru_cache, partial
from typing import NamedTuple

from confine.model.paths import Resolved, follow_links
from confine.model.profile import Access, Rule
from confine.policy.places import read_link
from confine.policy.verdicts import Verdicts, Visibility
from confine.sandbox.bwrap.view import View
from confine.sandbox.linux import procfs

Spelling = tuple[bytes, bytes]
"""A folder as a caller named it: where a relative path starts, and the path up to and including its last slash."""

_REMEMBERED_FOLDERS = 1024


class Place(NamedTuple):
    path: str
    """In the worker's view, with no links."""
    rule: Rule


def spelling(thread: int, handle: int, head: bytes) -> Spelling | None:
    if head.startswith(b"/"):
        return b"", head
    base = procfs.folder_of(thread, handle)
    return (base, head) if base.startswith(b"/") else None


class WorkerPaths:
    def __init__(self, verdicts: Verdicts, view: View) -> None:
        self._verdicts = verdicts
        self._view = view
        self._decide = lru_cache(_REMEMBERED_FOLDERS)(verdicts.profile.decide)
        self._writable: dict[Spelling, Place] = {}

    def is_read_only(self, path: str) -> bool:
        """Whether a change here is to be refused, and not by the gate, which reports its refusals for itself."""
        rule = self._decide(path)
        if rule.access not in (Access.READ, Access.CLOSED) or self._view.mount_of(path) in self._view.served:
            return False
        if rule.access is Access.READ:
            return True
        return not self._verdicts.is_own(path) and self._verdicts.look(path).visibility is not Visibility.REFUSED

    def reach(self, thread: int, path: str, rule: Rule) -> str:
        """The path by which this process gets to one of the worker's. It is empty for one that is closed."""
        if rule.access is Access.CLOSED or rule.is_settings:
            # Looking through the overlay would make it cache the gate's answer. The gate would then not be asked about
            # the worker's own attempt, and so could not flag it.
            home = self._view.home_of(path)
            if home and os.path.lexists(home.upper(path)):
                return home.upper(path)
            is_on_the_way = self._verdicts.look(path).visibility in (Visibility.LINK, Visibility.PASSAGE)
            return path if is_on_the_way or path.count("/") == 1 else ""
        only_inside = rule.access is Access.COPY or (rule.backing is None and rule.access is Access.PRIVATE)
        return procfs.inside(thread, path) if only_inside else rule.real_path(path)

    def writable(self, thread: int, folder: Spelling) -> Place | None:
        """Where a folder is, if it allows writes. The answer is kept until `forget`."""
        if place := self._writable.get(folder):
            return place
        base, head = folder
        above, slash, last = head[:-1].rpartition(b"/")
        if last and (parent := self._writable.get((base, above + slash))):  # trees are made from the top down
            path, lasts = self._walk(thread, parent.path, os.fsdecode(last), follow_last=True)
        else:
            path, lasts = self._walk(thread, os.fsdecode(base), os.fsdecode(head), follow_last=True)
        place = Place(path, self._decide(path))
        if not (place.rule.access.allows_writes or self._holds_only_its_own(path)):
            return None
        if len(self._writable) >= _REMEMBERED_FOLDERS:
            self.forget()
        if lasts:
            self._writable[folder] = place
        return place

    def _holds_only_its_own(self, folder: str) -> bool:
        return self._verdicts.is_own(folder) and self._verdicts.look(folder).visibility in (
            Visibility.ABSENT,
            Visibility.WITHHELD,
        )

    def forget(self) -> None:
        self._writable.clear()

    def resolve(self, thread: int, folder: Spelling, leaf: str, *, follow_last: bool) -> str:
        base, head = folder
        if place := self._writable.get(folder):
            return self._walk(thread, place.path, leaf, follow_last=follow_last)[0]
        return self._walk(thread, os.fsdecode(base), os.fsdecode(head) + leaf, follow_last=follow_last)[0]

    def _walk(self, thread: int, base: str, rest: str, *, follow_last: bool) -> tuple[str, bool]:
        """The path without links, and whether it would be the same later, and for another process."""
        read_link = partial(self._read_link, thread)
        path, links, _ = follow_links(rest, read_link, start=base, follow_last=follow_last)
        return path, not (links and any(link.startswith("/proc/") for link in links))

    def _read_link(self, thread: int, path: str) -> str:
        target = read_link(self.reach(thread, path, self._decide(path)))
        if target.startswith("/") and path.startswith("/proc/"):  # a descriptor, a root or a working folder
            return Resolved(path if self._came_from_outside(thread, path, target) else target)
        return target

    def _came_from_outside(self, thread: int, link: str, target: str) -> bool:
        """Output that was sent to a file of the host's stays writable, whatever the profile says of that file."""
        return self.is_read_only(target) and procfs.is_mounted_writable(procfs.inside(thread, link))
