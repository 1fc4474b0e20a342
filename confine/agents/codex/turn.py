"""One turn of Codex: its notifications, as the journal's events."""

import re
import shlex
from typing import Any

import msgspec
from msgspec import Struct

from confine.agents import progress
from confine.agents.protocol import THROTTLED, Emit, Heard, Returned
from confine.agents.reading import listed, table
from confine.agents.wording import describe_input, out_of_credit, summarise_input
from confine.model import events
from confine.model.events import TEXT_LIMIT, Message
from confine.model.text import clip, one_line

_LONGEST_INPUT = 8000
_MOST_TOKENS = 2**40
_THROTTLED_KINDS = ("usageLimitExceeded", "rateLimitExceeded", "serverOverloaded", "flexUnavailable")
_NO_CREDIT = re.compile(r"Quota exceeded|out of credits|spend cap|To use Codex with your ChatGPT plan")
"""Codex gives these the same kind as a plan's limit, which lifts by itself."""
_MOST_CALLS = 256
_MOST_QUESTIONS = 20


class Failure(Struct, rename="camel"):
    message: str = ""
    codex_error_info: str | dict[str, Any] | None = None

    @property
    def is_lack_of_credit(self) -> bool:
        kind = str(self.codex_error_info)
        return kind.endswith("SpendLimitExceeded") or (
            kind == "usageLimitExceeded" and bool(_NO_CREDIT.search(self.message))
        )

    @property
    def is_throttling(self) -> bool:
        kind = self.codex_error_info
        if isinstance(kind, dict):
            details = (detail for detail in kind.values() if isinstance(detail, dict))
            return any(detail.get("httpStatusCode") in THROTTLED for detail in details)
        return kind in _THROTTLED_KINDS


class Change(Struct):
    path: str
    diff: str = ""
    kind: dict[str, Any] = {}

    @property
    def as_patch(self) -> str:
        """For a file that is added or deleted, Codex gives the plain content."""
        mark = {"add": "+", "delete": "-"}.get(str(self.kind.get("type")), "")
        return "\n".join(mark + line for line in self.diff[:TEXT_LIMIT].splitlines())


class _Question(Struct):
    title: str
    options: list[str] | None = None

    def for_a_person(self) -> events.Question:
        options = (self.options or [])[:_MOST_QUESTIONS]
        return events.Question(clip(self.title, 4000), tuple(clip(option, 200) for option in options))


class Item(Struct, rename="camel"):
    type: str
    id: str = ""
    text: str = ""
    status: str | None = None
    command: str = ""
    aggregated_output: str | None = None
    changes: list[Change] = []
    server: str = ""
    tool: str = ""
    arguments: Any = None
    result: Any = None
    error: Failure | None = None
    query: str | None = None
    path: str | None = None
    prompt: str | None = None
    client_id: str | None = None
    questions: list[_Question] | None = None
    summary: Any = None
    content: Any = None


def tool_call(item: Item) -> events.ToolCall | None:
    given = table(item.arguments)
    match item.type:
        case "commandExecution":
            tool, summary, detail = "Bash", shell_line(item.command), ""
        case "fileChange":
            tool, summary, detail = "Edit", " ".join(change.path for change in item.changes), _patch(item)
        case "mcpToolCall":
            tool, summary, detail = f"{item.server}.{item.tool}", summarise_input(given), describe_input(given)
        case "webSearch":
            tool, summary, detail = "WebSearch", item.query or "", ""
        case "imageGeneration":
            tool, summary, detail = "ImageGeneration", "", ""
        case "imageView":
            tool, summary, detail = "Read", item.path or "", ""
        case "collabAgentToolCall":
            tool, summary, detail = "Agent", item.prompt or item.tool, ""
        case _:
            return None
    return events.ToolCall(item.id, clip(tool, 200), clip(summary, _LONGEST_INPUT), clip(detail, _LONGEST_INPUT))


def tool_result(item: Item) -> events.ToolResult:
    parts = [str(part.get("text", "")) for part in listed(table(item.result).get("content"), dict)]
    text = item.error.message if item.error else item.aggregated_output or "\n".join(parts)
    failed = item.status in ("failed", "declined")
    return events.ToolResult(item.id, clip(text, TEXT_LIMIT), failed, "" if failed else _patch(item))


def usage(total: int, last: int, window: int | None) -> events.Usage:
    total, last, window = (max(0, min(count, _MOST_TOKENS)) for count in (total, last, window or 0))
    return events.Usage(context_used=last, context_window=window, session_tokens=total)


def shell_line(command: str) -> str:
    """What the model asked for, without the shell that Codex puts around it."""
    try:
        words = shlex.split(command) if len(command) < TEXT_LIMIT else []
    except ValueError:
        return command
    return words[2] if len(words) == 3 and words[1] in ("-lc", "-c") else command


def _patch(item: Item) -> str:
    return clip("\n".join(change.as_patch for change in item.changes), TEXT_LIMIT)


class _Turn(Struct):
    id: str = ""
    status: str = ""
    error: Failure | None = None


class _Tokens(Struct, rename="camel"):
    total_tokens: int = 0


class _Use(Struct, rename="camel"):
    total: _Tokens
    last: _Tokens
    model_context_window: int | None = None


class _Window(Struct, rename="camel"):
    used_percent: float = 0
    resets_at: float | None = None
    window_duration_mins: int | None = None

    @property
    def name(self) -> str:
        hours = round(min(self.window_duration_mins or 0, 2**32) / 60)
        return {0: "plan", 24: "day", 168: "week"}.get(hours, f"{hours}h" if hours < 48 else f"{hours // 24}d")


