"""Drives Claude Code over its stream-json protocol."""

import asyncio
from typing import Any

from confine import files
from confine.agents.base import Emit, Engine
from confine.agents.claude.stream import ClaudeStream
from confine.agents.streams import read_lines
from confine.model import events
from confine.model.events import Answer
from confine.model.text import encodable


def starts_afresh(text: str) -> bool:
    """Whether Claude would answer this message by moving to a random new session id, which the gate would refuse."""
    return text.startswith("/") and text.split()[0] in ("/clear", "/reset", "/new")


class ClaudeEngine(Engine):
    def __init__(self, emit: Emit, session_id: str) -> None:
        super().__init__(emit)
        self._stream = ClaudeStream(session_id)
        self._questions: dict[str, list[str]] = {}
        self._stdin: asyncio.StreamWriter | None = None
        self._prompted = asyncio.Event()

    async def run(self, stdout: asyncio.StreamReader, stdin: asyncio.StreamWriter, prompt: str | None) -> None:
        self._stdin = stdin
        if prompt:
            self.send(prompt)
        else:
            self.emit(events.TurnEnded())
        self._prompted.set()
        async for line in read_lines(stdout, self.emit):
            for event in self._stream.parse(line):
                if isinstance(event, events.Asked):
                    self._questions[event.ask.id] = [question.text for question in event.ask.questions]
                self.emit(event)

    async def ready(self) -> None:
        await self._prompted.wait()

    def send(self, text: str) -> None:
        self.emit(events.Prompt(text))
        self.emit(events.TurnStarted())
        content = " " + text if starts_afresh(text) else text  # a leading space makes it plain text
        self._write({"type": "user", "message": {"role": "user", "content": encodable(content)}})

    def interrupt(self) -> None:
        self._stream.subagents.clear()
        self._write({"type": "control_request", "request_id": "interrupt", "request": {"subtype": "interrupt"}})

    def answer(self, ask_id: str, answer: Answer) -> None:
        tool_input = self._stream.inputs.pop(ask_id, {})
        questions = self._questions.pop(ask_id, [])
        decision: dict[str, Any] = {"behavior": "deny", "message": " ".join(answer.texts) or "The user said no."}
        if answer.allow:
            replies = {"answers": dict(zip(questions, answer.texts, strict=False))} if questions else {}
            decision = {"behavior": "allow", "updatedInput": tool_input | replies}
        response = {"subtype": "success", "request_id": ask_id, "response": decision}
        self._write({"type": "control_response", "response": response})

    def _write(self, message: dict[str, Any]) -> None:
        if self._stdin and not self._stdin.is_closing():
            self._stdin.write(files.encode(message) + b"\n")
