"""What real programs touch on Linux, put through the rules that they would have on macOS."""

import pytest

from confine.model.spec import Spec
from tests.support.recording import run_as_on_macos
from tests.support.world import OWN, write
from tui.demo.model import Call, bash

pytestmark = pytest.mark.linux


def test_claude_touches_nothing_that_macos_would_deny(world):
    world.repository()
    write(world.config / "settings.json", "{}")
    world.model.scripts["the task"] = [
        bash("cat <<END > made\nhello\nEND\nmktemp -d && git add . && git commit -qm Made && seq 100000"),
        Call("Write", {"file_path": f"{world.folder}/new", "content": "text"}),
        Call("TaskCreate", {"subject": "plan", "description": "a plan"}),
        Call("Bash", {"command": "echo later", "run_in_background": True}),
    ]
    claude = ["claude", "-p", "--session-id", OWN, "--permission-mode", "bypassPermissions", "the task"]
    spec = Spec(name="w", folder=str(world.folder), session_id=OWN, argv=claude)
    done, seen, denied = run_as_on_macos(world, spec)
    assert done.returncode == 0 and world.git("log", "-1", "--format=%s") == "Made", done
    assert ("file-write-data", str(world.own)) in seen and any("/session-env/" in path for _, path in seen)
    assert denied == []


def test_the_recording_notices_what_macos_would_deny(world):
    task = f"cat {world.lead}; touch {world.home}/outside; mkdir ~/work/inside"
    _, _, denied = run_as_on_macos(world, Spec(name="w", folder=str(world.folder), engine="command", task=task))
    assert denied == [f"file-read-data {world.lead}", f"file-write-data {world.home}/outside"]
