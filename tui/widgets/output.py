"""One worker's output: follows the end of its journal, and moves to any place in it.

A move may have to wait for the host. So moves are done in turn, in the background, while keys and drawing go on.
"""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import ClassVar

from textual import events
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.worker import Worker

from confine.model.errors import CrewError
from tui.asking import ask, begin
from tui.conversation.blocks import Block, Folding, Key, Prose
from tui.conversation.window import STEP, Window, line_count
from tui.messages import Flash
from tui.widgets.pager import Pager

Move = Callable[[Window], Awaitable[None] | None]
_ONE_FRAME = 0.08
_BETWEEN_READS = 0.12
"""Output that never stops is drawn no more often than this, so that a key seldom has to wait for it."""


class Output(Pager):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "toggle_picked", "expand")]

    class Scrolled(Message):
        pass

    def __init__(self) -> None:
        super().__init__()
        self.window: Window | None = None
        self.new_lines = 0
        self._counted = 0
        self._moves: deque[Move] = deque()
        self._mover: Worker[None] | None = None
        self._next_read = 0.0
        self._is_poll_put_off = False

    @property
    def blocks(self) -> Sequence[Block]:
        return self.window.blocks if self.window else []

    def open(self, window: Window | None) -> None:
        if self._mover:
            self._mover.cancel()
        self._mover, self._moves = None, deque()
        self.window, self.picked, self.top = window, None, None
        self._next_read = time.monotonic() + _BETWEEN_READS
        self._in_turn(self._follow if self.blocks else self._open)
        self.refresh()

    def poll(self) -> None:
        """Take in what has been added to the journal."""
        if self._is_poll_put_off or self._poll in self._moves:
            return
        wait = self._next_read - time.monotonic()
        if wait > 0:
            self._is_poll_put_off = True
            self.set_timer(wait, self._poll_again)
        else:
            self._in_turn(self._poll)

    def poll_at_once(self) -> None:
        self._in_turn(self._poll)

    def _poll_again(self) -> None:
        self._is_poll_put_off = False
        self.poll()

    def on_resize(self) -> None:
        self._in_turn(self._fill)

    def _in_turn(self, move: Move) -> None:
        if self.window:
            self._moves.append(move)
            if self._mover is None or self._mover.is_finished:
                self._mover = begin(self, partial(self._make_moves, self.window, self._moves))

    async def _make_moves(self, window: Window, moves: deque[Move]) -> None:
        while moves:
            try:
                waiting = moves.popleft()(window)
                if waiting:
                    await waiting
            except (CrewError, OSError) as error:
                self.post_message(Flash.of(error))

    async def _open(self, window: Window) -> None:
        """A host that answers at once has its output in the same frame as the new title."""
        reading = asyncio.ensure_future(self._follow(window))
        try:
            with self.app.batch_update():
                await asyncio.wait([reading], timeout=_ONE_FRAME)
            self.refresh()
            await reading
        finally:
            reading.cancel()

    async def _poll(self, window: Window) -> None:
        if self.top is None:
            if await window.catch_up():
                self._next_read = time.monotonic() + _BETWEEN_READS
                self.refresh()
            return
        page = await ask(window.host.journals.read_forward, window.name, self._counted, 16 * STEP)
        self._counted = page.end
        self.new_lines += line_count(page.entries)
        self.post_message(self.Scrolled())
        if len(self._visible) < self.size.height and await window.grow_forward():
            self.refresh()

    async def _fill(self, window: Window) -> None:
        """Events that draw nothing, or one line each from a long result, may leave the window short of a page."""
        for _ in range(12):
            short = not self.blocks or self.last_page == (self.blocks[0].key, 0)
            if not (short and await window.grow_backward()):
                break
        self.refresh()

    async def _follow(self, window: Window) -> None:
        self.top, self.new_lines = None, 0
        await window.catch_up()
        await self._fill(window)
        self.post_message(self.Scrolled())

    def _pause(self) -> None:
        if self.top is None and self.window:
            self.top, self._counted = self.last_page, self.window.end
            self.post_message(self.Scrolled())

    def action_lines(self, lines: int) -> None:
        self._in_turn(partial(self._scroll, lines))

    async def _scroll(self, lines: int, window: Window) -> None:
        if self.top is None and lines > 0:
            return
        self._pause()
        for _ in range(4):
            target = self.moved(self.top, lines)
            if lines < 0 and (not self.blocks or self.index_of(target[0]) == 0):
                has_grown = await window.grow_backward()
            else:
                has_grown = target >= self.last_page and await window.grow_forward()
            if not has_grown:
                break
        super().action_lines(lines)
        if self.top == self.last_page:
            await window.measure()
            if window.behind < STEP:
                await self._follow(window)

    def action_top(self) -> None:
        self.reveal((0, 0))
        self._in_turn(self._unpick)

    def action_bottom(self) -> None:
        self._in_turn(self._unpick)
        self._in_turn(self._follow)

    def _unpick(self, window: Window) -> None:
        self.picked = None

    def reveal(self, key: Key) -> None:
        """Bring the block at a place in the journal into view, and pick it."""
        self._in_turn(partial(self._reveal, key))

    async def _reveal(self, key: Key, window: Window) -> None:
        self._pause()
        if not window.start <= key[0] < window.end:
            await window.move_to(key[0])
            await window.grow_forward()
        if self.blocks and key[0] >= self.blocks[-1].key[0]:  # its last line may go on in the next event
            await window.grow_forward()
        if not self.blocks:
            return
        block = self.blocks[self.index_of(key)]
        self.picked, line = block.key, 0
        if sought := self.sought.lower():
            if isinstance(block, Folding) and not block.expanded and sought not in self.lines_of(block)[0].text.lower():
                self._toggle(block)
            line = next((n for n, strip in enumerate(self.lines_of(block)) if sought in strip.text.lower()), 0)
        self.top = min(self.moved((block.key, line), -min(2, self.size.height // 4)), self.last_page)
        self.refresh()

    def pick_call(self, direction: int) -> None:
        self._in_turn(partial(self._pick_call, direction))

    async def _pick_call(self, direction: int, window: Window) -> None:
        calls = [block.key for block in self.blocks if isinstance(block, Folding)][::direction]
        picked = self.picked
        further = (key for key in calls if picked is None or (key > picked if direction > 0 else key < picked))
        if key := next(further, None):
            await self._reveal(key, window)

    def toggle_all(self) -> None:
        if window := self.window:
            window.expand_all, window.toggled = not window.expand_all, set()
            window.refold()
            self.top = self.top and (self.top[0], 0)
            self.refresh()

    def action_toggle_picked(self) -> None:
        self._in_turn(self._toggle_picked)

    async def _toggle_picked(self, window: Window) -> None:
        if self.picked is None:
            await self._pick_call(-1, window)
        block = self.blocks[self.index_of(self.picked)] if self.picked and self.blocks else None
        if isinstance(block, Folding):
            self._toggle(block)

    def on_click(self, event: events.Click) -> None:
        if (block := self.block_at(event)) and not self.text_selection:
            self.picked = block.key
            if isinstance(block, Folding):
                self._pause()
                self._toggle(block)
            self.refresh()

    def _toggle(self, call: Folding) -> None:
        assert self.window is not None
        self.window.toggled ^= {call.id}
        call.expanded = not call.expanded
        call.forget()
        self.refresh()

    def copy(self, to: Callable[[str], None]) -> None:
        self._in_turn(lambda window: to(self._text_to_copy()))

    def _text_to_copy(self) -> str:
        """The picked block, or else the last answer, or else what is in view."""
        if self.picked and self.blocks:
            return self.blocks[self.index_of(self.picked)].text
        answer: list[str] = []
        for block in reversed(self.blocks):
            if isinstance(block, Prose):
                answer.insert(0, block.text)
            elif answer:
                break
        return "".join(answer) or "\n".join(strip.text for _, strip in self._visible)
