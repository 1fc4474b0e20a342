"""A verdict belongs to a tree: it says nothing of work that has changed since, or of a merge with a newer branch."""

import re
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from confine.model.events import Ended

Verdict = Literal["pending", "running", "passed", "failed", "stale"]
"""`stale` is never stored. A host works it out when it reads the status."""
CheckKind = Literal["open", "hidden"]
"""The project's own check, which the worker may read and run, or the one that it was started with and never sees."""
MOST_RUNS = 16


class CheckRun(Struct, frozen=True):
    """One run of all of a worker's checks. It stops at the first that fails."""

    tree: str
    """git's name for the files that were checked. Empty for a worker with no checkout."""
    own_tree: str
    """The worker's own files at the time, without anything of the user's newer commits."""
    open_check: str | None
    has_hidden_check: bool
    failed: CheckKind | None


class Recheck(Struct, frozen=True):
    """The checks are run again for a worker that has ended. It then goes back to how it stood."""

    tree: str | None
    open_check: str | None
    ending: Ended
    verdict: Verdict | None


def run_on(runs: Sequence[CheckRun], tree: str) -> CheckRun | None:
    return next((run for run in reversed(runs) if run.tree == tree), None)


def verdict_for(runs: Sequence[CheckRun], tree: str, own_tree: str) -> Verdict:
    """For the `tree` that would land. A failure stands until the work changes, so a moving branch can't hide it."""
    if run := run_on(runs, tree):
        return "failed" if run.failed else "passed"
    return "failed" if runs[-1].failed and runs[-1].own_tree == own_tree else "stale"


def passed_trees(runs: Sequence[CheckRun], open_check: str | None) -> frozenset[str]:
    """Those whose latest run has passed, with the project's check as it is now."""
    latest = {run.tree: run for run in runs}.values()
    return frozenset(run.tree for run in latest if not run.failed and run.open_check == open_check)


def last_line(output: str) -> str:
    """A test runner's last line says more than the exit code that is put after it."""
    return re.sub(r"\nexit code \d+$", "", output.strip()).rpartition("\n")[2]
