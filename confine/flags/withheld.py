"""Tracks what a job looked for and was not given, so that when it fails the person can be told what it may have missed.

A wrong guess asks a person for a secret, so only what the job or its output points to is named.
"""

import os
import re
from collections.abc import Callable, Iterable

from confine.model.events import Flag
from confine.model.profile import Profile

_MOST_PATHS = 200
_SOUNDS_LIKE_WANT = re.compile(
    r"(?i)\b(E?40[134]|denied|forbidden|missing|no such|no matching|not found|could not (find|read)"
    r"|(log|logged|sign) ?in|(un)?auth(?!or\b)\w*|ENEEDAUTH|credentials?|password|username|token|config\w*)\b"
)
_RUNS_OTHERS = re.compile(r"(ba|da|z|fi|k)?sh|node|python[\d.]*|ruby|perl|env|-.*")


class Withheld:
    def __init__(self) -> None:
        self._lately: dict[str, None] = {}
        """The paths and variables that were withheld since the job began, oldest first."""
        self._told: set[str] = set()

    def launch_began(self) -> None:
        self._told.clear()

    def job_began(self) -> None:
        self._lately.clear()

    def note(self, path: str) -> None:
        self._lately[path] = None
        if len(self._lately) > _MOST_PATHS:
            del self._lately[next(iter(self._lately))]

    def missed(
        self, profile: Profile, variables: Iterable[str], row_of: Callable[[str], Flag | None], job: str, output: str
    ) -> list[Flag]:
        """The rows of what a failed job may have wanted. Each is given once in a launch."""
        untold = (path for path in dict.fromkeys((*self._lately, *variables)) if path not in self._told)
        rows = list(filter(None, map(row_of, untold)))
        missed = _wanted(profile, rows, job, output) if rows else []
        self._lately.clear()
        self._told.update(flag.path for flag in missed)
        return missed


def _wanted(profile: Profile, withheld: list[Flag], job: str, output: str) -> list[Flag]:
    """A variable counts if the job or its output names it. A file counts if they name its reader, and complain."""
    words = set(re.findall(r"[\w+-]+", f"{job} {output}"))
    variables = [flag for flag in withheld if flag.is_variable and flag.path[1:] in words]
    files = [flag for flag in withheld if not flag.is_variable and _readers(flag) & words]
    credentials = [flag for flag in files if (rule := profile.decide(flag.path)).is_settings or rule.readers]
    return [*variables, *((credentials or files) if _SOUNDS_LIKE_WANT.search(output) else ())]


def _readers(flag: Flag) -> set[str]:
    """The names that the program goes by. A shell's or an interpreter's says nothing of the job."""
    names = (os.path.basename(word) for word in (*flag.process.split()[:1], *flag.command.split()[:3]))
    return {name.partition(".")[0] for name in names if not _RUNS_OTHERS.fullmatch(name)}
