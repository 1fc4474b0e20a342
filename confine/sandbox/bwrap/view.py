"""Turns a profile into bubblewrap's mounts.

A mount on a real directory entry falls off when the host replaces that entry, and the worker then sees the real
thing. So no mask ever sits on one: each folder above a hidden place is rebuilt in memory with its other entries bound
in, and the mask goes on a name that only the sandbox has. In the home folder, `layers.py` binds those entries.
"""

import os
import stat
from collections.abc import Iterator

from confine import files
from confine.model.errors import Refused
from confine.model.paths import parents, within
from confine.model.profile import Access, Profile, Rule
from confine.sandbox.bwrap.layers import STAGE, areas_of

_MOST_ARGUMENTS = 8900  # bubblewrap takes 9,000, and the caller adds a few


def is_gated(rule: Rule) -> bool:
    """Whether the gate serves this place. Everything else is a plain bind mount and runs at full speed."""
    return rule.by_name or rule.access in (Access.CLOSED, Access.OWN)


class View:
    def __init__(self, profile: Profile, gate: str, scratch: str, early: list[str]) -> None:
        """`early` is what has to be there for the first program to start, before the areas are furnished."""
        self._profile = profile
        self._gate = gate
        self._early = {parent for path in early for parent in (path, *parents(path))}
        self.areas = areas_of(profile, scratch)
        self._roots = {area.root for area in self.areas}
        self._ruled = {rule.path for rule in profile.rules if rule.access is not Access.COPY} | self._roots
        self._skeleton = {folder for area in self.areas for folder in area.folders}
        hidden = (rule.path for rule in profile.rules if rule.access.hides)
        self._rebuilt = self._skeleton.union(*map(parents, hidden))
        self.mounted: list[str] = []
        """The places that a rule has put a mount on."""
        self._in_memory: list[str] = []
        self._pinned: set[str] = set()
        self._sizes: dict[str, int] = {}
        self.covers_real_entries = False
        """Whether a mount sits on an entry of a writable folder, which a nested sandbox could rename."""
        self.identities: dict[str, tuple[int, int]] = {}
        """What each bind that a worker could have tampered with must turn out to be."""
        self.arguments = [word for rule in profile.rules for word in self._place(rule)]
        if self.areas:
            self.arguments += ["--tmpfs", STAGE, *(word for area in self.areas for word in area.arguments())]
        self.arguments += [word for path in self._in_memory for word in ("--remount-ro", path)]
        if len(self.arguments) > _MOST_ARGUMENTS:
            raise self._too_many_entries()

    def _too_many_entries(self) -> Refused:
        count, folder = max((count, folder) for folder, count in self._sizes.items())
        reason = f"{folder} has {count:,} entries. Each takes a mount, and bubblewrap can make only about 2,900."
        return Refused("sandbox_unavailable", reason, "Move most of them into a subfolder.", folder)

    def _place(self, rule: Rule) -> Iterator[str]:
        path, outer = rule.path, self._profile.enclosing(rule)
        gated = is_gated(rule)
        if gated and is_gated(outer):
            return
        if path not in self._roots and (rule.access is Access.COPY or path in self._skeleton):
            yield from self._entries(path) if path in self._skeleton and rule.access is Access.READ else ()
            return
        # A mount point made in the worker's folder would show up in `git status`.
        must_exist = not rule.access.hides or rule.access is Access.CLOSED or outer.access is Access.WRITE
        if must_exist and not os.path.exists(path):
            return
        if outer.backing is not None and outer.access is not Access.COPY:
            _clear_the_way(outer, path)
        if outer.access is Access.WRITE and rule.access is Access.WRITE and rule.watched:
            return  # only watched
        if outer.access is Access.WRITE:
            self.covers_real_entries |= rule.access is not Access.WRITE
            yield from self._pin_parents(outer, path)

        real = os.path.realpath(path)
        if rule.access.hides or real == path:
            self.mounted.append(path)
        if gated:
            yield from ("--bind", self._gate + path, path)
        elif path in ("/dev", "/proc"):
            yield from ("--" + path[1:], path)
        elif rule.access is Access.PRIVATE:
            yield from ("--bind", rule.backing, path) if rule.backing else ("--tmpfs", path)
        elif real != path:
            # Binding would follow the link, wherever it points. Inside, it resolves under the same rules.
            if outer.access.hides or os.path.dirname(path) in self._rebuilt - self._skeleton:
                yield from ("--symlink", real, path)
        elif rule.access is not Access.WRITE and path in self._rebuilt:
            yield from () if path == "/" else ("--tmpfs", path)
            self._in_memory.append(path)
            yield from self._entries(path)
        elif rule.access is Access.COPY:
            yield from ("--ro-bind", path, path)
        else:
            yield from self._bind("--bind" if rule.access is Access.WRITE else "--ro-bind", path)

    def _bind(self, option: str, path: str) -> tuple[str, ...]:
        status = os.lstat(path)
        self.identities[path] = (status.st_dev, status.st_ino)
        return option, path, path

    def _pin_parents(self, outer: Rule, path: str) -> Iterator[str]:
        """A mount point can't be renamed. Otherwise a worker moves `.git` aside and makes one with its own hooks."""
        for parent in reversed(parents(path)):
            inside = parent != outer.path and within(parent, outer.path)
            if inside and parent not in self._pinned and os.path.realpath(parent) == parent:
                self._pinned.add(parent)
                yield from self._bind("--bind", parent)

    def _entries(self, folder: str) -> Iterator[str]:
        if folder in self._skeleton:
            children = {path for path in self._early if os.path.dirname(path) == folder}
        else:
            children = self._children(folder)
        self._sizes[folder] = len(children)
        for path in sorted(children - self._ruled):
            try:
                mode = os.lstat(path).st_mode
                if stat.S_ISLNK(mode):
                    yield from ("--symlink", os.readlink(path), path)
                elif path in self._rebuilt and stat.S_ISDIR(mode):
                    yield from ("--dir", path)
                    yield from self._entries(path)
                elif stat.S_ISDIR(mode) or stat.S_ISREG(mode):  # a socket or a pipe would lead out
                    yield from ("--ro-bind-try", path, path)
            except OSError:
                continue  # gone since the listing

    def _children(self, folder: str) -> set[str]:
        try:
            return {os.path.join(folder, name) for name in os.listdir(folder)}
        except OSError:  # such as /home with mode 0711
            return {path for path in self._rebuilt if os.path.dirname(path) == folder and path != folder}


def _clear_the_way(private: Rule, path: str) -> None:
    """bubblewrap follows links when it makes a mount point, and an earlier launch could write to this folder."""
    for step in (*reversed(parents(path)), path):
        if step != private.path and within(step, private.path):
            real = private.real_path(step)
            if os.path.islink(real) or os.path.isfile(real):
                files.remove(real)
