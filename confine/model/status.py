"""What is stored of how a worker stands. Fields may be added, with defaults, and never changed.

Whoever holds the worker's lock writes it. A client is shown a `Worker`, which adds what a host works out as it reads.
"""

import threading
import time
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from confine.model.checks import CheckRun, Recheck, Verdict
from confine.model.events import Ask, Flag, PlanLimit, Refusal, State, Todo
from confine.model.spec import Caps, Spec

MOST_CONTACTS = 64
OTHERS = "(other hosts)"
_MOST_ADDRESSES = 4
LIVE: tuple[State, ...] = ("queued", "starting", "working", "needs_input", "idle")
Outcome = Literal["succeeded", "errored", "interrupted", "cut_off"]
"""How the latest turn or command ended. One that is under way is `cut_off` until it does, so no death can hide that."""
THROTTLED = "the service is limited or overloaded"
"""Why a worker has a `retry_at`."""
CLOCK_SECONDS = 2.0
"""How often a keeper stores the working time."""
LONG_SILENCE = 300.0
_LONGEST_STRETCH = 5.0
"""If no keeper has done so for longer than this, the machine was asleep. That is not working time."""


_UNFINISHED: dict[Outcome | None, str | None] = {
    None: "it has not run",
    "errored": "its last turn or command ended in an error",
    "interrupted": "its last turn was interrupted",
    "cut_off": "its last turn or command was cut off",
    "succeeded": None,
}


class Contact(Struct, frozen=True):
    host: str
    """A name where one is known, and otherwise the address."""
    port: int
    count: int
    addresses: tuple[str, ...] = ()
    """Some of those that were really connected to. A name may be only what the worker said in its greeting."""


