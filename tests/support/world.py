"""A scratch machine: its own home, config folder, data folder, lead transcript and scripted model."""

import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import pytest

from confine import files
from confine.host.host import Host
from confine.model.spec import Spec
from confine.policy.conversations import project_name
from confine.policy.places import Places
from confine.sandbox import select
from confine.store import journal
from tui.demo.model import ScriptedModel

PROJECT = Path(__file__).resolve().parents[2]
NODE_TOOLS = PROJECT / ".tools/node_modules/.bin"
CREW = os.environ.get("CREW_COMMAND") or str(Path(sys.executable).with_name("crew"))
CLAUDE = Path(importlib.util.find_spec("claude_agent_sdk").origin).parent / "_bundled/claude"
LEAD = "11111111-1111-4111-8111-111111111111"
OWN = "22222222-2222-4222-8222-222222222222"
PICTURE = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
SECRET = "the lead's secret words"


def until(condition, timeout=60):
    """Waits for a condition, and returns its value. The timeout only turns a hang into a failure."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def whole_journal(path):
    entries, start = [], 0
    while (chunk := journal.read_forward(path, start))[1] != start:
        entries, start = entries + chunk[0], chunk[1]
    return entries


def pause_then(script):
    """A command worker's line that waits for `World.go`."""
    return f"touch ready; until [ -e go ]; do sleep 0.02; done; {script}"


