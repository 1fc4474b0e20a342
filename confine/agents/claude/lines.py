"""The lines of Claude Code's output and of its transcript, as far as crew reads them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal

from msgspec import Struct, ValidationError, convert, to_builtins

from confine.agents import progress
from confine.agents.protocol import Permitted
from confine.agents.wording import LONGEST_ALWAYS, describe_input, questions, summarise_input
from confine.model import events
from confine.model.events import TEXT_LIMIT, Answer, Ask
from confine.model.text import clip, one_line

UNASKED = "bypassPermissions"
_WINDOWS = {
    "five_hour": "5h", "seven_day": "week", "seven_day_opus": "week (Opus)", "seven_day_sonnet": "week (Sonnet)",
    "seven_day_overage_included": "week (model)",
}  # fmt: skip


class _Rule(Struct, rename="camel", omit_defaults=True):
    tool_name: str = ""
    rule_content: str | None = None

    def __str__(self) -> str:
        """As Claude's settings spell it."""
        content = re.sub(r"[\\()]", r"\\\g<0>", self.rule_content or "")
        return f"{self.tool_name}({content})" if content else self.tool_name


class Suggestion(Struct, omit_defaults=True):
    type: str = ""
    rules: list[_Rule] = []
    behavior: str = ""
    mode: str = ""


class Request:
    """One that waits for an answer."""

    def __init__(self, request_id: str, tool: str, tool_input: dict[str, Any], offered: list[Suggestion]) -> None:
        self._input = tool_input
        self._leaves_plan = tool == "ExitPlanMode"
        asked = questions(tool_input) if tool == "AskUserQuestion" else ()
        self._always = None if asked or self._leaves_plan else _narrowest(offered)
        plan = clip(str(tool_input.get("plan") or ""), TEXT_LIMIT) if self._leaves_plan else ""
        summary = one_line(plan.lstrip("# \n").partition("\n")[0], 200) or summarise_input(tool_input)
        self.ask = Ask(request_id, tool, summary, describe_input(tool_input), asked, _in_words(self._always), plan)

    def decide(self, answer: Answer, *, started_to_plan: bool) -> tuple[dict[str, Any], Permitted | None]:
        """What to tell Claude, and what to remember for later launches."""
        if not answer.allow:
            return {"behavior": "deny", "message": " ".join(answer.texts) or "The user said no."}, None
        texts = [question.text for question in self.ask.questions]
        replies = {"answers": dict(zip(texts, answer.texts, strict=False))} if texts else {}
        decision: dict[str, Any] = {"behavior": "allow", "updatedInput": self._input | replies}
        lasting = self._always if answer.always else None
        if self._leaves_plan and started_to_plan:
            lasting = Suggestion("setMode", mode=UNASKED)
        if lasting is None:
            return decision, None
        # For this session only: the project's settings are the user's, and a worker can't write to them.
        decision["updatedPermissions"] = [to_builtins(lasting) | {"destination": "session"}]
        return decision, Permitted(tuple(map(str, lasting.rules)), lasting.mode or None)


def _narrowest(offered: list[Suggestion]) -> Suggestion | None:
    rules = [rule for one in offered if (one.type, one.behavior) == ("addRules", "allow") for rule in one.rules]
    if rules:
        chosen = Suggestion("addRules", rules, "allow")
        return chosen if len(_in_words(chosen)) <= LONGEST_ALWAYS else None
    edits = Suggestion("setMode", mode="acceptEdits")
    return edits if edits in offered else None


def _in_words(suggestion: Suggestion | None) -> str:
    if suggestion is None:
        return ""
    return ", ".join(map(str, suggestion.rules)) or "all edits in its folder"


class Block(Struct):
    type: str = ""
    text: str = ""
    thinking: str = ""
    id: str = ""
    name: str = ""
    input: dict[str, Any] = {}
    tool_use_id: str = ""
    content: "str | list[Block] | None" = None
    is_error: bool | None = None


class _Tokens(Struct):
    input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None


class Body(Struct):
    content: str | list[Block] = ""
    usage: _Tokens | None = None
    stop_reason: str | None = None
    model: str | None = None


class _Delta(Struct):
    text: str = ""
    thinking: str = ""


class _StreamEvent(Struct):
    type: str = ""
    delta: _Delta | None = None


