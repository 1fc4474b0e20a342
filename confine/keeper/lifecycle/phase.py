"""Where a worker is in its life, what can happen to it there, and what has to be done about that."""

from typing import Literal

from msgspec import Struct

from confine.agents.protocol import Background, Heard, Returned
from confine.model import events
from confine.model.checks import Recheck, Verdict
from confine.model.errors import Suggestion
from confine.model.events import Answer, Ask, Ended, Message, State
from confine.model.spec import Caps
from confine.model.status import Outcome

Stage = Literal["resting", "waiting", "launching", "running", "stopping"]
"""Who has the worker, and what exists of its process.

resting    nobody holds its lock: it has ended, or has never been started
waiting    a client or its crew's queue holds the lock, and no keeper has it yet
launching  its keeper is making a sandbox, in which nothing runs yet
running    the set-up line, the agent, the command or the check runs
stopping   that process has been told to end
"""


class Terms(Struct, frozen=True, kw_only=True):
    """What stays the same for a worker's whole life."""

    name: str
    converses: bool
    clears: bool = False
    foreground: bool = False
    ends_when_idle: bool = False
    has_check: bool = False
    attaches: bool = False
    retries: int = 0
    waits_out_limits: bool = False
    """Nobody is taken to be watching, so a rate limit is no reason to stop."""


class Phase(Struct, frozen=True, kw_only=True):
    terms: Terms
    stage: Stage = "resting"
    state: State = "queued"
    runs: int = 0
    activity: str = ""
    detail: str = ""
    inbox: tuple[Message, ...] = ()
    outcome: Outcome | None = None
    earlier_outcome: Outcome | None = None
    """The outcome before the latest message."""
    halted: bool = False
    """The user has interrupted it, and said nothing since. No turn that ends meanwhile finishes the work."""
    asks: tuple[Ask, ...] = ()
    background: tuple[str, ...] = ()
    check: Verdict | None = None
    setting_up: bool = False
    """The process is its checkout's set-up line. The worker is still `starting`, so no time is counted."""
    ending: Ended | None = None
    """How this run will end once its process has. None while stopping means that it starts again."""
    attached: bool = False
    """The process that runs, or else the next one, is the agent's own interface on a person's terminal."""
    retried: int = 0
    pauses: int = 0
    """How many turns in a row a rate limit has ended."""
    retry_at: float | None = None
    recheck: Recheck | None = None
    blocked: bool = False
    """It last ended because one that it comes after went wrong, and would start by itself once that has passed."""

    # With these, `model/actions.py` can judge a phase as it does a worker that a client is shown.

    @property
    def name(self) -> str:
        return self.terms.name

    @property
    def is_live(self) -> bool:
        return self.stage != "resting"

    @property
    def converses(self) -> bool:
        return self.terms.converses

    @property
    def attaches(self) -> bool:
        return self.terms.attaches

    @property
    def foreground(self) -> bool:
        return self.terms.foreground


# What a person asks for.


class Start(Struct, frozen=True):
    """Start or resume, perhaps with something to say."""

    message: Message | None = None


class Send(Struct, frozen=True):
    message: Message


class Clear(Struct, frozen=True):
    """Go on in a new conversation."""


class Interrupt(Struct, frozen=True):
    pass


class Reply(Struct, frozen=True):
    ask_id: str
    answer: Answer


class Kill(Struct, frozen=True):
    detail: str = ""


class Attach(Struct, frozen=True):
    """Open the agent's own interface. Unless it may `interrupt`, only while the worker has nothing in hand."""

    interrupt: bool = False


class SetCaps(Struct, frozen=True):
    """Change those that are given of its own caps, and all of its crew's."""

    own: Caps = Caps()
    crew: Caps | None = None


class CheckAgain(Struct, frozen=True):
    recheck: Recheck


# What crew's own processes report.


class Queued(Struct, frozen=True):
    reason: str


class Admitted(Struct, frozen=True):
    """Nothing holds it back any more."""


class KeeperBegan(Struct, frozen=True):
    pass


class Confined(Struct, frozen=True):
    """The sandbox has passed its self-test."""

    setup: bool = False
    """It is for a set-up line that has yet to succeed. The worker's own is made after that."""
    attached: bool = False
    """It has a person's terminal. One who asked for that may have left since."""
    briefing: Message | None = None
    """What the agent has to hear before its task."""


class Ready(Struct, frozen=True):
    """The agent takes messages."""

    remembered: frozenset[str]
    spare_id: str
    """For a message of crew's own, should one be needed."""


class TurnOver(Struct, frozen=True):
    turn: events.TurnEnded
    used_up: str | None = None
    """The cap that it reached, if any."""
    now: float = 0.0


class Wake(Struct, frozen=True):
    """Its pause is over."""

    spare_id: str


class Judged(Struct, frozen=True):
    """Its check has ended."""

    failure: Message | None = None
    """If it failed, what to tell a worker that may try again."""


class Stop(Struct, frozen=True):
    """A cap was reached, or a part of the keeper or the sandbox no longer works."""

    ending: Ended


class Exited(Struct, frozen=True):
    code: int
    last_words: str = ""


class Broke(Struct, frozen=True):
    """It was refused, or something of crew's failed. No process of the worker is left."""

    ending: Ended


class KeeperDied(Struct, frozen=True):
    pass


class Rewound(Struct, frozen=True):
    """While it rests, it has been given the files of an earlier turn, which had ended like this."""

    outcome: Outcome | None
    words: str
    has_checkout: bool = False
    """Its verdicts then belong to trees, and so need not be given up."""
    is_over: bool = True
    """False while the files are still being written."""


Command = Start | Send | Clear | Interrupt | Reply | Kill | Attach | SetCaps | CheckAgain
FromAgent = Ready | Heard | Returned | Background | TurnOver | events.TurnStarted | events.Asked | events.Answered
FromCrew = Queued | Admitted | KeeperBegan | Confined | Stop | Wake | Exited | Judged | Broke | KeeperDied | Rewound
Input = Command | FromAgent | FromCrew


# What whoever holds the lock has to do, once the new phase is stored.


class Dispatch(Struct, frozen=True):
    """Hand the worker to a keeper, or to its crew's queue."""


class Launch(Struct, frozen=True):
    """Make a sandbox for the worker, or for its check. Answered by `Confined`."""

    check: bool = False


class Release(Struct, frozen=True):
    """Let it run. Answered by `Exited`, or by `Judged` for a check."""


class Discard(Struct, frozen=True):
    """Close the sandbox without running anything in it."""


class Deliver(Struct, frozen=True):
    message: Message


class StopProcess(Struct, frozen=True):
    pass


class ForgetConversation(Struct, frozen=True):
    pass


class Finish(Struct, frozen=True):
    """Record the end, and let go of the lock."""

    ending: Ended


class Reject(Struct, frozen=True):
    reason: str
    fix: str | Suggestion


class Later(Struct, frozen=True):
    """The command came between two stages. Nothing was accepted, and the client asks again."""


Effect = (
    Dispatch | Launch | Release | Discard | Deliver | Interrupt | Reply | StopProcess | ForgetConversation | Finish
    | SetCaps | Reject | Later
)  # fmt: skip
Move = tuple[Phase, list[Effect]]
