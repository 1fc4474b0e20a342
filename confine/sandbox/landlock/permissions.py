"""Turns the policy's verdict on a read or a change into the place where it happens, and reports those that may not."""

import errno
import os
from typing import Literal, NamedTuple

from confine.model.denial import Operation
from confine.model.profile import Access, Rule
from confine.policy.verdicts import Visibility, could_not_change
from confine.sandbox.landlock.ownership import SharedNames
from confine.sandbox.landlock.ruleset import Layout
from confine.sandbox.linux.anchor import fail, make_folders
from confine.sandbox.linux.callers import Callers

Intent = Literal["write", "create", "mkdir", "remove", "replace", "change"]
"""`write` makes the file if it is missing, and `change` does not. `create` and `mkdir` fail if it is there."""
_MAKES_A_NAME = ("write", "create", "mkdir", "replace")


class Place(NamedTuple):
    path: str
    is_granted: bool = False
    """Landlock lets the worker do it there itself. Otherwise the supervisor has to."""
    is_claimed: bool = False
    """A new name in a folder that all programs share. It has to be made in a way that fails if it is there."""


class Permissions:
    def __init__(self, layout: Layout, shared: SharedNames, callers: Callers) -> None:
        self.layout = layout
        self.shared = shared
        self.verdicts = layout.verdicts
        self.stopped_by: str | None = None
        """What the user's git would run, if the worker has tried to change that."""
        self._callers = callers

    def for_reading(self, thread: int, path: str) -> Place:
        """Raises OSError for a refusal."""
        if path in self.shared.folders or self.shared.owns(path):
            return Place(path)
        self._check_own_home(thread, path, "read")
        visibility, rule, stop = self.verdicts.look(path)
        if visibility is Visibility.GIVEN:
            return self._read_given(thread, rule, path)
        if visibility is Visibility.LINK or (visibility is Visibility.PASSAGE and not rule.is_closed_by_name):
            return Place(path)  # some programs list every folder above their own
        if visibility is Visibility.WITHHELD:
            self._callers.report(thread, path, "read", stop, went_on=True)
        if visibility in (Visibility.WITHHELD, Visibility.ABSENT):
            fail(errno.ENOENT)
        if self._callers.is_its_tool(thread, rule):
            self._callers.report(thread, path, "read", stop, went_on=True)
            return Place(os.devnull)
        raise self.refusal(thread, path, "read")

    def for_changing(self, thread: int, path: str, intent: Intent) -> Place:
        """Raises OSError for a refusal."""
        layout, operation = self.layout, _operation(intent)
        if self.shared.owns(path):
            return Place(path)
        if intent in _MAKES_A_NAME and self.shared.may_claim(path):
            return Place(path, is_claimed=True)
        rule = layout.decide(path)
        if rule.access is Access.WRITE:
            self._check_engine(thread, rule, path, operation)
            self._check_own_home(thread, path, operation)
            if intent in ("write", "create", "mkdir") and rule.by_name and not os.path.isdir(os.path.dirname(path)):
                make_folders(self.verdicts.swept_folders(path))
            return Place(path, layout.writes_by_itself(rule, path))
        visibility = self.verdicts.look(path).visibility
        # A copy inside the worker's folder holds generated hooks, which each install writes again as they were.
        is_remade = rule.access is Access.COPY and rule.is_home and bool(rule.about)
        if is_remade or (visibility is Visibility.GIVEN and _has_a_stand_in(rule)):
            return Place(rule.stand_in(path))
        if visibility is not Visibility.REFUSED:
            _fail_if_it_would_anyway(path, intent)
        if rule.stops_worker and intent in ("write", "create", "replace") and not path.endswith(".sample"):
            self.stopped_by = path
        if rule.access is Access.READ and could_not_change(path):
            fail(errno.EACCES)
        raise self.refusal(thread, path, operation)

    def refusal(self, thread: int, path: str, operation: Operation) -> OSError:
        """Reports an attempt, and gives the error for it."""
        _, rule, stop = self.verdicts.look(path)
        is_closed = rule.access in (Access.CLOSED, Access.OWN) or rule.engine_only
        self._callers.report(thread, path, operation, stop if is_closed else None)
        return OSError(errno.EACCES if is_closed or operation == "read" else errno.EROFS, path)

    def check_not_anothers(self, thread: int, path: str, opened: os.stat_result) -> None:
        if self.verdicts.may_be_anothers(path, opened):
            raise self.refusal(thread, path, "read")

    def _read_given(self, thread: int, rule: Rule, path: str) -> Place:
        self._check_engine(thread, rule, path, "read")
        if not rule.access.hides:
            return Place(path, self.layout.reads_by_itself(rule, path))
        if path in self.layout.profile.waypoints:
            return Place(rule.real_path(path) if rule.access is Access.OWN and path == rule.path else path)
        if _has_a_stand_in(rule):
            self._check_own_home(thread, rule.real_path(path), "read")
            return Place(rule.real_path(path))
        if not (rule.temp and os.path.lexists(path)):
            fail(errno.ENOENT)
        raise self.refusal(thread, path, "read")

    def _check_engine(self, thread: int, rule: Rule, path: str, operation: Operation) -> None:
        if rule.engine_only and not self._callers.is_sign_in_code(thread, path):
            raise self.refusal(thread, path, operation)

    def _check_own_home(self, thread: int, path: str, operation: Operation) -> None:
        """A look for a name that the worker's home lacks counts as a look for the same name in the user's home."""
        users = self.layout.users_name(path)
        if users is None:
            return
        if os.path.lexists(path):
            if operation == "read" and self.layout.profile.decide(users).redacted:
                self._callers.report(thread, users, "read", users, went_on=True)
            return
        visibility, _, stop = self.verdicts.look(users)
        if os.path.lexists(path[: len(path) - len(users) + len(stop)]):
            return  # it has its own of that name
        if visibility is Visibility.REFUSED:
            raise self.refusal(thread, users, operation)
        if operation == "read" and (visibility is Visibility.WITHHELD or self.verdicts.is_replaced(users)):
            self._callers.report(thread, users, "read", stop, went_on=True)


def _operation(intent: Intent) -> Operation:
    return "mkdir" if intent == "mkdir" else "write"


def _has_a_stand_in(rule: Rule) -> bool:
    return rule.access in (Access.PRIVATE, Access.OWN) and rule.backing is not None and not rule.temp


def _fail_if_it_would_anyway(path: str, intent: Intent) -> None:
    """Such a call is no attempt on the sandbox."""
    try:
        os.lstat(path)
    except FileNotFoundError:
        if intent in ("remove", "change") or not os.path.isdir(os.path.dirname(path)):
            raise
    else:
        if intent in ("create", "mkdir"):
            fail(errno.EEXIST)
