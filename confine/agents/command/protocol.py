"""The engine of a shell line: it prints and ends."""

import asyncio

from confine.agents.base import Engine
from confine.agents.streams import copy_output
from confine.model.errors import CrewError
from confine.model.events import Answer


class CommandEngine(Engine):
    converses = False

    async def run(self, stdout: asyncio.StreamReader, stdin: asyncio.StreamWriter, prompt: str | None) -> None:
        stdin.close()
        await copy_output(stdout, self.emit, stderr=False)

    def send(self, text: str) -> None:
        raise CrewError("A command worker takes no messages.", "Start another worker, or resume this one to rerun it.")

    def interrupt(self) -> None:
        raise CrewError("A command worker has no turn to interrupt.", "Kill it instead.")

    def answer(self, ask_id: str, answer: Answer) -> None:
        raise CrewError("A command worker asks nothing.", "Kill it if it is stuck.")