class World:
    def __init__(self, parent="/tmp"):
        self.root = Path(tempfile.mkdtemp(prefix="crew-", dir=parent)).resolve()
        self.home, self.bin, self.data = self.root / "home", self.root / "bin", self.root / "data"
        self.config, self.folder = self.home / ".claude", self.home / "work"
        self.projects = self.config / "projects"
        self.project = self.projects / project_name(str(self.folder))
        self.own = self.project / f"{OWN}.jsonl"
        self.lead = write(self.project / f"{LEAD}.jsonl", SECRET)
        self.history = write(self.config / "history.jsonl", SECRET)
        self.folder.mkdir()
        self.bin.mkdir()
        (self.bin / "claude").symlink_to(CLAUDE)
        self.model = ScriptedModel()
        self.requests = []
        self.model.on_request = self.requests.append
        self.env = {
            "PATH": f"{self.bin}:{os.environ['PATH']}",
            "HOME": str(self.home),
            "CREW_HOME": str(self.data),
            "LANG": "C.UTF-8",
            **self.model.env,
            **{name: os.environ[name] for name in ("CREW_SANDBOX", "CREW_LANDLOCK_ABI") if name in os.environ},
        }

    @property
    def places(self):
        return Places.from_env(self.env)

    @property
    def held(self):
        """The guarantees of its back end."""
        return select.held(self.places)

    @property
    def host(self):
        return Host(self.places)

    @property
    def workers(self):
        return self.host.workers

    def run(self, *command, cwd=None, **options):
        options = {"capture_output": True, "errors": "replace", "timeout": 150} | options
        stdin = {} if "input" in options else {"stdin": subprocess.DEVNULL}
        return subprocess.run(list(map(str, command)), env=self.env, cwd=cwd or self.folder, **stdin, **options)

    def crew(self, *arguments, code=0, **options):
        done = self.run(CREW, *arguments, **options)
        assert "Traceback" not in done.stderr, done.stderr
        assert code is None or done.returncode == code, (done.returncode, done.stdout, done.stderr)
        return done

    def background(self, *arguments):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        take_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background job ignores it
        options = {"env": self.env, "cwd": self.folder, "text": True, "preexec_fn": take_ctrl_c}
        return subprocess.Popen([CREW, *arguments], **options, **pipes)

    def json(self, *arguments):
        return json.loads(self.crew(*arguments, "--json").stdout)

    def confined(self, script, *options):
        """Runs a shell script under a worker's profile. Returns everything that it printed."""
        done = self.crew("exec", *options, "--", "sh", "-c", script, code=None)
        assert done.returncode != 125, done.stderr
        return done.stdout + done.stderr

    def verdicts(self, attempts, *options):
        """Tries each shell line in one sandbox. Returns the ones that succeeded, and all their output."""
        lines = [f"if ( {line} ) </dev/null 2>&1; then echo; echo @ok {n}; fi" for n, line in enumerate(attempts)]
        output = self.confined("\n".join([*lines, "echo @finished"]), *options)
        assert "@finished" in output, output
        return [line for n, line in enumerate(attempts) if f"\n@ok {n}\n" in output], output

    def start(self, task, name="w", **fields):
        status = self.host.starting.start(Spec(**{"name": name, "folder": str(self.folder), "task": task} | fields))
        assert status.state != "refused", status.detail
        return status

    def command(self, line, name="w", **fields):
        return self.start(line, name, engine="command", **fields)

    def turn(self, steps, name="w", **fields):
        """Starts real Claude Code on a script, and waits for it."""
        self.model.scripts[f"task for {name}"] = steps
        self.start(f"task for {name}", name, **fields)
        return self.wait(name)

    def wait(self, name="w"):
        return self.workers.wait(name, 120)

    def go(self):
        write(self.folder / "go")
        self.wait()
        return self.logs()

    def status(self, name="w"):
        return self.workers.get(name)

    def record(self, name="w"):
        return self.workers.store.find(name)

    def flags(self, name="w"):
        return [flag for flag in self.record(name).flags() if not flag.routine]

    def events(self, kind, name="w"):
        return [event for _, event in whole_journal(self.record(name).journal) if isinstance(event, kind)]

    def logs(self, name="w"):
        return self.crew("logs", name).stdout

    def sent_to_model(self):
        return json.dumps(self.requests)

    def profile(self, name, text):
        return write(self.home / f".config/crew/profiles/{name}.toml", text)

    def giving(self, *paths):
        """The options for a profile that lets a worker read these."""
        self.profile("giving", f"readable = {json.dumps(list(map(str, paths)))}")
        return "--profile", "giving"

    def git(self, *arguments, cwd=None):
        done = self.run("git", *arguments, cwd=cwd)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def repository(self, **contents):
        write(self.home / ".gitconfig", "[user]\nname = Test\nemail = test@example.invalid\n")
        self.git("init", "-q", "-b", "main")
        for name, text in (contents or {"readme": "hello\n"}).items():
            write(self.folder / name, text)
        self.git("add", ".")
        self.git("commit", "-qm", "Start")

    def processes(self):
        """Every process that belongs to this world: keepers, sandboxes, and whatever runs in them."""
        found = []
        for process in psutil.process_iter():
            try:
                ours = process.environ().get("HOME") == str(self.home) and process.status() != psutil.STATUS_ZOMBIE
                found += [process, *process.children(recursive=True)] if ours else []
            except psutil.Error:
                continue
        return list({process.pid: process for process in found}.values())

    def keeper(self, name="w"):
        (keeper,) = [p for p in self.processes() if command_line(p)[2:5] == ["-m", "confine.keeper", name]]
        return keeper

    def leftovers(self):
        mounts = [disk.mountpoint for disk in psutil.disk_partitions(all=True) if "crew-gate" in disk.device]
        sockets = Path(self.env["CREW_HOME"]).glob("workers/*/socket")
        return [*self.processes(), *(mount for mount in mounts if str(self.root) in mount), *sockets]

    def close(self):
        workers = self.workers
        logs = "".join(log.read_text() for log in Path(workers.places.data).glob("[ws]*/*/*.log"))
        try:
            for status in workers.all():
                workers.kill(status.name)
        finally:
            self.model.stop()
            until(self._removed)
        assert not logs, logs

    def _removed(self):
        """A keeper or a dashboard's thread that is on its way out may still add a file."""
        with suppress(OSError):
            files.remove(str(self.root))
        return not self.root.exists()


def command_line(process):
    try:
        return process.cmdline()
    except psutil.Error:
        return []


def leave_out(reason):
    """In CI nothing is left out."""
    assert not os.environ.get("CREW_TEST_ALL"), f"Can't run {reason}"
    pytest.skip(reason)


def need(program):
    path = shutil.which(program) or shutil.which(program, path=NODE_TOOLS)
    return path or leave_out(f"the tests that need {program}, which is not installed.")
