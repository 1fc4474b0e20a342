"""Drives `codex app-server`, which speaks JSON-RPC with one message a line."""

import asyncio
import itertools
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct, structs

from confine import files
from confine.agents.codex.requests import EDIT, Request
from confine.agents.codex.subagents import Subagents
from confine.agents.codex.turn import Failure, Turn
from confine.agents.codex.waiting import Goal, OpenQuestions
from confine.agents.protocol import Background, Conversation, Emit, Greeted, Returned
from confine.agents.reading import Json, table
from confine.agents.streams import read_lines, stray_output, write_line
from confine.agents.wording import FailureNotices, unanswerable
from confine.model import events
from confine.model.errors import CrewError
from confine.model.events import Answer, Message
from confine.model.text import clip, encodable, one_line
from confine.policy.conversations import is_session_id, new_session_id

_HOOK_FAILURES = {"failed": "failed", "blocked": "stopped Codex"}
_HANDSHAKE_SECONDS = 60
_GOAL_SECONDS = 30
"""Codex starts the next turn towards a goal at once. This is how long crew waits for one that does not come."""
_UNKNOWN_METHOD = -32601
_MOST_ASKS = 64


class _Line(Struct):
    id: int | str | None = None
    method: str | None = None
    params: Any = None
    result: Json = {}
    error: Failure | None = None


class _HookOutput(Struct):
    text: str = ""


class _HookRun(Struct, rename="camel"):
    event_name: str = ""
    status: str = ""
    entries: list[_HookOutput] = []


