"""Runs a hidden check on a copy of a worker's result, and words a failure for the worker."""

import asyncio
import itertools
import os
import re
import shlex
import subprocess
from contextlib import suppress

from msgspec import structs

from confine import files
from confine.agents.command import shell
from confine.launch import hidden_checks
from confine.launch.checkout import workspace_of
from confine.launch.plan import Plan, plan_line
from confine.launch.resources import MeteredRun
from confine.model import events
from confine.model.errors import CrewError
from confine.model.text import clean, clip
from confine.policy import programs
from confine.store.records import Record

_LONGEST_CHECK = 30 * 60
_TOLD = 2000
_SHORTEST_SECRET = 8
"""Shorter lines, such as `fi` or `done`, give nothing away and turn up in any output."""
_TAKES_CODE = re.compile(r"-[a-z]*[ce]|--eval|--command")


class Check:
    """A check runs the worker's code, which could save the check's text. So it runs in a copy that is thrown away."""

    def __init__(self, record: Record) -> None:
        self._places = record.places
        self._record = record
        self._scratch = f"{record.private}/check"
        self._copy = f"{self._scratch}/result"
        self._output = ""

    def prepare(self, worker: Plan) -> Plan:
        """Blocks, to make the copy. The plan has no sign-in, and nothing writable that the worker will see again."""
        spec = self._record.spec()
        assert spec.check is not None
        self._output = ""
        self.throw_away()
        files.make_private_folder(self._scratch)
        line, copy = spec.check, self._copy
        if spec.checkout:
            workspace = workspace_of(self._places, self._record)
            copy = workspace.export(spec.checkout, self._copy)
            line = _after_setup(line, spec.checkout.setup, os.path.relpath(workspace.folder, worker.folder))
        else:
            self._copy_folder(worker.folder)
        readable = (*worker.profile_spec.readable, *worker.profile_spec.writable)
        profile_spec = structs.replace(worker.profile_spec, writable=(), readable=readable)
        needs = structs.replace(worker.needs, private=self._scratch, folder_copy=copy)
        needs = hidden_checks.open_to_check(self._places, spec, needs)
        return structs.replace(plan_line(self._places, spec.name, line, profile_spec, needs), private=worker.private)

    async def verdict(self, run: MeteredRun) -> events.Checked:
        try:
            code = await asyncio.wait_for(run.attend_printing(self._collect), _LONGEST_CHECK)
            ending = f"\nexit code {code}" if code else ""
            ending = f"\nstopped, because {run.overrun}" if run.overrun else ending
        except TimeoutError:
            ending = f"\nstopped after {_LONGEST_CHECK // 60} minutes"
        return events.Checked(not ending, (self._output.rstrip() + ending).lstrip("\n"))

    def throw_away(self) -> None:
        files.remove(self._scratch)

    def _copy_folder(self, folder: str) -> None:
        command = [programs.find(self._places, "cp") or "/bin/cp", "-a", "--reflink=auto", "--", folder, self._copy]
        done = subprocess.run(command, capture_output=True, errors="replace", env=programs.environment(self._places))
        if done.returncode:
            reason = f"Can't copy the result for its check: {done.stderr.strip()[:300]}."
            raise CrewError(reason, "Mend that, then resume the worker.")

    def _collect(self, event: events.Output) -> None:
        self._output = clip(self._output + event.text, events.TEXT_LIMIT)


def _after_setup(check: str, setup: str | None, top: str) -> str:
    """The copy has nothing that git ignores, so it is set up afresh. Its output is shown only if it fails."""
    if setup is None:
        return check
    failed = 'printf "The set-up line failed:\\n%s\\n" "$said"; exit 1'
    run_setup = f"said=$(cd {shlex.quote(top)} && {shlex.join(shell(setup))} 2>&1) || {{ {failed}; }}"
    return f"{run_setup}; exec {shlex.join(shell(check))}"


def after_failed_check(check: str, output: str) -> str:
    """What a worker is told: the end of the check's output, and never its text."""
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
