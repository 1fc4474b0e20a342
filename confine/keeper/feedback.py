"""What a worker is told of a failed check: the end of its output, and never its text."""

import itertools
import re
import shlex
from contextlib import suppress

from confine.model.text import clean

_TOLD = 2000
_SHORTEST_SECRET = 8
"""Shorter lines, such as `fi` or `done`, give nothing away and turn up in any output."""
_TAKES_CODE = re.compile(r"-[a-z]*[ce]|--eval|--command")


def after_failed_check(check: str, output: str) -> str:
    told = clean(output)
    for piece in sorted(_pieces(clean(check)), key=len, reverse=True):
        told = told.replace(piece, "[the check]")
    if len(told) > _TOLD:
        told = "…" + told[-_TOLD:]
    return (
        "A check of your work failed. You can't see the check or run it. Find the cause, mend it, and finish the task. "
        f"The check's output ended with:\n\n{told.strip()}"
    )


def _pieces(check: str) -> set[str]:
    """Shells and interpreters quote the line that failed: of the check, or of a program that it gives them."""
    programs = [check]
    with suppress(ValueError):
        words = shlex.split(check)
        programs += [code for option, code in itertools.pairwise(words) if _TAKES_CODE.fullmatch(option)]
    lines = {line.strip() for program in programs for line in program.splitlines()}
    return {line for line in lines if len(line) >= _SHORTEST_SECRET}
