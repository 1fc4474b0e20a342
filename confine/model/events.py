"""What happens to a worker, as typed values. One event is one line of its journal.

These names are a stored format: add kinds, and fields with defaults, but never change or reuse one.
"""

import time
from typing import Literal

from msgspec import Struct, field

from confine.model.denial import Operation

FORMAT = 1
TEXT_LIMIT = 32_000
"""The most characters in one field of an event. Output is split at this size, and the rest is clipped."""

State = Literal["queued", "starting", "working", "needs_input", "idle", "done", "failed", "killed", "refused", "lost"]
Severity = Literal["high", "low"]
Source = Literal["sandbox", "agent", "watcher"]


class Flag(Struct, frozen=True, kw_only=True):
    """One worker's attempts on one path within one tool call."""

    id: int
    worker: str
    time: float
    path: str
    reason: str
    process: str
    source: Source
    count: int = 1
    routine: bool = False
    operation: Operation = "read"
    command: str = ""
    rule: str = ""
    """The path of the rule that decided."""
    call: str | None = None
    call_summary: str = ""
    offset: int = 0
    """Where in the journal it happened."""
    allowable: bool = False
    severity: Severity = "high"
    about: str = ""
    """What the path is, in a person's words."""
    withheld: bool = False
    """A routine probe for something that the user has, and could give."""
    missed: bool = False
    """It was withheld from a job that then failed."""

    @property
    def is_variable(self) -> bool:
        return self.path.startswith("$")


class Refusal(Struct, frozen=True):
    worker: str
    time: float
    code: str
    reason: str
    fix: str
    path: str | None = None


class Question(Struct, frozen=True):
    text: str
    options: tuple[str, ...] = ()
    several: bool = False
    descriptions: tuple[str, ...] = ()
    """One for each option, which may be empty; or none at all."""


class Ask(Struct, frozen=True):
    """A permission request or, with questions, something the agent wants to know."""

    id: str
    tool: str
    summary: str
    detail: str = ""
    questions: tuple[Question, ...] = ()
    always: str = ""
    """What answering "always" would allow from now on. Empty if that is not on offer."""
    plan: str = ""
    """In Markdown, if it asks to leave plan mode and carry this out."""

    @property
    def is_agents_question(self) -> bool:
        """Answering it permits nothing. An MCP server's form may well be its way to ask for permission."""
        return self.tool == "AskUserQuestion" and bool(self.questions)


class Answer(Struct, frozen=True):
    allow: bool
    texts: tuple[str, ...] = ()
    """One reply for each question, or the reason for a denial."""
    always: bool = False

    def __str__(self) -> str:
        if not self.allow:
            return "denied"
        return "; ".join(self.texts) or ("allowed from now on" if self.always else "allowed")


class Message(Struct, frozen=True, omit_defaults=True):
    """A task or follow-up that crew has accepted. It is kept until a turn that had it has ended well."""

    id: str
    text: str
    is_task: bool = False
    heard: bool = False
    """The model has had it."""
    returned: bool = False
    """Its turn ended before the model answered, and the agent dropped it. It goes again with the next message."""


class Finding(Struct, frozen=True):
    """Something wrong that an audit found on the host, and that no denial would show."""

    path: str
    reason: str
    notice: str = ""
    """Words for the worker's output, if a flag alone would not be enough."""
    about: str = ""


class Todo(Struct, frozen=True):
    """How far an agent has got with its own to-do list."""

    done: int
    total: int
    current: str = ""
    """The item that it is on, or else the next one."""


class PlanLimit(Struct, frozen=True):
    """One window of a subscription, as the agent last reported it."""

    name: str
    """Such as "5h" or "week"."""
    used: float
    """The share of it, from 0 to 1."""
    resets_at: float | None = None
    seen_at: float = 0.0


class _Event(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="kind", tag=str.lower):
    time: float = field(default_factory=lambda: round(time.time(), 3))


class Opened(_Event, frozen=True):
    """Starts each keeper's part of the journal."""

    format: int


class Launched(_Event, frozen=True):
    session_id: str | None
    profile: str
    resumed: bool = False


class Prompt(_Event, frozen=True):
    text: str


class Text(_Event, frozen=True):
    """A piece of the agent's prose, in Markdown."""

    text: str
    continues: bool = False
    parent: str | None = None
    """The tool call that started the subagent who speaks."""


class Thinking(_Event, frozen=True):
    """A piece of the model's reasoning. Pieces that follow one another, with one parent, are one passage."""

    text: str
    parent: str | None = None


class Planned(_Event, frozen=True):
    """The agent has changed its to-do list."""

    todo: Todo


class Output(_Event, frozen=True):
    """What a process printed. It may begin or end in the middle of a line."""

    text: str
    stderr: bool = False


class ToolCall(_Event, frozen=True):
    id: str
    tool: str
    summary: str
    detail: str = ""
    parent: str | None = None


class ToolResult(_Event, frozen=True):
    id: str
    text: str
    failed: bool = False
    diff: str = ""


class Asked(_Event, frozen=True):
    ask: Ask


class Answered(_Event, frozen=True):
    id: str
    outcome: str


class Usage(_Event, frozen=True):
    session_cost: float | None = None
    context_used: int | None = None
    context_window: int | None = None
    session_tokens: int | None = None
    subagent_tokens: int = 0
    """Used since the last such event, and no part of the session's total."""
    plan_limits: tuple[PlanLimit, ...] = ()
    """Windows that it does not name stand as they did."""


class TurnStarted(_Event, frozen=True):
    pass


class TurnEnded(_Event, frozen=True):
    result: str = ""
    error: str = ""
    fatal: bool = False
    """No later turn can succeed."""
    interrupted: bool = False
    local: bool = False
    """The agent only ran a command of its own, such as /cost, so the work stands as it did."""
    throttled: bool = False
    """The error is a rate limit or an overloaded service, which time will mend."""
    lifts_at: float | None = None
    """When that limit ends, if the service said."""
    out_of_budget: bool = False
    """The process has spent what it was given at its launch. Only a new one can spend more."""


class GuardRefused(_Event, frozen=True):
    """The agent's own permission check refused a tool call."""

    id: str


class Notice(_Event, frozen=True):
    text: str
    level: Literal["info", "warning", "error"] = "info"


class Flagged(_Event, frozen=True):
    """A flag as first seen. Its count goes on in flags.json."""

    flag: Flag


class Checked(_Event, frozen=True):
    passed: bool
    output: str


class Ended(_Event, frozen=True):
    state: State
    detail: str = ""
    exit_code: int | None = None
    refusal: Refusal | None = None
    blocked: bool = False
    capped: bool = False


Event = (
    Opened | Launched | Prompt | Text | Output | ToolCall | ToolResult | Asked | Answered | Usage | TurnStarted
    | TurnEnded | GuardRefused | Notice | Flagged | Checked | Ended | Thinking | Planned
)  # fmt: skip
