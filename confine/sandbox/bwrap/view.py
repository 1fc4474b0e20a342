"""Turns a profile into bubblewrap's mounts.

A mount on a real directory entry falls off when the host replaces that entry, and the worker then sees the real
thing. So no mask ever sits on one. The root, and each given folder above a hidden place, is rebuilt in memory, and the
mask goes on a name that only the sandbox has. In a home, that name is the gate's: see `overlay.py`.
"""

import glob
import os
import re
import shutil
import stat
from collections.abc import Iterator

from confine import files
from confine.model.errors import Refused
from confine.model.paths import parents, within
from confine.model.profile import Access, Profile, Rule
from confine.policy.mentions import text_of
from confine.policy.verdicts import Verdicts
from confine.sandbox.bwrap.overlay import STAGE, Home

_MOST_ARGUMENTS = 8900  # bubblewrap takes 9,000, and the caller adds a few
_SSH_FOLDER = "/etc/ssh"
_SSH_INCLUDE = re.compile(r"(?im)^[ \t]*include[ \t=]+(.+)")


def _is_gated(rule: Rule) -> bool:
    """Whether the gate decides each name in this place. Everything else is a plain mount and runs at full speed."""
    return rule.by_name or rule.access in (Access.CLOSED, Access.OWN)


class View:
    def __init__(self, verdicts: Verdicts, gate: str, scratch: str, early: list[str]) -> None:
        """`early` is what has to be there for the first program to start, before the homes are mounted."""
        self._profile = profile = verdicts.profile
        self._gate = gate
        self._rebuilt = verdicts.above_hidden
        self._ruled = {rule.path for rule in profile.rules}
        tops = (rule for rule in profile.rules if rule.is_home and os.path.isdir(rule.path))
        self.homes = [Home(rule, number, scratch) for number, rule in enumerate(tops)]
        self._roots = {home.root: home for home in self.homes}
        self.mounted: dict[str, int] = {}
        """The places that have a mount by rule, each with its kind of file."""
        self.served: set[str] = set()
        """Those of them that are the gate."""
        self.pinned: set[str] = set()
        """Folders on the way to a rule inside a writable one. They can't be renamed."""
        self._in_memory: list[str] = []
        self._sizes: dict[str, int] = {}
        self.covers_real_entries = False
        """Whether a mount sits on an entry of a writable folder, which a nested sandbox could rename."""
        self.identities: dict[str, tuple[int, int]] = {}
        """What each bind that a worker could have tampered with must turn out to be."""
        self._early = [path for path in early if not profile.decide(path).access.hides]
        self.arguments = [word for rule in profile.rules for word in self._place(rule)]
        self.arguments += ["--tmpfs", STAGE, *(word for home in self.homes for word in home.arguments(gate))]
        self.arguments += [word for path in self._in_memory for word in ("--remount-ro", path)]
        self.arguments += _ssh_config(profile, scratch)
        if len(self.arguments) > _MOST_ARGUMENTS:
            raise self._too_many_entries()

    def mount_of(self, path: str) -> str:
        """The deepest mount at or above a path."""
        return next((place for place in (path, *parents(path)) if place in self.mounted), "/")

    def home_of(self, path: str) -> Home | None:
        """The home whose overlay has this path, if no other mount lies between."""
        return self._roots.get(self.mount_of(path))

    def _too_many_entries(self) -> Refused:
        count, folder = max((count, folder) for folder, count in self._sizes.items())
        reason = f"{folder} has {count:,} entries. Each takes a mount, and bubblewrap can make only about 2,900."
        return Refused("sandbox_unavailable", reason, "Move most of them into a subfolder.", folder)

    def _place(self, rule: Rule) -> Iterator[str]:
        path, outer = rule.path, self._profile.enclosing(rule)
        if path == "/":
            self._in_memory.append(path)
            yield from self._entries(path)
        elif path in self._roots:
            yield from self._mount(path, "--tmpfs", path)
            yield from self._early_parts(path)
        elif not self._needs_no_mount(rule, outer):
            if outer.backing is not None and not outer.is_home:
                _clear_the_way(outer, path)
            if outer.access is Access.WRITE:
                self.covers_real_entries |= rule.access is not Access.WRITE
                yield from self._pin_parents(outer, path)
            yield from self._mount_by_rule(rule, outer)

    def _needs_no_mount(self, rule: Rule, outer: Rule) -> bool:
        path, around = rule.path, self.mount_of(os.path.dirname(rule.path))
        if _is_gated(rule) and around in self.served:
            return True
        if around in self._roots and self._is_left_to_the_layer(rule):
            return True
        if outer.access is Access.WRITE and rule.access is Access.WRITE and rule.watched:
            return True  # only watched
        # A mount point made in the worker's folder would show up in `git status`.
        must_exist = not rule.access.hides or rule.access is Access.CLOSED or outer.access is Access.WRITE
        return must_exist and not os.path.exists(path)

    def _is_left_to_the_layer(self, rule: Rule) -> bool:
        if rule.access is Access.READ and not rule.by_name:
            return rule.path in self._rebuilt or os.path.islink(rule.path)
        return rule.withheld or rule.is_settings or rule.access is Access.COPY

    def _mount_by_rule(self, rule: Rule, outer: Rule) -> Iterator[str]:
        path, real = rule.path, os.path.realpath(rule.path)
        if _is_gated(rule):
            yield from self._serve(path)
        elif path in ("/dev", "/proc"):
            yield from self._mount(path, "--" + path[1:], path)
        elif rule.access is Access.PRIVATE:
            how = ("--bind", rule.backing, path) if rule.backing else ("--tmpfs", path)
            yield from self._mount(path, *how, like=rule.backing or "/")
        elif real != path:
            # Binding would follow the link, wherever it points. Inside, it resolves under the same rules.
            is_in_memory = outer.access.hides or os.path.dirname(path) in self._rebuilt
            if is_in_memory and self.mount_of(path) not in self.served:
                yield from ("--symlink", real, path)
        elif rule.access is not Access.WRITE and path in self._rebuilt:
            yield from self._mount(path, "--tmpfs", path)
            self._in_memory.append(path)
            yield from self._entries(path)
        else:
            yield from self._mount(path, *self._bind("--bind" if rule.access is Access.WRITE else "--ro-bind", path))

    def _mount(self, path: str, *arguments: str, like: str | None = None) -> tuple[str, ...]:
        model = like or path
        self.mounted[path] = stat.S_IFDIR if os.path.isdir(model) or not os.path.exists(model) else stat.S_IFREG
        return arguments

    def _serve(self, path: str) -> tuple[str, ...]:
        self.served.add(path)
        return self._mount(path, "--bind", self._gate + path, path)

    def _bind(self, option: str, path: str) -> tuple[str, ...]:
        status = os.lstat(path)
        self.identities[path] = (status.st_dev, status.st_ino)
        return option, path, path

    def _early_parts(self, root: str) -> Iterator[str]:
        """What the overlay will show, and the first program needs before then. These mounts end up covered."""
        for path in self._early:
            rule = self._profile.decide(path)
            if within(path, root) and (rule.access is Access.COPY or rule.path in self._rebuilt):
                yield from ("--ro-bind", path, path)

    def _pin_parents(self, outer: Rule, path: str) -> Iterator[str]:
        """A mount point can't be renamed. Otherwise a worker moves `.git` aside and makes one with its own hooks."""
        for parent in reversed(parents(path)):
            inside = parent != outer.path and within(parent, outer.path)
            if inside and parent not in self.pinned and os.path.realpath(parent) == parent:
                self.pinned.add(parent)
                yield from self._bind("--bind", parent)

    def _entries(self, folder: str) -> Iterator[str]:
        children = self._children(folder)
        self._sizes[folder] = len(children)
        for path in sorted(children - self._ruled):
            try:
                mode = os.lstat(path).st_mode
                if stat.S_ISLNK(mode):
                    yield from ("--symlink", os.readlink(path), path)
                elif self._profile.decide(path).withheld:
                    yield from self._serve(path)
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


def _ssh_config(profile: Profile, scratch: str) -> Iterator[str]:
    """Mounts copies of the files that the system's ssh config includes.

    In a user namespace root's files look like nobody's, and ssh refuses to include a file that neither root nor the
    user owns. Should one of these mounts drop off, the worker sees only what it was given anyway.
    """
    if os.getuid() == 0:
        return
    copies = f"{scratch}/ssh-config"
    files.remove(copies)
    for number, path in enumerate(_ssh_includes()):
        if profile.decide(path).access is Access.READ:
            files.make_private_folder(copies)
            os.chmod(shutil.copyfile(path, f"{copies}/{number}"), 0o644)
            yield from ("--ro-bind", f"{copies}/{number}", path)


def _ssh_includes() -> list[str]:
    found = [f"{_SSH_FOLDER}/ssh_config"]
    for config in found:  # grows as it is read
        patterns = (word.strip('"') for line in _SSH_INCLUDE.findall(text_of(config)) for word in line.split())
        paths = (
            os.path.realpath(path) for pattern in patterns for path in glob.glob(os.path.join(_SSH_FOLDER, pattern))
        )
        found += {path for path in paths if os.path.isfile(path) and os.access(path, os.R_OK)} - {*found}
    return found[1:]