class CodexProtocol(Conversation):
    """For crew, a turn lasts until Codex has nothing left open: no subagent, no goal and no question."""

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
        self._asks: dict[str, tuple[_Line, Request]] = {}
        self._prompts: deque[Message] = deque()
        self._turn: Turn | None = None
        self._ending: events.TurnEnded | None = None
        """That of Codex's latest turn, while it is held back for what that turn left open."""
        self._is_steering = False
        self._is_halted = False
        """A person has interrupted it, and said nothing since."""
        self._subagents = Subagents(emit, self._stop)
        self._tasks: tuple[str, ...] = ()
        self._questions = OpenQuestions(emit)
        self._goal = Goal()
        self._goal_timer: asyncio.TimerHandle | None = None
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
        finally:
            self._time_goal(is_due=False)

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
                self._notified(line.method, table(line.params))
        self._go_on()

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

    # Messages

    def send(self, message: Message) -> None:
        self._questions.close("by a message")
        self._say(message)

    def _say(self, message: Message) -> None:
        self._is_halted, self._goal.problem = False, ""
        self._prompts.append(message)
        self._go_on()

    def _deliver(self) -> None:
        turn = self._turn
        if self._prompts and turn is None:
            self._start(self._prompts.popleft())
        # One at a time, so that they keep their order if one is turned down.
        elif self._prompts and turn and turn.id and turn.takes_messages and not self._is_steering:
            self._steer(turn, self._prompts.popleft())

    def _start(self, message: Message) -> None:
        turn = self._begin(message)

        def accepted(reply: _Line) -> None:
            if reply.error and self._turn is turn:
                self.emit(Returned(message.id))
                self._end(events.TurnEnded(error=clip(reply.error.message, 4000) or "Codex took no message."))

        self._call("turn/start", self._input(message), accepted)

    def _steer(self, turn: Turn, message: Message) -> None:
        def accepted(reply: _Line) -> None:
            self._is_steering = False
            turn.takes_messages &= reply.error is None  # the message is sent again when the turn ends

        self._is_steering, turn.added[message.id], turn.is_asleep = True, message, False
        self._call("turn/steer", self._input(message) | {"expectedTurnId": turn.id}, accepted)

    def _input(self, message: Message) -> Json:
        text = encodable("\n\n".join(filter(None, [self.blocks(), message.text])))
        urls = (f"data:{image.media_type};base64,{image.encoded}" for image in self.images_in(message.text))
        parts = [*({"type": "image", "url": url} for url in urls), {"type": "text", "text": text}]
        return {"threadId": self._thread, "clientUserMessageId": message.id, "input": parts}

    # Turns

    def _notified(self, method: str, params: Json) -> None:
        if method == "serverRequest/resolved":
            self._withdraw(str(params.get("requestId")))
        elif method in ("warning", "configWarning"):
            self.emit(events.Notice(one_line(str(params.get("message") or params.get("summary")), 1000)))
        elif method == "hook/completed":
            self._hook_ended(msgspec.convert(params.get("run"), _HookRun))
        elif method == "item/completed" and table(params, "item").get("type") == "subAgentActivity":
            if params["item"].get("agentThreadId") != self._thread:
                self._subagents.note(params["item"])
        elif params.get("threadId", self._thread) == self._thread:
            self._of_thread(method, params)
        elif params["threadId"]:
            self._subagents.hear(str(params["threadId"]), method, params, are_wanted=not self._is_halted)

    def _hook_ended(self, run: _HookRun) -> None:
        if run.status in _HOOK_FAILURES:
            words = " ".join(entry.text for entry in run.entries)
            for notice in self._failures.of_hook(run.event_name, _HOOK_FAILURES[run.status], words):
                self.emit(notice)

    def _of_thread(self, method: str, params: Json) -> None:
        if method in ("thread/goal/updated", "thread/goal/cleared"):
            self._goal.note(str(table(params, "goal").get("status")))
        elif method == "turn/started" and self._turn is None:  # Codex goes on by itself, as towards a goal
            if self._ending is None:
                self.emit(events.TurnStarted())
            self._begin(None).is_unwanted = self._is_halted
        turn = self._turn
        if turn is None:
            return
        ending = turn.hear(method, params)
        while turn.asks:
            self._questions.add(turn.asks.pop(0))
        if ending:
            self._end(ending)
        elif method == "turn/started" and turn.is_unwanted:
            self._stop(self._thread, turn)

    def _begin(self, message: Message | None) -> Turn:
        self._turn, self._ending = Turn(self.emit, message), None
        return self._turn

    def _end(self, ending: events.TurnEnded) -> None:
        turn, self._turn, self._ending = self._turn, None, ending
        self._prompts.extendleft(reversed(turn.added.values()) if turn else ())
        if ending.interrupted:  # or the commands that it had begun would run on
            self._call("thread/backgroundTerminals/clean", {"threadId": self._thread})
        if ending.interrupted or ending.error:
            self._questions.close("withdrawn")
            self._subagents.stop()
            self._finish(ending)
            if self._prompts and not ending.fatal:
                self._is_halted = False
                self.emit(events.TurnStarted())

    def _go_on(self) -> None:
        """After anything has happened: sends what waits, and says how the worker stands."""
        self._deliver()
        turn, has_subagents = self._turn, bool(self._subagents.running)
        self._show_tasks(self._subagents.tasks if self._ending else ())
        waits = not has_subagents and (turn.is_asleep if turn else not self._goal.is_active)
        if waits:
            self._questions.show()
        else:
            self._questions.hide("none yet, and Codex works on")
        self._time_goal(is_due=bool(self._ending) and self._goal.is_active and not has_subagents)
        if self._ending and waits and not self._questions:
            self._finish(structs.replace(self._ending, error=self._goal.problem))

    def _finish(self, ending: events.TurnEnded) -> None:
        self._ending = None
        self._asks.clear()
        self._show_tasks(())
        self.emit(structs.replace(ending, time=round(time.time(), 3)))

    def _show_tasks(self, tasks: tuple[str, ...]) -> None:
        if tasks != self._tasks:
            self._tasks = tasks
            self.emit(Background(tasks))

    def _time_goal(self, *, is_due: bool) -> None:
        if is_due and self._goal_timer is None:
            self._goal_timer = asyncio.get_running_loop().call_later(_GOAL_SECONDS, self._give_up_on_goal)
        elif self._goal_timer and not is_due:
            self._goal_timer.cancel()
            self._goal_timer = None

    def _give_up_on_goal(self) -> None:
        self._goal.is_active, self._goal.problem = False, "Codex stopped short of its goal, and gave no reason."
        self._go_on()

    def interrupt(self) -> None:
        self._is_halted = True
        if self._turn:
            self._subagents.stop()
            self._stop(self._thread, self._turn)
        elif self._ending:
            self.emit(events.Notice("Interrupted"))
            self._end(structs.replace(self._ending, interrupted=True))
            self._go_on()

    def _stop(self, thread: str | None, turn: Turn) -> None:
        def clean(_: _Line) -> None:
            if thread != self._thread:
                self._call("thread/backgroundTerminals/clean", {"threadId": thread})

        turn.is_unwanted, turn.takes_messages = True, False
        if turn.id:
            self._call("turn/interrupt", {"threadId": thread, "turnId": turn.id}, clean)

    # Requests

    def _asked(self, line: _Line) -> None:
        method, request = line.method or "", files.decode(files.encode(line.params), Request)
        if request is None or not request.is_answerable(method) or len(self._asks) >= _MOST_ASKS:
            self.emit(unanswerable("Codex", method))
            write_line(
                self._stdin, {"id": line.id, "error": {"code": _UNKNOWN_METHOD, "message": "crew can't answer that."}}
            )
        elif method == EDIT and self._edits_freely:
            write_line(self._stdin, {"id": line.id, "result": request.reply(method, Answer(allow=True), self.emit)})
        else:
            self._asks[str(line.id)] = line, request
            turn = self._turn_of(request)
            calls = turn.calls if turn else {}
            call = calls.get(request.item_id) if request.item_id else next(reversed(calls.values()), None)
            self.emit(events.Asked(request.ask(str(line.id), method, call)))

    def _turn_of(self, request: Request) -> Turn | None:
        return self._subagents.running.get(request.thread_id, self._turn)

    def answer(self, ask_id: str, answer: Answer) -> None:
        if reply := self._questions.answer(ask_id, answer):
            self._say(Message(new_session_id(), reply))
        if ask_id not in self._asks:
            return
        line, request = self._asks.pop(ask_id)
        turn, thread = self._turn_of(request), request.thread_id or self._thread
        if not answer.allow and answer.texts and turn:  # a refusal has no room for its reason
            reason = [{"type": "text", "text": encodable(f"The user said no: {' '.join(answer.texts)}")}]
            self._call("turn/steer", {"threadId": thread, "expectedTurnId": turn.id, "input": reason})
        write_line(self._stdin, {"id": line.id, "result": request.reply(line.method or "", answer, self.emit)})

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
