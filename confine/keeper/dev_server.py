"""Keeps a project's run line in a worker's folder: `python -m confine.keeper.dev_server NAME READY_FD LOCK_FD`.

READY_FD gets a `Response` once the line runs, or can't. SIGTERM stops it.
"""

import asyncio
import os
import shlex
import signal
import socket
import sys
from contextlib import suppress

from confine import files
from confine.agents.command import shell
from confine.flags.ranking import is_tool_noise
from confine.keeper import detach
from confine.keeper.control import Response
from confine.launch.side_sandbox import SideSandbox
from confine.model import events
from confine.model.denial import Denial
from confine.model.errors import CrewError
from confine.model.paths import parents
from confine.model.spec import Spec
from confine.model.text import one_line
from confine.policy.given import checkouts
from confine.policy.places import Places
from confine.store import side_processes
from confine.store.records import Record, Store
from confine.workspace.make.project import PROJECT_FILE, run_line

_KEPT = 16_000
_TICK = 0.5
_TICKS_BETWEEN_LOOKS = 6
"""Between two looks for ports, once it has one."""
_MOST_BLOCKS = 50


class DevServer:
    def __init__(self, record: Record) -> None:
        """Starts it. Raises CrewError."""
        self._record = record
        self._blocked: set[str] = set()
        line, top = _find(record.places, record.spec())
        self._output, self._saved = f"$ {line}\n", ""
        self._loop = asyncio.get_running_loop()
        command = shell(f"cd {shlex.quote(top)} || exit\n{line}")
        self._side = SideSandbox(record, command, {"PORT": str(_free_port())}, self._report)
        self._run = self._side.run
        self._stopped = asyncio.Event()
        self._loop.add_signal_handler(signal.SIGTERM, self._stopped.set)
        self._note({})

    async def keep(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            helpers = [tasks.create_task(self._watch()), tasks.create_task(self._stop_when_told())]
            code = await self._side.attend(self._collect)
            for task in helpers:
                task.cancel()
        if self._run.overrun:
            self._say(f"Stopped, because {self._run.overrun}.")
        else:
            self._say("Stopped." if self._stopped.is_set() else f"Exited with code {code}.")
        self._save_output()
        files.remove(self._record.run_path)

    async def _stop_when_told(self) -> None:
        await self._stopped.wait()
        await self._run.stop()

    async def _watch(self) -> None:
        ports: dict[int, int] = {}
        while True:
            for _ in range(_TICKS_BETWEEN_LOOKS if ports else 1):
                await asyncio.sleep(_TICK)
                self._save_output()
            before, ports = ports, await asyncio.to_thread(self._run.ports)
            if ports != before:
                self._note(ports)

    def _note(self, ports: dict[int, int]) -> None:
        with suppress(OSError):
            files.save(self._record.run_path, side_processes.Serving(os.getpid(), list(ports), ports))

    def _save_output(self) -> None:
        if self._saved != self._output:
            self._saved = self._output
            with suppress(OSError):
                files.save(side_processes.run_output_path(self._record), self._output)

    def _collect(self, event: events.Output) -> None:
        self._output = (self._output + event.text)[-_KEPT:]

    def _say(self, words: str) -> None:
        self._collect(events.Output(f"[crew: {words}]\n"))

    def _report(self, denial: Denial) -> None:
        """Called from the monitors' threads."""
        is_routine = denial.went_on or is_tool_noise(denial)
        if not is_routine and denial.path not in self._blocked and len(self._blocked) < _MOST_BLOCKS:
            self._blocked.add(denial.path)
            self._loop.call_soon_threadsafe(self._say, f"blocked: {denial.operation} {one_line(denial.path, 300)}")


def _find(places: Places, spec: Spec) -> tuple[str, str]:
    """The line, from the user's own file, and the top of the project as the worker sees it."""
    if spec.checkout:
        candidates = {spec.checkout.repository: checkouts.folder_of(places, spec.name)}
    else:
        folders = [spec.folder, *parents(spec.folder)]
        top = next((folder for folder in folders if os.path.lexists(f"{folder}/.git")), spec.folder)
        candidates = {spec.folder: spec.folder, top: top}
    for users, workers in candidates.items():
        line = run_line(users)
        if line:
            return line, workers
    path = f"{list(candidates)[-1]}/{PROJECT_FILE}"
    raise CrewError("The project has no run line.", f'Write one in {path}, such as: run = "npm run dev"')


def _free_port() -> int:
    """Each dev server gets its own port, so that two checkouts of one project can serve at once."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


async def _keep(name: str, ready: int) -> None:
    with open(ready, "wb", buffering=0) as pipe:
        try:
            running = DevServer(Store(Places.from_env()).record(name))
        except (CrewError, OSError) as error:
            pipe.write(files.encode(Response.of(error)))
            return
        with suppress(BrokenPipeError):
            pipe.write(files.encode(Response()))
    await running.keep()


if __name__ == "__main__":
    detach()
    asyncio.run(_keep(sys.argv[1], int(sys.argv[2])))
    os._exit(0)
