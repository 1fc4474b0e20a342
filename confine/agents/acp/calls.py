"""An ACP agent's tool calls. Each update, and each request for permission, has only the fields that have changed."""

import difflib

from acp import schema

from confine.agents import progress
from confine.agents.protocol import Emit
from confine.agents.reading import table
from confine.agents.wording import describe_input, summarise_input
from confine.model import events
from confine.model.events import TEXT_LIMIT
from confine.model.text import clip

Update = schema.ToolCallStart | schema.ToolCallProgress | schema.ToolCallUpdate
_MOST_OPEN = 256


class _Call:
    def __init__(self, call_id: str) -> None:
        self.id = call_id
        self.is_told = False
        self.kind = self.title = self.command = self.input = self.diff = self.text = ""
        self.planned: events.Planned | None = None

    def take(self, update: Update) -> None:
        self.kind = update.kind or self.kind
        self.title = clip(update.title or self.title, 8000)
        if given := table(update.raw_input):
            self.command, self.input = summarise_input(given), describe_input(given)
            self.planned = progress.planned_by(given)
        if update.content is not None:
            self.diff, self.text = _contents(update)
        if update.raw_output and not (self.text or self.diff):
            output = update.raw_output
            self.text = describe_input(output) if isinstance(output, dict) else clip(str(output), TEXT_LIMIT)

    @property
    def event(self) -> events.ToolCall:
        tool = (self.kind or "tool").capitalize()
        return events.ToolCall(self.id, tool, self.command or self.title, self.input or self.diff)


class ToolCalls:
    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._open: dict[str, _Call] = {}

    def follow(self, update: Update) -> events.ToolCall:
        """Returns all that is known of the call."""
        call = self._open.setdefault(update.tool_call_id, _Call(update.tool_call_id))
        call.take(update)
        awaits_input = isinstance(update, schema.ToolCallStart) and update.status == "pending" and not call.command
        if not awaits_input:
            self._tell(call)
        if update.status in ("completed", "failed"):
            del self._open[call.id]
            self._emit(events.ToolResult(call.id, call.text, update.status == "failed", call.diff))
            if call.planned and update.status == "completed":  # opencode sends no plan
                self._emit(call.planned)
        elif len(self._open) > _MOST_OPEN:
            self._tell(self._open.pop(next(iter(self._open))))
        return call.event

    def end_turn(self) -> None:
        for call in self._open.values():
            self._tell(call)
        self._open.clear()

    def _tell(self, call: _Call) -> None:
        if not call.is_told:
            call.is_told = True
            self._emit(call.event)


def _contents(update: Update) -> tuple[str, str]:
    diffs: list[str] = []
    texts = []
    for part in update.content or ():
        if isinstance(part, schema.FileEditToolCallContent):
            old, new = (text[: 10 * TEXT_LIMIT].splitlines() for text in (part.old_text or "", part.new_text))
            diffs += list(difflib.unified_diff(old, new, lineterm=""))[2:]
        elif isinstance(part, schema.ContentToolCallContent) and isinstance(part.content, schema.TextContentBlock):
            texts.append(part.content.text)
    return clip("\n".join(diffs), TEXT_LIMIT), clip("\n".join(texts), TEXT_LIMIT)
