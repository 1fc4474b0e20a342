"""The versions of a change that are laid out for review, and a person's marks on them. Reading these starts no git.

Each version is a patch on disk, with an index by which any stretch of it is read at the same small cost.
"""

import os
import re
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import BinaryIO

from msgspec import Raw, Struct, json

from confine import files
from confine.model.changes import ChangedFile, Line, Marks, Overview, Spot, spell_out
from confine.model.errors import CrewError
from confine.workspace.read.stand_ins import is_data

_PIECE = 2**15
_LONGEST_LINE = 2**13
_SAMPLE = 2**16
_FILE = b"\ndiff --git "
_HUNK = re.compile(rb"@@ -(\d+)(?:,\d+)? \+(\d+)")
_UNSAID = (b"diff --git ", b"index ", b"--- ", b"+++ ", b"similarity ", b"rename to ")
_USUAL = (b"new file mode 100644", b"deleted file mode 100644", b"old mode 100644", b"old mode 100755")
_IN_WORDS = {
    b"new file mode 120000": "A symbolic link, to:",
    b"deleted file mode 120000": "It was a symbolic link.",
    b"new file mode 100755": "It is executable.",
    b"deleted file mode 100755": "It was executable.",
    b"new mode 100755": "It is now executable.",
    b"new mode 100644": "It is no longer executable.",
}
_VERSION = re.compile("[0-9a-f]{32}")
_MARKER = re.compile(r"(<{7}|>{7}) [0-9a-f]{40,64}")
_SIDES = {"<": "your branch", ">": "the worker"}


class Piece(Struct, frozen=True, array_like=True):
    """Whole lines of a patch, and how they are numbered."""

    start: int
    end: int
    index: int
    """The place of its first line in its file's diff."""
    old: int = 0
    new: int = 0
    note: str = ""
    """If there is one, it is shown in place of those lines."""


class Section(Struct, array_like=True):
    """One file's part of a patch."""

    pieces: list[Piece] = []
    lines: int = 0
    added: int = 0
    removed: int = 0

    def note(self, text: str) -> None:
        self.pieces.append(Piece(0, 0, self.lines, note=text))
        self.lines += 1