class Contacts:
    """Any thread may add to it."""

    def __init__(self, earlier: Iterable[Contact] = ()) -> None:
        self._known = {(contact.host, contact.port): contact for contact in earlier}
        self._lock = threading.Lock()

    def add(self, host: str, port: int, address: str | None) -> None:
        self.merge([Contact(host[:253], port, 1, (address,) if address else ())])

    def merge(self, contacts: Iterable[Contact]) -> None:
        with self._lock:
            for new in contacts:
                has_room = (new.host, new.port) in self._known or len(self._known) < MOST_CONTACTS
                host, port = (new.host, new.port) if has_room else (OTHERS, 0)
                old = self._known.get((host, port), Contact(host, port, 0))
                addresses = tuple(dict.fromkeys((*old.addresses, *new.addresses)))[:_MOST_ADDRESSES]
                self._known[host, port] = Contact(host, port, old.count + new.count, addresses)

    def take(self) -> list[Contact]:
        """All that has been added since the last call."""
        with self._lock:
            known, self._known = self._known, {}
        return list(known.values())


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
    repository: str | None = None
    sandbox: str | None = None
    """The back end of its latest launch."""
    lead: str | None = None
    crew: str | None = None
    activity: str = ""
    detail: str = ""
    """Why it is in this state, when that needs saying."""
    exit_code: int | None = None
    result: str = ""
    question: str = ""
    """The one on which its last turn ended. Only a guess, so it changes no state."""
    cost_usd: float = 0.0
    session_cost: float = 0.0
    day: str = ""
    """The local date on which it last spent something."""
    day_cost: float = 0.0
    """What it spent on that day."""
    worked: float = 0.0
    working_since: float | None = None
    """While it is at work: the moment up to which `worked` counts."""
    worked_at_last_event: float | None = None
    context_used: int = 0
    context_window: int = 0
    tokens: int = 0
    """Used by all of its conversations, if its agent counts in those."""
    earlier_tokens: int = 0
    """Those of them from before its agent's own count began again."""
    plan_limits: list[PlanLimit] = []
    """The windows of the subscription that its agent is signed in to."""
    todo: Todo | None = None
    """None without a list. A finished one goes with the next message."""
    flags: int = 0
    withheld: int = 0
    """How many things its tools looked for, and were not given."""
    flags_version: int = 0
    newest_flag: int = 0
    high_flags: int = 0
    newest_high_flag: int = 0
    asks: list[Ask] = []
    monitor_problems: list[str] = []
    check: Verdict | None = None
    check_output: str = ""
    checks: list[CheckRun] = []
    """The latest runs of its checks, oldest first."""
    recheck: Recheck | None = None
    """Set while only its checks are being run again."""
    has_fresh_verdict: bool = False
    """Its checks have run to their end since it was last started or rewound."""
    refusals: list[Refusal] = []
    warnings: list[str] = []
    """What the agent's settings call for, and its latest launch could not give."""
    foreground: bool = False
    """It was run by `crew exec`."""
    runs: int = 0
    """How often it has been started or resumed."""
    turns: int = 0
    """The number of its latest turn that has a checkpoint."""
    saving: bool = False
    """A turn has ended, and its checkpoint is being taken."""
    outcome: Outcome | None = None
    background: list[str] = []
    """The agent's background tasks that were still running when its turn ended."""
    waiting: int = 0
    """Tasks and messages that crew accepted, and that the model has not had yet."""
    finished: float | None = None
    """When it last went idle or ended. None while it is on its way or at work."""
    caps: Caps = Caps()
    permission_mode: str | None = None
    sources: list[str] = []
    """The workers, branches or commits that its checkout starts from."""
    copy_of: str | None = None
    retries: int = 0
    retried: int = 0
    """How many of its `retries` it has used."""
    retry_at: float | None = None
    """It is `queued` until then, because of a rate limit or an overloaded service."""
    blocked: bool = False
    """It `failed` only because one that it comes after went wrong, and starts by itself once that has passed."""
    capped: bool = False
    """It was `killed` by a cap."""
    attached: bool = False
    """A person has the agent's own interface open. It counts as `idle`, and messages wait."""
    ports: list[int] = []
    """The TCP ports of localhost at which the user reaches its servers."""
    own_ports: dict[int, int] = {}
    """For each of those, the port that the server has in the worker's own network."""
    contacted: list[Contact] = []
    ticket: str | None = None

    @classmethod
    def of(cls, spec: Spec, state: State, created: float) -> "Status":
        return cls(
            name=spec.name,
            state=state,
            engine=spec.engine,
            folder=spec.folder,
            profile=spec.profile_spec.name if spec.profile_spec else spec.profile,
            created=created,
            task=spec.task[:500],
            session_id=spec.session_id if spec.launched else None,
            branch=spec.checkout.branch if spec.checkout else None,
            repository=spec.checkout.repository if spec.checkout else None,
            lead=spec.lead,
            crew=spec.crew.file if spec.crew else None,
            check="pending" if spec.has_check else None,
            foreground=bool(spec.argv),
            caps=spec.caps,
            permission_mode=spec.permission_mode,
            sources=list(spec.sources),
            copy_of=spec.copy_of,
            retries=spec.retries,
            ticket=spec.ticket,
            warnings=list(spec.warnings),
        )

    def count_flags(self, flags: list[Flag]) -> None:
        raised = [flag.id for flag in flags if not flag.routine]
        high = [flag.id for flag in flags if not flag.routine and flag.severity == "high"]
        self.flags, self.newest_flag = len(raised), max(raised, default=0)
        self.high_flags, self.newest_high_flag = len(high), max(high, default=0)
        self.withheld = sum(flag.withheld for flag in flags)

    @property
    def is_live(self) -> bool:
        return self.state in LIVE and not self.held

    @property
    def is_busy(self) -> bool:
        """Whether it will move on without a person."""
        return self.is_live and self.state not in ("idle", "needs_input")

    def rests(self, background: bool) -> bool:
        """Whether a wait for it is over. With `background`, its background tasks must have ended too."""
        return not self.is_busy and not (self.is_live and (self.saving or (background and self.background)))

    @property
    def has_work_in_hand(self) -> bool:
        """Whether ending its process would cut something off."""
        return self.is_live and (self.state in ("working", "needs_input") or bool(self.background))

    @property
    def unfinished(self) -> str | None:
        """Why its work can't be taken for finished, leaving any check aside."""
        if self.asks:
            return "it is waiting for an answer"
        if self.background:
            return f"its background tasks still run ({', '.join(self.background)})"
        if self.waiting and self.outcome != "errored":
            return "a task or message has not reached the model yet"
        return _UNFINISHED[self.outcome]

    @property
    def shortfall(self) -> str | None:
        """For one that has ended: why those that come after it can't build on its work."""
        if self.check == "failed":
            return "failed its check"
        if self.unfinished:
            return f"is not finished: {self.unfinished}"
        if self.check == "pending" or (self.checks and not self.has_fresh_verdict):
            return "has not been checked as it stands"
        return None

    @property
    def seconds(self) -> float:
        """Time spent working, which leaves out waiting for a person or a turn."""
        return self.worked_by(time.time())

    @property
    def silent_seconds(self) -> float:
        """The working time since the last sign of life. Zero unless it is in a turn or a command."""
        if self.state != "working" or self.check == "running" or self.worked_at_last_event is None:
            return 0.0
        return max(self.seconds - self.worked_at_last_event, 0.0)

    def worked_by(self, moment: float) -> float:
        stretch = moment - self.working_since if self.working_since else 0
        return self.worked + (stretch if 0 < stretch <= _LONGEST_STRETCH else 0)
