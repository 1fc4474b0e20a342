"""What is stored about a worker: what was asked of it, and how it stands. Fields may be added, with defaults."""

import time
from typing import Literal

from msgspec import Struct

from confine.events import FORMAT, Ask, Refusal, State
from confine.policy.shape import Shape

LIVE: tuple[State, ...] = ("queued", "starting", "working", "needs_input", "idle")
PULSE_SECONDS = 10
PULSE_LENGTH = 6


class Caps(Struct, frozen=True, omit_defaults=True):
    cost_usd: float | None = None
    seconds: float | None = None


class Crew(Struct, frozen=True):
    file: str
    """The crew file, which also names the crew."""
    limit: int | None = None
    caps: Caps = Caps()
    has_checks: bool = False


class Checkout(Struct, frozen=True):
    repository: str
    objects: str
    branch: str
    base: str


class Spec(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    name: str = ""
    """Chosen by crew if empty."""
    folder: str
    task: str = ""
    engine: str = "claude"
    agent: str | None = None
    argv: tuple[str, ...] = ()
    """Run this in the foreground instead of the engine."""
    profile: str = "default"
    session_id: str | None = None
    model: str | None = None
    permission_mode: str | None = None
    wants_checkout: bool = False
    check: str | None = None
    caps: Caps = Caps()
    crew: Crew | None = None
    after: tuple[str, ...] = ()
    lead: str | None = None

    # Filled in along the way, for the next launch.
    shape: Shape | None = None
    checkout: Checkout | None = None
    launched: bool = False
    message: str | None = None

    @property
    def next_prompt(self) -> str | None:
        """What the next launch says first. A plain resume says nothing."""
        return self.message or (None if self.launched else self.task)

    @property
    def ends_when_idle(self) -> bool:
        """Others wait for a crew's worker, and a check needs a result that has stopped changing."""
        return self.crew is not None or self.check is not None


class Status(Struct, kw_only=True, omit_defaults=True):
    """A summary that the keeper keeps current, so that a list of workers never reads a journal."""

    name: str
    state: State
    engine: str
    folder: str
    profile: str
    created: float
    held: bool = False
    """Queued with no keeper, until a person starts it."""
    task: str = ""
    session_id: str | None = None
    earlier_session_ids: list[str] = []
    prepared_folders: list[str] = []
    branch: str | None = None
    lead: str | None = None
    crew: str | None = None
    activity: str = ""
    detail: str = ""
    """Why it is in this state, when that needs saying."""
    exit_code: int | None = None
    result: str = ""
    cost_usd: float = 0.0
    session_cost: float = 0.0
    worked: float = 0.0
    working_since: float | None = None
    context_used: int = 0
    context_window: int = 0
    pulse: dict[int, int] = {}
    """Events in each recent stretch of PULSE_SECONDS."""
    flags: int = 0
    flags_version: int = 0
    newest_flag: int = 0
    asks: list[Ask] = []
    monitor_problems: list[str] = []
    check: Literal["pending", "running", "passed", "failed"] | None = None
    check_output: str = ""
    refusals: list[Refusal] = []

    @classmethod
    def of(cls, spec: Spec, state: State, created: float) -> "Status":
        return cls(
            name=spec.name,
            state=state,
            engine=spec.engine,
            folder=spec.folder,
            profile=spec.shape.name if spec.shape else spec.profile,
            created=created,
            task=spec.task[:500],
            session_id=spec.session_id if spec.launched else None,
            lead=spec.lead,
            crew=spec.crew.file if spec.crew else None,
            check="pending" if spec.check else None,
        )

    @property
    def is_live(self) -> bool:
        return self.state in LIVE and not self.held

    @property
    def is_busy(self) -> bool:
        """Whether it will move on without a person."""
        return self.is_live and self.state not in ("idle", "needs_input")

    @property
    def seconds(self) -> float:
        """Time spent working, which leaves out waiting for a person or a turn."""
        return self.worked + (max(time.time() - self.working_since, 0) if self.working_since else 0)

    def enter(self, state: State, at: float) -> None:
        if self.working_since:
            self.worked += max(at - self.working_since, 0)
        self.state, self.working_since = state, at if state == "working" else None
        if not self.is_live:
            self.asks, self.activity = [], ""
            self.check = "pending" if self.check == "running" else self.check
