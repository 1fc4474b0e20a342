"""A conversation that the user carries on with their own Claude is not handed back to the worker."""

import subprocess

import pytest

from tests.support.world import SECRET, until
from tui.demo.model import bash

pytestmark = pytest.mark.usefixtures("each_back_end")


def say(world, text, steps):
    world.requests.clear()
    world.model.scripts[text] = steps
    world.crew("send", "w", text)
    return world.wait()


def lose_keeper(world):
    world.keeper().kill()
    until(lambda: world.status().state == "lost")


WAYS_TO_REST = {"idle": lambda world: None, "killed": lambda world: world.workers.kill("w"), "lost": lose_keeper}


@pytest.mark.parametrize("state", WAYS_TO_REST)
def test_the_worker_goes_on_from_before_and_the_user_keeps_everything(world, state):
    first = world.turn(["The first answer."])
    transcript = world.project / f"{first.session_id}.jsonl"
    until(lambda: "The first answer." in transcript.read_text())
    WAYS_TO_REST[state](world)
    assert world.run("claude", "-p", "--resume", first.session_id, SECRET).returncode == 0
    whole = transcript.read_text()

    later = say(world, "go on", [bash(f"cat {transcript}"), "Went on."])
    assert later.result == "Went on."
    assert "The first answer." in world.sent_to_model()
    assert SECRET not in world.sent_to_model()
    assert later.earlier_session_ids == [first.session_id]
    assert "carried on outside crew" in later.warnings[0]
    assert SECRET in whole
    assert transcript.read_text().startswith(whole)

    world.workers.kill("w")
    assert say(world, "once more", ["Again."]).session_id == later.session_id
    assert "Went on." in world.sent_to_model()
    assert SECRET not in world.sent_to_model()


@pytest.mark.parametrize("state", WAYS_TO_REST)
def test_a_conversation_that_nobody_touched_stays_the_workers(world, state):
    first = world.turn(["The first answer."])
    WAYS_TO_REST[state](world)
    later = say(world, "go on", ["Went on."])
    assert later.session_id == first.session_id
    assert later.warnings == []


def test_a_worker_at_work_is_stopped_as_soon_as_its_conversation_is_opened(world):
    world.model.scripts["the job"] = [bash("touch ready; sleep 100")]
    session_id = world.start("the job").session_id
    until((world.folder / "ready").exists)
    until(lambda: "touch ready" in (world.project / f"{session_id}.jsonl").read_text())
    line = ["claude", "-p", "--verbose", "--input-format=stream-json", "--output-format=stream-json"]
    options = {"env": world.env, "cwd": world.folder, "stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
    with subprocess.Popen([*line, "--resume", session_id], **options):
        until(lambda: world.status().state == "killed")
    assert "opened outside crew" in world.status().detail
