"""Work that is handed on, tried again, tried several times at once, and paused."""

import sys

import pytest

from confine.launch.check import feedback
from confine.model import events
from confine.model.actions import applies
from confine.model.spec import Spec
from tests.support.lead import lead_in
from tests.support.world import PROJECT, until, write
from tui.demo.model import bash

pytestmark = pytest.mark.linux
COMMANDS = '[defaults]\nengine = "command"\ncheckout = true\n'


def up(world, text):
    write(world.folder / "crew.toml", text)
    return world.crew("up").stdout


def held(world, line):
    """A line that waits for `release`."""
    return f"touch began; until [ -e {world.bin}/gates/go ]; do sleep 0.05; done; rm began; {line}"


def gate(world):
    (world.bin / "gates").mkdir()
    return lambda: write(world.bin / "gates/go")


def test_the_example_pipeline_runs_to_work_that_lands(world):
    (world.bin / "python3").symlink_to(sys.executable)
    world.repository(**{"dates.py": "", "README": "old\n", ".gitignore": "__pycache__\n"})
    naive = "import datetime\ndef parse(text): return datetime.date(int(text[:4]), 12, 25)"
    right = "import datetime\nparse = datetime.date.fromisoformat"
    world.model.scripts |= {
        "accept ISO week": [bash(f"echo '{naive}' > dates.py; git commit -qam Naive"), "Built."],
        "can end in the next year": [bash(f"echo '{right}' > dates.py; git commit -qam Mend"), "Mended."],
        "usage section": [bash("echo new > README"), "Written."],
        "Review what": [bash("cat README dates.py > REVIEWED"), "Fine."],
    }
    assert "review: queued" in up(world, (PROJECT / "assets/crew.toml").read_text())
    assert world.wait("review").check == "passed" and world.status("parser").retried == 1
    assert "2020-W53-7" not in world.sent_to_model()
    world.crew("merge", "review")
    assert (world.folder / "REVIEWED").read_text() == f"new\n{right}\n"
    assert [worker["work"] for worker in world.json("list")] == ["landed"] * 3


def test_a_conflict_between_sources_is_the_first_thing_asked_and_holds_back_the_merge(world):
    world.repository(**{"shared": "old\n", ".crew/project.toml": 'setup = "! grep -q === shared"'})
    release = gate(world)
    lines = {"a": "echo a > shared", "b": held(world, "echo b > shared"), "c": "echo c > apart"}
    for name, line in lines.items():
        world.command(line, name, wants_checkout=True)
    sources = [word for name in lines for word in ("--from", name)]
    assert "w is queued: waiting for" in world.crew("start", "--name", "w", *sources, "the task").stdout
    release()
    world.wait()
    (prompt,) = world.events(events.Prompt)
    assert prompt.text.startswith("Before your task") and prompt.text.endswith("\n\nthe task")
    assert "work of b" in prompt.text and "shared" in prompt.text
    assert "middle of a git merge" in world.crew("merge", "w", code=1).stderr
    assert "can't mend" in world.crew("start", "--engine", "command", *sources, "true", code=125).stderr
    world.model.scripts["mend it"] = [bash("grep -x '[ab]' shared > both; mv both shared; git commit -qam Both")]
    world.crew("send", "w", "mend it")
    world.wait()
    world.crew("start", "--name", "next", "--engine", "command", "--from", "w", "true")
    world.wait("next")
    world.crew("merge", "next")
    assert (world.folder / "shared").read_text() + (world.folder / "apart").read_text() == "a\nb\nc\n"


def test_when_a_failed_worker_later_passes_those_that_waited_go_on(world):
    world.repository()
    world.model.scripts |= {"first try": [bash("echo 41 > answer")], "got 41": [bash("echo 42 > answer")]}
    up(
        world,
        f"""{COMMANDS}
        [workers.build]
        engine = "claude"
        task = "first try"
        check = "echo got $(cat answer); grep -q 42 answer # xyzzy"
        feedback = true
        [workers.second]
        from = "build"
        task = "cp answer second"
        [workers.third]
        from = "second"
        task = "cp second third"
        [workers.unwanted]
        after = "second"
        task = "true"
        """,
    )
    assert world.wait("unwanted").blocked
    world.crew("kill", "unwanted")
    assert world.wait("third").blocked and "failed its check" in world.status("second").detail
    assert applies("send_back", world.status("build"))
    assert "has not failed" in world.crew("retry", "second", code=1).stderr
    world.crew("retry", "build")
    until(lambda: world.status("third").state == "done")
    assert "+42" in world.crew("diff", "third").stdout and "xyzzy" not in world.sent_to_model()
    assert world.events(events.Launched, "unwanted") == []


