"""Turns a profile into bubblewrap's mounts.

A mount on a real directory entry falls off when the host replaces that entry, and the worker then sees the real
thing. So no mask ever sits on one. The root, and each given folder above a hidden place, is rebuilt in memory, and the
mask goes on a name that only the sandbox has. In a home, that name is the gate's: see `layers.py`.
"""

import errno
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from confine import files
from confine.model.errors import Refused
from confine.model.paths import parents, within
from confine.model.profile import Access, Rule
from confine.policy.needs import flattened
from confine.policy.verdicts import Sight, Verdicts
from confine.sandbox.linux import procfs
from confine.sandbox.linux.anchor import fail
from confine.sandbox.linux.observer import Witness

# A home on bubblewrap is one overlay. The user's is lowest, the gate lies on it, and the worker's files are on top.
#
# The overlay asks the gate about each name before it looks at the real folder:
#
#     given             no such file    the real one shows through, and the gate is not asked about anything below it
#     on the way        a folder        it is asked about that folder's entries
#     absent, withheld  a whiteout      it looks absent, and the worker can make its own
#     refused           an error
#
# Nothing here depends on a real entry staying in place. `furnish.py` makes the mounts.

STAGE = "/run/.stage"
"""Where `furnish.py` finds the layers. It is gone before the self-test."""
AS_LAYER = "/.layer"
"""Under this name the gate's file system has the layer. Under their own names it has the places that it serves."""
WHITEOUT = stat.S_IFCHR


class Home:
    def __init__(self, rule: Rule, number: int, scratch: str) -> None:
        self.root = rule.path
        self._stage = f"{STAGE}/{number}"
        self._layers = f"{scratch}/layers/{flattened(rule.path)}"

    def upper(self, path: str) -> str:
        """Where the worker's own file of this name is kept."""
        return f"{self._layers}/changed{path[len(self.root) :]}"

    def arguments(self, gate: str) -> tuple[str, ...]:
        return (
            *("--ro-bind", self.root, f"{self._stage}/real"),
            *("--ro-bind", gate + AS_LAYER + self.root, f"{self._stage}/gate"),
            *("--bind", self._layers, f"{self._stage}/layers"),
        )

    def plan(self, verdicts: Verdicts, mounted: Iterable[str]) -> dict[str, Any]:
        """Readies the layers. `mounted` is what bubblewrap has put there by rule, which is moved onto the overlay."""
        inside = {path for path in mounted if path != self.root and within(path, self.root)}
        moved = sorted(path for path in inside if inside.isdisjoint(parents(path)))
        parts = [path for path in verdicts.whole_parts(self.root) if inside.isdisjoint((path, *parents(path)))]
        files.remove(f"{self._layers}/work")
        for layer in ("changed", "apart", "work"):
            files.make_private_folder(f"{self._layers}/{layer}")
        for path in moved:
            self._clear_the_way(path)
        return {
            "root": self.root,
            "stage": self._stage,
            "moved": list(map(self._relative, moved)),
            "parts": [(self._relative(path), flattened(path)) for path in parts],
        }

    def _clear_the_way(self, path: str) -> None:
        """An earlier launch wrote in this layer. Nothing that it left may steer where a mount goes."""
        for step in (*reversed(parents(path)), path):
            upper = self.upper(step)
            if step == self.root or not within(step, self.root):
                continue
            if os.path.islink(upper) or not os.path.isdir(upper) or (step == path and os.path.isfile(path)):
                files.remove(upper)
                return
            os.chmod(upper, 0o700)

    def _relative(self, path: str) -> str:
        return path[len(self.root) + 1 :]


class Layer:
    """What the gate says as a layer of the homes. Its paths are the host's."""

    def __init__(self, verdicts: Verdicts, homes: list[Home], points: Mapping[str, int], witness: Witness) -> None:
        """`points` has the kind of file that each mount needs under it."""
        self._verdicts = verdicts
        self._homes = {home.root: home for home in homes}
        self._points = points
        self._witness = witness
        self._folders = {folder for home in homes for folder in (home.root, *parents(home.root))}
        self._above_points = {folder for point in points for folder in parents(point)}
        self._listed: dict[int, set[str]] = {}
        """For a thread that is listing a folder, the whiteouts that the overlay is about to check."""

    def kind_of(self, path: str, thread: int) -> int:
        """The kind of file that the gate has under a name. A regular one is a copy of settings, or a mount point."""
        if path in self._folders:
            return stat.S_IFDIR
        if path in self._listed.get(thread, ()):
            self._listed[thread].remove(path)
            return WHITEOUT
        if path in self._points:
            return self._points[path]
        sight, rule, _ = self._verdicts.look(path)
        if sight is Sight.GIVEN:
            return self._kind_of_given(path, rule)
        if sight is Sight.PASSAGE or path in self._above_points:
            return stat.S_IFDIR
        if sight is Sight.LINK:
            return stat.S_IFLNK
        if sight is Sight.ABSENT or self.has_own(path):
            return WHITEOUT
        asked, operation = procfs.attempt(thread, path)
        if sight is Sight.REFUSED:
            self._witness.refused(thread, asked, operation, path)
            fail(errno.EACCES)
        if operation == "read":  # otherwise it is making its own
            self._witness.refused(thread, asked, operation, path, went_on=True)
        return WHITEOUT

    def entries(self, folder: str, thread: int) -> dict[str, int]:
        """Each name with its kind of file, or 0 where the overlay can find that out by itself."""
        shown, hidden = self._verdicts.listing(folder)
        self._listed = {other: paths for other, paths in self._listed.items() if paths}
        self._listed[thread] = {f"{folder}/{name}" for name in hidden}
        made = (rule.path for rule in self._verdicts.profile.rules if rule.is_settings or rule.path in self._points)
        shown += [os.path.basename(path) for path in made if os.path.dirname(path) == folder]
        return dict.fromkeys(shown, 0) | dict.fromkeys(hidden, WHITEOUT)

    def has_own(self, path: str) -> bool:
        """Whether the worker had this name before the user did."""
        home = self.home_of(path)
        return home is not None and os.path.lexists(home.upper(path))

    def home_of(self, path: str) -> Home | None:
        return next((self._homes[folder] for folder in (path, *parents(path)) if folder in self._homes), None)

    def _kind_of_given(self, path: str, rule: Rule) -> int:
        if rule.is_settings:
            return stat.S_IFREG if path == rule.path else fail(errno.ENOTDIR)
        # Should a mount drop off, nothing real may show in its stead.
        is_layered = rule.access in (Access.READ, Access.COPY) and not rule.by_name
        if not is_layered:
            return WHITEOUT
        is_split = path in self._verdicts.above_hidden and os.path.isdir(path) and not os.path.islink(path)
        return stat.S_IFDIR if is_split else fail(errno.ENOENT)


# Turns a profile into bubblewrap's mounts.

_MOST_ARGUMENTS = 8900  # bubblewrap takes 9,000, and the caller adds a few


def is_gated(rule: Rule) -> bool:
    """Whether the gate decides each name in this place. Everything else is a plain mount and runs at full speed."""
    return rule.by_name or rule.access in (Access.CLOSED, Access.OWN)


class View:
    def __init__(self, verdicts: Verdicts, gate: str, scratch: str, early: list[str]) -> None:
        """`early` is what has to be there for the first program to start, before the homes are furnished."""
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
        if is_gated(rule) and around in self.served:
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
        if is_gated(rule):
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
