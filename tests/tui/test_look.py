"""Snapshots of the screen's text. To accept a change, delete the snapshot and run the test twice."""

import re
from pathlib import Path

import pytest

from confine import files
from confine.model import events
from confine.model.spec import Spec
from confine.model.status import Status
from confine.store.journal import JournalWriter
from tests.support.pilot import dashboard
from tests.support.world import OWN

SNAPSHOTS = Path(__file__).with_name("snapshots")
FLAG = events.Flag(
    id=1, worker="fix-cart", time=0, path="/claude/history.jsonl", reason="every prompt that the lead has typed",
    process="cat", source="sandbox", count=2, command="cat history.jsonl", rule="/claude/history.jsonl", call="2",
    about="every prompt that the lead has typed",
)  # fmt: skip
JOURNAL = [
    events.Prompt("Fix the total."),
    events.Text("The loop **overwrites** `total`."),
    events.ToolCall("1", "Edit", "/shop/cart.sh"),
    events.ToolResult("1", "", diff="@@ -4 +4 @@\n-total=$price\n+total=$((total + price))"),
    events.ToolCall("2", "Bash", "cat history.jsonl"),
    events.Flagged(FLAG),
    events.ToolResult("2", "Permission denied", failed=True),
    events.Notice("Retrying the model, 1 of 10", "warning"),
]
WORKERS = {
    "fix-cart": {
        "state": "done",
        "flags": 1,
        "cost_usd": 0.42,
        "worked": 75,
        "context_used": 5,
        "context_window": 20,
        "session_id": OWN,
    },
    "parser": {
        "state": "done",
        "check": "failed",
        "check_output": "1 failed",
        "cost_usd": 12.5,
        "finished": 1.0,
        "worked": 4000,
    },
    "tidy": {"state": "refused", "detail": "The start folder overlaps Claude's config folder."},
}


@pytest.mark.parametrize(
    ("name", "size", "keys"), [("small", (80, 24), ""), ("wide", (160, 20), ""), ("flags", (80, 24), "f")]
)
async def test_the_look(world, name, size, keys):
    for number, (worker, fields) in enumerate(WORKERS.items()):
        world.host.starting.add(Spec(name=worker, folder="/shop", task="Fix the total."))
        status = Status(name=worker, engine="claude", folder="/shop", profile="default", created=number, **fields)
        files.save(world.record(worker).status_path, status)
    files.save(world.record("fix-cart").flags_path, [FLAG])
    journal = JournalWriter(world.record("fix-cart").journal)
    for event in JOURNAL:
        journal.append(event)
    journal.close()

    async with dashboard(world, size) as screen:
        await screen.sees("fix-cart")
        await screen.press(*keys)

        def picture():
            return re.sub(r"Jan 01|Dec 31", "<date>", screen.screen()) + "\n"

        if not (snapshot := SNAPSHOTS / f"{name}.txt").exists():
            await screen.pilot.pause(1)
            snapshot.write_text(picture())
            pytest.fail(f"{snapshot} is new: read it")
        await screen.until(lambda: picture() == snapshot.read_text(), "the snapshot")
