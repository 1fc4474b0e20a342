"""Drives `codex app-server`, which speaks JSON-RPC with one message a line."""

import asyncio
import itertools
import shlex
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from confine import files
from confine.agents.codex import turn
from confine.agents.codex.turn import Failure, Turn
from confine.agents.protocol import Conversation, Emit, Greeted, Returned
from confine.agents.reading import Json
from confine.agents.streams import read_lines, stray_output, write_line
from confine.agents.wording import LONGEST_ALWAYS, FailureNotices
from confine.model import events
from confine.model.errors import CrewError
from confine.model.events import Answer, Ask, Message, Question, ToolCall
from confine.model.text import clip, encodable, one_line
from confine.policy.conversations import is_session_id

_COMMAND = "item/commandExecution/requestApproval"
_EDIT = "item/fileChange/requestApproval"
_QUESTIONS = "item/tool/requestUserInput"
_OF_SERVER = "mcpServer/elicitation/request"
"""Also how Codex asks before it calls an MCP tool."""
_HOOK_FAILURES = {"failed": "failed", "blocked": "stopped Codex"}
_HANDSHAKE_SECONDS = 60
_UNKNOWN_METHOD = -32601
_MOST_ASKS = 64


class _Option(Struct):
    label: str
    description: str = ""


class _Question(Struct):
    id: str
    question: str
    options: list[_Option] | None = None

    def for_a_person(self) -> Question:
        labels = tuple(clip(option.label, 200) for option in self.options or ())
        descriptions = tuple(clip(option.description, 1000) for option in self.options or ())
        return Question(clip(self.question, 4000), labels, descriptions=descriptions)


class _Request(Struct, rename="camel"):
    """What Codex asks of a person, and how that is answered."""

    item_id: str = ""
    command: str | None = None
    reason: str | None = None
    proposed_execpolicy_amendment: list[str] | None = None
    questions: list[_Question] = []
    server_name: str = ""
    message: str = ""
    requested_schema: dict[str, Any] | None = None

    def is_answerable(self, method: str) -> bool:
        """crew has no way to show a server's form, so a server can only ask for a yes or a no."""
        if method == _OF_SERVER:
            return self.requested_schema is not None and not self.requested_schema.get("properties")
        return method in (_COMMAND, _EDIT, _QUESTIONS)

    def ask(self, ask_id: str, method: str, call: ToolCall | None) -> Ask:
        reason = clip(self.reason or "", 1000)
        if method == _COMMAND:
            line = clip(turn.shell_line(self.command), 8000) if self.command else call.summary if call else reason
            return Ask(ask_id, "Bash", line, reason, always=self._always)
        if method == _EDIT:
            return Ask(ask_id, "Edit", call.summary if call else reason, call.detail if call else "")
        if method == _OF_SERVER:
            return Ask(ask_id, clip(self.server_name, 200), clip(self.message, 4000), call.detail if call else "")
        questions = tuple(question.for_a_person() for question in self.questions)
        return Ask(ask_id, "AskUserQuestion", " ".join(question.text for question in questions), questions=questions)

    def reply(self, method: str, answer: Answer) -> dict[str, Any]:
        if method == _QUESTIONS:
            replies = zip(self.questions, answer.texts if answer.allow else (), strict=False)
            return {"answers": {question.id: {"answers": [text]} for question, text in replies}}
        if method == _OF_SERVER:
            return {"action": "accept", "content": {}} if answer.allow else {"action": "decline", "content": None}
        if answer.allow and answer.always and self._always:  # Codex saves the rule in the worker's own home
            rule = {"execpolicy_amendment": self.proposed_execpolicy_amendment}
            return {"decision": {"acceptWithExecpolicyAmendment": rule}}
        return {"decision": "accept" if answer.allow else "decline"}

    @property
    def _always(self) -> str:
        start = shlex.join(self.proposed_execpolicy_amendment or ())
        if turn.shell_line(start) != start:  # a line that Codex could not take apart
            return "this same command line"
        return f"commands that start with {start}" if 0 < len(start) <= LONGEST_ALWAYS else ""


class _Line(Struct):
    id: int | str | None = None
    method: str | None = None
    params: Json = {}
    result: Json = {}
    error: Failure | None = None


class _HookOutput(Struct):
    text: str = ""


class _HookRun(Struct, rename="camel"):
    event_name: str = ""
    status: str = ""
    entries: list[_HookOutput] = []


