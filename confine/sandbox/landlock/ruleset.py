"""Turns a profile into a Landlock ruleset.

Landlock only grants, and a grant covers all below it. So a given folder above a closed place is not granted, and its
other entries are. Likewise a checkout holds guarded files, so only its subfolders that hold none are granted for
writing. What can't be granted that way is left to the seccomp supervisor, which carries it out itself.
"""

import ctypes
import fcntl
import os
import stat
import struct
from collections.abc import Iterator
from contextlib import suppress

from msgspec import structs

from confine.model.paths import parents, within
from confine.model.profile import Access, Profile, Rule, in_order
from confine.policy.places import read_link
from confine.policy.verdicts import Verdicts
from confine.sandbox.base import Launch
from confine.sandbox.linux.anchor import point_at
from confine.syscalls import call

_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts/ptmx")
_OWN = "the worker's own"
OLDEST = 2
"""The first ABI that lets a file be moved between folders."""
SCOPES_SIGNALS, SCOPES_SOCKETS = 6, 9
"""The ABIs from which Landlock keeps signals, and Unix sockets that have a path, inside the sandbox."""
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_FOLDER = 1, 2, 4, 8
_MAKE_DEVICES, _MAKE_SOCKET, _TRUNCATE, _RESOLVE_UNIX = 1 << 6 | 1 << 11, 1 << 9, 1 << 14, 1 << 16
_ALL_OF_ABI_2 = (1 << 14) - 1
_READ = _EXECUTE | _READ_FILE | _READ_FOLDER
_WRITE = (_ALL_OF_ABI_2 | _TRUNCATE) & ~_MAKE_DEVICES & ~_READ
_OF_A_FILE = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _RESOLVE_UNIX
_ABSTRACT_SOCKETS_AND_SIGNALS = 3
_CONNECT_TCP, _SEND_UDP = 2, 8
_NO_NEW_PRIVILEGES = 38


class Layout:
    """The profile as it applies without mounts, and which parts of it Landlock can grant."""

    def __init__(self, launch: Launch) -> None:
        profile = launch.profile
        around = profile.decide(launch.folder)
        self.folder = launch.folder_without_mounts
        rules = [
            structs.replace(rule, access=Access.READ) if rule is around and self.folder != launch.folder else rule
            for rule in profile.rules
            if _is_held(rule)
        ]
        backings = {rule.backing for rule in profile.rules if rule.backing}
        own = [path for path in backings if backings.isdisjoint(parents(path))]
        replaced = (rule for rule in rules if rule.is_home or (rule.access is Access.PRIVATE and rule.by_name))
        self._users_names = {rule.stand_in(rule.path): rule.path for rule in replaced}
        self.temp_folders = {rule.path for rule in rules if rule.temp} & {"/tmp", "/var/tmp"}
        devices = (f"/dev/{name}" for name in _DEVICES)
        self.streams = frozenset(filter(os.path.exists, devices)).union(_files_behind(launch.stdio))
        """Files that it may write to, and not change in any other way."""
        rules += [Rule(path, Access.WRITE, _OWN) for path in own]
        self.profile = Profile(profile.name, in_order(rules))

        self.verdicts = Verdicts(self.profile)
        unwritable = [rule.path for rule in self.profile.rules if rule.access is not Access.WRITE]
        self._guarding = frozenset(above for path in unwritable for above in parents(path))
        named = [rule.path for rule in self.profile.rules if not rule.by_name]
        self._pinned = frozenset(path.casefold() for named in named for path in (named, *parents(named)))
        """Names that a rule depends on. They are folded, since a disk that is shared with a container may be too."""
        self._guards = {rule.path.casefold(): rule for rule in self.profile.rules if rule.guard}
        self._writable = {rule.path for rule in self.profile.rules if self._can_grant_writes(rule)}
        self._granted_folders: set[str] = set()
        """Not the files that are granted one by one, since such a grant is lost when the host replaces the file."""
        self._writable_parts: dict[str, os.stat_result] = {}
        """Subfolders that are granted for writing. A grant stays with the folder, and not with its name."""

    def decide(self, path: str) -> Rule:
        rule = self.profile.decide(path)
        if rule.access is Access.WRITE and rule.path in self._guarding:
            folded = path.casefold()
            while len(folded) > len(rule.path):
                if folded in self._guards:
                    return self._guards[folded]
                folded = folded.rpartition("/")[0]
        return rule

    def is_pinned(self, path: str) -> bool:
        return path.casefold() in self._pinned

    def users_name(self, path: str) -> str | None:
        """For a path in the worker's own home or config folder: the same one in the user's."""
        for own, users in self._users_names.items():
            if within(path, own):
                return users + path[len(own) :]
        return None

    def writes_by_itself(self, rule: Rule, path: str) -> bool:
        if rule.path in self._writable:
            return True
        for folder in parents(path):
            if granted := self._writable_parts.get(folder):
                with suppress(OSError):
                    return os.path.samestat(granted, os.lstat(folder))
        return False

    def reads_by_itself(self, rule: Rule, path: str) -> bool:
        """For a rule that shows the real files."""
        split = self.verdicts.above_hidden
        if rule.by_name or path in split or (rule.access is Access.WRITE and rule.path in split):
            return False
        return path in self._granted_folders or not self._granted_folders.isdisjoint(parents(path))

    def readable(self) -> Iterator[str]:
        """What to grant for reading and running."""
        for rule in self.profile.rules:
            is_top = rule.path == "/" or self.profile.enclosing(rule).access.hides
            if is_top and not rule.access.hides and not (rule.by_name and rule.access is Access.WRITE):
                for path in self.verdicts.whole_parts(rule.path):
                    if os.path.isdir(path):
                        self._granted_folders.add(path)
                    yield path

    def writable(self) -> Iterator[tuple[str, bool]]:
        """Each writable place, and whether Landlock can grant it whole."""
        for rule in self.profile.rules:
            if rule.access is Access.WRITE and not rule.by_name:
                yield rule.path, rule.path in self._writable
                if rule.path in self._guarding:
                    yield from ((path, True) for path in self._unguarded_folders(rule.path))

    def _unguarded_folders(self, top: str) -> Iterator[str]:
        with suppress(OSError), os.scandir(top) as entries:
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False) or self.decide(entry.path) is not self.decide(top):
                    continue
                if entry.path in self._guarding:
                    yield from self._unguarded_folders(entry.path)
                elif not self.is_pinned(entry.path):
                    self._writable_parts[entry.path] = entry.stat(follow_symlinks=False)
                    yield entry.path

    def _can_grant_writes(self, rule: Rule) -> bool:
        is_plain = rule.access is Access.WRITE and not rule.by_name and not rule.prefix
        return is_plain and rule.path not in self._guarding and os.path.exists(rule.path)


