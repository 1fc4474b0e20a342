"""The newest events of a host's journals, as its watch has sent them. Reading these takes no round trip."""

from bisect import bisect_left

from confine.model.shown import Entry, Page

_KEPT_BYTES = 96 * 1024


class Tails:
    """Each method gives None for what it does not hold. One thread adds, and any may read."""

    def __init__(self) -> None:
        self._pages: dict[str, Page] = {}

    def add(self, name: str, page: Page) -> None:
        before = self._pages.get(name)
        if before and before.end == page.start:
            entries = before.entries + page.entries
            kept = entries[_index(entries, min(page.end - _KEPT_BYTES, page.start)) :]
            page = Page(kept, kept[0][0] if kept and len(kept) < len(entries) else before.start, page.end)
        self._pages[name] = page

    def drop(self, name: str) -> None:
        self._pages.pop(name, None)

    def size(self, name: str) -> int | None:
        page = self._pages.get(name)
        return page.end if page else None

    def forward(self, name: str, cursor: int) -> Page | None:
        page = self._pages.get(name)
        if page is None or not page.start <= cursor <= page.end:
            return None
        return Page(page.entries[_index(page.entries, cursor) :], cursor, page.end)

    def backward(self, name: str, before: int, limit: int) -> Page | None:
        page = self._pages.get(name)
        if page is None or before > page.end or (before <= page.start and before):
            return None
        last = _index(page.entries, before)
        if before not in (page.end, *(cursor for cursor, _ in page.entries[last : last + 1])):
            return None
        first = max(min(_index(page.entries, before - limit), last - 1), 0)
        return Page(page.entries[first:last], page.entries[first][0] if first else min(page.start, before), before)


def _index(entries: list[Entry], cursor: int) -> int:
    return bisect_left(entries, cursor, key=lambda entry: entry[0])
