"""What was asked of a worker. It is stored, so fields may be added, with defaults, and never changed."""

import os
from collections.abc import Sequence

from msgspec import Struct, field, structs

from confine.model.events import FORMAT
from confine.model.profile_spec import ProfileSpec
from confine.model.text import clean

MOST_COPIES = 16
MOST_RETRIES = 20
MOST_TOKENS = 10**12
ANY_HOST, THIS_HOST = "any", "local"


class Caps(Struct, frozen=True, omit_defaults=True):
    cost_usd: float | None = None
    seconds: float | None = None
    tokens: int | None = None

    def over(self, earlier: "Caps") -> "Caps":
        """These caps, with the earlier ones where these say nothing."""
        return Caps(self.cost_usd or earlier.cost_usd, self.seconds or earlier.seconds, self.tokens or earlier.tokens)


class Crew(Struct, frozen=True):
    file: str
    """The crew file, which also names the crew."""
    limit: int | None = None
    caps: Caps = Caps()
    has_checks: bool = False
    hidden: tuple[str, ...] = ()
    """What its checks name. Each worker carries all of it, since it may start before the others are on record."""


class CheckFiles(Struct, frozen=True):
    """The files and folders that a check names by path."""

    opened: tuple[str, ...] = ()
    """What the check can read, with the links on the way."""
    hidden: tuple[str, ...] = ()
    """Those of them that are closed to every worker."""


class Neighbour(Struct, frozen=True):
    """A folder beside a repository that its project needs."""

    name: str
    """From the top of the work tree, as in `../lib`."""
    folder: str


class Unmerged(Struct, frozen=True):
    """Work that a checkout was to start from, and that conflicts with the rest."""

    name: str
    commit: str
    conflicts: tuple[str, ...]


class Checkout(Struct, frozen=True):
    repository: str
    """The top of the user's work tree, or a bare repository."""
    objects: str
    branch: str
    base: str
    target: str | None = None
    """The user's branch when the checkout was made."""
    subfolder: str = ""
    """Where in the checkout the worker starts."""
    setup: str | None = None
    """The project's set-up line."""
    submodules: "tuple[Submodule, ...]" = ()
    unmerged: tuple[Unmerged, ...] = ()
    sent_files: str | None = field(default=None, name="parcel")
    """The folder that its copied files come from, if they were sent by another machine."""
    worker: str | None = None
    """The worker's name, if the branch does not tell it."""
    beside: tuple[Neighbour, ...] = ()
    title: str = ""
    """What its worker was asked for, in a line, for the commits that crew makes."""


class Submodule(Struct, frozen=True):
    name: str
    path: str
    checkout: Checkout


class Issue(Struct, frozen=True):
    number: int
    title: str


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
    in_place_by_default: bool = False
    """Nobody asked for the folder itself. So another machine, where that folder may be a repository, looks again."""
    start_from: str | None = None
    """The branch, tag, commit or worker that its checkout starts from."""
    also_from: tuple[str, ...] = ()
    """More of those, to be merged with the first."""
    check: str | None = None
    """The hidden check."""
    feedback: bool = False
    """After a failure it is told the end of the hidden check's output, which may give the answers away."""
    retries: int = 0
    """How often it tries again by itself after a failed check."""
    copy_of: str | None = None
    """The name that it shares with the other tries at its task."""
    caps: Caps = Caps()
    crew: Crew | None = None
    after: tuple[str, ...] = ()
    lead: str | None = None
    host: str | None = None
    """The machine to start it on: a name in hosts.toml, or `any`."""
    ticket: str | None = None
    """Set by the machine that sent it here, which knows the worker by this."""
    mcp_servers: tuple[str, ...] = ()
    """The user's own MCP servers that were chosen for it, beside those that its profile names."""
    issue: Issue | None = None
    """The one on the forge that its task was taken from."""

    # Filled in along the way, for the next launch.
    warnings: tuple[str, ...] = ()
    """What its checkout lacks, as that stood when it was asked for."""
    open_check: str | None = None
    """The project's check, as it stood when the worker was asked for."""
    check_files: CheckFiles | None = None
    profile_spec: ProfileSpec | None = field(default=None, name="shape")
    checkout: Checkout | None = None
    launched: bool = False
    is_half_forked: bool = False
    """It has yet to get all the files and the conversation of its source."""
    granted: tuple[str, ...] = ()
    """What the user has told its agent never to ask about again, in that agent's own notation."""

    @property
    def sources(self) -> tuple[str, ...]:
        return () if self.start_from is None else (self.start_from, *self.also_from)

    @property
    def title(self) -> str:
        """The task's first line. A command's task is a shell line, which explains nothing and may hold a key."""
        first = self.task.strip().partition("\n")[0].lstrip("# ")
        return "" if self.engine == "command" else " ".join(clean(first[:1000]).split())

    @property
    def awaits_checkout(self) -> bool:
        """Until its checkout is made, the folder is the user's repository, which the worker will only read."""
        return self.wants_checkout and not self.checkout

    def users_folder(self, folder: str) -> str:
        """Where the user's own project settings are. Those in a checkout are the worker's to change."""
        return self.source_folder if self.checkout else folder

    @property
    def source_folder(self) -> str:
        """The user's folder that it works on: for a checkout, the one that this was made from."""
        if self.checkout is None:
            return self.folder
        return os.path.normpath(f"{self.checkout.repository}/{self.checkout.subfolder}")

    @property
    def any_caps(self) -> Caps:
        """In each unit its own cap, or else its crew's."""
        return self.caps.over(self.crew.caps if self.crew else Caps())

    @property
    def has_check(self) -> bool:
        return self.check is not None or self.open_check is not None

    @property
    def ends_when_idle(self) -> bool:
        """Others wait for a crew's worker, and a check needs a result that has stopped changing."""
        return self.crew is not None or self.has_check

    def with_sources(self, sources: Sequence[str]) -> "Spec":
        return structs.replace(self, start_from=sources[0] if sources else None, also_from=tuple(sources[1:]))