class PatchFile:
    def __init__(self, file: BinaryIO) -> None:
        self._descriptor = file.fileno()

    def index(self, start: int, end: int) -> Iterator[Section]:
        """A section for each file in this part of the patch, in order."""
        section, title = None, b""
        while start < end:
            stop = self._find(_FILE, start, end - 1) + 1
            body = self._find(b"\n@@ ", start, stop - 1) + 1
            header = self._read(start, body).splitlines()
            if header[0] != title or section is None:  # git writes a change of type as a removal and an addition
                if section:
                    yield section
                section, title = Section(), header[0]
            for line in header:
                if not line.startswith(_UNSAID) and line not in _USUAL:
                    section.note(_IN_WORDS.get(line) or spell_out(os.fsdecode(line)))
            if self._holds_data(title, body, stop):
                section.note("A binary file, which is not shown.")
            else:
                self._index_hunks(section, body, stop)
            start = stop
        if section:
            yield section

    def lines(self, section: Section, start: int, count: int) -> list[Line]:
        first = max(bisect_right(section.pieces, start, key=lambda piece: piece.index) - 1, 0)
        found: list[Line] = []
        for piece in section.pieces[first:]:
            if len(found) >= count:
                break
            found += self._lines_of(piece)[max(start - piece.index, 0) :]
        return found[:count]

    def search(self, section: Section, text: str, after: int) -> int | None:
        """The first line past `after` that holds `text`. Case does not matter."""
        text = text.casefold()
        first = max(bisect_right(section.pieces, after, key=lambda piece: piece.index) - 1, 0)
        for piece in section.pieces[first:]:
            if text in (piece.note or os.fsdecode(self._text_of(piece))).casefold():
                for index, line in enumerate(self._lines_of(piece), piece.index):
                    if index > after and text in line.text.casefold():
                        return index
        return None

    def _index_hunks(self, section: Section, start: int, end: int) -> None:
        old = new = 0
        while start < end:
            stop = self._find(b"\n", min(start + _PIECE, end - 1), end - 1) + 1
            piece = Piece(start, stop, section.lines, old, new)
            text = b"\n" + self._text_of(piece)
            section.pieces.append(piece)
            section.lines += text.count(b"\n")
            section.added += text.count(b"\n+")
            section.removed += text.count(b"\n-")
            last_hunk = text.rfind(b"\n@@ ") + 1
            numbers = _HUNK.match(text, last_hunk) if last_hunk else None
            if numbers:
                old, new = int(numbers[1]), int(numbers[2])
            same = text.count(b"\n ", last_hunk)
            old += same + text.count(b"\n-", last_hunk)
            new += same + text.count(b"\n+", last_hunk)
            start = stop

    def _lines_of(self, piece: Piece) -> list[Line]:
        if piece.note:
            return [Line("note", piece.note)]
        lines, old, new = [], piece.old, piece.new
        position = piece.start
        raws = self._text_of(piece).split(b"\n")
        for number, raw in enumerate(raws, 1):
            length = len(raw) if number < len(raws) else piece.end - 1 - position
            position += length + 1
            text = spell_out(os.fsdecode(raw[1:_LONGEST_LINE].removesuffix(b"\r")))
            if length > _LONGEST_LINE:
                text += f" … AND {length - _LONGEST_LINE:,} MORE BYTES, WHICH ARE NOT SHOWN"
            sign = raw[:1]
            if sign == b"+":
                lines.append(Line("added", text, 0, new))
            elif sign == b"-":
                lines.append(Line("removed", text, old, 0))
            elif sign == b" ":
                lines.append(Line("same", text, old, new))
            elif numbers := _HUNK.match(raw):
                lines.append(Line("hunk", "@" + text))
                old, new = int(numbers[1]), int(numbers[2])
            else:
                lines.append(Line("note", text.strip()))
            old += sign in (b"-", b" ")
            new += sign in (b"+", b" ")
        return lines

    def _text_of(self, piece: Piece) -> bytes:
        """Only the last line of a piece can be very long, and of that only the start is read."""
        return self._read(piece.start, min(piece.end - 1, piece.start + _PIECE + _LONGEST_LINE))

    def _holds_data(self, title: bytes, start: int, end: int) -> bool:
        opening = self._read(start, min(end, start + _SAMPLE))
        if b"\0" not in opening:
            return False
        first_added = self._find(b"\n+", start, end)
        later = self._read(first_added, min(end, first_added + _SAMPLE))
        before = b"\n".join(line[1:] for line in opening.split(b"\n") if line.startswith((b"-", b" ")))
        after = b"\n".join(line[1:] for line in later.split(b"\n") if line.startswith((b"+", b" ")))
        return is_data(os.fsdecode(title).rstrip('"'), [os.fsdecode(before), os.fsdecode(after)])

    def _find(self, wanted: bytes, start: int, end: int) -> int:
        """Where `wanted` next begins, or `end`."""
        step = 2**10  # most files of a large change are small
        while start < end:
            found = self._read(start, min(start + step + len(wanted), end)).find(wanted)
            if found >= 0:
                return start + found
            start, step = start + step, min(4 * step, 2**20)
        return end

    def _read(self, start: int, end: int) -> bytes:
        return os.pread(self._descriptor, end - start, start)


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


class _Outdated(CrewError):
    def __init__(self) -> None:
        super().__init__("The work has changed since it was read.", "Read it again.")


class ReviewCache:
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
            raise _Outdated from None

    def trees(self) -> list[str]:
        """Of the versions that are kept."""
        names = os.listdir(self._folder) if os.path.isdir(self._folder) else []
        return [self.layout(name.partition(".")[0]).tree for name in names if name.endswith(".layout")]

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
            raise _Outdated from None

    def _path(self, version: str, part: str) -> str:
        if not _VERSION.fullmatch(version):
            raise _Outdated
        return f"{self._folder}/{version}.{part}"


@lru_cache(2)
def _load_layout(path: str, modified: int) -> Layout:
    layout = files.load(path, Layout)
    if layout is None:
        raise _Outdated
    return layout


def _name_sides(line: Line) -> Line:
    """git names each side of a conflict by its commit."""
    marker = _MARKER.fullmatch(line.text)
    return Line(line.kind, f"{marker[1]} {_SIDES[line.text[0]]}", line.old, line.new) if marker else line
