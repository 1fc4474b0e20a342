"""Drives an agent over the Agent Client Protocol.

The client offers no `fs` or `terminal` capability: the keeper would carry those out, and it is outside the sandbox.
"""

import asyncio
import difflib
import itertools
import logging
from contextlib import suppress
from typing import Any, cast

import acp
from acp import schema
from msgspec import Struct

from confine import files
from confine.agents.acp import identity
from confine.agents.protocol import THROTTLED, Conversation, Emit, Greeted, Heard, Returned
from confine.agents.reading import table
from confine.agents.streams import read_lines, stray_output, write_line
from confine.agents.wording import describe_input, summarise_input
from confine.model import events
from confine.model.errors import CrewError
from confine.model.events import TEXT_LIMIT, Answer, Message
from confine.model.text import clip, encodable

_INTERNAL_ERROR = -32603
_HANDSHAKE_SECONDS = 60
_CANCEL_SECONDS = 10
_LAST_WORDS = 0.1
"""The seconds that the SDK gets to handle a reply which came just before the end of the output."""
_Call = schema.ToolCallStart | schema.ToolCallProgress | schema.ToolCallUpdate


class _Error(Struct):
    code: int
    message: str


class _Transport:
    """ACP's messages on a pair of pipes. The SDK's own transport has no limit on a line, and drops what is not JSON."""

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
        write_line(self._stdin, message)

    async def receive(self) -> dict[str, Any] | None:
        async for line in self._lines:
            message = files.decode(line, dict[str, Any])
            if message and isinstance(message.get("method"), str):
                return message
            if message and message.keys() & {"id", "error"} and isinstance(message.get("id"), int | str | None):
                return self._as_reply(message)
            self._emit(stray_output(line))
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


