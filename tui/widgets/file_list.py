"""The files of a change."""

from confine.model.reading import ChangedFile
from tui.look import words
from tui.look.tones import Span, Tone
from tui.review.reader import Reader
from tui.widgets.table import Column, Table

_GROUPS: dict[str, Span] = {"conflict": ("✗", "alarm"), "guarded": ("!", "attention")}
_HOW: dict[str, Tone] = {"A": "good", "D": "bad"}


class FileList(Table[int]):
    """A row is only a file's number. The file itself is asked for when its row is drawn."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        columns: list[Column[int]] = [
            Column("", 1, self._progress),
            Column("", 1, self._kind),
            Column("FILE", 0, self._path, keep_end=True),
            Column("", 5, lambda number: self._count(number, "+"), right=True),
            Column("", 5, lambda number: self._count(number, "-"), right=True),
        ]
        super().__init__(columns, lambda number: number)

    def file(self, number: int | None) -> ChangedFile | None:
        change = self._reader.change
        return change.file(number) if change and number is not None else None

    def is_viewed(self, file: ChangedFile) -> bool:
        return self._reader.marks.viewed.get(viewed_key(file)) == file.blob

    def _progress(self, number: int) -> Span:
        file = self.file(number)
        if file and any(comment.path == file.path for comment in self._reader.marks.comments):
            return "✎", "warn"
        return "✓" if file and self.is_viewed(file) else "", "good"

    def _kind(self, number: int) -> Span:
        file = self.file(number)
        return _GROUPS.get(file.group, (file.how, _HOW.get(file.how, "dim"))) if file else ("", "dim")

    def _path(self, number: int) -> Span:
        file = self.file(number)
        if file is None:
            return "…", "dim"
        if file.group != "changed":
            return file.path, "bad" if file.group == "conflict" else "warn"
        return file.path, "dim" if self.is_viewed(file) else "plain"

    def _count(self, number: int, sign: str) -> Span:
        file = self.file(number)
        count = (file.added if sign == "+" else file.removed) if file and file.group != "conflict" else 0
        return sign + words.count(count) if count else "", "good" if sign == "+" else "bad"


def viewed_key(file: ChangedFile) -> str:
    """A file that conflicts is listed twice. No path begins with a slash."""
    return "/" * (file.group == "conflict") + file.path
