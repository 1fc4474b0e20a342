"""ACP's messages on a pair of pipes. The SDK's own transport has no limit on a line, and drops what is not JSON."""

import asyncio
from typing import Any

from msgspec import Struct

from confine import files
from confine.agents.protocol import Emit
from confine.agents.streams import read_lines
from confine.model.events import TEXT_LIMIT, Output
from confine.model.text import clip

_INTERNAL_ERROR = -32603


class _Error(Struct):
    code: int
    message: str


class Transport:
    def __init__(self, stdout: asyncio.StreamReader, stdin: asyncio.StreamWriter, emit: Emit) -> None:
        self.closed = asyncio.Event()
        self._lines = read_lines(stdout, emit)
        self._stdin = stdin
        self._emit = emit
        self._latest_request: object = None

    async def send(self, message: dict[str, Any]) -> None:
        if "method" in message and "id" in message:
            self._latest_request = message["id"]
        if self._stdin.is_closing():  # nothing that it is asked from now on can be answered
            self.closed.set()
        else:
            self._stdin.write(files.encode(message) + b"\n")

    async def receive(self) -> dict[str, Any] | None:
        async for line in self._lines:
            message = files.decode(line, dict[str, Any])
            if message and isinstance(message.get("method"), str):
                return message
            if message and message.keys() & {"id", "error"} and isinstance(message.get("id"), int | str | None):
                return self._as_reply(message)
            self._emit(Output(clip(line[:TEXT_LIMIT].decode(errors="replace"), 2000) + "\n"))
        self.closed.set()
        return None

    async def close(self) -> None:
        self._stdin.close()

    def _as_reply(self, message: dict[str, Any]) -> dict[str, Any]:
        """The SDK waits for ever on a reply that it can't read or place. crew has only one request open at a time."""
        reply = {"jsonrpc": "2.0", "id": self._latest_request}
        error = message.get("error")
        if error is None and "result" in message:
            return reply | {"result": message["result"]}
        if files.decode(files.encode(error), _Error) is None:
            error = {"code": _INTERNAL_ERROR, "message": str(error or "The agent's reply was empty.")}
        return reply | {"error": error}
