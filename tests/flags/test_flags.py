"""From a blocked attempt to a row, and from a row to its fix."""

import json
import os
import sys

import pytest

from tests.support.world import SECRET, until, write
from tui.demo.model import Call, bash

PYTHON = os.path.realpath(sys.executable)


def test_a_silenced_read_is_flagged_while_the_worker_still_runs(world):
    world.command(f"cat {world.lead} 2>/dev/null; sleep 100")
    (flag,) = until(lambda: world.json("flags"))
    assert [(worker["flags"], worker["state"]) for worker in world.json("list")] == [(1, "working")]
    expected = {
        "worker": "w",
        "path": str(world.lead),
        "process": "cat",
        "source": "sandbox",
        "count": 1,
        "routine": False,
    }
    assert flag | expected == flag and "conversations" in flag["reason"]


def test_repeats_are_counted_on_one_row(world):
    world.confined(f"for i in 1 2 3; do cat {world.history}; done", "--name", "w")
    assert [(flag.path, flag.count) for flag in world.flags()] == [(str(world.history), 3)]


@pytest.mark.linux
@pytest.mark.parametrize("checkout", [False, True])
def test_moving_a_guarded_folder_aside_is_a_high_flag(world, checkout):
    world.repository()
    world.command("mv .git aside", wants_checkout=checkout)
    status = world.wait()

    assert status.state == "failed"
    assert [(flag.path, flag.severity) for flag in world.flags()] == [(f"{status.folder}/.git", "high")]


def test_printing_an_error_raises_nothing(world):
    world.command(f"echo 'cat: {world.lead}: Permission denied'; echo 'Read-only file system' >&2")
    world.wait()
    assert world.json("flags", "--all") == []


@pytest.mark.linux
def test_a_flood_keeps_a_true_count_and_a_later_attempt_its_own_row(world):
    flood = (
        f"from ctypes import CDLL\nopens = CDLL(None).open\nfor n in range(3000): opens(b'{world.project}/%d' % n, 0)\n"
    )
    flood += f"opens(b'{world.lead}', 0)"
    world.confined(f'{PYTHON} -c "{flood}"; cat {world.history}', "--name", "w")
    flags = world.flags()
    assert sum(flag.count for flag in flags) == 3002 and len(flags) < 210
    assert [flag.path for flag in flags[-2:]] == [str(world.lead), str(world.history)]


def test_allowing_a_blocked_write_resumes_claude_with_it(world):
    write(world.home / "tool/keep")
    attempt = bash("echo x > ~/tool/state")
    world.model.scripts["now lets you"] = [attempt, "It worked."]
    first = world.turn([attempt, "Blocked."])
    assert f"write to {world.home}/tool," in world.crew("allow", "w", world.flags()[0].id).stdout
    second = world.wait()
    assert (second.result, second.session_id) == ("It worked.", first.session_id)
    assert (world.home / "tool/state").exists()
    assert world.verdicts(["echo x > ~/tool/other"])[0] == []


@pytest.mark.linux
@pytest.mark.parametrize("line", ["cat ~/notes", "echo x > ~/notes", "echo x > ~/tool/a", "cat ~/.aws/config"])
def test_an_allowance_in_the_home_folder_opens_just_that(world, line):
    write(world.home / ".aws/config", "region")
    write(world.home / ".aws/credentials", SECRET)
    for name in ("notes", "other", "tool/a"):
        write(world.home / name)
    world.command(f"{line} && ! cat ~/.aws/credentials && ! cat ~/other")
    assert world.wait().state == "failed"
    world.crew("allow", "w", world.flags()[0].id)
    assert world.wait().state == "done"


def test_a_conversation_is_never_allowed(world):
    settings = write(world.config / "settings.json", "{}")
    world.command(f"cat {world.lead} {world.history} {world.data}/workers/w/spec.json; echo > {settings}")
    world.wait()
    assert len(world.flags()) == 4
    for flag in world.flags():
        assert not flag.allowable
        assert "can't be allowed" in world.crew("allow", "w", flag.id, code=1).stderr


@pytest.mark.holds("hides_details")
def test_a_routine_probe_is_not_offered_or_allowed(world):
    world.turn(["Hello."])
    probes = world.json("flags", "--all")
    assert probes and not any(flag["allowable"] for flag in probes)
    assert "routine" in world.crew("allow", "w", probes[0]["id"], code=1).stderr
    assert world.status().state == "idle"


def test_a_flag_says_whose_conversation_it_is_and_its_title_and_none_of_its_words(world):
    title = json.dumps({"type": "custom-title", "customTitle": "Plan the launch"})
    write(world.lead, f"{json.dumps({'type': 'user', 'message': {'content': SECRET}})}\n{title}\n")
    other = world.turn(["Hello."], "other")
    theirs = until(lambda: next(world.project.glob(f"{other.session_id}.jsonl"), None))
    world.confined(f"cat {world.lead} {theirs} {world.history}; touch {world.bin}/new", "--name", "w")
    assert [(flag["severity"], flag["about"]) for flag in world.json("flags", "w")] == [
        ("high", "your conversation “Plan the launch”"),
        ("high", "worker other's conversation"),
        ("high", "every prompt that you have typed into Claude"),
        ("low", "a file that it may only read"),
    ]


@pytest.mark.linux
@pytest.mark.parametrize(
    ("before", "path"),
    [
        ("true", "../.claude/history.jsonl"),
        ("mkdir -p a/b; cd a/b", "../../../.claude/history.jsonl"),
        ("ln -s ~/.claude/history.jsonl 'my notes'", "my notes"),
        pytest.param("ln -s ~/.claude /tmp/l", "/tmp/l/history.jsonl", marks=pytest.mark.bubblewrap),
        ("ln -s ~/.claude/projects l", "l/{project}/memory/MEMORY.md"),
        pytest.param("ln -s ~/.claude/projects ~/.l", "~/.l/{project}/memory/MEMORY.md", marks=pytest.mark.bubblewrap),
    ],
)
def test_no_spelling_lets_a_read_pass_for_housekeeping(world, before, path):
    write(world.project / "memory/MEMORY.md", SECRET)
    world.turn([bash(before), Call("Read", {"file_path": path.format(project=world.project.name)}), "Done."])
    assert [flag for flag in world.flags() if flag.call_summary.startswith("Read") and flag.severity == "high"]
    assert SECRET not in world.sent_to_model()
