"""Drives Claude Code over its stream-json protocol."""

import asyncio
from collections.abc import Iterable
from typing import Any

from confine import files
from confine.agents.claude.stream import COST_QUERY, ClaudeStream
from confine.agents.protocol import Conversation, Emit, Greeted, Signal
from confine.agents.streams import read_lines
from confine.model.events import Answer, Event, Message
from confine.model.text import encodable, starts_afresh

_QUIET_END = 2.0
"""Claude starts a turn when a background task ends. This is how long crew waits for one that does not come."""


class ClaudeProtocol(Conversation):
    def __init__(self, emit: Emit, session_id: str, remembered: frozenset[str], *, plans: bool) -> None:
        super().__init__(emit)
        self._greeting = Greeted(session_id, remembered)
        self._stream = ClaudeStream(session_id)
        self._plans = plans
        self._cost_queries = 0
        self._held_hooks: list[tuple[int, str, str]] = []
        """Each waits for the reply to the cost query of that number."""
        self._stdin: asyncio.StreamWriter | None = None

    async def run(self, stdout: asyncio.StreamReader, stdin: asyncio.StreamWriter) -> None:
        self._stdin = stdin
        hooks = {event: [{"hookCallbackIds": [event]}] for event in ("PostToolUse", "PostToolUseFailure")}
        self._write(
            {"type": "control_request", "request_id": "hooks", "request": {"subtype": "initialize", "hooks": hooks}}
        )
        self._ask_cost()
        self.emit(self._greeting)
        timer: asyncio.TimerHandle | None = None
        try:
            async for line in read_lines(stdout, self.emit):
                self._pass_on(self._stream.parse(line))
                if self._stream.cost_is_stale or self._stream.hook_calls:
                    self._ask_cost()
                self._answer_hooks()
                if timer:
                    timer.cancel()
                if self._stream.tasks_have_changed:
                    timer = asyncio.get_running_loop().call_later(_QUIET_END, self._end_quietly)
        finally:
            if timer:
                timer.cancel()

    def _ask_cost(self) -> None:
        self._stream.cost_is_stale = False
        self._cost_queries += 1
        self._held_hooks += [(self._cost_queries, *call) for call in self._stream.hook_calls]
        self._stream.hook_calls.clear()
        request_id = f"{COST_QUERY}-{self._cost_queries}"
        self._write({"type": "control_request", "request_id": request_id, "request": {"subtype": "get_session_cost"}})

    def _answer_hooks(self) -> None:
        """Claude waits for these after each tool call: the moment to hold a cap, and to say what was blocked."""
        while self._held_hooks and self._held_hooks[0][0] <= self._stream.cost_replies and self.may_go_on():
            _, request_id, event = self._held_hooks.pop(0)
            blocks = self.blocks()
            output = {"hookEventName": event, "additionalContext": encodable(blocks)}
            self._respond(request_id, {"hookSpecificOutput": output} if blocks else {})

    def _end_quietly(self) -> None:
        self._pass_on(self._stream.end_turn())

    def _pass_on(self, news: Iterable[Event | Signal]) -> None:
        for event in news:
            self.emit(event)

    def send(self, message: Message) -> None:
        self._stream.sent(message)
        # Claude would move to a random session id, which the gate refuses. A leading space makes it plain text.
        text = " " + message.text if starts_afresh(message.text) else message.text
        self._write({"type": "user", "uuid": message.id, "message": {"role": "user", "content": encodable(text)}})

    def interrupt(self) -> None:
        self._stream.subagents.clear()
        self._write({"type": "control_request", "request_id": "interrupt", "request": {"subtype": "interrupt"}})

    def answer(self, ask_id: str, answer: Answer) -> None:
        request = self._stream.requests.pop(ask_id, None)
        if request:
            decision, permitted = request.decide(answer, started_to_plan=self._plans)
            if permitted:
                self.emit(permitted)
            self._respond(ask_id, decision)

    def _respond(self, request_id: str, answer: dict[str, Any]) -> None:
        response = {"subtype": "success", "request_id": request_id, "response": answer}
        self._write({"type": "control_response", "response": response})

    def _write(self, message: dict[str, Any]) -> None:
        if self._stdin and not self._stdin.is_closing():
            self._stdin.write(files.encode(message) + b"\n")
