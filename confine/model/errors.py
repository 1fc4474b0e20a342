"""Errors that carry the words a person reads."""

from typing import Literal

from msgspec import Struct

RefusalCode = Literal[
    "folder_unresolved",
    "folder_overlaps_data",
    "folder_overlaps_config",
    "folder_overlaps_closed",
    "folder_name_uncertain",
    "bad_session_id",
    "session_in_use",
    "config_linked",
    "config_unusable",
    "projects_linked",
    "history_linked",
    "adapter_wraps_claude",
    "codex_not_allowed",
    "sign_in_unusable",
    "profile_invalid",
    "profile_not_accepted",
    "checkout_failed",
    "checkpoint_failed",
    "check_not_hidden",
    "cap_cannot_hold",
    "crew_exposed",
    "engine_missing",
    "sandbox_unavailable",
    "guarantee_missing",
    "unsupported_os",
    "self_test_failed",
]

RUN_DOCTOR = "Run: crew doctor"


class Suggestion(Struct, frozen=True):
    """A fix that names a worker. The name is kept apart, since a client on another machine has to type it otherwise."""

    before: str
    worker: str
    after: str = ""
    command: str | None = None
    """The command that it tells the person to run. The dashboard may have a key for the same."""

    def __str__(self) -> str:
        return f"{self.before}{self.worker}{self.after}"


def suggest(command: str, worker: str, lead: str = "Run", then: str = "") -> Suggestion:
    """`suggest("rm --force", "w")` reads "Run: crew rm --force w". `then` follows the name."""
    return Suggestion(f"{lead}: crew {command} ", worker, then and f" {then}", command.split()[0])


class CrewError(Exception):
    """Something went wrong that a person can mend: one line for the cause, one for the fix."""

    def __init__(self, reason: str, fix: str | Suggestion) -> None:
        super().__init__(reason)
        self.reason = reason
        self.fix = str(fix)
        self.suggestion = fix if isinstance(fix, Suggestion) else None

    @property
    def with_fix(self) -> str:
        return f"{self.reason} {self.fix}"

    @classmethod
    def of(cls, error: "CrewError | OSError") -> "CrewError":
        if isinstance(error, CrewError):
            return error
        where = f"{error.filename}: " if error.filename else ""
        return cls(f"{where}{error.strerror or error}.", "Check the path's permissions and the free space on its disk.")


class Mendable(CrewError):
    """Work can't land as it is, for a reason that its worker could mend. `request` asks it to."""

    def __init__(self, reason: str, fix: str | Suggestion, request: str) -> None:
        super().__init__(reason, fix)
        self.request = request


class Blocked(CrewError):
    """A worker can't start, because one that it comes after went wrong."""


class Unreachable(CrewError):
    """Another machine does not answer. It may again."""


class Refused(CrewError):
    """A worker may not start."""

    def __init__(self, code: RefusalCode, reason: str, fix: str | Suggestion, path: str | None = None) -> None:
        super().__init__(reason, fix)
        self.code = code
        self.path = path
