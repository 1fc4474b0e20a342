"""Runs a hidden check on a worker's result."""

import asyncio

from msgspec import structs

from confine import files, sandbox
from confine.agents import command_lines
from confine.agents.command.protocol import CommandEngine
from confine.keeper.plan import Plan
from confine.keeper.recorder import Recorder
from confine.keeper.run import Run
from confine.model import events
from confine.model.errors import CrewError
from confine.model.text import clip
from confine.policy import programs
from confine.policy.environment import worker_environment
from confine.policy.places import Places
from confine.policy.rules import build_profile
from confine.store.records import Record

LONGEST_CHECK = 30 * 60


class Check:
    """A check runs the worker's code, which could write the check down. So it gets a copy, which is thrown away."""

    def __init__(self, places: Places, record: Record, plan: Plan, command: str) -> None:
        self._places = places
        self._record = record
        self._plan = plan
        self._command = command
        self._scratch = f"{record.private}/check"
        self._copy = f"{self._scratch}/result"
        self._output = ""

    async def __aenter__(self) -> "Check":
        files.remove(self._scratch)
        files.make_private_folder(self._scratch)
        arguments = ("-a", "--reflink=auto", "--", self._plan.folder, self._copy)
        program, env = programs.find(self._places, "cp") or "/bin/cp", programs.environment(self._places)
        copying = await asyncio.create_subprocess_exec(program, *arguments, stderr=asyncio.subprocess.PIPE, env=env)
        _, complaint = await copying.communicate()
        if copying.returncode:
            await self.__aexit__()
            reason = f"Can't copy the result for its check: {complaint.decode(errors='replace').strip()[:300]}."
            raise CrewError(reason, "Mend that, then resume the worker.")
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(files.remove, self._scratch)

    def start(self, recorder: Recorder) -> Run:
        """In a fresh sandbox with no sign-in, and with nothing writable that the worker will see again."""
        shape = self._plan.shape
        shape = structs.replace(shape, writable=(), readable=(*shape.readable, *shape.writable))
        needs = structs.replace(
            self._plan.needs,
            private=self._scratch,
            folder_copy=self._copy,
            session=None,
            agent=(),
            programs=(sandbox.ENTRY,),
        )
        plan = structs.replace(
            self._plan,
            session=None,
            needs=needs,
            profile=build_profile(self._places, shape, needs),
            command=command_lines.shell(self._command),
            env=worker_environment(self._places.env, shape, self._record.name, claude=False, acp=False),
        )
        return Run(self._places, self._record, plan, recorder, CommandEngine(self._collect))

    async def verdict(self, run: Run) -> events.Checked:
        try:
            code = await asyncio.wait_for(run.attend(None, self._collect), LONGEST_CHECK)
            ending = f"\nexit code {code}" if code else ""
        except TimeoutError:
            ending = f"\nstopped after {LONGEST_CHECK // 60} minutes"
        return events.Checked(not ending, (self._output.rstrip() + ending).lstrip("\n"))

    def _collect(self, event: events.Event) -> None:
        assert isinstance(event, events.Output)
        self._output = clip(self._output + event.text, events.TEXT_LIMIT)
