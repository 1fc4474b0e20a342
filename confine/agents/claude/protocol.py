"""Drives Claude Code over its stream-json protocol."""

import asyncio
import re
import time
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import structs

from confine import files
from confine.agents.claude import bare
from confine.agents.claude.lines import (
    AnyRequest,
    Body,
    ControlRequest,
    Line,
    Request,
    blocks_of,
    tool_results,
    tool_use,
)
from confine.agents.forms import Form
from confine.agents.protocol import THROTTLED, Background, Conversation, Emit, Greeted, Heard, Signal, Spent
from confine.agents.streams import read_lines, stray_output, write_line
from confine.agents.wording import FailureNotices, out_of_credit, unanswerable
from confine.model import events
from confine.model.events import TEXT_LIMIT, Answer, Event, Message
from confine.model.text import clip, encodable, one_line, starts_afresh

_SIGNED_OUT = "Claude Code is signed out. Run `claude auth login`, or set ANTHROPIC_API_KEY, then resume the worker."


_COST_QUERY = "cost"
_COST = re.compile(r"[^\n$]*\$(\d{1,9}\.(\d{1,9}))")
_DENIED_BY_RULE = re.compile(r"<tool_use_error>File is [^\n]* your permission settings")
_LACKED_A_FILE = re.compile(
    r"(?i)no such file|not found|permission denied|read-only|can(no|')t (open|find)|ENOENT|EACCES"
)
_MOST_TASKS = 20

News = Event | Signal
_QUIET_END = 2.0
"""Claude starts a turn when a background task ends. This is how long crew waits for one that does not come."""


