"""The one interface that the keeper drives."""

import asyncio
import codecs
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable

from confine.errors import CrewError
from confine.events import TEXT_LIMIT, Answer, Event, Notice, Output

Emit = Callable[[Event], None]
LONGEST_LINE = 16 * 2**20
_GATHER = 0.1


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


class CommandEngine(Engine):
    """A shell line: it prints and ends."""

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


async def copy_output(stream: asyncio.StreamReader, emit: Emit, *, stderr: bool) -> None:
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    while data := await stream.read(TEXT_LIMIT):
        if text := decoder.decode(data):
            emit(Output(text, stderr))
        # A pause gathers a trickle of lines into one event. A flood only yields, so that commands get their turn.
        await asyncio.sleep(_GATHER if len(data) < TEXT_LIMIT else 0)
    if text := decoder.decode(b"", final=True):
        emit(Output(text, stderr))


async def read_lines(stream: asyncio.StreamReader, emit: Emit) -> AsyncIterator[bytes]:
    """Lines of any length, in bounded memory: one that is too long is dropped, with a notice."""
    pending, dropping = bytearray(), False
    while data := await stream.read(2**16):
        *ends, rest = data.split(b"\n")
        for end in ends:
            if not dropping and (line := bytes(pending + end)).strip():
                yield line
            pending, dropping = bytearray(), False
        if not dropping:
            pending += rest
            if dropping := len(pending) > LONGEST_LINE:
                pending = bytearray()
                emit(Notice(f"A line of more than {LONGEST_LINE // 2**20} MiB from the agent was left out.", "warning"))
        await asyncio.sleep(0)
    if pending.strip():
        yield bytes(pending)
