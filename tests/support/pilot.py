"""Drives the real dashboard, headless, over real keepers."""

import asyncio
import re
import time
from contextlib import asynccontextmanager

from textual import events
from textual.geometry import Size

from confine.host.host import Host
from tui.app import CrewApp

PUNCTUATION = {
    " ": "space",
    "/": "slash",
    "?": "question_mark",
    "[": "left_square_bracket",
    "]": "right_square_bracket",
    "{": "left_curly_bracket",
    "}": "right_curly_bracket",
    "=": "equals_sign",
    "$": "dollar_sign",
    "+": "plus",
    "*": "asterisk",
    "-": "minus",
    ",": "comma",
    "|": "vertical_line",
}


class Dashboard:
    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    async def press(self, *keys):
        await self.pilot.press(*keys)
        await self.settle()

    async def burst(self, *keys):
        """Keys that arrive in one read, as over a slow link."""
        for key in keys:
            if len(key) == 1:
                self.app.post_message(events.Key(PUNCTUATION.get(key, key), key))
            else:
                self.app.post_message(events.Key(key, None))
        posted = asyncio.Event()
        self.app.call_later(posted.set)
        await self.until(lambda: posted.is_set() or self.app.return_code is not None)
        assert self.app.return_code is None, "the dashboard has ended"
        await self.settle()

    def resize(self, width, height):
        self.app.post_message(events.Resize(Size(width, height), Size(width, height)))

    def double_click(self, x, y):
        for kind in (events.MouseDown, events.MouseUp) * 2:
            self.app.post_message(kind(None, x, y, 0, 0, 1, False, False, False))

    async def settle(self):
        await self.until(lambda: not self.app.input_queue.is_busy, "the last key's turn")

    def screen(self):
        return "\n".join(strip.text.rstrip() for strip in self.app.screen._compositor.render_strips())

    async def until(self, condition, what="the condition"):
        deadline = time.monotonic() + 60
        while not (value := condition()):
            assert time.monotonic() < deadline, f"{what} never came:\n{self.screen()}"
            await asyncio.sleep(0.03)
        return value

    async def sees(self, *patterns):
        await self.until(lambda: all(re.search(pattern, self.screen()) for pattern in patterns), patterns)

    async def loses(self, pattern):
        await self.until(lambda: not re.search(pattern, self.screen()), f"the end of {pattern!r}")

    async def type(self, text):
        await self.press(*text)

    async def click(self, text):
        await self.sees(re.escape(text))
        y, line = next((y, line) for y, line in enumerate(self.screen().splitlines()) if text in line)
        await self.pilot.click(offset=(line.index(text), y))


@asynccontextmanager
async def dashboard(world, size=(80, 24), host=None):
    async with CrewApp(host or Host(world.places), str(world.folder)).run_test(size=size) as pilot:
        yield Dashboard(pilot)
