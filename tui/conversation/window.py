"""A bounded, movable window onto one journal. Its cost does not depend on the journal's size."""

from collections.abc import Callable

from confine.store import journal
from tui.conversation.blocks import Block, Key
from tui.conversation.fold import Fold

STEP = 64 * 1024
_WIDEST = 1024 * 1024


class Window:
    def __init__(self, path: str, folder: str) -> None:
        """Paths within `folder` are shown without it."""
        self.path = path
        self.folder = folder
        self.expand_all = False
        self.toggled: set[str] = set()
        """The calls that differ from `expand_all`."""
        self.move_to(journal.size(path))

    @property
    def blocks(self) -> list[Block]:
        return self._fold.blocks

    @property
    def behind(self) -> int:
        return journal.size(self.path) - self.end

    def move_to(self, offset: int) -> None:
        self.end = journal.line_start(self.path, offset)
        self._entries, self.start = journal.read_backward(self.path, self.end, STEP)
        self.refold()

    def refold(self) -> None:
        self._fold = Fold(self._entries, self.folder, lambda call: self.expand_all != (call in self.toggled))

    def grow_forward(self) -> bool:
        entries, end = journal.read_forward(self.path, self.end, STEP)
        grew, self.end = end != self.end, end
        self._entries += entries
        if self.end - self.start > _WIDEST:
            self._entries = [entry for entry in self._entries if entry[0] >= self.end - _WIDEST // 2] or entries
            self.start = self._entries[0][0] if self._entries else self.end
            self.refold()
        else:
            self._fold.extend(entries)
        return grew

    def grow_backward(self) -> bool:
        if self.start == 0:
            return False
        entries, self.start = journal.read_backward(self.path, self.start, STEP)
        self._entries = entries + self._entries
        if beyond := [offset for offset, _ in self._entries if offset > self.start + _WIDEST]:
            self._entries, self.end = self._entries[: -len(beyond)], beyond[0]
        self.refold()
        return True


def search(path: str, text: str, before: Key | None, cancelled: Callable[[], bool]) -> Key | None:
    """The nearest block before `before` that holds `text`, anywhere in the journal. Case does not matter."""
    text = text.casefold()
    end = journal.line_start(path, journal.size(path) if before is None else min(before[0] + STEP, journal.size(path)))
    later: list[journal.Entry] = []
    while end and not cancelled():
        entries, end = journal.read_backward(path, end)
        # With some of what follows, a call has its result, and a sentence its ending.
        for block in reversed(Fold(entries + later[:500]).blocks):
            if (before is None or block.key < before) and text in block.text.casefold():
                return block.key
        later = entries
    return None
