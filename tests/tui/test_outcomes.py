"""What is said of a worker that was started or waited for."""

import os

import pytest
from msgspec import structs

from confine import files
from confine.model.errors import CrewError
from confine.model.events import Ask
from confine.model.shown import Worker
from confine.model.spec import Spec
from confine.model.text import telling_line
from tests.support.pilot import dashboard
from tui.cli import inspect
from tui.look import cells, needs, outcomes, words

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


@pytest.mark.fast
@pytest.mark.parametrize(
    ("fields", "state", "work"),
    [
        ({}, "done", "ready"),
        ({"check": "failed"}, "check failed", "failing"),
        ({"check": "stale"}, "unchecked", "unchecked"),
        ({"state": "killed", "outcome": "cut_off"}, "killed", "unfinished"),
        ({"state": "idle", "outcome": "errored"}, "error", "unfinished"),
    ],
)
def test_only_sound_work_is_a_green_ready_in_either_list(fields, state, work):
    worker = status(work="ready", **fields)
    assert cells.state(worker)[0][2:] == inspect._COLUMNS["STATE"](worker) == state
    assert cells.work(worker)[0] == inspect._COLUMNS["WORK"](worker) == work
    assert (cells.work(worker)[1] == "good") == (work == "ready") and needs.need_of(worker)


@pytest.mark.fast
@pytest.mark.parametrize(
    ("markdown", "line"),
    [
        ("## Summary\n\n- **Fixed** `a * b` in [cart](http://x)", "Fixed a * b in cart"),
        ("```py\n__init__.py and snake_case_name\n```", "__init__.py and snake_case_name"),
        ("# Only a *title*", "Only a title"),
    ],
)
def test_the_activity_has_no_markdown(markdown, line):
    assert words.doing(status(result=markdown)) == line


@pytest.mark.fast
def test_the_telling_line_of_a_failed_install():
    npm = "npm warn failed to\nnpm error code E404\nnpm error 404 Not Found - GET x\nnpm error A complete log is in"
    assert telling_line(npm) == "npm error 404 Not Found - GET x"
    assert telling_line("one\ntwo\n") == "two"