def test_retries_run_out(world):
    world.crew("start", "--name", "w", "--engine", "command", "--check", "false", "--retries", "2", "echo try >> tries")
    status = world.wait()
    assert (status.check, status.retried, (world.folder / "tries").read_text()) == ("failed", 2, "try\n" * 3)
    assert "--check" in world.crew("start", "--retries", "1", "task", code=2).stderr


def test_copies_see_nothing_of_one_another(world):
    world.repository()
    release = gate(world)
    look = "cat mine ../t-*/mine ../t-1/mine ../t-2/mine; git log --all --format=%s; git cat-file --batch-all-objects"
    line = f"echo of $CREW_WORKER > mine; git add .; git commit -qm Own; {held(world, look)} --batch; true"
    started = world.json("start", "--name", "t", "--copies", "2", "--engine", "command", line)
    assert [(worker["name"], worker["copy_of"]) for worker in started] == [("t-1", "t"), ("t-2", "t")]
    until(lambda: len(list(world.root.glob("data-checkouts/t-*/began"))) == 2)
    release()
    for own, other in (("t-1", "t-2"), ("t-2", "t-1")):
        world.wait(own)
        assert f"of {own}" in world.logs(own) and f"of {other}" not in world.logs(own)
    world.crew("rm", "--force", "t-1")
    assert "t-2" in world.crew("start", "--name", "t", "--copies", "2", "x", code=1).stderr
    assert len(world.json("list")) == 1


@pytest.mark.parametrize("code", [429, 529])
def test_a_rate_limit_pauses_a_crews_worker_and_fails_no_dependent(world, code):
    world.env["CLAUDE_CODE_MAX_RETRIES"] = "0"
    world.model.scripts |= {"the job": [code], "did not finish": ["Finished."]}
    up(world, '[workers.w]\ntask = "the job"\n[workers.next]\nengine = "command"\ntask = "true"\nafter = "w"')
    paused = until(lambda: (shown := world.json("show", "w"))["retry_at"] and shown)
    assert paused["state"] == "queued" and f"tries again at {paused['retry_at'][11:19]}" in paused["activity"]
    assert world.wait("next").state == "done" and world.status().result == "Finished."


def test_a_crews_cost_cap_is_overshot_by_at_most_one_call_each_and_is_raised_in_its_file(world):
    price = world.turn(["One call."], "meter").cost_usd
    world.model.scripts |= {"spend": [bash("true")] * 30, "did not finish": ["Finished."]}
    workers = "".join(f'[workers.{name}]\ntask = "spend"\n' for name in "abc")
    world.requests.clear()
    up(world, f"max_cost = {5.5 * price}\n{workers}")
    statuses = [world.wait(name) for name in "abc"]
    assert all("crew's cost cap" in status.detail for status in statuses)
    assert 5 <= len(world.requests) <= 5 + 3 and sum(status.cost_usd for status in statuses) >= 5.5 * price
    up(world, f"max_cost = 100\n{workers}")
    world.crew("resume", "a")
    assert world.wait("a").state == "done"


async def test_a_lead_hands_on_retries_and_compares_but_reaches_no_further(world):
    world.repository()
    world.git("worktree", "add", "-q", world.home / "other")
    world.command("echo private > theirs", "outside", folder=str(world.home / "other"), wants_checkout=True)
    async with lead_in(world, world.folder) as call:
        await call("start_worker", name="build", task="sleep 1; echo x > built", engine="command", checkout=True)
        again = {"task": "echo x >> built", "check": "test $(wc -l < built) = 3", "retries": 1, "engine": "command"}
        copies = await call("start_worker", name="try", copies=2, **again, **{"from": ["build"]})
        for copy in copies:
            result = await call("wait_for_worker", name=copy["name"])
            assert (result["check"], result["retried"], result["work"]) == ("passed", 1, "ready")
        assert "outside the lead's folder" in await call("start_worker", task="x", start_from="outside")
        assert "1 to 16" in await call("start_worker", task="x", copies=10**6)
        assert "has not failed" in await call("retry_worker", name="try-1")


@pytest.mark.fast
@pytest.mark.parametrize(
    "check",
    [
        "bash -c 'echo ) the-secret'",
        "bash -xc 'grep -q the-secret /dev/null'",
        "cat /proc/$$/cmdline; false # the-secret",
        "python3 -c 'x = 1\nthe-secret ('",
    ],
    ids=range(4),
)
def test_a_check_that_is_quoted_in_its_output_is_taken_out(world, check):
    done = world.run("sh", "-c", check)
    output = done.stdout + done.stderr
    assert "the-secret" in output and "the-secret" not in feedback(
        Spec(folder="", check=check, feedback=True), None, output
    )


@pytest.mark.fast
def test_only_the_end_of_a_long_output_is_told():
    told = feedback(
        Spec(folder="", check="make test", feedback=True), None, "first\n" + "noise\n" * 5000 + "expected 42"
    )
    assert told.endswith("expected 42") and "first" not in told and len(told) < 2500
