"""The items of a Codex turn, as the journal's events."""

import shlex
from typing import Any

from msgspec import Struct

from confine.agents.tool_input import describe, summarise
from confine.model import events
from confine.model.events import TEXT_LIMIT
from confine.model.text import clip

_LONGEST_INPUT = 8000
_MOST_TOKENS = 2**40
_THROTTLED = ("usageLimitExceeded", "rateLimitExceeded", "serverOverloaded", "flexUnavailable")
_THROTTLED_STATUS = (429, 503, 529)


class Failure(Struct, rename="camel"):
    message: str = ""
    codex_error_info: str | dict[str, Any] | None = None

    @property
    def is_throttling(self) -> bool:
        kind = self.codex_error_info
        if isinstance(kind, dict):
            details = (detail for detail in kind.values() if isinstance(detail, dict))
            return any(detail.get("httpStatusCode") in _THROTTLED_STATUS for detail in details)
        return kind in _THROTTLED


class Change(Struct):
    path: str
    diff: str = ""
    kind: dict[str, Any] = {}

    @property
    def as_patch(self) -> str:
        """For a file that is added or deleted, Codex gives the plain content."""
        mark = {"add": "+", "delete": "-"}.get(str(self.kind.get("type")), "")
        return "\n".join(mark + line for line in self.diff[:TEXT_LIMIT].splitlines())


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


def tool_call(item: Item) -> events.ToolCall | None:
    given = item.arguments if isinstance(item.arguments, dict) else {}
    match item.type:
        case "commandExecution":
            tool, summary, detail = "Bash", shell_line(item.command), ""
        case "fileChange":
            tool, summary, detail = "Edit", " ".join(change.path for change in item.changes), _patch(item)
        case "mcpToolCall":
            tool, summary, detail = f"{item.server}.{item.tool}", summarise(given), describe(given)
        case "webSearch":
            tool, summary, detail = "WebSearch", item.query or "", ""
        case "imageView":
            tool, summary, detail = "Read", item.path or "", ""
        case "collabAgentToolCall":
            tool, summary, detail = "Agent", item.prompt or item.tool, ""
        case _:
            return None
    return events.ToolCall(item.id, clip(tool, 200), clip(summary, _LONGEST_INPUT), clip(detail, _LONGEST_INPUT))


def tool_result(item: Item) -> events.ToolResult:
    content = item.result.get("content") if isinstance(item.result, dict) else None
    parts = (
        [str(part.get("text", "")) for part in content if isinstance(part, dict)] if isinstance(content, list) else []
    )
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
