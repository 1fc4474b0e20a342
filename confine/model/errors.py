"""Errors that carry the words a person reads."""

from typing import Literal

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
    "check_not_hidden",
    "crew_exposed",
    "engine_missing",
    "sandbox_unavailable",
    "guarantee_missing",
    "unsupported_os",
    "self_test_failed",
]

RUN_DOCTOR = "Run: crew doctor"


class CrewError(Exception):
    """Something went wrong that a person can mend: one line for the cause, one for the fix."""

    def __init__(self, reason: str, fix: str) -> None:
        super().__init__(reason)
        self.reason = reason
        self.fix = fix

    @property
    def with_fix(self) -> str:
        return f"{self.reason} {self.fix}"

    @classmethod
    def of(cls, error: "CrewError | OSError") -> "CrewError":
        if isinstance(error, CrewError):
            return error
        where = f"{error.filename}: " if error.filename else ""
        return cls(f"{where}{error.strerror or error}.", "Check the path's permissions and the free space on its disk.")


class Blocked(CrewError):
    """A worker can't start, because one that it comes after went wrong."""


class Unreachable(CrewError):
    """Another machine does not answer. It may again."""


class Refused(CrewError):
    """A worker may not start."""

    def __init__(self, code: RefusalCode, reason: str, fix: str, path: str | None = None) -> None:
        super().__init__(reason, fix)
        self.code = code
        self.path = path
