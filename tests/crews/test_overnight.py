"""A whole crew, from `crew up` to a merge, with every keeper killed on the way."""

import pytest

from tests.support.codex import add_codex
from tests.support.world import command_line, until, write
from tui.demo.model import bash

CREW_FILE = """
[defaults]
checkout = true
model = "sonnet"

[workers.build]
task = "build the answer"
check = "echo the check saw $(cat answer); grep -qx 42 answer # xyzzy"
retries = 1
feedback = true

[workers.polish]
engine = "codex"
from = "build"
copies = 3
task = "polish the answer"
check = "grep -q 'polished 42' polished"

[workers.notes]
task = "write the notes"

[workers.ship]
from = ["polish-2", "notes"]
after = "polish"
task = "ship it all"
check = "test -s shipped"
"""
COPIES = ["polish-1", "polish-2", "polish-3"]


@pytest.mark.linux
def test_claude_and_codex_workers_finish_and_land_after_all_keepers_are_killed(world):
    add_codex(world)
    world.repository()
    hang = "touch midway; sleep 100"
    # Each carries on by what it finds in its own checkout.
    finish = 'rm midway; if [ -e answer ]; then echo "polished $(cat answer) by $CREW_WORKER" > polished; fi'
    world.model.scripts |= {
        "build the answer": [bash("echo 41 > answer"), "Built."],
        "the check saw 41": [bash("echo 42 > answer"), "Mended."],
        "polish the answer": [bash(hang)],
        "write the notes": [bash(f"echo noted > notes; {hang}")],
        "did not finish": [bash(finish), "Finished."],
        "ship it all": [bash("cat polished notes > shipped"), "Shipped."],
    }
    write(world.folder / "crew.toml", CREW_FILE)
    world.crew("up")
    until(lambda: len(list(world.root.glob("data-checkouts/*/midway"))) == 4, 120)
    assert world.status("ship").state == "queued"

    for module in ("confine.keeper.queue", "confine.keeper"):  # as in a reboot, the queue sees none of them die
        for process in world.processes():
            if module in command_line(process):
                process.kill()
    until(lambda: not world.processes())
    states = {worker["name"]: worker["state"] for worker in world.json("list")}
    assert states == {"build": "done"} | dict.fromkeys([*COPIES, "notes", "ship"], "lost")

    world.crew("up")
    for name in ("build", *COPIES, "notes", "ship"):
        world.crew("wait", name, "--ok")
    assert world.status("build").retried == 1 and "xyzzy" not in world.sent_to_model()
    assert [worker["flags"] for worker in world.json("list")] == [0] * 6
    world.crew("merge", "ship")
    assert (world.folder / "shipped").read_text() == "polished 42 by polish-2\nnoted\n"
    work = {worker["name"]: worker["work"] for worker in world.json("list")}
    assert work == dict.fromkeys(states, "landed") | {"polish-1": "conflicts", "polish-3": "conflicts"}
    assert {request["model"] for request in world.requests if "input" in request} == {"scripted"}
    assert world.model.keys == {"dummy-key", "Bearer dummy-codex-key"}
