"""What is said of a worker that was started or waited for."""

import os

import pytest
from msgspec import structs

from confine import files
from confine.model.errors import CrewError
from confine.model.events import Ask
from confine.model.shown import Worker
from confine.model.spec import Spec
from tests.support.pilot import dashboard
from tui.look import outcomes

DONE = Worker(name="w", state="done", engine="claude", folder="/", profile="default", created=0, outcome="succeeded")


def status(**fields):
    return structs.replace(DONE, **fields)


@pytest.mark.parametrize("state", ["killed", "lost", "failed"])
def test_a_worker_that_came_back_stopped_has_not_started(state):
    with pytest.raises(CrewError, match=f"w (was )?{state}: why") as raised:
        outcomes.check_started(status(state=state, detail="why"))
    assert raised.value.fix.startswith("Run: crew ")


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"state": "working"}, None),
        ({"state": "failed", "engine": "command", "exit_code": 3}, None),
        ({"state": "starting"}, "w is still starting. Follow it with: crew logs -f w"),
        ({"state": "queued", "detail": "waits for api"}, "w is queued: waits for api"),
    ],
)
def test_a_worker_that_is_not_running_yet_says_why(fields, said):
    outcomes.check_started(status(**fields))
    assert outcomes.delay(status(**fields)) == said


@pytest.mark.parametrize(
    ("fields", "cause", "fix"),
    [
        ({"outcome": "errored", "converses": True}, "ended in an error", "crew send w"),
        ({"outcome": "cut_off", "foreground": True}, "cut off", "crew logs w"),
        ({"waiting": 1}, "not reached the model", "crew resume w"),
        ({"asks": [Ask("1", "Bash", "ls")]}, "waiting for an answer", "crew show w"),
        ({"check": "failed"}, "failed its check", "crew show w"),
        ({"check": "pending"}, "check has not run", "crew resume w"),
    ],
)
def test_only_finished_work_is_ok(fields, cause, fix):
    outcomes.check_succeeded(DONE)
    outcomes.check_succeeded(status(check="passed"))
    with pytest.raises(CrewError, match=cause) as raised:
        outcomes.check_succeeded(status(**fields))
    assert fix in raised.value.fix


async def test_background_tasks_are_shown_and_hold_only_wait_ok(world):
    world.host.starting.add(Spec(name="w", folder=str(world.folder), task="build"))
    record = world.record()
    keepers_lock = record.lock()
    files.save(record.status_path, status(state="idle", background=["make all"], waiting=2))
    try:
        assert "1 in the background: make all" in world.crew("list").stdout
        shown = world.json("show", "w")
        assert (shown["background"], shown["waiting"]) == (["make all"], 2) and "kill" in shown["actions"]
        async with dashboard(world, (110, 30)) as screen:
            await screen.press("2")
            await screen.sees("idle .*1 in the background: make all", "waiting +2 messages")
        assert world.crew("wait", "w").stdout == "idle\n"
        assert "is still idle" in world.crew("wait", "w", "--ok", "--timeout", 0.1, code=1).stderr

        files.save(record.status_path, status(outcome="errored"))
        failed = world.crew("wait", "w", "--ok", code=1)
        assert failed.stdout == "done\n" and "ended in an error.\nfix: " in failed.stderr
        files.save(record.status_path, DONE)
        assert world.crew("wait", "w", "--ok").stdout == "done\n"
    finally:
        os.close(keepers_lock)