class AcpProtocol(Conversation):
    def __init__(self, emit: Emit, folder: str, *, asks: bool, session_id: str | None, heard: frozenset[str]) -> None:
        """Unless it `asks`, the keeper approves all that it does. `heard` is what a reloaded conversation holds."""
        super().__init__(emit)
        self._folder = folder
        self._asks = asks
        self._session_id = session_id or ""
        self._heard_before = heard
        self._prompts: asyncio.Queue[Message] = asyncio.Queue()
        self._unheard: Message | None = None
        self._waiting: dict[str, asyncio.Future[Answer | None]] = {}
        self._ask_ids = map(str, itertools.count(1))
        self._open_calls: set[str] = set()
        self._said = ""
        self._tokens = 0
        self._continues = False
        self._in_turn = False
        self._turns = 0

    async def run(self, stdout: asyncio.StreamReader, stdin: asyncio.StreamWriter) -> None:
        logging.disable(logging.CRITICAL)  # the SDK logs a traceback for each bad message, without limit
        transport = _Transport(stdout, stdin, self.emit)
        self._agent = acp.connect_to_agent(cast("acp.Client", self), transport)
        async with asyncio.TaskGroup() as self._tasks:
            self._conversing = self._tasks.create_task(self._converse(transport))
            await transport.closed.wait()
            await asyncio.wait([self._conversing], timeout=_LAST_WORDS)
            self._conversing.cancel()

    async def _converse(self, transport: _Transport) -> None:
        try:
            self.emit(await self._greet())
            while not transport.closed.is_set():
                await self._turn(await self._prompts.get())
        except ConnectionError:
            transport.closed.set()  # the keeper learns from the process why

    async def _greet(self) -> Greeted:
        try:
            return await asyncio.wait_for(self._open_session(), _HANDSHAKE_SECONDS)
        except (acp.RequestError, ValueError, TimeoutError) as error:
            reason = f"The agent did not open a session: {clip(str(error), 300) or 'it did not answer'}."
            fix = "Check that it speaks ACP with these arguments, and that it is signed in."
            raise CrewError(reason, fix) from None

    async def _open_session(self) -> Greeted:
        hello = await self._agent.initialize(acp.PROTOCOL_VERSION, schema.ClientCapabilities())
        info, abilities = hello.agent_info, hello.agent_capabilities
        names = f"{info.name} {info.title or ''}" if info else ""
        identity.check_greeting(names, bool(abilities and "claudeCode" in (abilities.field_meta or {})))
        if self._session_id and abilities and abilities.load_session:
            with suppress(acp.RequestError):
                await self._agent.load_session(cwd=self._folder, session_id=self._session_id, mcp_servers=[])
                return Greeted(self._session_id, self._heard_before)
        if self._session_id:
            self.emit(events.Notice("The agent can't reload its conversation, so this is a new one.", "warning"))
        self._session_id = (await self._agent.new_session(cwd=self._folder, mcp_servers=[])).session_id
        return Greeted(self._session_id)

    async def _turn(self, message: Message) -> None:
        self._said, self._continues, self._in_turn, self._unheard = "", False, True, message
        error, interrupted, throttled = "", False, False
        try:
            texts = filter(None, [self.blocks(), message.text])  # ACP has no way to say it sooner
            block = schema.TextContentBlock(type="text", text=encodable("\n\n".join(texts)))
            reply = await self._agent.prompt(session_id=self._session_id, prompt=[block])
            interrupted = reply.stop_reason == "cancelled"
            if interrupted:
                self.emit(events.Notice("Interrupted"))
            elif reply.stop_reason != "end_turn":
                error = f"The agent stopped: {reply.stop_reason}."
        except acp.RequestError as problem:
            error = clip(str(problem), 4000) or "The agent's turn failed."
            throttled = problem.code in THROTTLED  # ACP has no code for it, so Gemini passes on the HTTP status
        except ValueError:
            error = "The agent's reply is not one that ACP allows."
        self._in_turn = False
        self._open_calls.clear()
        if self._unheard and (error or interrupted):  # agents forget a prompt that got no answer
            self.emit(Returned(message.id))
        else:
            self._note_heard()
        self._turns += 1
        self.emit(events.TurnEnded(self._said, error, interrupted=interrupted, throttled=throttled))

    def _note_heard(self) -> None:
        message, self._unheard = self._unheard, None
        if message:
            self.emit(Heard(frozenset([message.id])))

    def send(self, message: Message) -> None:
        self._prompts.put_nowait(message)

    def interrupt(self) -> None:
        with suppress(RuntimeError):  # the agent has just gone
            self._tasks.create_task(self._cancel())
        for ask_id in list(self._waiting):
            self._waiting.pop(ask_id).set_result(None)
            self.emit(events.Answered(ask_id, "withdrawn"))

    async def _cancel(self) -> None:
        turn = self._turns if self._in_turn else None
        with suppress(ConnectionError):
            await self._agent.cancel(session_id=self._session_id)
        await asyncio.wait([self._conversing], timeout=_CANCEL_SECONDS)
        if self._turns == turn and not self._conversing.done():
            raise CrewError("The agent did not end its turn when it was interrupted.", "Resume it to try again.")

    def answer(self, ask_id: str, answer: Answer) -> None:
        if ask_id in self._waiting:
            self._waiting.pop(ask_id).set_result(answer)

    # What the agent calls.

    async def session_update(self, session_id: str, update: Any, **_: Any) -> None:
        if not self._in_turn:  # a reloaded conversation is replayed, and the journal already has it
            return
        if isinstance(update, schema.AgentMessageChunk) and isinstance(update.content, schema.TextContentBlock):
            self._note_heard()
            self.emit(events.Text(clip(update.content.text, TEXT_LIMIT), self._continues))
            self._said = clip((self._said if self._continues else "") + update.content.text, 4000)
            self._continues = True
        elif isinstance(update, schema.ToolCallStart | schema.ToolCallProgress):
            self._follow(update)
        elif isinstance(update, schema.UsageUpdate):
            cost = update.cost.amount if update.cost and update.cost.currency == "USD" else None
            used = min(update.used, 2**40)
            self._tokens = min(self._tokens + used, 2**40)  # each call sends the whole context again
            self.emit(events.Usage(cost, used, min(update.size, 2**40), self._tokens))

    async def request_permission(
        self, session_id: str, tool_call: schema.ToolCallUpdate, options: list[schema.PermissionOption], **_: Any
    ) -> schema.RequestPermissionResponse:
        call = self._follow(tool_call)
        answer: Answer | None = Answer(allow=True)
        if self._asks:
            ask_id = next(self._ask_ids)
            self._waiting[ask_id] = waiting = asyncio.get_running_loop().create_future()
            always = next((clip(option.name, 200) for option in options if option.kind == "allow_always"), "")
            self.emit(events.Asked(events.Ask(ask_id, call.tool, call.summary, call.detail, always=always)))
            answer = await waiting
        chosen = next((option for kind in _kinds(answer) for option in options if option.kind == kind), None)
        if chosen is None:
            return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))
        return schema.RequestPermissionResponse(
            outcome=schema.AllowedOutcome(outcome="selected", option_id=chosen.option_id)
        )

    def _follow(self, update: _Call) -> events.ToolCall:
        self._note_heard()
        given = table(update.raw_input)
        summary = summarise_input(given) or clip(update.title or "", 8000)
        diff, text = _contents(update)
        call = events.ToolCall(
            update.tool_call_id, (update.kind or "tool").capitalize(), summary, describe_input(given) or diff
        )
        if call.id not in self._open_calls:
            self._open_calls.add(call.id)
            self._continues = False
            self.emit(call)
        if update.status in ("completed", "failed"):
            self._open_calls.discard(call.id)
            self.emit(events.ToolResult(call.id, text, update.status == "failed", diff))
        return call


def _kinds(answer: Answer | None) -> tuple[str, ...]:
    """The options that would say this, the best first."""
    if answer is None or not answer.allow:
        return ("reject_once",) if answer else ()
    return ("allow_always", "allow_once") if answer.always else ("allow_once", "allow_always")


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
