"""A bounded, movable window onto one journal. Its cost does not depend on the journal's size."""

from collections.abc import Callable

from confine.host.base import Host
from confine.model.page import Entry, Page
from tui.asking import ask
from tui.conversation.blocks import Block, Key
from tui.conversation.fold import Fold

STEP = 64 * 1024
_CATCH_UP = 4 * STEP
_WIDEST = 1024 * 1024


class Window:
    def __init__(self, host: Host, name: str, folder: str, page: Page | None = None) -> None:
        """Paths within `folder` are shown without it. `page` is shown until more has been read."""
        self.host = host
        self.name = name
        self.folder = folder
        self.expand_all = False
        self.toggled: set[str] = set()
        """The calls that differ from `expand_all`."""
        self._size = 0
        self._show(page or Page([], 0, 0))

    @property
    def blocks(self) -> list[Block]:
        return self._fold.blocks

    @property
    def behind(self) -> int:
        """As of the last look at the journal's size."""
        return self._size - self.end

    async def measure(self) -> None:
        self._size = await ask(self.host.journal_size, self.name)

    async def catch_up(self) -> bool:
        """Take in the journal's end, in one trip to the host's thread. Returns whether anything changed."""
        host, name, end = self.host, self.name, self.end

        def read() -> tuple[int, Page | None]:
            size = host.journal_size(name)
            if size == end:
                return size, None
            # Nobody could read so much going by. A journal that has shrunk is that of a new worker of this name.
            if not end or not 0 < size - end <= _CATCH_UP:
                return size, host.read_backward(name, size, STEP)
            return size, host.read_forward(name, end, _CATCH_UP)

        self._size, page = await ask(read)
        if page and page.start == end:
            self._append(page)
        elif page:
            self._show(page)
        return page is not None

    async def move_to(self, offset: int) -> None:
        self._show(await ask(self.host.read_backward, self.name, offset, STEP))

    def _show(self, page: Page) -> None:
        self._entries, self.start, self.end = page.entries, page.start, page.end
        self.refold()

    def refold(self) -> None:
        # Were the fold to refer to this window, each window that is left would wait for the garbage collector.
        expand_all, toggled = self.expand_all, self.toggled
        self._fold = Fold(self._entries, self.folder, lambda call: expand_all != (call in toggled))

    async def grow_forward(self) -> bool:
        page = await ask(self.host.read_forward, self.name, self.end, STEP)
        self._append(page)
        return page.end != page.start

    def _append(self, page: Page) -> None:
        entries, self.end = page.entries, page.end
        self._entries += entries
        if self.end - self.start > _WIDEST:
            self._entries = [entry for entry in self._entries if entry[0] >= self.end - _WIDEST // 2] or entries
            self.start = self._entries[0][0] if self._entries else self.end
            self.refold()
        else:
            self._fold.extend(entries)

    async def grow_backward(self) -> bool:
        if self.start == 0:
            return False
        page = await ask(self.host.read_backward, self.name, self.start, STEP)
        self._entries, self.start = page.entries + self._entries, page.start
        beyond = [offset for offset, _ in self._entries if offset > self.start + _WIDEST]
        if beyond:
            self._entries, self.end = self._entries[: -len(beyond)], beyond[0]
        self.refold()
        return True


def search(host: Host, name: str, text: str, before: Key | None, cancelled: Callable[[], bool]) -> Key | None:
    """The nearest block before `before` that holds `text`, anywhere in the journal. Case does not matter."""
    text = text.casefold()
    end = host.journal_size(name) if before is None else before[0] + STEP
    later: list[Entry] = []
    while end and not cancelled():
        page = host.read_backward(name, end)
        entries, end = page.entries, page.start
        # With some of what follows, a call has its result, and a sentence its ending.
        for block in reversed(Fold(entries + later[:500]).blocks):
            if (before is None or block.key < before) and text in block.text.casefold():
                return block.key
        later = entries
    return None
