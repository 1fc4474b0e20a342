"""Drives an agent over the Agent Client Protocol.

The client offers no `fs` or `terminal` capability: the keeper would carry those out, and it is outside the sandbox.
"""

import asyncio
import difflib
import itertools
import logging
from collections.abc import Callable
from typing import Any, cast

import acp
from acp import schema

from confine import files
from confine.agents.base import Emit, Engine
from confine.agents.streams import read_lines
from confine.agents.tool_input import describe, summarise
from confine.model import events
from confine.model.errors import CrewError
from confine.model.events import TEXT_LIMIT, Answer
from confine.model.text import clip, encodable
from confine.policy import refusals

_HANDSHAKE_SECONDS = 60
_Call = schema.ToolCallStart | schema.ToolCallProgress | schema.ToolCallUpdate


class _Transport:
    """The SDK's own transport has no limit on a line's length, and drops what is not JSON."""

    def __init__(self, stdout: asyncio.StreamReader, stdin: asyncio.StreamWriter, emit: Emit) -> None:
        self.closed = asyncio.Event()
        self._lines = read_lines(stdout, emit)
        self._stdin = stdin
        self._emit = emit

    async def send(self, message: dict[str, Any]) -> None:
        self._stdin.write(files.encode(message) + b"\n")

    async def receive(self) -> dict[str, Any] | None:
        async for line in self._lines:
            if message := files.decode(line, dict[str, Any]):
                return message
            self._emit(events.Output(clip(line[:TEXT_LIMIT].decode(errors="replace"), 2000) + "\n"))
        self.closed.set()
        return None

    async def close(self) -> None:
        self._stdin.close()


