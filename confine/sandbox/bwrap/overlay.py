"""A home on bubblewrap is one overlay. The user's is lowest, the gate lies on it, and the worker's files are on top.

The overlay asks the gate about each name before it looks at the real folder:

    given             no such file    the real one shows through, and the gate is not asked about anything below it
    on the way        a folder        it is asked about that folder's entries
    absent, withheld  a whiteout      it looks absent, and the worker can make its own
    refused           an error

Nothing here depends on a real entry staying in place. `namespaces.py` makes the mounts.
"""

import errno
import os
import stat
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from confine import files
from confine.model.paths import flattened, parents, within
from confine.model.profile import Access, Rule
from confine.policy.verdicts import Verdicts, Visibility
from confine.sandbox.linux import procfs
from confine.sandbox.linux.anchor import fail
from confine.sandbox.linux.callers import Callers

if TYPE_CHECKING:
    from confine.sandbox.bwrap.namespaces import HomePlan

STAGE = "/run/.stage"
"""Where `namespaces.py` finds the layers. It is gone before the self-test."""
AS_LAYER = "/.layer"
"""The gate has two trees. Below this name it is the homes' layer, and elsewhere it serves places by their own names."""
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

    def plan(self, verdicts: Verdicts, mounted: Iterable[str]) -> "HomePlan":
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

    def __init__(self, verdicts: Verdicts, homes: list[Home], points: Mapping[str, int], callers: Callers) -> None:
        """`points` has the kind of file that each mount needs under it."""
        self._verdicts = verdicts
        self._homes = {home.root: home for home in homes}
        self._points = points
        self._callers = callers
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
        visibility, rule, _ = self._verdicts.look(path)
        if visibility is Visibility.GIVEN:
            return self._kind_of_given(path, rule)
        if visibility is Visibility.PASSAGE or path in self._above_points:
            return stat.S_IFDIR
        if visibility is Visibility.LINK:
            return stat.S_IFLNK
        if visibility is Visibility.ABSENT or self.has_own(path):
            return WHITEOUT
        asked, operation = procfs.attempt(thread, path)
        if visibility is Visibility.REFUSED:
            self._callers.report(thread, asked, operation, path)
            fail(errno.EACCES)
        if operation == "read":  # otherwise it is making its own
            self._callers.report(thread, asked, operation, path, went_on=True)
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
