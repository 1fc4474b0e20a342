"""Drives an agent over the Agent Client Protocol.

The client offers no `fs` or `terminal` capability: the keeper would carry those out, and it is outside the sandbox.
"""

import asyncio
import itertools
import logging
import re
from contextlib import suppress
from typing import Any, cast

import acp
from acp import schema

from confine.agents import progress
from confine.agents.acp import identity
from confine.agents.acp.calls import ToolCalls, Update
from confine.agents.acp.transport import Transport
from confine.agents.protocol import THROTTLED, Conversation, Emit, Greeted, Heard, Returned, Signal
from confine.agents.wording import describe_input, out_of_credit
from confine.model import events
from confine.model.errors import CrewError
from confine.model.events import TEXT_LIMIT, Answer, Message
from confine.model.text import clip, encodable, one_line

_SIGNED_OUT, _OVERLOADED, _CANCELLED, _UNPAID = -32000, -32004, -32800, 402
_NO_CREDIT = re.compile(r"(?i)insufficient[ _](quota|credits?|balance)|credit balance is too low|out of credits?")
_LIMITED = re.compile(r"(?i)\b(429|529)\b|rate.?limit|too many requests|overloaded")
"""opencode and Copilot give only the provider's words."""
_HANDSHAKE_SECONDS = 60
_CANCEL_SECONDS = 10
_LAST_WORDS = 0.1
"""The seconds that the SDK gets to handle a reply which came just before the end of the output."""