class ControlRequest(Struct):
    subtype: str = ""
    callback_id: str = ""
    tool_name: str = ""
    permission_suggestions: list[Suggestion] | None = None
    input: dict[str, Any] = {}
    mcp_server_name: str = ""
    message: str = ""
    requested_schema: dict[str, Any] | None = None
    url: str | None = None


class AnyRequest(Struct):
    """As much as it takes to refuse a line that crew can't read."""

    type: Literal["control_request"]
    request_id: str


class _Reply(Struct, rename="camel"):
    text: str = ""
    bare_mode: Any = None


class _ControlResponse(Struct):
    request_id: str = ""
    response: _Reply | None = None


class _Window(Struct, rename="camel"):
    utilization: float | None = None
    resets_at: float | None = None


class _RateLimit(_Window, rename="camel"):
    status: str = ""
    rate_limit_type: str | None = None
    unified_windows: dict[str, Any] | None = None
    """Claude calls it internal, so a change of its form must not cost the rest."""

    @property
    def plan_limits(self) -> tuple[events.PlanLimit, ...]:
        windows: dict[str | None, _Window] = {}
        with suppress(ValidationError):
            windows.update(convert(self.unified_windows or {}, dict[str, _Window]).items())
        if self.status == "rejected" or self.utilization is not None:
            windows[self.rate_limit_type] = _Window(
                self.utilization or float(self.status == "rejected"), self.resets_at
            )
        return tuple(
            progress.plan_limit(name, window.utilization, window.resets_at)
            for kind, name in _WINDOWS.items()
            if (window := windows.get(kind)) and window.utilization is not None
        )


class _ModelUsage(Struct, rename="camel"):
    context_window: int = 0


class _Task(Struct):
    description: str = ""
    ambient: bool = False


class _Server(Struct):
    name: str = ""
    status: str = ""


class Line(Struct):
    """The fields that crew reads, from every type of line."""

    type: str
    subtype: str = ""
    session_id: str = ""
    parent_tool_use_id: str | None = None
    message: Body | str | None = None
    event: _StreamEvent | None = None
    tool_use_result: Any = None
    request_id: str = ""
    request: ControlRequest | None = None
    response: _ControlResponse | None = None
    rate_limit_info: _RateLimit | None = None
    api_error_status: int | None = None
    state: str = ""
    status: Any = None
    command_uuid: str = ""
    tasks: list[_Task] = []
    task_id: str = ""
    task_type: str = ""
    tool_use_id: str | None = None
    attempt: int = 0
    max_retries: int = 0
    error: Any = None
    error_status: int | None = None
    is_error: bool = False
    num_turns: int = 1
    terminal_reason: str | None = None
    result: str | None = None
    errors: list[str] = []
    total_cost_usd: float | None = None
    modelUsage: dict[str, _ModelUsage] = {}
    permission_denials: list[Block] = []
    mcp_servers: list[_Server] = []
    hook_name: str = ""
    outcome: Any = None
    exit_code: int | None = None
    stdout: str = ""
    stderr: str = ""


def blocks_of(line: Line) -> list[Block]:
    return line.message.content if isinstance(line.message, Body) and isinstance(line.message.content, list) else []


def tool_use(block: Block, parent: str | None = None) -> Iterator[events.Event]:
    yield events.ToolCall(block.id, block.name, summarise_input(block.input), describe_input(block.input), parent)
    if block.name == "TodoWrite" and not parent:
        yield from filter(None, [progress.planned_by(block.input)])


def tool_results(line: Line, details: Any) -> Iterator[events.ToolResult]:
    for block in blocks_of(line):
        if block.type == "tool_result":
            content = block.content or ""
            text = content if isinstance(content, str) else "\n".join(part.text or f"[{part.type}]" for part in content)
            diff = clip(_diff(details), TEXT_LIMIT)
            yield events.ToolResult(block.tool_use_id, clip(text, TEXT_LIMIT), bool(block.is_error), diff)


def _diff(result: Any) -> str:
    try:
        if result.get("type") == "create":
            return "\n".join("+" + line for line in result["content"].splitlines())
        return "\n".join(
            "\n".join([f"@@ -{hunk['oldStart']} +{hunk['newStart']} @@", *hunk["lines"]])
            for hunk in result["structuredPatch"]
        )
    except (TypeError, KeyError, AttributeError):
        return ""
