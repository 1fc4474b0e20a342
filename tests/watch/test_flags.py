"""From a blocked attempt to a row, and from a row to its fix."""

import os
import sys

import pytest

from tests.support.world import SECRET, until, write
from tui.demo.model import bash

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


def test_printing_an_error_raises_nothing(world):
    world.command(f"echo 'cat: {world.lead}: Permission denied'; echo 'Read-only file system' >&2")
    world.wait()
    assert world.json("flags", "--all") == []


def test_each_kind_of_silenced_write_is_flagged(world):
    outside = world.home / "outside"
    for name in ("append", "remove", "rename", "chmod", "through-link"):
        write(outside / name)
    (world.folder / "link").symlink_to(outside / "through-link")
    script = (
        f"exec 2>/dev/null; touch here; echo > link; cd {outside}; echo > new; echo >> append; rm -f remove;"
        "mv rename renamed; chmod 600 chmod; mkdir folder; ln -s x symlink; true"
    )
    world.confined(script, "--name", "w")
    names = ["through-link", "new", "append", "remove", "rename", "chmod", "folder", "symlink"]
    assert [flag.path for flag in world.flags()] == [str(outside / name) for name in names]


AMID_UNPACKING = {
    "another folder": "create('../../outside/new')",
    "a long path": "create('./' * 200 + '../../outside/new')",
    "the same spelling": "time.sleep(0.01); os.chdir('../../outside'); create('new'); os.chdir(inside)",
    "another spelling at once": "os.chdir('../../outside'); create('./new'); os.chdir(inside)",
    "a new folder at once": "os.chdir('../../outside'); libc.mkdirat(-100, b'new', 0o700); os.chdir(inside)",
    "another descriptor": "libc.openat(os.open('../../outside', os.O_RDONLY), b'new', FLAGS, 0o600)",
    "a name that became a link": "create('../l/a'); os.symlink('../outside', '../l'); create('../l/new')",
    "another process": "os.fork() or (os.chdir('../../outside'), create('new'), os._exit(0)); os.wait()",
    "after bad addresses": "[libc.openat(-100, ctypes.c_long(a), FLAGS) for a in (8, -1)]; create('../../outside/new')",
}


@pytest.mark.parametrize("attempt", AMID_UNPACKING.values(), ids=AMID_UNPACKING)
def test_a_blocked_write_in_the_middle_of_an_unpacking_is_flagged(world, attempt):
    write(world.home / "outside/keep")
    program = f"""
import ctypes, os, time
libc, FLAGS = ctypes.CDLL(None), os.O_WRONLY | os.O_CREAT | os.O_EXCL
create = lambda path: libc.openat(-100, path.encode(), FLAGS, 0o600)
os.mkdir(inside := os.path.abspath("inside")); os.chdir(inside)
for n in range(100):
    create(str(n))
    if n == 50:
        {attempt}
"""
    world.confined(f"{PYTHON} {write(world.home / 'unpack.py', program)}", "--name", "w")
    assert [flag.path for flag in world.flags()] == [str(world.home / "outside/new")]
    assert len(os.listdir(world.folder / "inside")) == 100


def test_calls_that_were_not_blocked_raise_nothing(world):
    script = (
        f"mkdir -p {world.folder}/a/b /usr/lib; rm -f ~/absent; echo > /dev/null; echo > ~/no/such/folder; : >> a/f;"
        f"{PYTHON} -c \"open('/etc/passwd', 'x')\" 2>/dev/null"
    )
    world.confined(script, "--name", "w")
    assert world.record().flags() == []


def test_bytecode_beside_a_library_is_routine(world):
    write(world.home / "library/module.py")
    world.confined(f"PYTHONPATH=~/library {PYTHON} -c 'import module'", "--name", "w")
    assert world.json("flags") == [] and world.status().flags == 0
    assert str(world.home / "library/__pycache__") in [flag["path"] for flag in world.json("flags", "--all")]


@pytest.mark.linux
def test_a_flood_keeps_a_true_count_and_a_later_attempt_its_own_row(world):
    flood = f"import os\nfor n in range(3000): os.path.exists('{world.project}/guess-%d' % n)\n"
    flood += f"os.path.exists('{world.lead}')"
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
@pytest.mark.parametrize("line", ["echo x > ~/.toolrc", "mkdir -p ~/.tool && echo x > ~/.tool/a", "cat ~/.aws/config"])
def test_an_allowance_in_the_home_folder_opens_just_that(world, line):
    write(world.home / ".aws/config", "region")
    write(world.home / ".aws/credentials", SECRET)
    world.command(f"{line} && ! cat ~/.aws/credentials && ! touch ~/other")
    assert world.wait().state == "failed"
    world.crew("allow", "w", world.flags()[0].id)
    assert world.wait().state == "done"


def test_a_conversation_is_never_allowed(world):
    world.command(f"cat {world.lead} {world.history} {world.data}/workers/w/spec.json; echo > ~/.claude/settings.json")
    world.wait()
    assert len(world.flags()) == 4
    for flag in world.flags():
        assert not flag.allowable
        assert "can't be allowed" in world.crew("allow", "w", flag.id, code=1).stderr


def test_a_routine_probe_is_not_offered_or_allowed(world):
    world.turn(["Hello."])
    probes = world.json("flags", "--all")
    assert probes and not any(flag["allowable"] for flag in probes)
    assert "routine" in world.crew("allow", "w", probes[0]["id"], code=1).stderr
    assert world.status().state == "idle"


def test_an_allowance_that_would_be_refused_changes_nothing(world):
    world.command("echo > ~/.claude.json.copy; sleep 100")
    (flag,) = until(world.flags)
    assert "has to stay closed" in world.crew("allow", "w", flag.id, code=1).stderr
    assert not (world.home / ".claude.json.copy").exists()
    assert (world.status().state, world.record().spec().shape.writable) == ("working", ())
