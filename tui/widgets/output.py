"""One worker's output: follows the end of its journal, and moves to any place in it."""

from collections.abc import Sequence
from typing import ClassVar

from textual import events
from textual.binding import Binding, BindingType
from textual.message import Message

from tui.conversation.blocks import Block, Call, Key, Prose
from tui.conversation.fold import line_count
from tui.conversation.window import STEP, Window
from tui.widgets.pager import Pager

_CATCH_UP = 4 * STEP


class Output(Pager):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "toggle_picked", "expand", tooltip="Expand the picked call")
    ]

    class Scrolled(Message):
        pass

    def __init__(self) -> None:
        super().__init__(id="Output")
        self.window: Window | None = None
        self.new_lines = 0
        self._counted = 0

    @property
    def blocks(self) -> Sequence[Block]:
        return self.window.blocks if self.window else []

    def open(self, window: Window | None) -> None:
        self.window, self.picked = window, None
        self._follow()

    def poll(self) -> None:
        """Take in what has been added to the journal."""
        window = self.window
        if window is None:
            return
        if window.behind < 0:  # the worker was removed, and its name used again
            self.open(Window(window.host, window.name, window.folder))
        elif self.top is None:
            if window.behind > _CATCH_UP:  # nobody could read that much going by
                window.move_to_end()
                self.refresh()
            for _ in range(_CATCH_UP // STEP):
                if window.behind > 0 and window.grow_forward():
                    self.refresh()
        else:
            page = window.host.read_forward(window.name, self._counted, 16 * STEP)
            self._counted = page.end
            self.new_lines += line_count(page.entries)
            if len(self._visible) < self.size.height and window.grow_forward():
                self.refresh()

    def on_resize(self) -> None:
        self._fill()

    def _fill(self) -> None:
        """Events that draw nothing, or one line each from a long result, may leave the window short of a page."""
        for _ in range(12):
            short = not self.blocks or self.last_page == (self.blocks[0].key, 0)
            if not (self.window and short and self.window.grow_backward()):
                break
        self.refresh()

    def _follow(self) -> None:
        self.top, self.new_lines = None, 0
        self.poll()
        self._fill()
        self.post_message(self.Scrolled())

    def _pause(self) -> None:
        if self.top is None and self.window:
            self.top, self._counted = self.last_page, self.window.end
            self.post_message(self.Scrolled())

    def action_lines(self, lines: int) -> None:
        window = self.window
        if window is None or (self.top is None and lines > 0):
            return
        self._pause()
        for _ in range(4):
            target = self.moved(self.top, lines)
            near_start = lines < 0 and (not self.blocks or self.index_of(target[0]) == 0)
            if not (window.grow_backward() if near_start else target >= self.last_page and window.grow_forward()):
                break
        super().action_lines(lines)
        if self.top == self.last_page and window.behind < STEP:
            self._follow()

    def action_top(self) -> None:
        self.reveal((0, 0))
        self.picked = None

    def action_bottom(self) -> None:
        self.picked = None
        self._follow()

    def reveal(self, key: Key) -> None:
        """Bring the block at a place in the journal into view, and pick it."""
        window = self.window
        if window is None:
            return
        self._pause()
        if not window.start <= key[0] < window.end:
            window.move_to(key[0])
            window.grow_forward()
        if self.blocks and key[0] >= self.blocks[-1].key[0]:  # its last line may go on in the next event
            window.grow_forward()
        if not self.blocks:
            return
        block = self.blocks[self.index_of(key)]
        self.picked, line = block.key, 0
        if sought := self.sought.lower():
            if isinstance(block, Call) and not block.expanded and sought not in block.call.summary.lower():
                self._toggle(block)
            line = next((n for n, strip in enumerate(self.lines_of(block)) if sought in strip.text.lower()), 0)
        self.top = min(self.moved((block.key, line), -min(2, self.size.height // 4)), self.last_page)
        self.refresh()

    def pick_call(self, direction: int) -> None:
        calls = [block.key for block in self.blocks if isinstance(block, Call)][::direction]
        picked = self.picked
        further = (key for key in calls if picked is None or (key > picked if direction > 0 else key < picked))
        if key := next(further, None):
            self.reveal(key)

    def toggle_all(self) -> None:
        if window := self.window:
            window.expand_all, window.toggled = not window.expand_all, set()
            window.refold()
            self.top = self.top and (self.top[0], 0)
            self.refresh()

    def action_toggle_picked(self) -> None:
        if self.picked is None:
            self.pick_call(-1)
        block = self.blocks[self.index_of(self.picked)] if self.picked and self.blocks else None
        if isinstance(block, Call):
            self._toggle(block)

    def on_click(self, event: events.Click) -> None:
        if (block := self.block_at(event)) and not self.text_selection:
            self.picked = block.key
            if isinstance(block, Call):
                self._pause()
                self._toggle(block)
            self.refresh()

    def _toggle(self, call: Call) -> None:
        assert self.window is not None
        self.window.toggled ^= {call.call.id}
        call.expanded = not call.expanded
        call.forget()
        self.refresh()

    def text_to_copy(self) -> str:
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
