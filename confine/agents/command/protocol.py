"""The protocol of a shell line: it prints and ends."""

import asyncio

from confine.agents.protocol import Protocol
from confine.agents.streams import copy_output


class Printing(Protocol):
    async def run(self, stdout: asyncio.StreamReader, stdin: asyncio.StreamWriter) -> None:
        stdin.close()
        await copy_output(stdout, self.emit, stderr=False)
