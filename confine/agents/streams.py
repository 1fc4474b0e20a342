"""Reads and writes a process's pipes in bounded memory, whatever it prints."""

import asyncio
import codecs
from collections.abc import AsyncIterator

from confine import files
from confine.agents.protocol import Emit, Protocol
from confine.model.events import TEXT_LIMIT, Notice, Output
from confine.model.text import clip

_LONGEST_LINE = 16 * 2**20
_GATHER = 0.1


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
            if dropping := len(pending) > _LONGEST_LINE:
                pending = bytearray()
                emit(Notice(f"A line of more than {_LONGEST_LINE >> 20} MiB from the agent was left out.", "warning"))
        await asyncio.sleep(0)
    if pending.strip():
        yield bytes(pending)


def write_line(stdin: asyncio.StreamWriter | None, message: object) -> None:
    """As JSON. A message for an agent that has gone is dropped, and the keeper learns why from its exit."""
    if stdin and not stdin.is_closing():
        stdin.write(files.encode(message) + b"\n")


def stray_output(line: bytes) -> Output:
    """For a line that is no part of the agent's protocol, since any process in the sandbox can write to that pipe."""
    return Output(clip(line[:TEXT_LIMIT].decode(errors="replace"), 2000) + "\n")


class Printing(Protocol):
    """The protocol of a shell line: it prints and ends."""

    async def run(self, stdout: asyncio.StreamReader, stdin: asyncio.StreamWriter) -> None:
        stdin.close()
        await copy_output(stdout, self.emit, stderr=False)
