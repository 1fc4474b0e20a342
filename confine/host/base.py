"""All that a client may do with the workers of one machine.

Whatever goes in or comes out is a plain value that msgspec can encode, and a path is one of the host's machine, so a
host need not be where its client is. A call that can't be carried out raises `CrewError`, or `OSError`. Those that only
read a worker's journal, flags or profile give nothing for a worker that is gone, since one may be removed at any time.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

from confine.host.reviews import Reviews
from confine.host.visiting import Visits
from confine.model.advice import Diagnosis, Explanation
from confine.model.errors import CrewError
from confine.model.events import Answer
from confine.model.profile import Profile
from confine.model.profile_spec import ProfileSpec
from confine.model.shown import PAGE_BYTES, Conversation, Machine, Page, SlashCommand, Update, Use
from confine.model.spec import Caps, Spec
from confine.model.status import Status


class Watch(ABC):
    """Passes a host's changes to one listener, one at a time and in order, from any thread."""

    @abstractmethod
    def refresh(self, names: list[str] | None = None) -> None:
        """Look at these workers now, or at all. The listener has had the update when this returns."""

    @abstractmethod
    def start(self) -> None:
        """From now on, pass on changes as they happen."""

    @abstractmethod
    def stop(self) -> None: ...


class Host(Reviews, Visits):
    # Looking at workers

    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def statuses(self) -> list[Status]:
        """Every worker, oldest first. Each status lists the actions that apply to it."""

    @abstractmethod
    def status(self, name: str) -> Status: ...

    @abstractmethod
    def spec(self, name: str) -> Spec:
        """What was asked of it, with its checkout and all that it has been allowed since."""

    @abstractmethod
    def wait(self, name: str, timeout: float | None, *, background: bool = False) -> Status:
        """Until it is idle, needs input or has ended. With `background`, also until its background tasks have ended."""

    @abstractmethod
    def watch(self, listener: Callable[[Update], None]) -> Watch:
        """The workers, and the conversations in the projects folder. The first update of each kind holds them all."""

    @abstractmethod
    def journal_size(self, name: str) -> int: ...

    @abstractmethod
    def read_forward(self, name: str, cursor: int, limit: int = PAGE_BYTES) -> Page:
        """About `limit` bytes of events, from a cursor that a page or an entry gave, or from 0."""

    @abstractmethod
    def read_backward(self, name: str, before: int, limit: int = PAGE_BYTES) -> Page:
        """About `limit` bytes of the events that end by `before`, which may be any place in the journal."""

    @abstractmethod
    def profile(self, name: str) -> Profile | None:
        """The profile of its latest launch."""

    @abstractmethod
    def use(self, name: str) -> Use:
        """Its CPU, memory and private disk use. This walks folders, so ask it only for a worker that is on show."""

    # Starting and steering

    @abstractmethod
    def preview(self, spec: Spec, *, draft: bool = False) -> None:
        """Raise what `start` would run into, and create nothing. A draft needs no task yet."""

    @abstractmethod
    def start(self, spec: Spec) -> Status:
        """The status says how far it got: it may be queued, still starting, refused or already over."""

    @abstractmethod
    def start_copies(self, spec: Spec, count: int) -> list[Status]:
        """Several tries at one task, each in a checkout, named NAME-1 and so on. If a name is taken, none starts."""

    @abstractmethod
    def add(self, spec: Spec) -> Status:
        """Put a worker on record, for `resume` to start."""

    @abstractmethod
    def resume(
        self, name: str, message: str | None = None, *, profile: str | None = None, caps: Caps | None = None
    ) -> Status:
        """It keeps its profile, and each cap, unless another is given."""

    @abstractmethod
    def send(self, name: str, text: str) -> Status:
        """A worker that has ended is resumed with the message."""

    @abstractmethod
    def send_back(self, name: str) -> Status:
        """Tell a worker that its check failed, with the end of the output, and let it try again."""

    @abstractmethod
    def set_caps(self, name: str, caps: Caps) -> Status:
        """Change the caps that are given, at once if it runs. One that a cap has ended still needs `resume`."""

    @abstractmethod
    def interrupt(self, name: str) -> None: ...

    @abstractmethod
    def answer(self, name: str, ask_id: str, answer: Answer) -> None: ...

    @abstractmethod
    def kill(self, name: str) -> Status:
        """Returns once every process of the worker is gone."""

    @abstractmethod
    def remove(self, name: str, *, force: bool = False) -> None: ...

    @abstractmethod
    def slash_commands(self, folder: str, engine: str = "claude") -> list[SlashCommand]:
        """The user's and the project's commands and skills, by name."""

    @abstractmethod
    def mcp_servers(self, folder: str, engine: str, agent: str = "") -> list[str]:
        """The user's own MCP servers that a worker can be given. `agent` is an ACP agent's command."""

    # Profiles

    @abstractmethod
    def profile_names(self, folder: str) -> list[str]:
        """The profiles that a worker in this folder can be given by name."""

    @abstractmethod
    def shape(self, profile: str, folder: str) -> ProfileSpec:
        """What a profile's name or file stands for in this folder."""

    @abstractmethod
    def profile_for(self, spec: Spec) -> Profile:
        """The profile that a new worker would get."""

    @abstractmethod
    def explain(self, profile: Profile, target: str, folder: str) -> Explanation:
        """The rule that decides a HOST:PORT, or a path as it is written in `folder`."""

    # The machine

    def host_names(self) -> list[str]:
        """The other machines on which it can start workers."""
        return []

    def holder_of(self, name: str) -> "Host":
        """The host to ask about the paths that this worker's status and profile name."""
        return self

    def silent_hosts(self) -> list[CrewError]:
        """Why `names` and `statuses` have left out the workers of other machines."""
        return []

    @property
    @abstractmethod
    def machine(self) -> Machine: ...

    @abstractmethod
    def subfolders(self, folder: str, prefix: str) -> list[str]:
        """The names that start with `prefix`. A folder that can't be read has none."""

    @abstractmethod
    def modes(self, paths: list[str]) -> dict[str, int]:
        """The permission bits of each path that exists."""

    @abstractmethod
    def subagent_count(self, conversation: Conversation) -> int: ...

    @abstractmethod
    def doctor(self) -> Iterator[Diagnosis]:
        """Try all that workers depend on."""

    @abstractmethod
    def check_can_start(self) -> None:
        """The quick part of `doctor`: raise the reason why no worker can start, if there is one."""
