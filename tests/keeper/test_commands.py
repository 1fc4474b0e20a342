"""Starting, watching, killing and forgetting workers from the command line."""

import json
import os
import re
import signal
import stat
import subprocess
from datetime import datetime

import pytest

from confine.model import events, guarantees
from tests.support.world import CREW, command_line, until, write

HOSTILE = "[bold]see [/tmp/x] \x1b]52;c;aGk=\x07\x1b[2J\x1bc\x9b31m\u202eevil"
UNSAFE = ("\x1b", "\x07", "\x9b", "\u202e")


def test_the_json_of_a_worker(world):
    started = world.json("start", "--engine", "command", "echo hello")
    assert world.crew("wait", "worker-1").stdout == "done\n"
    (worker,) = world.json("list")
    expected = {
        "name": "worker-1",
        "state": "done",
        "engine": "command",
        "session_id": started["session_id"],
        "folder": str(world.folder),
        "prepared_folders": [str(world.projects), str(world.project)],
        "profile": "default",
        "cost_usd": 0,
        "flags": 0,
    }
    assert worker | expected == worker and datetime.fromisoformat(worker["created"]).tzinfo
    shown = world.crew("show", "worker-1").stdout
    assert f"prepared  {world.projects}\n" in shown and "can change  ~/work\n" in shown and shown.count("\n") < 30
    assert "the worker's own transcript" in world.crew("show", "worker-1", "--rules").stdout
    assert started["session_id"] in shown and "other conversations" in shown


def test_the_data_folder_and_the_socket_are_private(world):
    world.command("sleep 100")
    assert [stat.S_IMODE(os.stat(path).st_mode) for path in (world.data, world.record().socket)] == [0o700, 0o600]


def test_kill_ends_detached_descendants_and_deletes_nothing(world):
    write(world.folder / "untracked", "kept")
    detach = 'python3 -c \'import os; os.setsid(); os.execlp("sleep", "sleep", "101")\''
    world.command(f"trap '' TERM; ({detach} &); nohup sleep 102 >/dev/null & echo made > new; sleep 103")
    until(lambda: sum(command_line(process)[:1] == ["sleep"] for process in world.processes()) == 3)
    sleepers = [process for process in world.processes() if command_line(process)[:1] == ["sleep"]]
    assert world.crew("kill", "w").stdout == "w: killed\n"
    assert not any(sleeper.is_running() and sleeper.status() != "zombie" for sleeper in sleepers)
    until(lambda: not world.leftovers())
    assert sorted(path.name for path in world.folder.iterdir()) == ["new", "untracked"]


def test_children_do_not_outlive_a_worker_that_ends_by_itself(world):
    world.command("sleep 100 & echo bye")
    assert world.wait().state == "done"
    until(lambda: not world.leftovers())


def test_logs_follow_until_the_end_and_wait_times_out(world):
    world.command("echo first; until [ -e go ]; do sleep 0.05; done; printf last >&2; exit 4")
    assert "still working" in world.crew("wait", "w", "--timeout", "0.1", code=1).stderr
    with subprocess.Popen([CREW, "logs", "w", "-f"], env=world.env, stdout=subprocess.PIPE, text=True) as following:
        assert "first\n" in (following.stdout.readline(), following.stdout.readline())
        write(world.folder / "go")
        assert following.stdout.read() == "last\n[failed: Exited with code 4: last]\n"


def test_worker_text_stays_text_in_every_command(world):
    write(world.folder / "hostile", HOSTILE.encode() + b"\xff\xfe")
    world.command(f'cat hostile; cat "{world.project}/$(tr -d / < hostile)" # {HOSTILE}')
    world.wait()
    world.crew("start", "--folder", HOSTILE, "x", code=125)
    for arguments in (["list"], ["show", "w"], ["logs", "w"], ["flags"], ["refusals"]):
        for extra in ([], ["--json"])[: 1 if "logs" in arguments else 2]:
            output = world.crew(*arguments, *extra, errors="strict").stdout
            assert "[bold]see" in output and not any(code in output for code in UNSAFE), output
    assert world.json("flags")[0]["path"].endswith("evil\udcff\udcfe")


