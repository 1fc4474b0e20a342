"""What the keeper needs to know of a back end, and all that it knows."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar

from msgspec import Struct

from confine.model.denial import Report
from confine.model.profile import Access, Profile
from confine.policy.places import Places

if TYPE_CHECKING:
    from confine.sandbox.network.gateway import Gateway, Provider

TREE_MARK = "CREW_TREE"
"""In a worker's environment where no namespace holds its processes. It finds one that has left the tree."""


class Launch(Struct, frozen=True, kw_only=True):
    profile: Profile
    command: Sequence[str]
    env: Mapping[str, str]
    redirects: Mapping[str, str] = {}
    """Variables to point at where a private path really is, if it can't be given under its own name."""
    folder: str
    private: str
    """The worker's own folder on the host, which `Backend.sweep` is later given."""
    scratch: str
    """Where this launch's private layers are kept."""
    canary: str
    """A file that exists and that the profile closes."""
    stdio: tuple[int, int, int]
    """The ends of pipes, the caller's own, or a pty's."""
    owns_terminal: bool = False
    """Its stdin is a pty made for it, which becomes its controlling terminal."""
    speaks_protocol: bool = False
    """Whoever reads the worker's stdin is an agent, and its housekeeping may be routine."""
    proxies: Mapping[str, str] = {}
    """The variables that name the user's own proxy, with its password."""
    allowed_hosts: Callable[[], Iterable[str]] = tuple
    """Gives those that the person has allowed. It is asked again before a connection is refused."""
    keeper_log: str = ""
    """Where this worker's keepers write their errors. By that, the servers of its other sandboxes are told."""
    provider: "Provider | None" = None

    @property
    def folder_without_mounts(self) -> str:
        """Where the command starts on a back end that can't put a throwaway copy under the real folder's name."""
        around = self.profile.decide(self.folder)
        return around.stand_in(self.folder) if around.access is Access.PRIVATE else self.folder


class Sandbox(ABC):
    """One confined process tree. It has passed its self-test, and its command runs on `release`."""

    backend: ClassVar[str]
    monitor_problems: list[str]
    """What this launch can't report, in words for the dashboard."""
    notices: list[str]
    """What falls short in this launch, each with its fix."""
    gateway: "Gateway"

    @abstractmethod
    def release(self) -> None:
        """Let the command run. Raises Refused if it can't be."""

    @abstractmethod
    def wait(self) -> int:
        """Block until the command has ended. Returns its exit code, as a shell would give it."""

    @abstractmethod
    def signal(self, number: int) -> None:
        """Signal the worker's main process."""

    @abstractmethod
    def processes(self) -> list[int]:
        """The ids, as the host knows them, of all that runs in it. It reads the whole process table."""

    @abstractmethod
    def fault(self) -> str | None:
        """Why the worker must not go on, if a part of the sandbox has died."""

    def forwarded_ports(self) -> dict[int, int] | None:
        """Its own port for each at which the user reaches one of its servers. None if it shares the user's ports."""
        return None

    def resolve(self, path: str) -> str:
        """Where an absolute path leads for the worker, through the links that it sees."""
        return os.path.realpath(path)

    @abstractmethod
    def restore_guard(self, path: str) -> bool:
        """Make a guarded path read-only again after the host replaced it. Returns whether it now is."""

    @abstractmethod
    def close(self) -> None:
        """End every process in the sandbox, and wait until they are gone. Safe to call again."""


class Backend(ABC):
    name: ClassVar[str]
    """Also its column in the table of guarantees."""

    def __init__(self, places: Places) -> None:
        self.places = places

    @abstractmethod
    def probe(self) -> str:
        """Says what was found to work. Raises Refused, with the fix for this system, if a part does not."""

    @abstractmethod
    def start(self, launch: Launch, report: Report) -> Sandbox:
        """Raises Refused, with nothing left running, unless the self-test passes.

        The sandbox ends with the thread that calls this, so that it can't outlive a killed keeper.
        """

    @abstractmethod
    def sweep(self, private: str) -> None:
        """Clear away what a launch left behind when its keeper was killed."""
