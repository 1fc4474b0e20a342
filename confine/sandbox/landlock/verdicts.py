"""Decides where a worker's read or change takes place, and reports those that may not."""

import errno
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Literal, NamedTuple

from confine.model.denial import Operation
from confine.model.paths import parents
from confine.model.profile import Access, Rule
from confine.sandbox.landlock.copies import Copies
from confine.sandbox.landlock.layout import Layout
from confine.sandbox.landlock.paths import Target
from confine.sandbox.linux.anchor import Anchor, fail

Intent = Literal["write", "create", "mkdir", "remove", "replace", "change"]
"""`write` makes the file if it is missing, and `change` does not. `create` and `mkdir` fail if it is there."""
OnRefusal = Callable[[int, str, Operation, str | None], None]
"""Given the thread, the path, the operation, and the first closed component."""


class Place(NamedTuple):
    path: str
    is_granted: bool = False
    """Landlock lets the worker do it there itself. Otherwise the warden has to."""


class Verdicts:
    def __init__(self, layout: Layout, copies: Copies, on_refusal: OnRefusal) -> None:
        self.layout = layout
        self.stopped_by: str | None = None
        """What the user's git would run, if the worker has tried to change that."""
        self._copies = copies
        self._on_refusal = on_refusal
        self._redirected: set[str] = set()

    def for_reading(self, thread: int, path: str) -> Place:
        """Raises OSError for a refusal."""
        layout, rule = self.layout, self.layout.profile.decide(path)
        if not rule.access.hides:
            if path in self._redirected and self._copies.has_file(path):
                return Place(self._copies.root + path)
            if layout.came_later(rule, path):
                fail(errno.ENOENT)
            return Place(path, layout.reads_by_itself(rule, path))
        if rule.access is not Access.CLOSED and path in layout.profile.waypoints:
            # Some programs list every folder above their own.
            return Place(rule.real_path(path) if rule.access is Access.OWN and path == rule.path else path)
        if self._has_a_stand_in(rule, path):
            return Place(rule.real_path(path))
        if not self._is_there(rule, path) or (rule.access is Access.PRIVATE and not rule.temp):
            fail(errno.ENOENT)
        raise self.refusal(thread, path, "read")

    def for_changing(self, thread: int, target: Target, intent: Intent) -> Place:
        """Raises OSError for a refusal."""
        layout, path = self.layout, target.path
        rule = layout.decide(path)
        if rule.access is Access.WRITE:
            if intent in ("write", "create", "mkdir") and rule.by_name:
                self._make_folders_above(path)
            return Place(path, layout.writes_by_itself(rule))
        if rule.access is Access.COPY:
            if target.by_way_of_a_copy:
                return Place(self._copy_of(path, whole=intent in ("write", "change")), is_granted=True)
            is_remade = bool(rule.about) and os.path.isfile(path)  # hooks that an installer removes and writes again
            if self._can_do_unseen(path, intent) or (is_remade and intent in ("change", "remove")):
                return Place(self._unseen_copy(path, intent))
        elif self._has_a_stand_in(rule, path):
            return Place(rule.real_path(path))
        if not (rule.access is Access.CLOSED and self._is_there(rule, path) and path not in layout.profile.waypoints):
            _fail_if_it_would_anyway(path, intent)
        if rule.stops_worker and intent in ("write", "create", "replace") and not path.endswith(".sample"):
            self.stopped_by = path
        raise self.refusal(thread, path, "mkdir" if intent == "mkdir" else "write")

    def refusal(self, thread: int, path: str, operation: Operation) -> OSError:
        """Reports an attempt, and gives the error for it."""
        rule = self.layout.decide(path)
        is_closed = rule.access in (Access.CLOSED, Access.OWN)
        self._on_refusal(thread, path, operation, self._first_closed(rule, path) if is_closed else None)
        return OSError(errno.EACCES if is_closed or operation == "read" else errno.EROFS, path)

    def check_not_pinned(self, path: str) -> None:
        """A rule follows its name, so the names on the way to one stay where they are."""
        if path.casefold() in self.layout.pinned and os.path.lexists(path):
            fail(errno.EBUSY)

    def _can_do_unseen(self, path: str, intent: Intent) -> bool:
        """Under its real name the worker's copy can be opened, but not seen. That does for a log or a lock."""
        if intent in ("change", "remove"):
            return path in self._redirected
        if intent == "mkdir":
            return self.layout.profile.is_locked(path) and not os.path.lexists(path)
        return intent == "write" or not (os.path.isdir(path) if intent == "replace" else os.path.lexists(path))

    def _unseen_copy(self, path: str, intent: Intent) -> str:
        self._redirected.add(path)
        copy = self._copy_of(path, whole=intent not in ("create", "replace"))
        if intent == "create":  # a lock that was left because it could not be seen
            with suppress(FileNotFoundError), Anchor(copy) as (folder, name):
                os.unlink(name, dir_fd=folder)
        return copy

    def _copy_of(self, path: str, *, whole: bool) -> str:
        return self._copies.take(path, whole=whole and not self.layout.came_later(self.layout.decide(path), path))

    def _has_a_stand_in(self, rule: Rule, path: str) -> bool:
        if rule.backing is None or rule.temp or not rule.access.hides:
            return False
        if rule.access is Access.PRIVATE or path == rule.path:
            return True
        entry = f"{rule.path}/{path[len(rule.path) + 1 :].partition('/')[0]}"
        is_own = rule.own_mark is not None and rule.own_mark in os.path.basename(entry)
        return is_own or not os.path.lexists(entry) or os.path.lexists(rule.real_path(entry))

    def _is_there(self, rule: Rule, path: str) -> bool:
        """An attempt on a closed place counts whether or not it hits a name inside."""
        if rule.access is Access.PRIVATE:
            return os.path.lexists(path)
        return rule.locked or os.path.lexists(rule.path)

    def _first_closed(self, rule: Rule, path: str) -> str:
        passable = self.layout.profile.waypoints
        inside = [place for place in (path, *parents(path)) if len(place) >= len(rule.path) and place not in passable]
        return inside[-1] if inside else path

    def _make_folders_above(self, path: str) -> None:
        """The lead may have swept empty ones away."""
        profile = self.layout.profile
        if os.path.isdir(os.path.dirname(path)):
            return
        for folder in reversed(parents(path)):
            if profile.among_conversations(folder) and folder in profile.waypoints:
                with suppress(FileExistsError), Anchor(folder) as (parent, name):
                    os.mkdir(name, 0o700, dir_fd=parent)


def _fail_if_it_would_anyway(path: str, intent: Intent) -> None:
    """Such a call is no attempt on the sandbox."""
    if os.path.lexists(path):
        if intent in ("create", "mkdir"):
            fail(errno.EEXIST)
    elif intent in ("remove", "change") or not os.path.isdir(os.path.dirname(path)):
        fail(errno.ENOENT)
