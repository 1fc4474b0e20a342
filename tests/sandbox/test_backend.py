"""The back end's interface, with no keeper around it."""

import os
import re

import pytest

from confine.launch.run import make_private_places
from confine.launch.worker_plan import make_plan
from confine.model.spec import Spec
from confine.sandbox import select
from confine.sandbox.base import Launch
from tests.support.world import PROJECT, write


def confined(world, script, stdio, **options):
    plan = make_plan(world.places, Spec(name="w", folder=str(world.folder), engine="acp", agent="sh"))
    make_private_places(plan)
    launch = Launch(
        profile=plan.profile,
        command=["sh", "-c", script],
        env=plan.env,
        folder=plan.folder,
        private=plan.needs.private,
        scratch=plan.needs.private,
        canary=str(write(world.data / "canary")),
        stdio=stdio,
        **options,
    )
    return select.backend(world.places).start(launch, lambda denial: None)


@pytest.mark.parametrize("released", [True, False])
def test_nothing_runs_until_it_is_released(world, released):
    sandbox = confined(world, "touch ran", (0, 1, 2))
    if released:
        sandbox.release()
        assert sandbox.wait() == 0
    sandbox.close()
    assert (world.folder / "ran").exists() is released


@pytest.mark.parametrize("owns_terminal", [True, False])
def test_a_pty_becomes_its_terminal_only_if_it_was_made_for_it(world, owns_terminal):
    ours, theirs = os.openpty()
    sandbox = confined(world, "echo hello > /dev/tty", (theirs,) * 3, owns_terminal=owns_terminal)
    sandbox.release()
    sandbox.wait()
    sandbox.close()
    assert os.read(ours, 100).startswith(b"hello") is owns_terminal
    os.close(ours)
    os.close(theirs)


def test_an_unknown_back_end_is_refused_and_never_replaced(world):
    world.env["CREW_SANDBOX"] = "none"
    assert "CREW_SANDBOX" in world.crew("exec", "--", "touch", "ran", code=125).stderr
    assert not (world.folder / "ran").exists()


@pytest.mark.fast
def test_the_sandbox_code_names_no_agent():
    names = re.compile(r"claude|gemini|codex|qwen|jsonl|/projects", re.IGNORECASE)
    assert [path.name for path in (PROJECT / "confine/sandbox").rglob("*.py") if names.search(path.read_text())] == []


@pytest.mark.bubblewrap
def test_closing_it_again_takes_nothing_from_the_next_launch(world):
    from confine.sandbox.bwrap import gate_mount

    sandbox = confined(world, "true", (0, 1, 2))
    sandbox.close()
    private = str(world.data / "private/w")
    point = gate_mount.make_point(private)
    sandbox.close()
    assert os.path.isdir(point)
    gate_mount.detach(world.places, private)
    assert not os.path.isdir(point)