class ClaudeStream:
    """Reads Claude's output. Any process in the sandbox can write to that pipe, so none of it is trusted."""

    def __init__(self, session_id: str) -> None:
        self.requests: dict[str, Request | Form] = {}
        self.to_refuse: list[str] = []
        """The ids of requests that crew does not know. Claude would wait for ever on each."""
        self.cost_is_stale = True
        """The model has answered since Claude was last asked what it has spent."""
        self.cost_replies = 0
        self.hook_calls: list[tuple[str, str]] = []
        """The id and the event of each call of crew's hooks that waits for an answer."""
        self.subagents: set[str] = set()
        self._session_id = session_id
        self._failures = FailureNotices()
        self._streamed = False
        self._continues = False
        self._reports_state = False
        self._signed_out = self._throttled = self._has_no_credit = False
        self._lifts_at: float | None = None
        self._ending = events.TurnEnded()
        self._tasks: tuple[str, ...] = ()
        self._tasks_at_rest: tuple[str, ...] | None = None
        """The background tasks as they were when Claude last stopped talking. None during a turn."""
        self._expects_model = self._asked_model = False
        self._sent: set[str] = set()
        self._taken_up: set[str] | None = None
        """Those of the sent messages that are in a turn. None for a Claude that does not say."""

    @property
    def tasks_have_changed(self) -> bool:
        """Whether a background task has ended between turns."""
        return self._tasks_at_rest not in (None, self._tasks)

    def sent(self, message: Message) -> None:
        self._sent.add(message.id)
        self._expects_model |= not message.text.startswith("/")
        self._tasks_at_rest = None

    def parse(self, raw: bytes) -> list[News]:
        line = files.decode(raw, Line)
        if line is None:
            unread = files.decode(raw, AnyRequest)
            return [self._refuse(unread.request_id, "a request of an unknown form") if unread else stray_output(raw)]
        reader = getattr(self, f"_on_{line.type}", None) if line.type.isidentifier() else None
        return list(reader(line)) if reader else []

    def _on_command_lifecycle(self, line: Line) -> Iterator[News]:
        self._taken_up = self._taken_up or set()
        if line.state != "queued" and line.command_uuid in self._sent:
            self._taken_up.add(line.command_uuid)
        yield from ()

    def _heard(self) -> Iterator[News]:
        ids = frozenset(self._sent if self._taken_up is None else self._sent & self._taken_up)
        if ids:
            self._sent -= ids
            yield Heard(ids)

    def _on_stream_event(self, line: Line) -> Iterator[News]:
        if line.event is None or line.parent_tool_use_id:
            return
        if line.event.type == "message_start":
            yield Background(())
            yield from self._heard()
        elif line.event.type == "message_stop":
            self.cost_is_stale = True
        elif line.event.type == "content_block_start":
            self._continues = False
        elif line.event.delta and line.event.delta.thinking:
            yield events.Thinking(clip(line.event.delta.thinking, TEXT_LIMIT))
        elif line.event.delta and line.event.delta.text:
            yield events.Text(clip(line.event.delta.text, TEXT_LIMIT), self._continues)
            self._streamed = self._continues = True

    def _on_assistant(self, line: Line) -> Iterator[News]:
        parent = line.parent_tool_use_id
        self._signed_out |= line.error == "authentication_failed"
        if not parent:
            self._throttled = line.error in ("rate_limit", "overloaded")
            self._has_no_credit = line.error == "billing_error"
        for block in blocks_of(line):
            if block.type == "tool_use":
                yield from tool_use(block, parent)
            elif block.thinking and parent:  # its own has been streamed
                yield events.Thinking(clip(block.thinking, TEXT_LIMIT), parent)
            elif block.type == "text" and not line.error:  # an error's text comes again with the result
                if parent or not self._streamed:
                    yield events.Text(clip(block.text, TEXT_LIMIT), parent=parent)
                self._streamed &= parent is not None
        if isinstance(line.message, Body) and (usage := line.message.usage) and not parent:
            parts = (usage.input_tokens, usage.cache_read_input_tokens, usage.cache_creation_input_tokens)
            if used := sum(filter(None, parts)):
                yield events.Usage(context_used=min(max(used, 0), 2**40))

    def _on_user(self, line: Line) -> Iterator[News]:
        for result in tool_results(line, line.tool_use_result):
            # Claude lists this kind of refusal only at the end of the turn, which a killed worker never reaches.
            if result.failed and _DENIED_BY_RULE.match(result.text):
                yield events.GuardRefused(result.id)
            yield result

    def _on_control_request(self, line: Line) -> Iterator[News]:
        request = line.request or ControlRequest()
        if request.subtype == "hook_callback":
            self.hook_calls.append((line.request_id, request.callback_id))
        elif request.subtype == "can_use_tool":
            asked = Request(line.request_id, request.tool_name, request.input, request.permission_suggestions or [])
            self.requests[line.request_id] = asked
            yield events.Asked(asked.ask)
        elif request.subtype == "elicitation":
            form = Form(request.mcp_server_name, request.message, request.requested_schema, request.url)
            self.requests[line.request_id] = form
            yield events.Asked(form.ask(line.request_id))
        else:
            yield self._refuse(line.request_id, request.subtype)

    def _refuse(self, request_id: str, what: str) -> events.Notice:
        self.to_refuse.append(request_id)
        return unanswerable("Claude", what)

    def _on_control_response(self, line: Line) -> Iterator[News]:
        """The cost comes as rounded text. Claude's other query gives a number, but it also calls the service."""
        if line.response and line.response.response and line.response.response.bare_mode:
            raise bare.problem()
        if line.response and line.response.request_id.startswith(_COST_QUERY):
            self.cost_replies += 1
            found = _COST.match(line.response.response.text if line.response.response else "")
            if found:
                yield Spent(float(found[1]), 0.5 / 10 ** len(found[2]))

    def _on_rate_limit_event(self, line: Line) -> Iterator[News]:
        limit = line.rate_limit_info
        self._lifts_at = limit.resets_at if limit and limit.status == "rejected" else None
        if limit and (windows := limit.plan_limits):
            yield events.Usage(plan_limits=windows)

    def _on_control_cancel_request(self, line: Line) -> Iterator[News]:
        if self.requests.pop(line.request_id, None) is not None:
            yield events.Answered(line.request_id, "withdrawn")

    def _on_system(self, line: Line) -> Iterator[News]:
        match line.subtype:
            case "init" if line.session_id != self._session_id:
                error = "Claude switched to a session id that crew did not choose, and could not have saved it."
                yield events.TurnEnded(error=error, fatal=True)
            case "init":
                for server in line.mcp_servers:
                    if server.status == "failed":
                        yield from self._failures.tell(f"The MCP server {server.name} did not start.")
            case "hook_response":
                yield from self._on_hook_response(line)
            case "session_state_changed":
                self._reports_state = True
                if line.state == "running":
                    self._tasks_at_rest = None
                    yield events.TurnStarted()
                elif line.state == "idle":
                    yield from self.end_turn()
            case "background_tasks_changed":
                shown = [task.description or "a task" for task in line.tasks if not task.ambient]
                self._tasks = tuple(one_line(text, 200) for text in shown[:_MOST_TASKS])
            case "task_started" if line.task_type == "local_agent":
                self.subagents.add(line.task_id)
            case "task_notification":
                self.subagents.discard(line.task_id)
            case "permission_denied" if line.tool_use_id:
                yield events.GuardRefused(line.tool_use_id)
            case "api_retry":
                cause = clip(f"{line.error_status or 'no answer'}: {line.error}", 200)
                yield events.Notice(f"Retrying the model, {line.attempt} of {line.max_retries} ({cause})", "warning")
            case "status" if line.status == "compacting":
                yield events.Notice("Compacting the conversation")
            case "compact_boundary":
                yield events.Notice("The conversation was compacted")
            case "model_fallback":
                yield events.Notice("Claude fell back to another model", "warning")

    def _on_hook_response(self, line: Line) -> Iterator[News]:
        """Python and sh exit with 2 when a script is missing, which is also how a hook says no. So both are told."""
        words = line.stderr.strip() or line.stdout.strip()
        if line.exit_code == 2:
            yield from self._failures.of_hook(line.hook_name, "stopped Claude", words)
        elif line.outcome == "error":
            yield from self._failures.of_hook(line.hook_name, "failed", words or f"exit code {line.exit_code}")
        elif line.outcome == "cancelled" and line.exit_code is not None:
            yield from self._failures.of_hook(line.hook_name, "did not finish", words)
        elif _LACKED_A_FILE.search(line.stderr):
            yield from self._failures.of_hook(line.hook_name, "went on after an error", words)

    def _on_result(self, line: Line) -> Iterator[News]:
        window = max((usage.context_window for usage in line.modelUsage.values()), default=0)
        yield events.Usage(session_cost=line.total_cost_usd, context_window=min(max(window, 0), 2**40) or None)
        yield from (events.GuardRefused(denied.tool_use_id) for denied in line.permission_denials)
        text = clip(line.result or "; ".join(line.errors), 4000)
        if (line.terminal_reason or "").startswith("aborted"):
            yield events.Notice("Interrupted")
            self._ending = events.TurnEnded(interrupted=True)
        elif self._signed_out:
            self._ending = events.TurnEnded(error=_SIGNED_OUT, fatal=True)
        elif line.is_error and self._has_no_credit:
            self._ending = events.TurnEnded(error=out_of_credit(text), fatal=True)
        elif line.is_error:
            self._ending = events.TurnEnded(
                error=text or line.subtype,
                throttled=self._throttled or line.api_error_status in THROTTLED,
                lifts_at=self._lifts_at,
                out_of_budget=line.terminal_reason == "budget_exhausted",
            )
        elif line.num_turns:
            self._ending = events.TurnEnded(text)
        elif self._expects_model and not self._asked_model:
            self._ending = events.TurnEnded(
                error=f"Claude did not ask the model, as when a hook blocks a prompt. {text}"
            )
        elif not self._asked_model:
            self._ending = events.TurnEnded(text, local=True)
        self._asked_model |= bool(line.num_turns)
        if self.subagents:  # Claude does not call itself idle while one runs
            yield Background(self._tasks)
        if not self._reports_state:
            yield from self.end_turn()

    def end_turn(self) -> Iterator[News]:
        yield from self._heard()
        self._tasks_at_rest = self._tasks
        yield Background(self._tasks)
        # A subagent in the background still makes tool calls and asks, so its turn is not over.
        if not self.subagents or self._ending.error:
            ending, self._ending = self._ending, events.TurnEnded()
            self._expects_model = self._asked_model = False
            yield structs.replace(ending, time=round(time.time(), 3))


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
        self._request("hooks", "initialize", hooks=hooks)
        self._request("bare", bare.QUERY)
        self._ask_cost()
        self.emit(self._greeting)
        timer: asyncio.TimerHandle | None = None
        try:
            async for line in read_lines(stdout, self.emit):
                self._pass_on(self._stream.parse(line))
                if self._stream.cost_is_stale or self._stream.hook_calls:
                    self._ask_cost()
                self._answer_hooks()
                self._refuse_unknown()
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
        self._request(f"{_COST_QUERY}-{self._cost_queries}", "get_session_cost")

    def _answer_hooks(self) -> None:
        """Claude waits for these after each tool call: the moment to hold a cap, and to say what was blocked."""
        while self._held_hooks and self._held_hooks[0][0] <= self._stream.cost_replies and self.may_go_on():
            _, request_id, event = self._held_hooks.pop(0)
            blocks = self.blocks()
            output = {"hookEventName": event, "additionalContext": encodable(blocks)}
            self._respond(request_id, {"hookSpecificOutput": output} if blocks else {})

    def _refuse_unknown(self) -> None:
        while self._stream.to_refuse:
            error = {"subtype": "error", "request_id": self._stream.to_refuse.pop(), "error": "crew can't answer that."}
            write_line(self._stdin, {"type": "control_response", "response": error})

    def _end_quietly(self) -> None:
        self._pass_on(self._stream.end_turn())

    def _pass_on(self, news: Iterable[Event | Signal]) -> None:
        for event in news:
            self.emit(event)

    def send(self, message: Message) -> None:
        self._stream.sent(message)
        # Claude would move to a random session id, which the gate refuses. A leading space makes it plain text.
        text = " " + message.text if starts_afresh(message.text) else message.text
        images = [
            {"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": image.encoded}}
            for image in self.images_in(text)
        ]
        content = [*images, {"type": "text", "text": encodable(text)}] if images else encodable(text)
        write_line(self._stdin, {"type": "user", "uuid": message.id, "message": {"role": "user", "content": content}})

    def interrupt(self) -> None:
        self._stream.subagents.clear()
        self._request("interrupt", "interrupt")

    def answer(self, ask_id: str, answer: Answer) -> None:
        request = self._stream.requests.pop(ask_id, None)
        if isinstance(request, Form):
            self._respond(ask_id, request.reply(answer, self.emit))
        elif request:
            decision, permitted = request.decide(answer, started_to_plan=self._plans)
            if permitted:
                self.emit(permitted)
            self._respond(ask_id, decision)

    def _request(self, request_id: str, subtype: str, **details: object) -> None:
        request = {"subtype": subtype, **details}
        write_line(self._stdin, {"type": "control_request", "request_id": request_id, "request": request})

    def _respond(self, request_id: str, answer: dict[str, Any]) -> None:
        response = {"subtype": "success", "request_id": request_id, "response": answer}
        write_line(self._stdin, {"type": "control_response", "response": response})
