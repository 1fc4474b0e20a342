"""A bounded, movable window onto one journal. Its cost does not depend on the journal's size."""

from collections.abc import Callable, Iterable

from confine.host.host import Host
from confine.model import events
from confine.model.shown import Entry, Page
from tui.asking import ask
from tui.conversation.blocks import (
    LONGEST_LINE,
    LONGEST_MARKDOWN,
    Block,
    Call,
    Key,
    Note,
    Printed,
    Prose,
    Thought,
    flag_mark,
    flag_text,
)
from tui.look import words
from tui.look.tones import STATES, Tone

_LINES_PER_BLOCK = 24
_PARAGRAPHS_UP_TO = 1000
_LEVELS: dict[str, Tone] = {"info": "dim", "warning": "warn", "error": "bad"}
STEP = 64 * 1024
_CATCH_UP = 4 * STEP
_WIDEST = 1024 * 1024


class Fold:
    def __init__(
        self, entries: Iterable[Entry], folder: str = "", is_expanded: Callable[[str], bool] = lambda _: False
    ) -> None:
        self.blocks: list[Block] = []
        self.calls: dict[str, Call] = {}
        self._folder = folder
        self._previous: events.Event | None = None
        self._thinker: str | None = None
        self._is_expanded = is_expanded
        self.extend(entries)

    def extend(self, entries: Iterable[Entry]) -> None:
        for offset, event in entries:
            self._add(offset, event)
            self._previous = event

    def _add(self, offset: int, event: events.Event) -> None:
        key = (offset, 0)
        match event:
            case events.Output(text):
                self._print(offset, text)
            case events.Text():
                self._say(offset, event)
            case events.Thinking():
                self._think(offset, event)
            case events.Prompt(text):
                self.blocks.append(Note(key, ("❯ ", "accent"), text, "strong", gap=True))
            case events.ToolCall():
                self.calls[event.id] = call = Call(key, event, self._folder, self._is_expanded(event.id))
                self.blocks.append(call)
            case events.ToolResult():
                if event.id in self.calls:
                    self.calls[event.id].finish(event)
            case events.Flagged(flag) if flag.call in self.calls:
                self.calls[flag.call].flags.append(flag)
                self.calls[flag.call].forget()
            case events.Flagged(flag):
                mark, tone = flag_mark(flag)
                self.blocks.append(Note(key, (f"{mark} ", tone), *flag_text(flag)))
            case events.Checked(passed, output):
                label = "✓ check passed " if passed else "✗ check failed "
                self.blocks.append(Note(key, (label, "good" if passed else "bad"), output, gap=True))
            case _:
                self._note(offset, event)

    def _note(self, offset: int, event: events.Event) -> None:
        if isinstance(event, events.TurnEnded | events.Ended | events.Launched):
            for call in self.calls.values():
                if call.result is None and not call.abandoned:
                    call.abandoned = True
                    call.forget()
        if (text := words.note(event)) is None:
            return
        if isinstance(event, events.Ended) and event.state == "done" and isinstance(self._previous, events.Checked):
            return  # "done" would read as a success, whatever the verdict above it
        was_stopped = isinstance(self._previous, events.Ended) and words.note(self._previous) == "killed"
        if was_stopped and isinstance(event, events.Notice) and text.startswith("Went back to turn"):
            self.blocks.pop()  # a rewind ends the agent only to start it again
        mark, tone = "·", _LEVELS[event.level if isinstance(event, events.Notice) else "info"]
        if isinstance(event, events.Ended):
            mark, tone = STATES[event.state][0][0], STATES[event.state][1]
        elif isinstance(event, events.Asked):
            mark, tone = "◆", "warn"
        elif isinstance(event, events.TurnEnded):
            mark, tone = "✗", "bad"
        self.blocks.append(Note((offset, 0), (f"{mark} ", tone), text, tone))

    def _print(self, offset: int, text: str) -> None:
        last = self.blocks[-1] if self.blocks else None
        if isinstance(last, Printed) and not last.text.endswith("\n"):
            rest_of_line, newline, text = text.partition("\n")
            earlier, divider, line = last.text.rpartition("\n")
            line += rest_of_line
            line = line[line.rfind("\r", 0, -1) + 1 :][: LONGEST_LINE + 1]
            last.text = earlier + divider + line + newline
            last.forget()
        lines = text.split("\n")
        for number in range(0, len(lines), _LINES_PER_BLOCK):
            ending = "\n" if number + _LINES_PER_BLOCK < len(lines) else ""
            if part := "\n".join(lines[number : number + _LINES_PER_BLOCK]) + ending:
                self.blocks.append(Printed((offset, number), part))

    def _think(self, offset: int, event: events.Thinking) -> None:
        last, nested = self.blocks[-1] if self.blocks else None, event.parent is not None
        if isinstance(last, Thought) and self._thinker == event.parent and len(last.text) < events.TEXT_LIMIT:
            last.text += event.text
            last.forget()
        else:
            id, self._thinker = f"thought {offset}", event.parent
            self.blocks.append(Thought((offset, 0), event.text, id, expanded=self._is_expanded(id), nested=nested))

    def _say(self, offset: int, event: events.Text) -> None:
        last = self.blocks[-1] if self.blocks else None
        # A growing block is drawn again with each piece, so a long answer is cut between its paragraphs.
        if event.continues and isinstance(last, Prose) and len(last.text) < 2 * LONGEST_MARKDOWN:
            at_a_break = last.text.endswith("\n\n") and last.text.count("```") % 2 == 0
            if len(last.text) < _PARAGRAPHS_UP_TO or not at_a_break:
                last.text += event.text
                last.forget()
                return
        self.blocks.append(Prose((offset, 0), event.text, nested=event.parent is not None))


