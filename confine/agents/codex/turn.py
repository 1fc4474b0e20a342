"""One turn of Codex: its notifications, as the journal's events."""

from typing import Any

import msgspec
from msgspec import Struct

from confine.agents.codex import items
from confine.agents.codex.items import Failure, Item
from confine.agents.protocol import Emit, Heard, Returned
from confine.model import events
from confine.model.events import TEXT_LIMIT, Message
from confine.model.text import clip, one_line

_MOST_CALLS = 256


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


class _Limits(Struct):
    primary: _Window | None = None
    secondary: _Window | None = None


class _News(Struct, rename="camel"):
    turn: _Turn | None = None
    item: Item | None = None
    item_id: str = ""
    delta: str = ""
    token_usage: _Use | None = None
    rate_limits: _Limits | None = None
    error: Failure | None = None
    will_retry: bool = False


class Turn:
    def __init__(self, emit: Emit, message: Message | None) -> None:
        self.id = ""
        """Known once Codex has begun it."""
        self.is_unwanted = False
        self.calls: dict[str, events.ToolCall] = {}
        """Those that have not ended."""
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
                self._emit(items.usage(use.total.total_tokens, use.last.total_tokens, use.model_context_window))
            case "account/rateLimits/updated" if news.rate_limits:
                windows = filter(None, (news.rate_limits.primary, news.rate_limits.secondary))
                self._lifts_at = max((one.resets_at or 0 for one in windows if one.used_percent >= 100), default=None)
            case "error" if news.error and news.will_retry:
                self._emit(events.Notice(one_line(news.error.message, 1000), "warning"))
            case "turn/completed" if news.turn:
                return self._ending(news.turn)
        return None

    def _started(self, item: Item) -> None:
        call = items.tool_call(item)
        if call and item.id not in self.calls and len(self.calls) < _MOST_CALLS:
            self.calls[item.id] = call
            self._emit(call)

    def _completed(self, item: Item) -> None:
        if item.type == "userMessage" and self._unheard:  # it is in the conversation now, however the turn ends
            self._emit(Heard(frozenset([self._unheard.id])))
            self._unheard = None
        elif item.type == "agentMessage":
            self._said = clip(item.text, 4000)
            if self._streamed != item.id:
                self._emit(events.Text(clip(item.text, TEXT_LIMIT)))
        elif self.calls.pop(item.id, None):
            self._emit(items.tool_result(item))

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
        return events.TurnEnded(self._said, error, throttled=failure.is_throttling, lifts_at=self._lifts_at)
