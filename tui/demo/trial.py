"""For `crew doctor`: one turn of the user's real Claude Code in the real sandbox, on the scripted model."""

import os
import tempfile

from confine import files
from confine.host.host import Host
from confine.model.advice import Diagnosis
from confine.model.errors import CrewError
from confine.model.spec import Spec
from confine.policy import programs
from confine.policy.places import Places
from tui.demo.model import ScriptedModel, bash

_CHECK = "claude turn"
_TASK = "Run one command."
_COMMAND = "cat <<END > made\n$(mktemp)\nEND"
"""A here-document and a temp file, since shells and systems differ in where they put those."""
_PATIENCE = 60
_REPORT_IT = "Report this, with the output of: crew doctor --json"


def try_a_turn(places: Places) -> Diagnosis:
    root = os.path.realpath(tempfile.mkdtemp(prefix="crew-doctor-"))
    model = ScriptedModel()
    model.scripts[_TASK] = [bash(_COMMAND)]
    try:
        for folder in ("home", "work"):
            os.mkdir(f"{root}/{folder}")
        problem = _problem(Host(programs.scratch_places(places, root, **model.env)), f"{root}/work")
    except (CrewError, OSError) as error:
        problem = CrewError.of(error).reason
    finally:
        model.stop()
        files.remove(root)
    if problem:
        return Diagnosis(_CHECK, False, problem, _REPORT_IT)
    return Diagnosis(_CHECK, True, "your Claude Code ran a Bash command in the sandbox, on a scripted model")


def _problem(host: Host, folder: str) -> str | None:
    host.starting.start(Spec(name="trial", folder=folder, task=_TASK))
    try:
        worker = host.workers.wait("trial", _PATIENCE)
    finally:
        host.workers.kill("trial")
    blocked = ", ".join(flag.path for flag in host.flags.of("trial").flags if not flag.routine)
    if os.path.isfile(f"{folder}/made") and os.path.getsize(f"{folder}/made") > 1:
        return f"its Bash command ran, but these were blocked: {blocked}" if blocked else None
    return f"its Bash command did not run. {worker.detail} Blocked: {blocked or 'nothing'}."
