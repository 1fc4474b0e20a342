"""Runs a worker's checks on a copy of its result, and words a failure for the worker."""

import asyncio
import itertools
import os
import re
import shlex
import subprocess
from collections.abc import Callable
from contextlib import suppress

from msgspec import structs

from confine import files
from confine.agents.command import shell
from confine.launch import hidden_checks
from confine.launch.checkout import workspace_of
from confine.launch.plan import Plan, plan_line
from confine.launch.resources import MeteredRun
from confine.model import events
from confine.model.checks import CheckKind, CheckRun, Recheck
from confine.model.errors import CrewError
from confine.model.spec import Spec
from confine.model.text import clean, clip
from confine.policy import programs
from confine.store.records import Record

_LONGEST_CHECK = 30 * 60
_LONGEST_OUTPUT = 80_000
"""A message to a worker can hold no more."""
_TOLD = 2000
_SHORTEST_SECRET = 8
"""Shorter lines, such as `fi` or `done`, give nothing away and turn up in any output."""
_TAKES_CODE = re.compile(r"-[a-z]*[ce]|--eval|--command")


class Checks:
    """A check runs the worker's code, which could save the check's text. So it runs in a copy that is thrown away."""

    def __init__(self, record: Record) -> None:
        self._places = record.places
        self._record = record
        self._scratch = f"{record.private}/check"
        self._copy = f"{self._scratch}/result"
        self.output = ""
        """That of the last one to run."""
        self.result: CheckRun | None = None
        """Set once one has failed, or all have passed."""

    def begin(self, worker: Plan, recheck: Recheck | None) -> None:
        """After a turn they judge the worker's own files. A `recheck` names the tree, which may be that of a merge."""
        spec = self._record.spec()
        self._worker, self._tree, self._own_tree = worker, recheck.tree if recheck else None, ""
        self._open_check, self.result = recheck.open_check if recheck else spec.open_check, None
        lines: dict[CheckKind, str | None] = {"open": self._open_check, "hidden": spec.check}
        self._ahead = [(kind, line) for kind, line in lines.items() if line is not None]

    def prepare_next(self) -> Plan:
        """Blocks, to make the copy. The plan has no sign-in, and nothing writable that the worker will see again."""
        spec, worker, (kind, line), copy = self._record.spec(), self._worker, self._ahead[0], self._copy
        self.throw_away()
        files.make_private_folder(self._scratch)
        if spec.checkout:
            workspace = workspace_of(self._places, self._record)
            copy, self._tree, self._own_tree = workspace.export(spec.checkout, self._copy, self._tree)
            line = _after_setup(line, spec.checkout.setup, os.path.relpath(workspace.folder, worker.folder), kind)
        else:
            self._copy_folder(worker.folder)
        line = f"exec 2>&1; {line}"  # in two pipes, its output would be read out of order
        readable = (*worker.profile_spec.readable, *worker.profile_spec.writable)
        profile_spec = structs.replace(worker.profile_spec, writable=(), readable=readable)
        needs = structs.replace(worker.needs, private=self._scratch, folder_copy=copy)
        needs = hidden_checks.open_to_check(self._places, spec, needs) if kind == "hidden" else needs
        return structs.replace(plan_line(self._places, spec.name, line, profile_spec, needs), private=worker.private)

    async def attend(self, run: MeteredRun, on_output: Callable[[events.Output], None]) -> None:
        def collect(event: events.Output) -> None:
            self.output = clip(self.output + event.text, _LONGEST_OUTPUT)
            on_output(event)

        (kind, _), self.output = self._ahead.pop(0), ""
        try:
            code = await asyncio.wait_for(run.attend_printing(collect), _LONGEST_CHECK)
            ending = f"\nexit code {code}" if code else ""
            ending = f"\nstopped, because {run.overrun}" if run.overrun else ending
        except TimeoutError:
            ending = f"\nstopped after {_LONGEST_CHECK // 60} minutes"
        self.output = (self.output.rstrip() + ending).lstrip("\n")
        if ending or not self._ahead:
            has_hidden, failed = self._record.spec().check is not None, kind if ending else None
            self.result = CheckRun(self._tree or "", self._own_tree, self._open_check, has_hidden, failed)

    def throw_away(self) -> None:
        files.remove(self._scratch)

    def _copy_folder(self, folder: str) -> None:
        command = [programs.find(self._places, "cp") or "/bin/cp", "-a", "--reflink=auto", "--", folder, self._copy]
        done = subprocess.run(command, capture_output=True, errors="replace", env=programs.environment(self._places))
        if done.returncode:
            reason = f"Can't copy the result for its check: {done.stderr.strip()[:300]}."
            raise CrewError(reason, "Mend that, then resume the worker.")


def _after_setup(check: str, setup: str | None, top: str, kind: CheckKind) -> str:
    """The copy has nothing that git ignores, so it is set up afresh. That output is shown only if it fails.

    The project's check runs at the top, as its set-up line does. A hidden one runs where the worker started.
    """
    check = f"cd {shlex.quote(top)} && exec {shlex.join(shell(check))}" if kind == "open" else check
    if setup is None:
        return check
    failed = 'printf "The set-up line failed:\\n%s\\n" "$said"; exit 1'
    run_setup = f"said=$(cd {shlex.quote(top)} && {shlex.join(shell(setup))} 2>&1) || {{ {failed}; }}"
    return f"{run_setup}; exec {shlex.join(shell(check))}"


def feedback(spec: Spec, run: CheckRun | None, output: str) -> str:
    """What a worker is told of a failure. A hidden check's output holds its answers, so that takes `spec.feedback`."""
    mend, told = "Find the cause, mend it, and finish the task.", clean(output).strip()
    if run and run.failed == "open":
        return f"The project's check failed on your work: {run.open_check}\n{mend} Its output was:\n\n{told}"
    said = f"A check of your work failed. You can't see the check or run it. {mend}"
    if not spec.feedback:
        return said
    for piece in sorted(_pieces(clean(spec.check or "")), key=len, reverse=True):
        told = told.replace(piece, "[the check]")
    return f"{said} The check's output ended with:\n\n{'…' * (len(told) > _TOLD)}{told[-_TOLD:]}"


def output_path(record: Record) -> str:
    """Holds the whole output of the check that failed last. The status has only a part."""
    return f"{record.folder}/check-output.json"


def _pieces(check: str) -> set[str]:
    """Shells and interpreters quote the line that failed: of the check, or of a program that it gives them."""
    programs = [check]
    with suppress(ValueError):
        words = shlex.split(check)
        programs += [code for option, code in itertools.pairwise(words) if _TAKES_CODE.fullmatch(option)]
    lines = {line.strip() for program in programs for line in program.splitlines()}
    return {line for line in lines if len(line) >= _SHORTEST_SECRET}