class CodexProtocol(Conversation):
    """A message that comes during a turn waits for its end."""

    def __init__(
        self, emit: Emit, options: Json, thread: str | None, held: frozenset[str], *, edits_freely: bool
    ) -> None:
        """`options` are the thread's. `held` names the messages that the saved `thread` has."""
        super().__init__(emit)
        self._failures = FailureNotices()
        self._options = options
        self._thread = thread
        self._held = held
        self._edits_freely = edits_freely
        self._numbers = itertools.count(1)
        self._on_reply: dict[int | str | None, Callable[[_Line], None]] = {}
        self._asks: dict[str, tuple[_Line, _Request]] = {}
        self._prompts: deque[Message] = deque()
        self._turn: Turn | None = None
        self._stdin: asyncio.StreamWriter | None = None

    async def run(self, stdout: asyncio.StreamReader, stdin: asyncio.StreamWriter) -> None:
        self._stdin = stdin
        try:
            async with asyncio.timeout(_HANDSHAKE_SECONDS) as self._handshake:
                client = {"clientInfo": {"name": "crew", "version": "1"}, "capabilities": {"experimentalApi": True}}
                self._call("initialize", client, self._open_thread)
                async for raw in read_lines(stdout, self.emit):
                    self._take(raw)
        except TimeoutError:
            raise _did_not_open("it did not answer") from None

    def _take(self, raw: bytes) -> None:
        line = files.decode(raw, _Line)
        if line is None:
            self.emit(stray_output(raw))
        elif line.method is None:
            self._on_reply.pop(line.id, lambda _: None)(line)
        elif line.id is not None:
            self._asked(line)
        else:
            with suppress(msgspec.ValidationError, UnicodeError):
                self._notified(line.method, line.params)

    # The handshake

    def _open_thread(self, reply: _Line) -> None:
        if reply.error:
            raise _did_not_open(reply.error.message)
        write_line(self._stdin, {"method": "initialized"})
        if self._thread:
            self._call("thread/resume", self._options | {"threadId": self._thread, "excludeTurns": True}, self._greet)
        else:
            self._call("thread/start", self._options, self._greet)

    def _greet(self, reply: _Line) -> None:
        thread = reply.result.get("thread")
        self._thread = str(thread.get("id")) if isinstance(thread, dict) else ""
        if not is_session_id(self._thread):
            raise _did_not_open(reply.error.message if reply.error else "it named none")
        self._handshake.reschedule(None)
        self.emit(Greeted(self._thread, self._held))

    # Turns

    def send(self, message: Message) -> None:
        self._prompts.append(message)
        self._begin_next()

    def _begin_next(self) -> None:
        if self._turn or not self._prompts:
            return
        message = self._prompts.popleft()
        self._turn = turn = Turn(self.emit, message)

        def accepted(reply: _Line) -> None:
            if reply.error and self._turn is turn:
                self.emit(Returned(message.id))
                self._end(events.TurnEnded(error=clip(reply.error.message, 4000) or "Codex took no message."))

        text = encodable("\n\n".join(filter(None, [self.blocks(), message.text])))
        given = {"threadId": self._thread, "clientUserMessageId": message.id, "input": [{"type": "text", "text": text}]}
        self._call("turn/start", given, accepted)

    def _notified(self, method: str, params: Json) -> None:
        if method == "serverRequest/resolved":
            self._withdraw(str(params.get("requestId")))
        elif method in ("warning", "configWarning"):
            self.emit(events.Notice(one_line(str(params.get("message") or params.get("summary")), 1000)))
        elif method == "hook/completed":
            self._hook_ended(msgspec.convert(params.get("run"), _HookRun))
        elif params.get("threadId", self._thread) == self._thread:  # any other is a subagent's
            self._of_thread(method, params)

    def _hook_ended(self, run: _HookRun) -> None:
        if run.status in _HOOK_FAILURES:
            words = " ".join(entry.text for entry in run.entries)
            for notice in self._failures.of_hook(run.event_name, _HOOK_FAILURES[run.status], words):
                self.emit(notice)

    def _of_thread(self, method: str, params: Json) -> None:
        if method == "turn/started" and self._turn is None:  # Codex goes on by itself, as towards a goal
            self._turn = Turn(self.emit, None)
            self.emit(events.TurnStarted())
        turn = self._turn
        ending = turn.hear(method, params) if turn else None
        if ending:
            self._end(ending)
        elif turn and method == "turn/started" and turn.is_unwanted:
            self.interrupt()

    def _end(self, ending: events.TurnEnded) -> None:
        self._turn = None
        self._asks.clear()
        if ending.interrupted:  # or the commands that it had begun would run on
            self._call("thread/backgroundTerminals/clean", {"threadId": self._thread})
        self.emit(ending)
        self._begin_next()

    def interrupt(self) -> None:
        if self._turn:
            self._turn.is_unwanted = True
            if self._turn.id:
                self._call("turn/interrupt", {"threadId": self._thread, "turnId": self._turn.id})

    # Requests

    def _asked(self, line: _Line) -> None:
        method, request = line.method or "", files.decode(files.encode(line.params), _Request)
        if request is None or not request.is_answerable(method) or len(self._asks) >= _MOST_ASKS:
            self.emit(events.Notice(f"Codex asked what crew can't answer, and was refused: {one_line(method, 100)}"))
            write_line(
                self._stdin, {"id": line.id, "error": {"code": _UNKNOWN_METHOD, "message": "crew can't answer that."}}
            )
        elif method == _EDIT and self._edits_freely:
            write_line(self._stdin, {"id": line.id, "result": request.reply(method, Answer(allow=True))})
        else:
            self._asks[str(line.id)] = line, request
            calls = self._turn.calls if self._turn else {}
            call = calls.get(request.item_id) if request.item_id else next(reversed(calls.values()), None)
            self.emit(events.Asked(request.ask(str(line.id), method, call)))

    def answer(self, ask_id: str, answer: Answer) -> None:
        if ask_id not in self._asks:
            return
        line, request = self._asks.pop(ask_id)
        if not answer.allow and answer.texts and self._turn:  # a refusal has no room for its reason
            reason = [{"type": "text", "text": encodable(f"The user said no: {' '.join(answer.texts)}")}]
            self._call("turn/steer", {"threadId": self._thread, "expectedTurnId": self._turn.id, "input": reason})
        write_line(self._stdin, {"id": line.id, "result": request.reply(line.method or "", answer)})

    def _withdraw(self, ask_id: str) -> None:
        if self._asks.pop(ask_id, None):
            self.emit(events.Answered(ask_id, "withdrawn"))

    def _call(self, method: str, params: Json, on_reply: Callable[[_Line], None] = lambda _: None) -> None:
        number = next(self._numbers)
        self._on_reply[number] = on_reply
        write_line(self._stdin, {"id": number, "method": method, "params": params})


def _did_not_open(why: str) -> CrewError:
    fix = "Check that codex runs by itself, and resume. To leave its conversation behind, send it /clear."
    return CrewError(f"Codex did not open a conversation: {one_line(why, 300).rstrip('.')}.", fix)
