"""The one interface that the keeper drives."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable

from confine.model.events import Answer, Event

Emit = Callable[[Event], None]


class Engine(ABC):
    """Turns an agent's stdout into events, and a person's words into its stdin."""

    converses = True

    def __init__(self, emit: Emit) -> None:
        self.emit = emit

    @abstractmethod
    async def run(self, stdout: asyncio.StreamReader, stdin: asyncio.StreamWriter, prompt: str | None) -> None:
        """Talk until stdout closes. May raise Refused, if the agent turns out to be one that is not allowed."""

    async def ready(self) -> None:  # noqa: B027
        """Returns once the agent can no longer be refused."""

    @abstractmethod
    def send(self, text: str) -> None: ...

    @abstractmethod
    def interrupt(self) -> None: ...

    @abstractmethod
    def answer(self, ask_id: str, answer: Answer) -> None: ...
