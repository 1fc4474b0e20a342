"""Turns the policy's verdict on a read or a change into the place where it happens, and reports those that may not."""

import ctypes
import errno
import os
import pwd
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal, NamedTuple

from confine import files
from confine.model.denial import Operation
from confine.model.profile import Access, Rule
from confine.policy.tools import catalogue
from confine.policy.verdicts import Sight, could_not_change
from confine.sandbox.landlock.ruleset import Layout
from confine.sandbox.linux.anchor import Anchor, fail
from confine.sandbox.linux.observer import Witness
from confine.sandbox.linux.syscalls import AT_CWD, NO_FOLLOW, call

# /tmp, /var/tmp and /dev/shm, which all programs share. With no mounts a worker can't have its own.
#
# So it gets what another user of the machine would: it makes new names there, and uses only those. They end with it.

_MEMORY = "/dev/shm"
_INODE_AND_BIRTH = 0x900


class SharedNames:
    def __init__(self, temp_folders: Iterable[str]) -> None:
        self.folders = frozenset({*temp_folders, _MEMORY})
        self._made: dict[str, bytes | None] = {}
        """Each name, with the identity of its file."""
        user = [str(os.getuid())]
        with suppress(KeyError):
            user.append(re.escape(pwd.getpwuid(os.getuid()).pw_name))
        self._reserved = re.compile(f"{catalogue().trusted_in_temp}|[-_.]({'|'.join(user)})$")

    def owns(self, path: str) -> bool:
        """Whether this is, or lies in, something that the worker made."""
        for folder in self.folders if self._made else ():
            if path.startswith(f"{folder}/"):
                top = f"{folder}/{path[len(folder) + 1 :].partition('/')[0]}"
                return top in self._made and self._made[top] == _identity(top)
        return False

    def may_claim(self, path: str) -> bool:
        folder, name = os.path.split(path)
        if folder not in self.folders or os.path.lexists(path):
            return False
        return folder == _MEMORY or not (self._reserved.search(name) or name in catalogue().sought_upwards)

    def settle(self, path: str) -> None:
        """After the warden has made, replaced or removed a name that the worker may have."""
        if os.path.dirname(path) not in self.folders:
            return
        self._made.pop(path, None)
        if os.path.islink(path):  # the user's tools would follow it, since it is not another user's
            os.unlink(path)
            fail(errno.EPERM)
        if identity := _identity(path):
            self._made[path] = identity

    def clear(self) -> None:
        for path in filter(self.owns, list(self._made)):
            with suppress(OSError):
                files.remove(path)


def _identity(path: str) -> bytes | None:
    """The inode's number and its time of birth, since a number alone is soon used again."""
    status = ctypes.create_string_buffer(256)
    try:
        call("statx", ctypes.c_uint(AT_CWD), os.fsencode(path), NO_FOLLOW, _INODE_AND_BIRTH, status)
    except OSError:
        return None
    return status.raw[32:40] + status.raw[80:96]


# Turns the policy's verdict on a read or a change into the place where it happens, and reports those that may not.

Intent = Literal["write", "create", "mkdir", "remove", "replace", "change"]
"""`write` makes the file if it is missing, and `change` does not. `create` and `mkdir` fail if it is there."""
_MAKES_A_NAME = ("write", "create", "mkdir", "replace")


class Place(NamedTuple):
    path: str
    is_granted: bool = False
    """Landlock lets the worker do it there itself. Otherwise the warden has to."""
    is_claimed: bool = False
    """A new name in a folder that all programs share. It has to be made in a way that fails if it is there."""


class Placing:
    def __init__(self, layout: Layout, shared: SharedNames, witness: Witness) -> None:
        self.layout = layout
        self.shared = shared
        self.verdicts = layout.verdicts
        self.stopped_by: str | None = None
        """What the user's git would run, if the worker has tried to change that."""
        self._witness = witness

    def for_reading(self, thread: int, path: str) -> Place:
        """Raises OSError for a refusal."""
        if path in self.shared.folders or self.shared.owns(path):
            return Place(path)
        self._check_own_home(thread, path, "read")
        sight, rule, stop = self.verdicts.look(path)
        if sight is Sight.GIVEN:
            return self._read_given(thread, rule, path)
        if sight is Sight.LINK or (sight is Sight.PASSAGE and not rule.is_closed_by_name):
            return Place(path)  # some programs list every folder above their own
        if sight is Sight.WITHHELD:
            self._witness.refused(thread, path, "read", stop, went_on=True)
        if sight in (Sight.WITHHELD, Sight.ABSENT):
            fail(errno.ENOENT)
        if self._witness.is_its_tool(thread, rule):
            self._witness.refused(thread, path, "read", stop, went_on=True)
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
            if intent in ("write", "create", "mkdir") and rule.by_name:
                self._make_swept_folders(path)
            return Place(path, layout.writes_by_itself(rule))
        sight = self.verdicts.look(path).sight
        # A copy inside the worker's folder holds generated hooks, which each install writes again as they were.
        is_remade = rule.access is Access.COPY and rule.is_home and bool(rule.about)
        if is_remade or (sight is Sight.GIVEN and _has_a_stand_in(rule)):
            return Place(rule.stand_in(path))
        if sight is not Sight.REFUSED:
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
        self._witness.refused(thread, path, operation, stop if is_closed else None)
        return OSError(errno.EACCES if is_closed or operation == "read" else errno.EROFS, path)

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
        if rule.engine_only and not self._witness.is_sign_in_code(thread, path):
            raise self.refusal(thread, path, operation)

    def _check_own_home(self, thread: int, path: str, operation: Operation) -> None:
        """What the worker's home lacks, it has asked of the user's."""
        users = self.layout.users_name(path)
        if users is None:
            return
        if os.path.lexists(path):
            if operation == "read" and self.layout.profile.decide(users).redacted:
                self._witness.refused(thread, users, "read", users, went_on=True)
            return
        sight, _, stop = self.verdicts.look(users)
        if os.path.lexists(path[: len(path) - len(users) + len(stop)]):
            return  # it has its own of that name
        if sight is Sight.REFUSED:
            raise self.refusal(thread, users, operation)
        if operation == "read" and (sight is Sight.WITHHELD or self.verdicts.is_replaced(users)):
            self._witness.refused(thread, users, "read", stop, went_on=True)

    def _make_swept_folders(self, path: str) -> None:
        if not os.path.isdir(os.path.dirname(path)):
            for folder in self.verdicts.swept_folders(path):
                with suppress(FileExistsError), Anchor(folder) as (parent, name):
                    os.mkdir(name, 0o700, dir_fd=parent)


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