class AcpProtocol(Conversation):
    def __init__(
        self,
        emit: Emit,
        folder: str,
        *,
        asks: bool,
        session_id: str | None,
        heard: frozenset[str],
        error_mark: str = "",
        model: str | None = None,
    ) -> None:
        """Unless it `asks`, the keeper approves all that it does. `heard` is what a reloaded conversation holds.

        `model` is for an agent that would take another in silence, if it does not know that one.
        """
        super().__init__(emit)
        self._folder = folder
        self._asks = asks
        self._session_id = session_id or ""
        self._heard_before = heard
        self._prompts: asyncio.Queue[Message] = asyncio.Queue()
        self._unheard: Message | None = None
        self._waiting: dict[str, asyncio.Future[Answer | None]] = {}
        self._ask_ids = map(str, itertools.count(1))
        self._calls = ToolCalls(self._of_call)
        self._error_mark = error_mark
        self._model = model
        self._said = self._last_piece = ""
        self._tokens = 0
        self._continues = False
        self._in_turn = False
        self._takes_images = False
        self._turns = 0

    async def run(self, stdout: asyncio.StreamReader, stdin: asyncio.StreamWriter) -> None:
        logging.disable(logging.CRITICAL)  # the SDK logs a traceback for each bad message, without limit
        transport = Transport(stdout, stdin, self.emit)
        self._agent = acp.connect_to_agent(cast("acp.Client", self), transport)
        async with asyncio.TaskGroup() as self._tasks:
            self._conversing = self._tasks.create_task(self._converse(transport))
            await transport.closed.wait()
            await asyncio.wait([self._conversing], timeout=_LAST_WORDS)
            self._conversing.cancel()

    async def _converse(self, transport: Transport) -> None:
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
            reason = f"The agent did not open a session: {clip(_in_words(error), 600) or 'it did not answer'}."
            fix = "Check that it speaks ACP with these arguments, and that it is signed in."
            raise CrewError(reason, fix) from None

    async def _open_session(self) -> Greeted:
        hello = await self._agent.initialize(acp.PROTOCOL_VERSION, schema.ClientCapabilities())
        info, abilities = hello.agent_info, hello.agent_capabilities
        names = f"{info.name} {info.title or ''}" if info else ""
        identity.check_greeting(names, bool(abilities and "claudeCode" in (abilities.field_meta or {})))
        self._takes_images = bool(abilities and abilities.prompt_capabilities and abilities.prompt_capabilities.image)
        if self._session_id and abilities and await self._reopen(abilities):
            return Greeted(self._session_id, self._heard_before)
        if self._session_id:
            self.emit(events.Notice("The agent can't reload its conversation, so this is a new one.", "warning"))
        session = await self._agent.new_session(cwd=self._folder, mcp_servers=[])
        for option in session.config_options or ():
            if self._model and option.id == "model" and option.current_value != self._model:
                reason = f"The agent does not know the model {self._model}, and would use {option.current_value}."
                raise CrewError(clip(reason, 600), "Start a worker with a model that it lists.")
        self._session_id = session.session_id
        return Greeted(self._session_id)

    async def _reopen(self, abilities: schema.AgentCapabilities) -> bool:
        resumes = abilities.session_capabilities and abilities.session_capabilities.resume is not None
        for is_offered, call in (
            (abilities.load_session, self._agent.load_session),
            (resumes, self._agent.resume_session),
        ):
            if is_offered:
                with suppress(acp.RequestError):
                    await call(cwd=self._folder, session_id=self._session_id, mcp_servers=[])
                    return True
        return False

    async def _turn(self, message: Message) -> None:
        self._said, self._continues, self._in_turn, self._unheard = "", False, True, message
        self._last_piece = ""
        ending = await self._prompt(message)
        self._in_turn = False
        self._calls.end_turn()
        self._withdraw_all()
        if ending.interrupted:
            self.emit(events.Notice("Interrupted"))
        if self._unheard and (ending.error or ending.interrupted):  # agents forget a prompt that got no answer
            self.emit(Returned(message.id))
        else:
            self._note_heard()
        self._turns += 1
        self.emit(ending)

    async def _prompt(self, message: Message) -> events.TurnEnded:
        try:
            texts = filter(None, [self.blocks(), message.text])  # ACP has no way to say it sooner
            block = schema.TextContentBlock(type="text", text=encodable("\n\n".join(texts)))
            prompt: list[Any] = [block, *self._images(message)]
            reason = (await self._agent.prompt(session_id=self._session_id, prompt=prompt)).stop_reason
        except acp.RequestError as problem:
            return _failure(self._said, problem)
        except ValueError:
            return events.TurnEnded(self._said, "The agent's reply is not one that ACP allows.")
        if self._error_mark and self._continues and self._last_piece.startswith(self._error_mark):
            return _failure("", acp.RequestError(0, self._last_piece.removeprefix(self._error_mark)))
        error = "" if reason in ("end_turn", "cancelled") else f"The agent stopped: {reason}."
        return events.TurnEnded(self._said, error, interrupted=reason == "cancelled")

    def _images(self, message: Message) -> list[schema.ImageContentBlock]:
        images = self.images_in(message.text)
        if images and not self._takes_images:
            self.emit(events.Notice("The agent takes no images, so it gets only the text.", "warning"))
            return []
        return [schema.ImageContentBlock(type="image", data=one.encoded, mime_type=one.media_type) for one in images]

    def _note_heard(self) -> None:
        message, self._unheard = self._unheard, None
        if message:
            self.emit(Heard(frozenset([message.id])))

    def send(self, message: Message) -> None:
        self._prompts.put_nowait(message)

    def interrupt(self) -> None:
        with suppress(RuntimeError):  # the agent has just gone
            self._tasks.create_task(self._cancel())
        self._withdraw_all()

    def _withdraw_all(self) -> None:
        for ask_id in list(self._waiting):
            self._withdraw(ask_id)

    def _withdraw(self, ask_id: str) -> None:
        if self._settle(ask_id, None):
            self.emit(events.Answered(ask_id, "withdrawn"))

    def _settle(self, ask_id: str, answer: Answer | None) -> bool:
        """Returns whether the request was still open."""
        waiting = self._waiting.pop(ask_id, None)
        if waiting and not waiting.done():
            waiting.set_result(answer)
        return waiting is not None

    async def _cancel(self) -> None:
        turn = self._turns if self._in_turn else None
        with suppress(ConnectionError):
            await self._agent.cancel(session_id=self._session_id)
        await asyncio.wait([self._conversing], timeout=_CANCEL_SECONDS)
        if self._turns == turn and not self._conversing.done():
            raise CrewError("The agent did not end its turn when it was interrupted.", "Resume it to try again.")

    def answer(self, ask_id: str, answer: Answer) -> None:
        self._settle(ask_id, answer)

    # What the agent calls.

    async def session_update(self, session_id: str, update: Any, **_: Any) -> None:
        if not self._in_turn:  # a reloaded conversation is replayed, and the journal already has it
            return
        if isinstance(update, schema.AgentMessageChunk) and isinstance(update.content, schema.TextContentBlock):
            self._note_heard()
            self.emit(events.Text(clip(update.content.text, TEXT_LIMIT), self._continues))
            self._said = clip((self._said if self._continues else "") + update.content.text, 4000)
            self._continues, self._last_piece = True, update.content.text
        elif isinstance(update, schema.AgentThoughtChunk) and isinstance(update.content, schema.TextContentBlock):
            if update.content.text:
                self._continues = False
                self.emit(events.Thinking(clip(update.content.text, TEXT_LIMIT)))
        elif isinstance(update, schema.AgentPlanUpdate):
            self.emit(progress.planned((entry.content, entry.status) for entry in update.entries))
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
            try:
                answer = await waiting
            except asyncio.CancelledError:
                if not self._conversing.done():  # the agent has taken the request back
                    self._withdraw(ask_id)
                raise
        chosen = next((option for kind in _kinds(answer) for option in options if option.kind == kind), None)
        if chosen is None:
            return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))
        return schema.RequestPermissionResponse(
            outcome=schema.AllowedOutcome(outcome="selected", option_id=chosen.option_id)
        )

    def _follow(self, update: Update) -> events.ToolCall:
        self._note_heard()
        return self._calls.follow(update)

    def _of_call(self, news: events.Event | Signal) -> None:
        self._continues &= not isinstance(news, events.ToolCall)
        self.emit(news)


def _failure(said: str, problem: acp.RequestError) -> events.TurnEnded:
    if problem.code == _CANCELLED:
        return events.TurnEnded(said, interrupted=True)
    error = _in_words(problem) or "The agent's turn failed."
    if problem.code == _UNPAID or _NO_CREDIT.search(error):
        return events.TurnEnded(said, out_of_credit(error), fatal=True)
    if problem.code == _SIGNED_OUT:
        error = f"{error.rstrip('.')}. Check that the agent is signed in, or that its profile passes its key."
    # Gemini passes on the HTTP status.
    is_limited = problem.code in (*THROTTLED, _OVERLOADED) or bool(_LIMITED.search(error))
    return events.TurnEnded(said, error, throttled=is_limited)


def _in_words(problem: Exception) -> str:
    """The message is often only "Internal error", with the cause in the data."""
    data = problem.data if isinstance(problem, acp.RequestError) else None
    cause = describe_input(data) if isinstance(data, dict) else str(data or "")
    return f"{clip(str(problem), 3000)} ({one_line(cause, 1000)})" if cause else clip(str(problem), 4000)


def _kinds(answer: Answer | None) -> tuple[str, ...]:
    """The options that would say this, the best first."""
    if answer is None or not answer.allow:
        return ("reject_once",) if answer else ()
    return ("allow_always", "allow_once") if answer.always else ("allow_once", "allow_always")
