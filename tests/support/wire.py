"""Plays an agent's end of the pipes to a protocol, with no process and no sandbox."""

import asyncio
import json
from contextlib import asynccontextmanager

from confine.model import events


class Wire:
    def __init__(self):
        self.news, self.written = [], []
        self.stdout = asyncio.StreamReader()

    def write(self, line):
        self.written.append(json.loads(line))

    def is_closing(self):
        return False

    def close(self):
        self.stdout.feed_eof()

    async def say(self, *lines):
        """Returns once the protocol has dealt with them. It does no I/O, so turns of the loop are all that it needs."""
        for line in lines:
            self.stdout.feed_data((line if isinstance(line, str) else json.dumps(line)).encode() + b"\n")
        for _ in range(100):
            await asyncio.sleep(0)

    def told(self, kind):
        return [news for news in self.news if isinstance(news, kind)]

    def calls(self, method):
        return [message for message in self.written if message.get("method") == method]

    @property
    def notices(self):
        return "\n".join(notice.text for notice in self.told(events.Notice))


@asynccontextmanager
async def running(make_protocol):
    wire = Wire()
    wire.protocol = make_protocol(wire.news.append)
    task = asyncio.create_task(wire.protocol.run(wire.stdout, wire))
    await wire.say()
    try:
        yield wire
    finally:
        wire.close()
        await task
