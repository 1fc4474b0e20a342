"""ACP's messages on a pair of pipes, told apart from whatever else the agent prints there."""

import asyncio
import json

from msgspec import Struct

from confine import files
from confine.agents.protocol import Emit
from confine.agents.reading import Json, table
from confine.agents.streams import read_lines, stray_output, write_line
from confine.agents.wording import unanswerable
from confine.model.text import clean

_PERMISSION = "session/request_permission"
_KEYS = {"id", "method", "params", "result", "error"}
_UNKNOWN_METHOD, _INVALID_PARAMS, _INTERNAL_ERROR = -32601, -32602, -32603
_MOST_STARTS = 8
"""How many opening braces of a line are tried as the start of a message."""


class _Error(Struct):
    code: int
    message: str


class Transport:
    """The SDK's own has no limit on a line, and drops what is not JSON. crew has only one request open at a time."""

    def __init__(self, stdout: asyncio.StreamReader, stdin: asyncio.StreamWriter, emit: Emit) -> None:
        self.closed = asyncio.Event()
        self._lines = read_lines(stdout, emit)
        self._stdin = stdin
        self._emit = emit
        self._open_request: object = None

    async def send(self, message: Json) -> None:
        if "method" in message and "id" in message:
            self._open_request = message["id"]
        elif table(message, "error").get("code") == _INVALID_PARAMS:
            self._emit(unanswerable("The agent", f"a malformed {_PERMISSION}"))
            message = message | {"error": {"code": _INVALID_PARAMS, "message": "Invalid params"}}
        if self._stdin.is_closing():  # nothing that it is asked from now on can be answered
            self.closed.set()
        write_line(self._stdin, message)

    async def receive(self) -> Json | None:
        async for line in self._lines:
            message = self._message_in(line)
            if message is None:
                self._emit(stray_output(line))
            elif "method" not in message:
                return self._as_reply(message)
            elif "id" in message and message["method"] != _PERMISSION:
                self._emit(unanswerable("The agent", message["method"]))
                error = {"code": _UNKNOWN_METHOD, "message": "Method not found"}
                await self.send({"jsonrpc": "2.0", "id": message["id"], "error": error})
            else:
                return message
        self.closed.set()
        return None

    async def close(self) -> None:
        self._stdin.close()

    def _message_in(self, line: bytes) -> Json | None:
        whole = files.decode(line, Json)
        if whole is not None:
            return whole if self._is_message(whole) else None
        text, start = line.decode(errors="replace"), -1
        for _ in range(_MOST_STARTS):
            if (start := text.find("{", start + 1)) < 0:
                break
            try:
                found, end = json.JSONDecoder().raw_decode(text, start)
            except (ValueError, RecursionError):
                continue
            words = clean(text[:start] + text[end:]).strip(" \t\n\ufeff\ufffd")
            # Among words it may be a log's copy of a message, so only one that would be waited for is taken.
            is_awaited = self._answers_request(found) or found.get("method") == _PERMISSION
            if "jsonrpc" in found and self._is_message(found) and (is_awaited or not words):
                if words:
                    self._emit(stray_output(words.encode()))
                return table(found)
        return None

    def _is_message(self, found: Json) -> bool:
        """A log line in JSON may have an `id`, an `error` or a `method` too."""
        is_marked = "jsonrpc" in found
        if not (is_marked or found.keys() <= _KEYS):
            return False
        if "method" in found:
            return isinstance(found["method"], str) and (is_marked or "params" in found)
        # An agent that could not read a request does not know its id.
        return self._answers_request(found) or (is_marked and "error" in found and self._open_request is not None)

    def _answers_request(self, found: Json) -> bool:
        is_open = self._open_request is not None
        return is_open and "method" not in found and str(found.get("id")) == str(self._open_request)

    def _as_reply(self, message: Json) -> Json:
        """The SDK waits for ever on a reply that it can't read or place."""
        reply, self._open_request = {"jsonrpc": "2.0", "id": self._open_request}, None
        error = message.get("error")
        if error is None and "result" in message:
            return reply | {"result": message["result"]}
        if files.decode(files.encode(error), _Error) is None:
            error = {"code": _INTERNAL_ERROR, "message": str(error or "The agent's reply was empty.")}
        return reply | {"error": error}
