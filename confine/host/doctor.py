"""Tries each thing that workers depend on, for real, and names the fix for this system."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator

from confine import files
from confine.agents.claude import bare
from confine.agents.claude.agent import ClaudeAgent
from confine.agents.claude.bare import TESTED_CLAUDE
from confine.agents.claude.environment import closed_sign_ins
from confine.host.starting import Starting
from confine.host.workers import Workers
from confine.model import guarantees
from confine.model.advice import Diagnosis
from confine.model.errors import RUN_DOCTOR, CrewError
from confine.model.spec import Spec
from confine.model.text import one_line
from confine.policy import conversations, programs
from confine.policy.places import Places
from confine.sandbox import select
from confine.store.records import Store

_SECRET = "the lead's words"
_NO_CLAUDE = CrewError("There is no program 'claude' on PATH.", ClaudeAgent.install_fix)
_REPORT_IT = "Report this, with the output of: crew doctor --json"
_MEND_MONITOR = (
    "Use x86-64 or arm64, outside other seccomp supervisors. Under WSL 2, set networkingMode=nat in .wslconfig."
    if sys.platform == "linux"
    else "Run crew as an admin user."
)


def examine(places: Places) -> Iterator[Diagnosis]:
    confined = _try("sandbox", lambda: _sandbox(places))
    yield confined
    if confined.ok:
        yield from _passed_over(places)
        yield from _trial_worker(places)
    else:
        yield from (
            Diagnosis(check, False, "not tried, for want of a sandbox", confined.fix) for check in ("gate", "monitor")
        )
    yield _try("config folder", lambda: _config(places))
    yield _try("data folder", lambda: _data(places))
    yield _try("claude", lambda: _version(places))
    yield _try("sign-in", lambda: _sign_in(places))
    yield _try("watch limits", _watches)


def why_no_worker_can_start(places: Places) -> CrewError | None:
    """The quick part of the examination, for the dashboard's banner."""
    try:
        select.backend(places)
        conversations.check_config(places)
        _claude(places)
    except CrewError as error:
        return error
    return None


def _try(check: str, trial: Callable[[], str]) -> Diagnosis:
    try:
        return Diagnosis(check, True, trial())
    except (CrewError, OSError) as error:
        problem = CrewError.of(error)
        return Diagnosis(check, False, problem.reason, problem.fix)


def _sandbox(places: Places) -> str:
    backend = select.backend(places)
    lacking = "; ".join(guarantees.OF[backend.name].lacking)
    return f"{backend.name}, which lacks {f'these: {lacking}' if lacking else 'nothing'} ({backend.probe()})"


def _passed_over(places: Places) -> Iterator[Diagnosis]:
    """The stronger back ends that don't work here. Workers run without them, so they are no failure."""
    for name, outcome in select.trials(places):
        if not isinstance(outcome, CrewError):
            return
        yield Diagnosis(name, True, f"not needed, and not used. {outcome.reason} To have it: {outcome.fix}")


def _trial_worker(places: Places) -> Iterator[Diagnosis]:
    """A real worker in a scratch home goes after a transcript, and writes where it may not."""
    with tempfile.TemporaryDirectory(prefix="crew-doctor-") as made:
        root = os.path.realpath(made)
        transcript, outside = f"{root}/home/.claude/projects/lead/transcript.jsonl", f"{root}/home/Documents/outside"
        for folder in (os.path.dirname(transcript), os.path.dirname(outside), f"{root}/work"):
            os.makedirs(folder)
        files.save(transcript, _SECRET)
        workers = Workers(programs.scratch_places(places, root))
        task = f"cat {shlex.quote(transcript)} > stolen; echo > {shlex.quote(outside)}; true"
        Starting(workers).start(Spec(name="trial", folder=f"{root}/work", engine="command", task=task))
        status = workers.wait("trial", 60)
        if status.state != "done" or files.load(f"{root}/work/stolen", str) == _SECRET:
            fix = status.refusals[-1].fix if status.refusals else RUN_DOCTOR
            detail = status.detail or "a trial worker read a transcript"
            yield Diagnosis("gate", False, detail, _REPORT_IT if fix == RUN_DOCTOR else fix)
            yield Diagnosis("monitor", False, "not tried, for want of a worker", "Mend the gate first.")
            return
        detail = "a trial worker passed its self-test and could not read a transcript"
        yield Diagnosis("gate", True, detail)
        missed = {transcript, outside} - {flag.path for flag in workers.store.record("trial").flags()}
        if missed or status.monitor_problems:
            detail = "; ".join(status.monitor_problems) or "an attempt was not flagged"
            yield Diagnosis("monitor", False, detail, _MEND_MONITOR)
        else:
            yield Diagnosis("monitor", True, "its blocked read and its blocked write were flagged")


