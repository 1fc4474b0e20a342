"""What the keeper needs to know of an agent, and all that it knows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import ClassVar

from msgspec import Struct

from confine.agents.engines import capabilities_of
from confine.agents.protocol import Emit, Protocol, Signal
from confine.model.denial import Denial
from confine.model.events import Event, Finding, Message, TurnEnded, TurnStarted
from confine.model.guarantees import Guarantees
from confine.model.profile import Profile, Rule
from confine.model.profile_spec import ProfileSpec
from confine.model.shown import SlashCommand
from confine.model.spec import Spec
from confine.model.turns import Said
from confine.policy.needs import AgentNeeds
from confine.policy.places import Places

_ABOUT_THE_SANDBOX = (
    "You run in an OS sandbox. You have your working folder, the system's software and the user's toolchains. Your "
    "home and temp folders are your own, so the user won't see what you save there. A 'Read-only file system' or "
    "'Permission denied' error elsewhere is the sandbox's. Don't retry or work around it: say what you need."
)
_ABOUT_TEMP = " Nothing can be run from /tmp here: keep temp files under $TMPDIR."


class Setting(Struct, frozen=True, kw_only=True):
    """Where one launch takes place."""

    places: Places
    spec: Spec
    folder: str
    """The start folder, resolved."""
    private: str
    """A folder of this worker's own, which lasts until it is removed."""
    attached: bool = False
    """The launch is of the agent's own interface, on a person's terminal. Only if its capabilities have `attach`."""
    held: Guarantees = Guarantees()
    """What its back end holds."""
    signs_in: bool = True
    """False if the agent itself will not run, and the plan is only for a shell or a line beside it."""
    latest_session: str | None = None
    """The id that the agent gave in its last greeting. Only set when `attached`."""

    @property
    def asks(self) -> bool:
        """Whether the agent is to ask before it acts."""
        return self.spec.permission_mode not in (None, "bypassPermissions")

    def seen_as(self, path: str, backing: str) -> str:
        """The name under which the worker finds a private place. Without mounts, that is where its files really are."""
        return path if self.held.private_names else backing


class Home(Struct, frozen=True):
    """What says where one worker's conversations are saved."""

    folder: str
    private: str


class Copying(Struct, frozen=True):
    """The start of a saved conversation, and the worker that is to go on from it. That one is not running."""

    places: Places
    said: Said
    source: Home
    target: Home


class Audit:
    """Looks on the host for what no denial would show. This one finds nothing."""

    def saw(self, event: Event) -> None:
        """Called with each event of the launch."""

    def findings(self, *, thorough: bool, running: bool) -> Iterable[Finding]:
        """Called twice a second, and `thorough` at the end of each turn."""
        return ()

    def reason_to_stop(self, *, running: bool) -> str | None:
        """Why the worker must not go on, as the end of a sentence. Asked whenever `findings` is."""
        return None


class Follower:
    """Tells what happens in an agent's own interface, where no protocol is spoken. This one tells nothing."""

    _in_turn = False

    def news(self, *, running: bool) -> Iterable[Event | Signal]:
        """What is new, with `TurnStarted` and `TurnEnded` around each turn. Asked twice a second, and at the end."""
        return ()

    def _begin(self) -> Iterable[Event]:
        if not self._in_turn:
            self._in_turn = True
            yield TurnStarted()

    def _end(self, ending: TurnEnded) -> Iterable[Event]:
        if self._in_turn:
            self._in_turn = False
            yield ending


class Agent(ABC):
    """One launch of one agent. Making it raises Refused if it may not start, and creates nothing."""

    program: ClassVar[str | None] = None
    """The program that `install_fix` is about."""
    install_fix: ClassVar[str] = "Install it, or give its whole path."

    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self.capabilities = capabilities_of(setting.spec.engine)
        self.session_id: str | None = None
        """Set if crew chooses the id. An agent that chooses its own says so in its greeting."""
        self.prepared_folders: list[str] = []
        """The real folders in which its conversation is saved."""
        self.scripts: list[str] = []
        """Files that its command line or the user's settings name. They are given, read-only. `needs` adds to them."""
        self.own_port: int | None = None
        """One on which it listens for its own use."""

    @property
    def about_sandbox(self) -> str:
        """For the model's instructions."""
        return _ABOUT_THE_SANDBOX + ("" if self.setting.held.private_names else _ABOUT_TEMP)

    @classmethod
    def closed(cls, places: Places, folder: str) -> Iterable[Rule]:
        """This agent's conversations and sign-in. They are closed to every worker, unless its `needs` open them."""
        return ()

    @classmethod
    def guards(cls, places: Places, folder: str) -> Iterable[Rule]:
        """What the user's own copy of this agent would run from a worker's folder, whichever agent that worker is."""
        return ()

    @classmethod
    def describe(cls, places: Places, path: str, whose: Callable[[str], str]) -> str | None:
        """What a closed path is, if it is one of this agent's. `whose` names the owner of a session id."""
        return None

    @classmethod
    def slash_commands(cls, places: Places, folder: str) -> Iterable[SlashCommand]:
        """Of two with one name, the first counts."""
        return ()

    @classmethod
    def mcp_servers(cls, places: Places, folder: str, command: str) -> Iterable[str]:
        """The names of the user's own servers that a worker can be given. `command` is an ACP agent's."""
        return ()

    @classmethod
    def copy_conversation(cls, copying: Copying) -> str | None:
        """For a rewind or a fork. Returns the id of the copy, or None if this agent can't go back there."""
        return None

    @abstractmethod
    def needs(self, profile_spec: ProfileSpec) -> AgentNeeds: ...

    @abstractmethod
    def argv(self, budget: float | None) -> list[str]:
        """Asked after `needs`. `budget` is the dollars left to spend. When `attached`, this opens its interface."""

    def command(self, budget: float | None) -> list[str]:
        """What the sandbox runs. Under `crew exec` that is the person's own command."""
        return list(self.setting.spec.argv) or self.argv(budget)

    def warnings(self, profile: Profile, env: Mapping[str, str]) -> Iterable[str]:
        """What its settings call for and this launch can't give, each with the way to give it."""
        return ()

    def prepare(self, profile: Profile) -> list[str]:
        """Make what the launch needs on the host. Returns the real folders that it made, for a refusal to take back."""
        return []

    @abstractmethod
    def protocol(self, emit: Emit, session_id: str | None, inbox: Sequence[Message]) -> Protocol:
        """`session_id` is the worker's latest. The greeting says which of `inbox` that conversation holds."""

    def follower(self) -> Follower:
        """In place of `protocol` when the setting is `attached`. It is made before the interface starts."""
        return Follower()

    def is_routine(self, denial: Denial) -> bool:
        """Whether a denial of the agent's own process is its housekeeping."""
        return False

    def audit(self) -> Audit:
        return Audit()
