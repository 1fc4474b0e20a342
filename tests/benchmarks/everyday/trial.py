"""Runs one kit's jobs. Each run starts from the same copy of the home, so none warms a cache for the next."""

import os
import shlex
import subprocess
import sys
from dataclasses import dataclass
from functools import partial

from msgspec import structs

from confine import files
from confine.model.spec import Spec
from tests.benchmarks.everyday.index import MCP_SERVER, TOOLS, Index
from tests.benchmarks.everyday.jobs import load_home
from tests.support.recording import run_as_on_macos
from tests.support.world import OWN, World, write
from tui.demo.model import Call

CONTROL, FOLDER, CHECKOUT = MODES = ("without crew", "in the folder", "in a checkout")
AS_ON_MACOS = "by macOS rules"
_COMMIT = "git add -A; git diff --cached --quiet || git commit -qnm 'Earlier work'"
_TASK = "Do the everyday job."
_PATIENCE = 140


@dataclass(frozen=True)
class Outcome:
    job: str
    mode: str
    worked: bool
    flags: tuple[str, ...]
    output: str

    @property
    def is_clean(self):
        return self.worked and not self.flags


class Trial:
    def __init__(self, kit, backend):
        self._kit = kit
        self._world = world = World()
        world.env["CREW_SANDBOX"] = backend
        self._index = Index(world.root / "site")
        self._saved = world.root / "saved-home"
        tools = [TOOLS / "conda/bin", TOOLS / "python/bin", TOOLS / "node_modules/.bin"]
        path = [
            *self._folders(kit),
            world.home / ".local/bin",
            *tools,
            os.path.dirname(sys.executable),
            world.env["PATH"],
        ]
        self._env = world.env | {"PATH": ":".join(map(str, path)), "SHELL": "/bin/bash"}
        # Java asks the password file, not $HOME.
        self._env |= {"MAVEN_OPTS": f"-Duser.home={world.home}", "GRADLE_USER_HOME": str(world.home / ".gradle")}

    def __enter__(self):
        self._world.env = self._env
        try:
            self._prepare(load_home())
            self._prepare(self._kit)
        except BaseException:
            self.__exit__()
            raise
        self._world.home.rename(self._saved)
        return self

    def __exit__(self, *_):
        self._index.stop()
        self._world.close()

    def run(self, job, mode):
        world = self._world
        files.remove(str(world.home))
        subprocess.run(["cp", "-a", self._saved, world.home], check=True)
        world.env = {name: value for name, value in (self._env | job.env).items() if value}
        world.env["PATH"] = ":".join([*self._folders(job), world.env["PATH"]])
        self._prepare(job)
        world.requests.clear()
        world.model.scripts[_TASK] = [Call(tool, arguments) for tool, arguments in job.calls]
        folder = (world.folder / job.start).resolve()
        run = {CONTROL: self._unconfined, AS_ON_MACOS: self._recorded}.get(mode, partial(self._confined, mode=mode))
        finished, flags, output = run(job, folder)
        unheard = [words for words in job.heard if words not in world.sent_to_model()]
        output += "".join(f"\nThe model never heard {words!r}." for words in unheard)
        return Outcome(job.name, mode, finished and not unheard, flags, output.strip())

    def _folders(self, part):
        return [str(self._world.home / name[2:] if name.startswith("~/") else TOOLS / name) for name in part.path]

    def _prepare(self, part):
        world = self._world
        for name, text in part.files.items():
            path = write(world.home / name[2:] if name.startswith("~/") else world.folder / name, self._filled(text))
            path.chmod(0o755 if text.startswith("#!") else 0o644)
        variables = [f"SITE={self._index.site}", f"MCP_SERVER={MCP_SERVER}", f"TOOLS={TOOLS}"]
        done = world.run("env", *variables, *self._shell(f"({part.setup}\n:)\n{_COMMIT}"))
        assert done.returncode == 0, f"The set-up of {part.name!r} failed:\n{done.stdout}{done.stderr}"

    def _unconfined(self, job, folder):
        claude = ["env", "IS_SANDBOX=1", "claude", "-p", "--dangerously-skip-permissions", _TASK]
        done = self._world.run(*(self._shell(job.run) if job.run else claude), cwd=folder)
        return done.returncode == 0, (), done.stdout + done.stderr

    def _recorded(self, job, folder):
        """Each path that Seatbelt's rules would deny counts as a flag."""
        claude = ["claude", "-p", "--session-id", OWN, "--dangerously-skip-permissions", _TASK]
        spec = Spec(name="w", folder=str(folder), session_id=OWN, argv=self._shell(job.run) if job.run else claude)
        spec = structs.replace(spec, mcp_servers=job.mcp_servers)
        done, _, denied = run_as_on_macos(self._world, spec)
        files.remove(str(self._world.data))
        return done.returncode == 0, tuple(denied), done.stdout + done.stderr

    def _confined(self, job, folder, mode):
        world, workers = self._world, self._world.workers
        engine, task = ("command", shlex.join(self._shell(job.run))) if job.run else ("claude", _TASK)
        spec = Spec(name="w", folder=str(folder), engine=engine, task=task, wants_checkout=mode == CHECKOUT)
        world.host.starting.start(structs.replace(spec, mcp_servers=job.mcp_servers))
        status = workers.wait("w", _PATIENCE)
        workers.kill("w")
        flags = tuple(f"{flag.operation} {flag.path.replace(str(world.home), '~')}" for flag in world.flags())
        finished = status.outcome == "succeeded"
        output = world.logs() + status.detail if flags or job.heard or not finished else ""
        workers.remove("w", force=True)
        return finished, flags, output

    def _shell(self, line):
        return ["sh", "-ec", self._filled(line)]

    def _filled(self, text):
        return text.replace("@INDEX@", self._index.url)