def _is_held(rule: Rule) -> bool:
    """A missing guard may be made, as by `git init`, and is then flagged. Not so in a git folder that stands."""
    return not rule.guard or os.path.lexists(rule.path) or os.path.isfile(f"{os.path.dirname(rule.path)}/HEAD")


def _files_behind(stdio: tuple[int, int, int]) -> Iterator[str]:
    """Output that was sent to a file or a terminal can be opened again, as /dev/stdout."""
    for handle in stdio:
        path, kind = read_link(f"/proc/self/fd/{handle}"), stat.S_IFMT(os.fstat(handle).st_mode)
        is_writable = fcntl.fcntl(handle, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
        if is_writable and (kind == stat.S_IFREG or (kind == stat.S_IFCHR and within(path, "/dev/pts"))):
            yield path


def kernel_abi() -> int:
    """Raises OSError if there is no Landlock."""
    return call("landlock_create_ruleset", None, ctypes.c_size_t(0), 1)


def build(layout: Layout, abi: int) -> int:
    """Returns its descriptor. It uses nothing that is newer than `abi`."""
    handled = _ALL_OF_ABI_2 | (_TRUNCATE if abi >= 3 else 0) | (_RESOLVE_UNIX if abi >= SCOPES_SOCKETS else 0)
    of_network = (_CONNECT_TCP if abi >= 4 else 0) | (
        _SEND_UDP if abi >= 10 else 0
    )  # the supervisor does these by hand
    wishes = struct.pack("QQQ", handled, of_network, _ABSTRACT_SOCKETS_AND_SIGNALS if abi >= SCOPES_SIGNALS else 0)
    ruleset = call("landlock_create_ruleset", wishes, ctypes.c_size_t(len(wishes)), 0)
    grants = [(path, _READ) for path in layout.readable()]
    grants += [(path, _WRITE if is_whole else _MAKE_SOCKET) for path, is_whole in layout.writable()]
    grants += [(path, _READ_FILE | _WRITE_FILE | _TRUNCATE) for path in layout.streams]
    grants += [(path, _RESOLVE_UNIX) for path in layout.verdicts.given_sockets()]
    try:
        for path, access in grants:
            _grant(ruleset, path, access & handled)
    except BaseException:
        os.close(ruleset)
        raise
    return ruleset


def restrict_this_thread(ruleset: int) -> None:
    call("prctl", _NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    call("landlock_restrict_self", ruleset, 0)


def _grant(ruleset: int, path: str, access: int) -> None:
    """Whatever is missing, or has just been swapped for a link, gets no grant."""
    try:
        target = point_at(path)
    except OSError:
        return
    try:
        mode = os.fstat(target).st_mode
        access = access if stat.S_ISDIR(mode) else access & _OF_A_FILE
        if access and not stat.S_ISLNK(mode):
            call("landlock_add_rule", ruleset, 1, struct.pack("=Qi", access, target), 0)
    finally:
        os.close(target)
