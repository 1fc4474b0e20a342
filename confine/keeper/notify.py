"""Gives each event that needs a person to the `notify` command of their config.toml.

That command runs outside any sandbox. So neither it, nor a file that it names, nor config.toml itself may be where a
worker could write, and what a worker said reaches it only on stdin. Nothing waits for it.
"""

import json
import os
import shlex
import sys
import time
from contextlib import suppress

from confine.model.errors import CrewError
from confine.model.status import Status
from confine.model.text import one_line
from confine.policy import programs, trust
from confine.policy.places import Places

_PATIENCE = 60
_LONGEST_LOG = 2**20
_RUNNER = """
import os, signal, subprocess, sys, time
def say(problem):
    print(time.strftime("%F %T"), sys.argv[2], problem, file=sys.stderr, flush=True)
try:
    if code := subprocess.Popen(sys.argv[2:]).wait(float(sys.argv[1])):
        say(f"exited with code {code}")
except subprocess.TimeoutExpired:
    say(f"was stopped after {sys.argv[1]} s")
    os.killpg(0, signal.SIGKILL)
except OSError as error:
    say(error)
"""
"""It outlives the keeper, to end a command that hangs and to say how one failed."""


def tell(places: Places, status: Status, event: str, text: str) -> None:
    """`text` follows the worker's name. What goes wrong is written to notify.log in the data folder."""
    if status.foreground or not os.path.lexists(places.settings_file):
        return
    log_path = f"{places.data}/notify.log"
    with suppress(OSError), open(log_path, "a", errors="replace") as log:
        if log.tell() > _LONGEST_LOG:
            log.truncate(0)
        try:
            if argv := command(places):
                _start(places, argv, _as_json(status, event, text), log.fileno())
        except (CrewError, OSError) as error:
            print(time.strftime("%F %T"), CrewError.of(error).with_fix, file=log)


def command(places: Places) -> list[str]:
    """With the whole path of its program. Empty if there is none."""
    from confine.policy.config import settings_file, toml_file  # a listing needs no TOML
    from confine.policy.git import is_exposed

    path = places.settings_file
    content = toml_file.read_bytes(path) if os.path.lexists(path) else b""
    words = settings_file.read_settings(path, content).notify
    if not words:
        return []
    trust.check_is_users_own(places, path, content)
    name, *arguments = (places.expand(word, "/") if word.startswith("~/") else word for word in words)
    program = None if "/" in name and not os.path.isabs(name) else programs.find(places, name)
    if program is None:
        raise CrewError(f"The notify command {name} is not installed.", f"Give its whole path in {path}.")
    if is_exposed(places, shlex.join(arguments)):
        reason = "The notify command names a file that a worker could have written, so crew won't run it."
        raise CrewError(reason, "Move that file to a folder where no worker has worked.")
    return [program, *arguments]


def _as_json(status: Status, event: str, text: str) -> bytes:
    told = {
        "event": event,
        "worker": status.name,
        "state": status.state,
        "text": one_line(f"{status.name} {text}", 500),
        "crew": status.crew,
        "repository": status.repository,
        "time": time.strftime("%FT%TZ", time.gmtime()),
    }
    return json.dumps(told).encode() + b"\n"


def _start(places: Places, argv: list[str], event: bytes, log: int) -> None:
    import subprocess
    import tempfile

    from confine.threads import in_background

    with tempfile.TemporaryFile(dir=places.data) as stdin:  # a pipe could fill up
        stdin.write(event)
        stdin.seek(0)
        runner = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _RUNNER, str(_PATIENCE), *argv],
            stdin=stdin,
            stdout=subprocess.DEVNULL,
            stderr=log,
            env=programs.environment(places),
            cwd="/",
            start_new_session=True,
        )
    in_background(runner.wait)
