"""Plans the places where the user's files get a private upper layer: the home, and state that was moved out of it.

One overlay covers the whole of such an *area*, but the worker never sees it. It sees a skeleton of the folders that
lie above a ruled place, with the other entries bound in, from the overlay or read-only. So no overlay that a worker
can reach lies across a closed place, and a name that the host adds to one of those folders does not show.

`furnish.py` makes the mounts. bubblewrap would read the whole mount table again for each.
"""

import os
from collections.abc import Iterator
from typing import Any

from confine import files
from confine.model.paths import parents, within
from confine.model.profile import Access, Profile

STAGE = "/run/.stage"
"""Where `furnish.py` finds the real folders and the layers. It is gone before the self-test."""


class Area:
    def __init__(self, profile: Profile, root: str, number: int, private: str) -> None:
        self.root = root
        self._profile = profile
        self._stage = f"{STAGE}/{number}"
        self._layers = f"{private}/layers/{root.replace('-', '--').replace('/', '-')[-200:]}"
        self.folders = self._skeleton()

    def covers(self, path: str) -> bool:
        """Whether `path` is in this area's own files, and not inside a mount of another kind."""
        if not within(path, self.root):
            return False
        above = (self._profile.decide(parent) for parent in parents(path) if within(parent, self.root))
        return all(rule.access in (Access.READ, Access.COPY) and not rule.by_name for rule in above)

    def arguments(self) -> tuple[str, ...]:
        return "--ro-bind", self.root, f"{self._stage}/real", "--bind", self._layers, f"{self._stage}/layers"

    def plan(self, mounted: list[str]) -> dict[str, Any]:
        """Lists the real folders, and readies the layers. `mounted` is what bubblewrap has put there by rule."""
        inside = {path for path in mounted if path != self.root and self.covers(path)}
        moved = sorted(path for path in inside if inside.isdisjoint(parents(path)))
        needed = {parent for path in moved for parent in parents(path)}
        needed.update(rule.path for rule in self._profile.rules if rule.backing and rule.access is Access.COPY)
        shown = [folder for folder in self.folders if folder in needed or os.path.isdir(folder)]
        shown = [folder for folder in self.folders if any(within(inner, folder) for inner in shown)]
        entries = [entry for folder in shown for entry in self._entries(folder, inside)]
        folders, moved = list(map(self._relative, shown)), list(map(self._relative, moved))
        self._ready_layers(folders, {*moved, *(entry[0] for entry in entries)})
        caches = [rule.path for rule in self._profile.rules if rule.access is Access.COPY and rule.backing]
        return {
            "root": self.root,
            "stage": self._stage,
            "folders": folders,
            "entries": entries,
            "moved": moved,
            "caches": [self._relative(path) for path in caches if within(path, self.root)],
        }

    def _skeleton(self) -> list[str]:
        """The folders above a hidden place, and those of tools' state above any other rule. Parents come first."""
        found: set[str] = set()
        for rule in self._profile.rules:
            if rule.path == self.root or not self.covers(rule.path):
                continue
            above = [parent for parent in parents(rule.path) if within(parent, self.root)]
            in_state = self._profile.enclosing(rule).access is Access.COPY
            if rule.access.hides or rule.prefix or (in_state and rule.access is not Access.COPY):
                found.update(above)
        return sorted(found, key=lambda path: path.split("/"))

    def _entries(self, folder: str, mounted: set[str]) -> Iterator[tuple[str, str, str]]:
        """Each is a path, `folder`, `file` or `link`, and either `copy`, `read` or the link's target."""
        try:
            with os.scandir(folder) as listing:
                found = list(listing)
        except OSError:
            return
        skeleton, prefix = set(self.folders), len(self.root) + 1
        for entry in found:
            access = self._profile.decide(entry.path).access
            if entry.path in mounted or entry.path in skeleton or access.hides:
                continue
            how = "copy" if access is Access.COPY else "read"
            if entry.is_symlink():
                yield entry.path[prefix:], "link", _target(entry)
            elif entry.is_dir() or entry.is_file():  # a socket or a pipe would lead out
                yield entry.path[prefix:], "folder" if entry.is_dir() else "file", how

    def _ready_layers(self, folders: list[str], names: set[str]) -> None:
        """An earlier launch wrote in these layers. Nothing that it left may steer where a mount comes from or goes."""
        files.remove(f"{self._layers}/work")
        for layer in ("changed", "new", "work"):
            files.make_private_folder(f"{self._layers}/{layer}")
        for layer in ("changed", "new"):
            for folder in folders:
                self._clear(layer, folder, names)

    def _clear(self, layer: str, folder: str, names: set[str]) -> None:
        path = f"{self._layers}/{layer}/{folder}".rstrip("/")
        if os.path.islink(path) or not os.path.isdir(path):
            if os.path.isdir(os.path.dirname(path)):
                files.remove(path)
            return
        os.chmod(path, 0o700)
        for entry in list(os.scandir(path)):
            is_plain = entry.is_dir(follow_symlinks=False) or entry.is_file(follow_symlinks=False)
            if os.path.join(folder, entry.name) in names and (layer == "new" or not is_plain):
                files.remove(entry.path)

    def _relative(self, path: str) -> str:
        return path[len(self.root) + 1 :]


def areas_of(profile: Profile, private: str) -> list[Area]:
    """Outermost first."""
    areas: list[Area] = []
    for rule in profile.rules:
        root = os.path.dirname(rule.path) if rule.prefix else rule.path
        if rule.access is not Access.COPY or not os.path.isdir(root) or os.path.realpath(root) != root:
            continue
        parent = os.path.dirname(root)
        is_layered = any(parent in area.folders for area in areas) or profile.decide(parent).access is Access.COPY
        if not is_layered:
            areas.append(Area(profile, root, len(areas), private))
    return areas


def _target(link: "os.DirEntry[str]") -> str:
    try:
        return os.readlink(link.path)
    except OSError:
        return link.name  # gone since the listing
