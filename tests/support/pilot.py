"""Drives the real dashboard, headless, over real keepers."""

import asyncio
import re
import time
from contextlib import asynccontextmanager

from tui.app import CrewApp


class Dashboard:
    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app
        self.press = pilot.press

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
async def dashboard(world, size=(80, 24)):
    async with CrewApp(world.client, str(world.folder)).run_test(size=size) as pilot:
        yield Dashboard(pilot)