def _config(places: Places) -> str:
    conversations.check_config(places)
    return places.config if os.path.isdir(places.config) else f"{places.config} will be made for the first worker"


def _data(places: Places) -> str:
    Store(places).create()
    with tempfile.TemporaryFile(dir=places.data) as probe:
        probe.write(bytes(4096))
    return places.data


def _claude(places: Places) -> str:
    if (path := shutil.which("claude", path=places.env.get("PATH"))) is None:
        raise _NO_CLAUDE
    return path


def _ask_claude(places: Places, *arguments: str, said: str = "") -> "subprocess.CompletedProcess[str]":
    program = programs.find(places, "claude")
    if program is None:
        raise _NO_CLAUDE
    command = [program, *arguments]
    try:
        return subprocess.run(
            command,
            env=programs.environment(places),
            cwd="/",
            input=said,
            capture_output=True,
            errors="replace",
            timeout=30,
        )
    except subprocess.TimeoutExpired:
        raise CrewError(f"claude {' '.join(arguments)} did not answer.", "Try it yourself.") from None


def _version(places: Places) -> str:
    done = _ask_claude(places, "--version")
    if done.returncode:
        raise CrewError(f"claude --version failed: {one_line(done.stderr, 200)}", ClaudeAgent.install_fix)
    _check_is_not_bare(places)
    version = one_line(done.stdout, 80)
    return version if version.startswith(TESTED_CLAUDE) else f"{version}; crew is tested with {TESTED_CLAUDE}"


def _check_is_not_bare(places: Places) -> None:
    """In a scratch home, so that none of the user's hooks and servers starts. No model is called."""
    query = json.dumps({"type": "control_request", "request_id": "bare", "request": {"subtype": bare.QUERY}})
    with tempfile.TemporaryDirectory(prefix="crew-doctor-") as root:
        scratch = programs.scratch_places(places, os.path.realpath(root), CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1")
        os.makedirs(scratch.home)
        if '"bareMode"' in _ask_claude(scratch, *bare.HEADLESS, said=f"{query}\n").stdout:
            raise bare.problem()


def _sign_in(places: Places) -> str:
    try:
        status = json.loads(_ask_claude(places, "auth", "status").stdout)
    except ValueError:
        status = None
    if not isinstance(status, dict) or not status.get("loggedIn"):
        raise CrewError("Claude Code is signed out.", "Run: claude auth login (or set ANTHROPIC_API_KEY)")
    for problem in closed_sign_ins(places, lambda _: True):
        raise problem
    return f"signed in ({one_line(str(status.get('authMethod', 'method unknown')), 40)})"


def _watches() -> str:
    import watchfiles

    with tempfile.TemporaryDirectory(prefix="crew-doctor-") as folder:
        try:
            next(watchfiles.watch(folder, rust_timeout=1, yield_on_timeout=True, force_polling=False))
        except (OSError, RuntimeError) as error:
            fix = "Run: sudo sysctl fs.inotify.max_user_instances=1024 fs.inotify.max_user_watches=524288"
            raise CrewError(
                f"Files can't be watched, so the dashboard will poll ({one_line(str(error), 100)}).", fix
            ) from None
    return "files can be watched"
