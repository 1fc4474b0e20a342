"""One version of a change, of which only the pages that are looked at are ever held."""

from collections.abc import Callable
from functools import partial

from textual.dom import DOMNode

from confine.host.base import Host
from confine.model.errors import CrewError
from confine.model.reading import ChangedFile, Line, Overview, Spot
from tui.asking import Answers
from tui.review.marking import Marked, mark

_FILES_PER_PAGE = 100
_LINES_PER_PAGE = 100
_FILES_PER_SCAN = 2000
_MOST_LINES_SCANNED = 20_000


class Change:
    def __init__(self, node: DOMNode, host: Host, name: str, overview: Overview, arrived: Callable[[], object]) -> None:
        self.overview = overview
        self._host = host
        self._name = name
        self._files: Answers[list[ChangedFile]] = Answers(node, arrived)
        self._lines: Answers[list[Marked]] = Answers(node, arrived)
        self.problem: CrewError | None = None

    @property
    def is_waiting(self) -> bool:
        return self._files.is_waiting or self._lines.is_waiting

    def try_again(self) -> None:
        self.problem = None
        self._files.forget_problems()
        self._lines.forget_problems()

    def file(self, number: int) -> ChangedFile | None:
        """None until the host has answered, as with `line`."""
        page, index = divmod(number, _FILES_PER_PAGE)
        found = self._files.get(page, partial(self._read_files, page * _FILES_PER_PAGE, _FILES_PER_PAGE))
        self.problem = self._files.problem(page) or self.problem
        return found[index] if found and index < len(found) else None

    def line(self, spot: Spot, path: str) -> Marked | None:
        page, index = divmod(spot.line, _LINES_PER_PAGE)
        start = Spot(spot.file, page * _LINES_PER_PAGE)
        found = self._lines.get(start, lambda: mark(path, self._read_lines(start, _LINES_PER_PAGE)))
        self.problem = self._lines.problem(start) or self.problem
        return found[index] if found and index < len(found) else None

    # These wait for the host, so they are for a thread in the background.

    def number_of(self, file: ChangedFile) -> int | None:
        """Where a file of another version is in this one."""
        same_path = None
        for start in range(0, self.overview.listed, _FILES_PER_SCAN):
            for number, other in enumerate(self._read_files(start, _FILES_PER_SCAN), start):
                if other.path == file.path and other.group == file.group:
                    return number
                same_path = number if other.path == file.path else same_path
        return same_path

    def search(self, text: str, after: Spot) -> Spot | None:
        return self._host.search_change(self._name, self.overview.version, text, after)

    def hunk_beside(self, spot: Spot, direction: int) -> int | None:
        """The nearest hunk's heading after a line, or before it."""
        start = spot.line + 1 if direction > 0 else max(spot.line - _MOST_LINES_SCANNED, 0)
        count = _MOST_LINES_SCANNED if direction > 0 else spot.line - start
        lines = self._read_lines(Spot(spot.file, start), count)
        headings = [number for number, line in enumerate(lines, start) if line.kind == "hunk"]
        return headings[0 if direction > 0 else -1] if headings else None

    def _read_files(self, start: int, count: int) -> list[ChangedFile]:
        return self._host.changed_files(self._name, self.overview.version, start, count)

    def _read_lines(self, start: Spot, count: int) -> list[Line]:
        return self._host.changed_lines(self._name, self.overview.version, start, count)
