"""Follows a conversation through its transcript, while a person has Claude's own interface open."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from confine import files
from confine.agents.base import Follower
from confine.agents.claude.lines import Body, Line, blocks_of, tool_results, tool_use
from confine.agents.claude.transcript import lines_from
from confine.agents.protocol import Signal, Spent
from confine.model import events
from confine.model.events import TEXT_LIMIT, Event
from confine.model.text import clip
from confine.policy.conversations import Session

_INTERRUPTED = "[Request interrupted by user"
_TAGGED = re.compile(r"<(command-name|command-args|bash-input|bash-stdout|bash-stderr)>([^<]*)")
"""How Claude saves what a person typed after a / or a !, and what the latter printed."""


class _Record(Line, rename="camel"):
    is_meta: bool = False
    is_sidechain: bool = False
    is_compact_summary: bool = False
    is_api_error_message: bool = False
    toolUseResult: Any = None


class _Cost(Struct):
    totalCostUSD: float


class TranscriptFollower(Follower):
    def __init__(self, session: Session) -> None:
        self._session = session
        self._offset = session.saved_bytes()

    def news(self, *, running: bool) -> Iterator[Event | Signal]:
        for raw in lines_from(self._session, self._offset):
            self._offset += len(raw)
            record = files.decode(raw, _Record)
            if record is None or record.is_meta or record.is_sidechain or record.is_compact_summary:
                continue
            if record.type == "user":
                yield from self._from_person(record)
            elif record.type == "assistant":
                yield from self._from_model(record)
            elif record.type == "cost-state" and (cost := files.decode(raw, _Cost)):
                yield Spent(cost.totalCostUSD)

    def _from_person(self, record: _Record) -> Iterator[Event]:
        yield from tool_results(record, record.toolUseResult)
        text = clip(_text_of(record), TEXT_LIMIT)
        if text.startswith(_INTERRUPTED):
            yield events.Notice("Interrupted")
            yield from self._end(events.TurnEnded(interrupted=True))
        elif _TAGGED.match(text) or text.startswith("<command-message>"):
            parts = dict(_TAGGED.findall(text))
            typed = f"!{parts['bash-input']}" if "bash-input" in parts else parts.get("command-name")
            if typed:
                yield events.Prompt(f"{typed} {parts.get('command-args', '')}".strip())
            if printed := parts.get("bash-stdout", "") + parts.get("bash-stderr", ""):
                yield events.Output(printed.rstrip("\n") + "\n")
        elif text and not text.startswith(("<local-command-", "<task-notification>")):
            yield events.Prompt(text)
            yield from self._begin()

    def _from_model(self, record: _Record) -> Iterator[Event]:
        text = clip(_text_of(record), TEXT_LIMIT)
        if record.is_api_error_message:
            yield from self._end(events.TurnEnded(error=clip(text, 4000) or "The model's service failed."))
            return
        if not isinstance(record.message, Body) or record.message.model == "<synthetic>":
            return
        yield from self._begin()
        for block in blocks_of(record):
            if block.type == "tool_use":
                yield from tool_use(block)
            elif block.thinking:
                yield events.Thinking(clip(block.thinking, TEXT_LIMIT))
        if text:
            yield events.Text(text)
        if text and record.message.stop_reason == "end_turn":
            yield from self._end(events.TurnEnded(clip(text, 4000)))


def _text_of(record: _Record) -> str:
    if isinstance(record.message, Body) and isinstance(record.message.content, str):
        return record.message.content
    return "\n".join(block.text for block in blocks_of(record) if block.type == "text")
