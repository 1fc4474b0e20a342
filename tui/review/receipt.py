"""The receipt with which a review opens. What crew saw for itself is kept apart from what the agent claims."""

from collections.abc import Callable

from confine.model import checks
from confine.model.changes import Receipt, name_some
from confine.model.shown import Worker
from confine.model.text import one_line, plain_line
from tui.look import words
from tui.look.tones import Span

Row = tuple[str, Span]
"""A label, and what is said beside it. A heading has no label."""
_ANSWER_LINES = 3


def rows(worker: Worker, receipt: Receipt | None, abbreviate: Callable[[str], str]) -> list[Row]:
    """`receipt` is None until the host has read the work."""
    reading: Span = ("reading…", "dim")
    reached = name_some(list(map(words.host_of, worker.contacted)), 4)
    answer = list(filter(None, map(plain_line, worker.result.splitlines()[:50]))) or ["nothing"]
    cut = " …" * (len(answer) > _ANSWER_LINES)
    said = [*answer[: _ANSWER_LINES - 1], *(line + cut for line in answer[_ANSWER_LINES - 1 : _ANSWER_LINES])]
    return [
        ("task", (one_line(worker.task), "plain")),
        ("", ("What crew saw", "strong")),
        ("checks", _checks(worker)),
        (
            "tests",
            _tests(worker, receipt) if receipt else reading,
        ),
        ("blocked", _blocked(worker, receipt, abbreviate) if receipt else reading),
        ("reached", (reached, "plain") if reached else ("no host", "dim")),
        ("cost", (f"{words.spent(worker)}, {words.duration(worker.seconds)}", "plain")),
        ("", ("What the worker says, which nobody has checked", "strong")),
        ("commits", _commits(receipt) if receipt else reading),
        *((" " if number else "answer", (line, "plain")) for number, line in enumerate(said)),
    ]


def _checks(worker: Worker) -> Span:
    if worker.check == "running":
        return "running now", "accent"
    run = checks.run_on(worker.checks, worker.tree)
    if run is None:
        if worker.check is None:
            return "none has run on this work", "warn"
        earlier = "failed" if worker.check == "failed" else "passed" if worker.checks else ""
        return "none has run on what would land" + f"; an earlier state {earlier}" * bool(earlier), "warn"
    names = {"open": one_line(run.open_check or ""), "hidden": "the hidden check" * run.has_hidden_check}
    if run.failed:
        return f"failed on what would land: {names[run.failed]}", "bad"
    return f"passed on what would land: {', '.join(filter(None, names.values()))}", "good"


def _tests(worker: Worker, receipt: Receipt) -> Span:
    if worker.work == "landed":
        return "its work has landed", "dim"
    if not receipt.tests:
        return "it changed no test or check script", "dim"
    return f"it changed {name_some(receipt.tests, 3)}", "warn"


def _blocked(worker: Worker, receipt: Receipt, abbreviate: Callable[[str], str]) -> Span:
    if worker.monitor_problems:
        return f"not all attempts could be seen: {one_line(worker.monitor_problems[0])}", "bad"
    high = (
        receipt.high_flags
        and f"{len(receipt.high_flags)} high: {name_some(list(map(abbreviate, receipt.high_flags)), 2)}"
    )
    low = receipt.low_flags and f"{receipt.low_flags} low"
    said = "; ".join(part for part in (low, high) if part)
    return said or "nothing", "bad" if high else "plain" if low else "dim"


def _commits(receipt: Receipt) -> Span:
    if not receipt.commits:
        return "none; its work is uncommitted" if receipt.has_uncommitted else "none", "dim"
    subjects = "; ".join(one_line(subject) for subject in receipt.commits[:8])
    return f"{len(receipt.commits)}{', and uncommitted work' * receipt.has_uncommitted}: {subjects}", "plain"