class AcpEngine(Engine):
    def __init__(
        self, emit: Emit, folder: str, *, asks: bool, session_id: str | None, on_session: Callable[[str], None]
    ) -> None:
        """Unless it `asks`, the keeper approves what the agent does inside its sandbox."""
        super().__init__(emit)
        self._folder = folder
        self._asks = asks
        self._session_id = session_id or ""
        self._on_session = on_session
        self._greeted = asyncio.Event()
        self._prompts: asyncio.Queue[str] = asyncio.Queue()
        self._waiting: dict[str, asyncio.Future[Answer | None]] = {}
        self._ask_ids = map(str, itertools.count(1))
        self._open_calls: set[str] = set()
        self._said = ""
        self._continues = False
        self._in_turn = False
        self._cancelling: asyncio.Task[None] | None = None

    async def run(self, stdout: asyncio.StreamReader, stdin: asyncio.StreamWriter, prompt: str | None) -> None:
        logging.disable(logging.CRITICAL)  # the SDK logs a traceback for each bad message, without limit
        transport = _Transport(stdout, stdin, self.emit)
        self._agent = acp.connect_to_agent(cast("acp.Client", self), transport)
        tasks = [asyncio.create_task(self._converse(prompt)), asyncio.create_task(transport.closed.wait())]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if tasks[0].done():
                tasks[0].result()
        except ConnectionError:
            pass  # the agent has exited, and its exit code says why
        finally:
            for task in tasks:
                task.cancel()

    async def ready(self) -> None:
        await self._greeted.wait()

    async def _converse(self, prompt: str | None) -> None:
        try:
            await asyncio.wait_for(self._open_session(), _HANDSHAKE_SECONDS)
        except (acp.RequestError, ValueError, TimeoutError) as error:
            reason = f"The agent did not open a session: {clip(str(error), 300) or 'it did not answer'}."
            raise CrewError(
                reason, "Check that it speaks ACP with these arguments, and that it is signed in."
            ) from None
        if prompt:
            self.send(prompt)
        else:
            self.emit(events.TurnEnded())
        self._greeted.set()
        while True:
            await self._turn(await self._prompts.get())

    async def _open_session(self) -> None:
        hello = await self._agent.initialize(acp.PROTOCOL_VERSION, schema.ClientCapabilities())
        info, abilities = hello.agent_info, hello.agent_capabilities
        names = f"{info.name} {info.title or ''}" if info else ""
        refusals.check_agent_identity(names, bool(abilities and "claudeCode" in (abilities.field_meta or {})))
        if self._session_id and abilities and abilities.load_session:
            try:
                await self._agent.load_session(cwd=self._folder, session_id=self._session_id, mcp_servers=[])
                return
            except acp.RequestError:
                pass
        if self._session_id:
            self.emit(events.Notice("The agent can't reload its conversation, so this is a new one.", "warning"))
        self._session_id = (await self._agent.new_session(cwd=self._folder, mcp_servers=[])).session_id
        self._on_session(self._session_id)

    async def _turn(self, text: str) -> None:
        self._said, self._continues, self._in_turn, error = "", False, True, ""
        try:
            block = schema.TextContentBlock(type="text", text=encodable(text))
            reply = await self._agent.prompt(session_id=self._session_id, prompt=[block])
            if reply.stop_reason == "cancelled":
                self.emit(events.Notice("Interrupted"))
            elif reply.stop_reason != "end_turn":
                error = f"The agent stopped: {reply.stop_reason}."
        except (acp.RequestError, ValueError) as problem:
            error = clip(str(problem), 4000)
        self._in_turn = False
        self._open_calls.clear()
        if self._prompts.empty() or error:
            self.emit(events.TurnEnded(self._said, error))

    def send(self, text: str) -> None:
        self.emit(events.Prompt(text))
        self.emit(events.TurnStarted())
        self._prompts.put_nowait(text)

    def interrupt(self) -> None:
        self._cancelling = asyncio.create_task(self._agent.cancel(session_id=self._session_id))
        for ask_id in list(self._waiting):
            self._waiting.pop(ask_id).set_result(None)
            self.emit(events.Answered(ask_id, "withdrawn"))

    def answer(self, ask_id: str, answer: Answer) -> None:
        if waiting := self._waiting.pop(ask_id, None):
            waiting.set_result(answer)

    # What the agent calls.

    async def session_update(self, session_id: str, update: Any, **_: Any) -> None:
        if not self._in_turn:  # a reloaded conversation is replayed, and the journal already has it
            return
        if isinstance(update, schema.AgentMessageChunk) and isinstance(update.content, schema.TextContentBlock):
            self.emit(events.Text(clip(update.content.text, TEXT_LIMIT), self._continues))
            self._said = clip((self._said if self._continues else "") + update.content.text, 4000)
            self._continues = True
        elif isinstance(update, schema.ToolCallStart | schema.ToolCallProgress):
            self._follow(update)
        elif isinstance(update, schema.UsageUpdate):
            cost = update.cost.amount if update.cost and update.cost.currency == "USD" else None
            self.emit(events.Usage(cost, min(update.used, 2**40), min(update.size, 2**40)))

    async def request_permission(
        self, session_id: str, tool_call: schema.ToolCallUpdate, options: list[schema.PermissionOption], **_: Any
    ) -> schema.RequestPermissionResponse:
        call = self._follow(tool_call)
        answer: Answer | None = Answer(allow=True)
        if self._asks:
            self._waiting[ask_id := next(self._ask_ids)] = waiting = asyncio.get_running_loop().create_future()
            self.emit(events.Asked(events.Ask(ask_id, call.tool, call.summary, call.detail)))
            answer = await waiting
        kinds = () if answer is None else ("allow_once", "allow_always") if answer.allow else ("reject_once",)
        chosen = next((option for kind in kinds for option in options if option.kind == kind), None)
        if chosen is None:
            return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))
        return schema.RequestPermissionResponse(
            outcome=schema.AllowedOutcome(outcome="selected", option_id=chosen.option_id)
        )

    def _follow(self, update: _Call) -> events.ToolCall:
        given = update.raw_input if isinstance(update.raw_input, dict) else {}
        summary = summarise(given) or clip(update.title or "", 8000)
        diff, text = _contents(update)
        call = events.ToolCall(
            update.tool_call_id, (update.kind or "tool").capitalize(), summary, describe(given) or diff
        )
        if call.id not in self._open_calls:
            self._open_calls.add(call.id)
            self._continues = False
            self.emit(call)
        if update.status in ("completed", "failed"):
            self._open_calls.discard(call.id)
            self.emit(events.ToolResult(call.id, text, update.status == "failed", diff))
        return call


def _contents(update: _Call) -> tuple[str, str]:
    diffs: list[str] = []
    texts = []
    for part in update.content or ():
        if isinstance(part, schema.FileEditToolCallContent):
            old, new = (text[: 10 * TEXT_LIMIT].splitlines() for text in (part.old_text or "", part.new_text))
            diffs += list(difflib.unified_diff(old, new, lineterm=""))[2:]
        elif isinstance(part, schema.ContentToolCallContent) and isinstance(part.content, schema.TextContentBlock):
            texts.append(part.content.text)
    return clip("\n".join(diffs), TEXT_LIMIT), clip("\n".join(texts), TEXT_LIMIT)