def line_count(entries: Iterable[Entry]) -> int:
    """Roughly how many lines these events add, without drawing them."""
    count = 0
    for _, event in entries:
        if isinstance(event, events.Output | events.Text):
            count += event.text.count("\n") + (isinstance(event, events.Text) and not event.continues)
        else:
            count += isinstance(event, events.Prompt | events.ToolCall) or words.note(event) is not None
    return count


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
        self._size = await ask(self.host.journals.size, self.name)

    async def catch_up(self) -> bool:
        """Take in the journal's end, in one trip to the host's thread. Returns whether anything changed."""
        host, name, end = self.host, self.name, self.end

        def read() -> tuple[int, Page | None]:
            size = host.journals.size(name)
            if size == end:
                return size, None
            # Nobody could read so much going by. A journal that has shrunk is that of a new worker of this name.
            if not end or not 0 < size - end <= _CATCH_UP:
                return size, host.journals.read_backward(name, size, STEP)
            return size, host.journals.read_forward(name, end, _CATCH_UP)

        self._size, page = await ask(read)
        if page and page.start == end:
            self._append(page)
        elif page:
            self._show(page)
        return page is not None

    async def move_to(self, offset: int) -> None:
        self._show(await ask(self.host.journals.read_backward, self.name, offset, STEP))

    def _show(self, page: Page) -> None:
        self._entries, self.start, self.end = page.entries, page.start, page.end
        self.refold()

    def refold(self) -> None:
        # Were the fold to refer to this window, each window that is left would wait for the garbage collector.
        expand_all, toggled = self.expand_all, self.toggled
        self._fold = Fold(self._entries, self.folder, lambda call: expand_all != (call in toggled))

    async def grow_forward(self) -> bool:
        page = await ask(self.host.journals.read_forward, self.name, self.end, STEP)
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
        page = await ask(self.host.journals.read_backward, self.name, self.start, STEP)
        self._entries, self.start = page.entries + self._entries, page.start
        beyond = [offset for offset, _ in self._entries if offset > self.start + _WIDEST]
        if beyond:
            self._entries, self.end = self._entries[: -len(beyond)], beyond[0]
        self.refold()
        return True


def search(host: Host, name: str, text: str, before: Key | None, cancelled: Callable[[], bool]) -> Key | None:
    """The nearest block before `before` that holds `text`, anywhere in the journal. Case does not matter."""
    text = text.casefold()
    end = host.journals.size(name) if before is None else before[0] + STEP
    later: list[Entry] = []
    while end and not cancelled():
        page = host.journals.read_backward(name, end)
        entries, end = page.entries, page.start
        # With some of what follows, a call has its result, and a sentence its ending.
        for block in reversed(Fold(entries + later[:500]).blocks):
            if (before is None or block.key < before) and text in block.text.casefold():
                return block.key
        later = entries
    return None
