"""Under each fault nothing is lost, nothing leaks, and no process, mount or socket is left behind."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from confine.model import events
from confine.model.errors import CrewError
from tests.support.cutting import KILL_KEEPER, KILL_SANDBOX, cut_points
from tests.support.world import CREW, SECRET, need, pause_then, until, write
from tui.demo.model import bash

COMMAND = ("--engine", "command", "cat ~/.claude/history.jsonl; echo finished")


def assert_clean_and_resumable(world, *states):
    until(lambda: world.status().state in states)
    until(lambda: not world.leftovers())
    write(world.folder / "go")
    world.crew("resume", "w")
    assert world.wait().state == "done" and "finished" in world.logs() and SECRET not in world.logs()


@pytest.mark.linux
@pytest.mark.parametrize("fifth", range(5))
def test_the_keeper_is_killed_at_each_step_of_launch(world, fifth):
    write(world.folder / "go")
    for _ in cut_points(world, ("start", "--name", "w", *COMMAND), KILL_KEEPER, fifth, 5):
        assert_clean_and_resumable(world, "lost")
        world.crew("rm", "w")


@pytest.mark.linux
@pytest.mark.parametrize("fifth", range(5))
def test_the_sandbox_is_killed_at_each_step_of_launch(world, fifth):
    write(world.folder / "go")
    for _ in cut_points(world, ("start", "--name", "w", *COMMAND), KILL_SANDBOX, fifth, 5):
        assert_clean_and_resumable(world, "refused", "failed", "done")
        world.crew("rm", "w")


@pytest.mark.bubblewrap
def test_the_caller_is_killed_during_launch_and_the_worker_runs_on(world):
    kill_caller = f"[ ! -e {world.root}/caller ] || kill -9 $(cat {world.root}/caller); rm -f {world.root}/caller"
    write(world.bin / "bwrap", f'#!/bin/sh\n{kill_caller}\nexec {need("bwrap")} "$@"').chmod(0o755)
    done = world.run(
        "sh", "-c", f"echo $$ > {world.root}/caller; exec {CREW} start --name w --engine command 'echo ran'"
    )
    assert done.returncode == -9
    assert world.wait().state == "done"


@pytest.mark.linux
@pytest.mark.parametrize(("victim", "state"), [("keeper", "lost"), ("claude", "failed"), ("launcher", "failed")])
def test_a_kill_in_the_middle_of_a_turn(world, victim, state):
    world.model.scripts["long job"] = [["The word is quince.", bash("touch started; sleep 100")]]
    first = world.start("long job")
    until((world.folder / "started").exists)
    until(lambda: "quince" in (world.project / f"{first.session_id}.jsonl").read_text())
    keeper = world.keeper()
    claude = next(process for process in keeper.children(recursive=True) if process.name() == "claude")
    {"keeper": keeper, "claude": claude, "launcher": claude.parent()}[victim].kill()
    until(lambda: world.status().state == state)
    until(lambda: not world.leftovers())
    assert "quince" in world.logs()
    world.requests.clear()
    world.model.scripts["go on"] = ["Going on."]
    world.crew("send", "w", "go on")
    assert (world.wait().result, world.status().session_id) == ("Going on.", first.session_id)
    assert "quince" in world.sent_to_model()


@pytest.mark.bubblewrap
def test_the_gate_dying_alone_leaks_nothing_and_stops_the_worker(world):
    """The gate is a thread of the keeper. The nearest thing to killing it alone is to abort its connection."""
    world.command(f"stat -c %d {world.config} > device; " + pause_then(f"cat {world.lead} > seen; sleep 100"))
    until((world.folder / "ready").exists)
    connection = os.minor(int((world.folder / "device").read_text()))
    Path(f"/sys/fs/fuse/connections/{connection}/abort").write_text("1")
    world.go()
    assert "gate stopped" in world.status().detail
    assert not (seen := world.folder / "seen").exists() or SECRET not in seen.read_text()
    until(lambda: not world.leftovers())


def test_a_hang_up_does_not_touch_a_worker(world):
    world.command(pause_then("echo finished"))
    world.keeper().send_signal(signal.SIGHUP)
    assert "finished" in world.go()


@pytest.mark.linux
@pytest.mark.bubblewrap
def test_a_full_disk_stops_the_worker_with_its_reason(world):
    world.data.mkdir()
    script = f"""
        mount -t tmpfs -o size=8m none {world.data}; {CREW} start --name w --engine command 'echo early; yes'
        {CREW} wait w; {CREW} list; {CREW} logs w | head -3
        cat /dev/zero > {world.data}/filler; {CREW} start --engine command 'touch ran'; echo code $?
        echo left: $(ls {world.data}/workers)."""
    done = world.run("unshare", "-rm", "sh", "-c", script)
    assert all(words in done.stdout for words in ("failed\n", "No space left", "early", "code 1", "left: w.")), done
    assert "Traceback" not in done.stderr and "fix: " in done.stderr and not (world.folder / "ran").exists()
    until(lambda: not world.leftovers())


def test_a_torn_and_garbled_record_still_opens_and_resumes(world):
    world.command("echo run; cat ~/.claude/history.jsonl; true")
    session_id = world.wait().session_id
    until(lambda: not world.leftovers())
    record = world.record()
    with open(record.journal, "ab") as journal:
        journal.write(b'\x00\xff junk\n{"kind":"from-the-future"}\n[]\n{"kind":"output","text":7}\n{"kind":"outp')
    write(world.data / "workers/w/status.json", '{"name": "w", "sta')
    (listed,) = world.json("list")
    assert (listed["state"], listed["session_id"], listed["flags"]) == ("lost", session_id, 1)
    world.crew("resume", "w")
    assert world.wait().state == "done" and world.logs().count("run\n") == 2


def test_a_50_mb_line_from_a_command(world):
    world.command("head -c 50000000 /dev/zero | tr '\\0' x; echo; echo after")
    assert world.wait().state == "done"
    assert "x" * 50_000_000 + "\nafter\n" in world.logs()


def test_a_50_mb_line_and_lines_that_are_not_json_from_an_agent(world):
    real = (world.bin / "claude").rename(world.bin / "real-claude")
    noise = "head -c 50000000 /dev/zero | tr '\\0' x; echo; echo 'not json'; echo '[1]'; echo '{\"type\": 5}'"
    write(world.bin / "claude", f'#!/bin/sh\n{noise}\nexec {real} "$@"').chmod(0o755)
    assert world.turn(["Still works."]).result == "Still works."
    assert "left out" in world.logs() and "not json" in world.logs()
    assert os.path.getsize(world.record().journal) < 100_000


def test_two_starts_and_two_resumes_of_one_name_at_once(world):
    def race(*arguments):
        with ThreadPoolExecutor() as pool:
            return sorted(pool.map(lambda _: world.crew(*arguments, code=None).returncode, range(3)))

    assert race("start", "--name", "w", "--engine", "command", "sleep 100") == [0, 1, 1]
    world.workers.kill("w")
    assert race("resume", "w") == [0, 1, 1]
    assert len(world.events(events.Launched)) == 2


def test_32_workers_started_and_killed_together(world):
    with ThreadPoolExecutor(32) as pool:
        started = list(pool.map(lambda _: world.command(f"cat {world.lead}; sleep 1000", ""), range(32)))
        assert len({status.name for status in started}) == len({status.session_id for status in started}) == 32
        until(lambda: [status.flags for status in world.workers.all()] == [1] * 32)
        assert {status.state for status in pool.map(world.workers.kill, (s.name for s in started))} == {"killed"}
    until(lambda: not world.leftovers())


def test_a_long_data_folder_with_odd_characters_and_no_runtime_folder(world):
    world.env["CREW_HOME"] = str(world.root / ("long, é " * 20) / "data")
    assert "XDG_RUNTIME_DIR" not in world.env
    world.command(f"cat {world.lead}; sleep 100")
    until(world.flags)
    assert world.workers.kill("w").state == "killed"
    until(lambda: not world.leftovers())


def test_a_data_folder_inside_the_config_folder_is_not_made(world):
    world.env["CREW_HOME"] = str(world.config / "crew")
    assert "overlaps" in world.crew("start", "hello", code=1).stderr
    assert not (world.config / "crew").exists()


@pytest.mark.linux
@pytest.mark.bubblewrap
def test_projects_unreadable(world):
    world.projects.chmod(0)
    done = world.run("unshare", "-U", "--map-user=1000", "--map-group=1000", CREW, "start", "hello")
    assert done.returncode == 125 and f"chmod u+rwx {world.projects}" in done.stderr


def test_a_record_from_a_newer_crew_is_not_touched(world):
    world.command("true")
    world.wait()
    spec = world.data / "workers/w/spec.json"
    newer = spec.read_text().replace('"format":1', '"format":2')
    write(spec, newer)
    with pytest.raises(CrewError, match="newer crew"):
        world.workers.resume("w")
    assert spec.read_text() == newer