class _Limits(Struct, rename="camel"):
    primary: _Window | None = None
    secondary: _Window | None = None
    limit_id: str | None = None
    limit_name: str | None = None

    @property
    def plan_limits(self) -> tuple[events.PlanLimit, ...]:
        of_model = "" if self.limit_id in (None, "codex") else f" ({self.limit_name or self.limit_id})"
        windows = filter(None, (self.primary, self.secondary))
        return tuple(progress.plan_limit(one.name + of_model, one.used_percent / 100, one.resets_at) for one in windows)


class _Step(Struct):
    step: str
    status: str


class _News(Struct, rename="camel"):
    turn: _Turn | None = None
    item: Item | None = None
    item_id: str = ""
    delta: str = ""
    token_usage: _Use | None = None
    rate_limits: _Limits | None = None
    error: Failure | None = None
    will_retry: bool = False
    plan: list[_Step] = []


class Turn:
    def __init__(self, emit: Emit, message: Message | None) -> None:
        self.id = ""
        """Known once Codex has begun it."""
        self.is_unwanted = False
        self.calls: dict[str, events.ToolCall] = {}
        """Those that have not ended."""
        self.asks: list[events.Ask] = []
        """Questions after which Codex went on, for the caller to take."""
        self.is_asleep = False
        """The last tool that it used is the one with which it waits."""
        self.takes_messages = True
        self.added: dict[str, Message] = {}
        """The messages that were sent into it, and that are not in the conversation yet."""
        self._emit = emit
        self._unheard = message
        self._streamed: str | None = None
        self._said = ""
        self._lifts_at: float | None = None

    def hear(self, method: str, params: dict[str, Any]) -> events.TurnEnded | None:
        """Returns the turn's end, for the caller to emit. Raises on what Codex would never say."""
        news = msgspec.convert(params, _News)
        match method:
            case "turn/started" if news.turn:
                self.id = news.turn.id
            case "item/agentMessage/delta":
                self._emit(events.Text(clip(news.delta, TEXT_LIMIT), self._streamed == news.item_id))
                self._streamed = news.item_id
            case "item/started" if news.item:
                self._started(news.item)
            case "item/completed" if news.item:
                self._completed(news.item)
            case "thread/tokenUsage/updated" if news.token_usage:
                use = news.token_usage
                self._emit(usage(use.total.total_tokens, use.last.total_tokens, use.model_context_window))
            case "account/rateLimits/updated" if news.rate_limits:
                self._note_limits(news.rate_limits.plan_limits)
            case "turn/plan/updated":
                self._emit(progress.planned((one.step, one.status) for one in news.plan))
            case "error" if news.error and news.will_retry:
                self._emit(events.Notice(one_line(news.error.message, 1000), "warning"))
            case "turn/completed" if news.turn:
                return self._ending(news.turn)
        return None

    def _note_limits(self, windows: tuple[events.PlanLimit, ...]) -> None:
        self._lifts_at = max((window.resets_at or 0 for window in windows if window.used >= 1), default=None)
        if windows:
            self._emit(events.Usage(plan_limits=windows))

    def _started(self, item: Item) -> None:
        call = tool_call(item)
        if call or item.type == "sleep":
            self.is_asleep = call is None
        if call and item.id not in self.calls and len(self.calls) < _MOST_CALLS:
            self.calls[item.id] = call
            self._emit(call)

    def _completed(self, item: Item) -> None:
        if item.type == "userMessage" and item.client_id in self.added:
            self.is_asleep = False
            self._emit(Heard(frozenset([self.added.pop(item.client_id).id])))
        elif item.type == "userMessage" and self._unheard:  # it is in the conversation now, however the turn ends
            self._emit(Heard(frozenset([self._unheard.id])))
            self._unheard = None
        elif item.type == "reasoning":
            for part in listed(item.summary, str) or listed(item.content, str):
                self._emit(events.Thinking(f"{clip(part, TEXT_LIMIT)}\n\n"))
        elif item.type == "agentMessage":
            self._said = clip(item.text, 4000)
            if self._streamed != item.id:
                self._emit(events.Text(clip(item.text, TEXT_LIMIT)))
            if questions := tuple(one.for_a_person() for one in (item.questions or [])[:_MOST_QUESTIONS]):
                summary = clip(" ".join(question.text for question in questions), 4000)
                self.asks.append(events.Ask(clip(item.id, 200), "AskUserQuestion", summary, questions=questions))
        elif self.calls.pop(item.id, None):
            self._emit(tool_result(item))

    def _ending(self, turn: _Turn) -> events.TurnEnded:
        if self._unheard:
            ended_well = turn.status == "completed"  # a hook may have turned the message down
            self._emit(Heard(frozenset([self._unheard.id])) if ended_well else Returned(self._unheard.id))
        if turn.status == "interrupted":
            self._emit(events.Notice("Interrupted"))
            return events.TurnEnded(self._said, interrupted=True)
        if turn.status == "completed":
            return events.TurnEnded(self._said)
        failure = turn.error or Failure()
        error = clip(failure.message, 4000) or "Codex's turn failed."
        if failure.is_lack_of_credit:
            return events.TurnEnded(self._said, out_of_credit(error), fatal=True)
        return events.TurnEnded(self._said, error, throttled=failure.is_throttling, lifts_at=self._lifts_at)
