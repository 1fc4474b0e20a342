"""What release 0.1.0 stored, left running and printed still holds."""

import json

import pytest

from tests.support.release import released_crew
from tests.support.world import command_line, until, write
from tui.demo.model import bash

pytestmark = pytest.mark.bubblewrap  # the release has no other on Linux


@pytest.fixture
def old(world):
    return released_crew(world)


def test_a_worker_that_it_left_running_is_listed_read_steered_killed_and_resumed(world, old):
    world.model.scripts |= {"job-1": [bash(f"cat {world.lead}"), "The word is quince."], "job-2": ["Still here."]}
    old("start", "--name", "w", "job-1")
    assert any("confine.workers" in command_line(process) for process in world.processes())
    assert world.crew("wait", "w", "--ok").stdout == "idle\n" and "quince" in world.logs()
    world.crew("send", "w", "job-2")
    assert world.wait().result == "Still here."
    session_id = world.status().session_id
    assert world.crew("kill", "w").stdout == "w: killed\n"

    world.requests.clear()
    world.crew("resume", "w")
    assert world.wait().state == "idle" and world.requests == []
    world.crew("send", "w", "third")
    assert world.wait().session_id == session_id and "quince" in world.sent_to_model()
    assert [flag["path"] for flag in world.json("flags")] == [str(world.lead)]


def test_its_queued_keeper_goes_on_after_a_worker_of_this_version(world, old):
    gated = '[workers.a]\ntask = "until [ -e go ]; do sleep 0.02; done"\n'
    write(world.folder / "crew.toml", f'limit = 1\n[defaults]\nengine = "command"\n{gated}[workers.b]\ntask = "true"')
    old("up")
    write(world.folder / "crew.toml", (world.folder / "crew.toml").read_text() + '\n[workers.c]\ntask = "true"')
    assert "c: queued" in world.crew("up").stdout
    write(world.folder / "go")
    assert [world.wait(name).state for name in "abc"] == ["done"] * 3


def test_how_its_turns_ended_decides_a_merge(world, old):
    world.repository()
    world.model.scripts |= {"job-whole": [bash("touch whole"), "Done."], "job-half": [bash("touch half; sleep 100")]}
    for name in ("whole", "half"):
        old("start", "--name", name, "--checkout", f"job-{name}")
    world.wait("whole")
    until((world.root / "data-checkouts/half/half").exists)
    for name in ("whole", "half"):
        old("kill", name)
    assert "cut off" in world.crew("merge", "half", code=1).stderr
    world.crew("merge", "whole")
    assert (world.folder / "whole").exists()


def test_a_message_that_it_stored_for_a_refused_worker_is_delivered(world, old):
    later = world.home / "later"
    old("start", "--name", "w", "--folder", later, "the-task", code=125)
    old("resume", "w", "the-message", code=125)
    later.mkdir()
    world.crew("resume", "w")
    world.wait()
    assert "the-task\\n\\nthe-message" in world.sent_to_model()


def test_every_json_field_that_it_printed_is_printed_the_same(world, old):
    old("start", "--name", "w", "--engine", "command", f"cat {world.lead}")
    old("start", "--folder", "missing", "x", code=125)
    world.wait()
    for arguments in (["list"], ["show", "w"], ["flags"], ["refusals"], ["explain", str(world.lead)]):
        before, now = json.loads(old(*arguments, "--json").stdout), world.json(*arguments)
        pairs = zip(before, now, strict=True) if isinstance(before, list) else [(before, now)]
        assert before and all(new | earlier == new for earlier, new in pairs), arguments