def test_rm_refuses_a_live_worker_and_keeps_the_transcript(world):
    status = world.turn(["Hello."])
    assert "still running" in world.crew("rm", "w", code=1).stderr
    world.crew("rm", "--force", "w")
    assert world.json("list") == [] and not list(world.data.glob("*/w"))
    assert "Hello." in (world.project / f"{status.session_id}.jsonl").read_text()


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["show", "ww"], 1, "Did you mean w?"),
        (["kill", "../w"], 1, "no worker named"),
        (["start", "--max-cost", "nan", "task"], 2, "not a cost"),
        (["start", "--name", "w", "again"], 1, "already a worker named w"),
        (["start", "--name", "a/b", "task"], 1, "can't be a worker's name"),
        (["start", " "], 1, "empty"),
        (["start", "x" * 100_001], 1, "longer than"),
        (["start", "--max-time", "soon", "task"], 2, "not a time"),
        (["start", "--engine", "gpt", "task"], 2, "'claude'"),
        (["send", "w", "hello"], 1, "takes no messages"),
        (["resume", "w"], 1, "already running"),
        (["diff", "w"], 1, "no checkout"),
        (["up"], 1, "crew.toml"),
        (["exec", "--", "no-such-program"], 125, "no program"),
        ([], 1, "needs a terminal"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_bad_input_names_the_cause(world, arguments, code, words):
    world.command("sleep 100")
    assert words in world.crew(*arguments, code=code).stderr
    assert world.status().state == "working"


def test_a_message_to_a_worker_that_never_ran_follows_its_task_once(world):
    later = world.home / "later"
    world.crew("start", "--name", "w", "--folder", later, "the task", code=125)
    world.crew("resume", "w", "and more", code=125)
    world.crew("resume", "w", code=125)
    later.mkdir()
    world.crew("resume", "w")
    world.wait()
    assert [prompt.text for prompt in world.events(events.Prompt)] == ["the task\n\nand more"]


def test_resuming_a_command_with_a_message_says_that_it_takes_none(world):
    world.command("echo ran >> runs")
    world.wait()
    assert "takes no messages" in world.crew("resume", "w", "hello", code=1).stderr
    assert (world.folder / "runs").read_text() == "ran\n"


def test_ctrl_c_reaches_the_command_under_exec(world):
    command = [CREW, "exec", "--", "sh", "-c", "trap 'exit 9' INT; echo ready; while :; do sleep 0.05; done"]
    with subprocess.Popen(command, env=world.env, cwd=world.folder, stdout=subprocess.PIPE) as running:
        assert running.stdout.readline() == b"ready\n"
        running.send_signal(signal.SIGINT)
        assert running.wait(60) == 9


def test_doctor_keeps_the_columns_of_its_table_apart(world):
    (world.bin / "claude").unlink()  # so that no turn is tried
    world.env["PATH"] = f"{world.bin}:{os.defpath}"
    table = world.crew("doctor", code=None).stdout.rpartition("\n\n")[2]
    assert [re.split(" {2,}", line) for line in table.splitlines()] == guarantees.table()


def test_a_worker_that_waits_for_its_checkout_is_not_said_to_work_in_the_users_folder(world):
    world.repository()
    world.command("sleep 100", "first", wants_checkout=True)
    world.command("true", wants_checkout=True, start_from="first")
    for command in ("diff", "merge"):
        assert "w has not started, so it has no work yet" in world.crew(command, "w", code=1).stderr


def test_doctor_tries_each_thing(world):
    findings = world.json("doctor")
    checks = ["sandbox", "gate", "monitor", "config folder", "data folder", "claude", "sign-in", "watch limits"]
    checks.append("claude turn")
    assert [(finding["check"], finding["ok"]) for finding in findings] == [(check, True) for check in checks]
    assert world.json("list") == []


@pytest.mark.bubblewrap
def test_doctor_gives_the_fix_for_each_failure(world):
    world.env["PATH"] = str(world.bin)
    del world.env["ANTHROPIC_API_KEY"]
    world.projects.symlink_to(world.projects.rename(world.home / "real"))
    fixes = {found["check"]: found["fix"] for found in json.loads(world.crew("doctor", "--json", code=1).stdout)}
    assert "bubblewrap" in fixes["sandbox"] and "link" in fixes["config folder"] and "auth login" in fixes["sign-in"]
    assert fixes["claude"] is None


def test_completion_works_in_bash(world):
    world.command("true", "wombat")
    world.env["PATH"] += f":{os.path.dirname(CREW)}"
    complete = 'COMP_WORDS=({}); COMP_CWORD={}; COMPREPLY=(); _crew_completion crew; echo "${{COMPREPLY[*]}}"'
    script = "; ".join(
        ['eval "$(crew completion bash)"', complete.format("crew ki", 1), complete.format("crew kill wo", 2)]
    )
    assert world.run("bash", "-c", script).stdout == "kill\nwombat\n"


def test_what_is_allowed_for_the_project_holds_for_its_new_workers(world):
    notes = write(world.home / "notes/file")
    world.command(f"echo first >> {notes}")
    assert world.wait().state == "failed"
    world.crew("allow", "--project", "w", world.flags()[0].id)
    world.wait()
    world.command(f"echo second >> {notes}", "next")
    world.wait("next")
    assert notes.read_text() == "first\nsecond\n"
