"""The versions of a change that are laid out for review, and a person's marks on them. Reading these starts no git."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import BinaryIO

from msgspec import Raw, Struct, json

from confine import files
from confine.model.errors import CrewError
from confine.model.reading import ChangedFile, Line, Marks, Overview, Spot
from confine.workspace.patch_file import PatchFile, Section

_VERSION = re.compile("[0-9a-f]{32}")
_MARKER = re.compile(r"(<{7}|>{7}) [0-9a-f]{40,64}")
_SIDES = {"<": "your branch", ">": "the worker"}


class Listed(Struct, frozen=True, array_like=True, gc=False):
    file: ChangedFile
    section: Section


class Layout(Struct, frozen=True):
    tree: str
    """What the files are with the change."""
    encoded: list[Raw]
    """Each file is decoded when it is wanted, so that the first page of a long list costs little."""

    @classmethod
    def of(cls, tree: str, listed: list[Listed]) -> "Layout":
        return cls(tree, [Raw(json.encode(each)) for each in listed])

    def file(self, number: int) -> Listed:
        return json.decode(self.encoded[number], type=Listed)

    def paths(self) -> set[str]:
        return {self.file(number).file.path for number in range(len(self.encoded))}


class Outdated(CrewError):
    def __init__(self) -> None:
        super().__init__("The work has changed since it was read.", "Read it again.")


class Shelf:
    def __init__(self, shadow_folder: str) -> None:
        self._folder = f"{shadow_folder}/review"
        self._current = f"{self._folder}/current.json"
        self._marks = f"{self._folder}/marks.json"

    # Reading

    def current(self) -> Overview | None:
        version = files.load(self._current, str)
        return self.overview(version) if version else None

    def overview(self, version: str) -> Overview | None:
        return files.load(self._path(version, "overview"), Overview)

    def layout(self, version: str) -> Layout:
        path = self._path(version, "layout")
        try:
            return _load_layout(path, os.stat(path).st_mtime_ns)
        except FileNotFoundError:
            raise Outdated from None

    def files(self, version: str, start: int, count: int) -> list[ChangedFile]:
        layout = self.layout(version)
        return [layout.file(number).file for number in range(start, min(start + count, len(layout.encoded)))]

    def lines(self, version: str, start: Spot, count: int) -> list[Line]:
        listed = self.layout(version).file(start.file)
        with self._patch(version) as patch:
            lines = patch.lines(listed.section, start.line, count)
        return list(map(_name_sides, lines)) if listed.file.group == "conflict" else lines

    def search(self, version: str, text: str, after: Spot) -> Spot | None:
        """In lines and in paths. It goes round from the last file to the first."""
        layout = self.layout(version)
        count = len(layout.encoded)
        with self._patch(version) as patch:
            for step in range(count + 1 if count else 0):
                number = (after.file + step) % count
                listed = layout.file(number)
                if step and text.casefold() in listed.file.path.casefold():
                    return Spot(number, 0)
                line = patch.search(listed.section, text, -1 if step else after.line)
                if line is not None:
                    return Spot(number, line)
        return None

    def marks(self) -> Marks:
        return files.load(self._marks, Marks) or Marks()

    def save_marks(self, marks: Marks) -> None:
        files.save(self._marks, marks)

    # Writing, for whoever has the checkout's turn

    @contextmanager
    def new_patch(self, version: str) -> Iterator[BinaryIO]:
        files.make_private_folder(self._folder)
        path = self._path(version, "patch")
        files.remove(path)
        try:
            with open(path, "a+b") as patch:
                yield patch
        except BaseException:
            files.remove(path)  # it may be what filled the disk
            raise

    def store(self, overview: Overview, layout: Layout) -> None:
        """The overview goes last, since it is what says that a version is whole."""
        files.save(self._path(overview.version, "layout"), layout)
        files.save(self._path(overview.version, "overview"), overview)

    def make_current(self, version: str) -> None:
        if files.load(self._current, str) == version:
            return
        files.save(self._current, version)
        kept = (version, self.marks().commented_on)
        for name in sorted(os.listdir(self._folder), key=lambda name: not name.endswith(".overview")):
            other = name.partition(".")[0]
            if _VERSION.fullmatch(other) and other not in kept:
                files.remove(f"{self._folder}/{name}")

    @contextmanager
    def _patch(self, version: str) -> Iterator[PatchFile]:
        try:
            with open(self._path(version, "patch"), "rb") as file:
                yield PatchFile(file)
        except FileNotFoundError:
            raise Outdated from None

    def _path(self, version: str, part: str) -> str:
        if not _VERSION.fullmatch(version):
            raise Outdated
        return f"{self._folder}/{version}.{part}"


@lru_cache(2)
def _load_layout(path: str, modified: int) -> Layout:
    layout = files.load(path, Layout)
    if layout is None:
        raise Outdated
    return layout


def _name_sides(line: Line) -> Line:
    """git names each side of a conflict by its commit."""
    marker = _MARKER.fullmatch(line.text)
    return Line(line.kind, f"{marker[1]} {_SIDES[line.text[0]]}", line.old, line.new) if marker else line
