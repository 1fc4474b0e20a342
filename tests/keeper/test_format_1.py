"""A data folder as format 1 wrote it. Every later version must open it whole. Never regenerate it."""

from pathlib import Path

import pytest

from tests.support.pilot import dashboard
from tests.support.world import OWN, write

STORED = Path(__file__).with_name("format-1")


@pytest.fixture(autouse=True)
def stored(world):
    for path in filter(Path.is_file, STORED.rglob("*")):
        write(world.data / path.relative_to(STORED), path.read_text().replace("/scratch", str(world.root)))


@pytest.mark.fast
def test_everything_in_it_is_read(world):
    listed = [(worker["name"], worker["state"], worker["flags"], worker["check"]) for worker in world.json("list")]
    assert listed == [("talker", "killed", 1, None), ("shell", "done", 0, "passed"), ("nowhere", "refused", 0, None)]
    talker = world.json("show", "talker")
    assert (talker["session_id"], talker["result"]) == (OWN, "Finished.") and talker["cost_usd"] > 0 and talker["rules"]
    assert [(flag["process"], flag["reviewed"]) for flag in world.json("flags")] == [("cat", True)]
    assert [refusal["code"] for refusal in world.json("refusals")] == ["folder_unresolved"]
    assert all(text in world.logs("talker") for text in ("I will **look**.", "* Bash cat", "+kept", "[flag: "))


@pytest.mark.fast
def test_a_worker_in_it_has_no_turn_to_go_back_to(world):
    assert world.json("list")[0]["turns"] == 0
    for command in (("turns", "talker"), ("rewind", "talker", "0"), ("fork", "shell")):
        assert "has no checkpoints: it ran under an earlier version" in world.crew(*command, code=1).stderr


@pytest.mark.linux
def test_a_worker_in_it_resumes_with_its_stored_profile(world):
    world.crew("resume", "shell")
    assert world.wait("shell").check == "passed" and world.logs("shell").count("stored\n") == 2
    assert [turn["kind"] for turn in world.json("turns", "shell")] == ["start", "turn"]


@pytest.mark.fast
async def test_the_dashboard_opens_it(world):
    async with dashboard(world, (100, 30)) as screen:
        await screen.sees(OWN, "talker +■ killed +⚐ 1", "I will look", "Finished")
