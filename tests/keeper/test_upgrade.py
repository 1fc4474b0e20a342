"""Workers go on through an upgrade, and any version can list and end the keepers of another."""

import ast
import signal
import subprocess
import sys

import pytest

from confine.keeper.pinned_code import LIBRARIES
from confine.model import events
from tests.support.release import FIRST, RELEASES, TODAY, Installation
from tests.support.world import PROJECT, command_line, pause_then, until, write
from tui.demo.model import bash

LINUX_BACK_ENDS = ("bubblewrap", "landlock")
GATED_CREW = f"""
limit = 1
[defaults]
engine = "command"
[workers.a]
task = "{pause_then("echo finished")}"
[workers.b]
task = "true"
"""


def background(world, word):
    """The one keeper or queue that has this word as its module or its first argument."""
    (process,) = [process for process in world.processes() if word in command_line(process)[3:5]]
    return process


def break_every_file(installation):
    """Stands for a version that has nothing in common with this one."""
    for path in [path for path in installation.source.rglob("*") if path.is_file()]:
        path.unlink()
        if path.suffix != ".pyc":
            path.write_text("raise SystemExit('a file of another version was loaded')")


def copies(world):
    return [path for path in (world.data / "code").iterdir() if path.is_dir()]


@pytest.mark.bubblewrap  # the first release has no other on Linux
@pytest.mark.parametrize("version", RELEASES)
def test_a_stopped_keeper_of_a_release_is_listed_and_ended_and_its_worker_resumes(world, version):
    old = Installation(world, version)
    world.model.scripts |= {"job-1": [bash(f"cat {world.lead}"), "The word is quince."], "job-2": ["Still here."]}
    old("start", "--name", "w", "job-1")
    assert world.crew("wait", "w").stdout == "idle\n"
    world.crew("send", "w", "job-2")
    assert world.wait().result == "Still here."
    session_id = world.status().session_id
    keeper = background(world, "w")
    assert keeper.cmdline()[0] == str(old.command[0])
    keeper.suspend()
    assert [worker["state"] for worker in world.json("list")] == ["idle"]
    assert not (world.data / "workers/w/migrated").exists()
    assert world.crew("kill", "w").stdout == "w: killed\n"

    world.requests.clear()
    world.crew("resume", "w")
    assert world.wait().state == "idle"
    assert world.requests == []
    world.crew("send", "w", "third")
    assert world.wait().session_id == session_id
    assert "quince" in world.sent_to_model()
    assert "quince" in world.logs()
    assert [flag["path"] for flag in world.json("flags")] == [str(world.lead)]


@pytest.mark.bubblewrap
@pytest.mark.parametrize("version", RELEASES)
def test_the_waiting_workers_of_a_release_share_their_turns_with_those_of_today(world, version):
    write(world.folder / "crew.toml", GATED_CREW)
    Installation(world, version)("up")
    write(world.folder / "crew.toml", GATED_CREW + '[workers.c]\ntask = "true"')
    assert "c: queued" in world.crew("up").stdout
    write(world.folder / "go")
    assert [world.wait(name).state for name in "abc"] == ["done"] * 3


@pytest.mark.bubblewrap
@pytest.mark.parametrize("version", RELEASES)
def test_crew_up_carries_on_after_a_release_was_upgraded_in_place_and_its_processes_died(world, version):
    installed = Installation(world, version)
    write(world.folder / "crew.toml", GATED_CREW)
    installed("up")
    until((world.folder / "ready").exists)
    keeper = background(world, "a")
    keeper.suspend()
    background(world, "b" if version == FIRST else "confine.keeper.queue").kill()
    installed.install(TODAY)
    keeper.kill()
    until(lambda: [world.status(name).state for name in "ab"] == ["lost"] * 2)
    assert installed("kill", "a").stdout == "a: killed\n"
    write(world.folder / "go")
    installed("up")
    installed("resume", "a")
    assert [world.wait(name).state for name in "ab"] == ["done"] * 2


@pytest.mark.parametrize("version", list(RELEASES)[1:])  # the first had no queue
def test_the_queue_of_a_release_that_was_upgraded_in_place_goes_on_starting_workers(world, version):
    installed = Installation(world, version)
    write(world.folder / "crew.toml", GATED_CREW)
    installed("up")
    until((world.folder / "ready").exists)
    keeper = background(world, "a")
    keeper.suspend()  # or it might import a module, and report that in its log
    installed.install(TODAY)
    keeper.kill()
    assert world.wait("b").state == "done"


@pytest.mark.bubblewrap
def test_what_an_older_keeper_cannot_do_gets_an_error_with_the_fix(world):
    Installation(world, FIRST)("start", "--name", "w", "--engine", "command", "sleep 100")
    complaint = world.crew("cap", "w", "--max-time", "100", code=1).stderr
    assert "another version" in complaint
    assert "crew kill w && crew resume w" in complaint


@pytest.mark.parametrize("_", [pytest.param(name, marks=getattr(pytest.mark, name)) for name in LINUX_BACK_ENDS])
def test_a_keeper_a_queue_and_a_dev_server_load_nothing_that_an_upgrade_replaced(world, _):
    installed = Installation(world, TODAY)
    world.repository()
    write(world.folder / ".crew/project.toml", 'run = "echo serving; sleep 100"')
    world.model.scripts["job"] = [bash(pause_then("true")), "Finished."]
    agent = '[workers.a]\ntask = "job"\ncheckout = false\ncheck = "false"\nretries = 1\n'
    write(world.home / "crew.toml", f'limit = 1\n[defaults]\nfolder = "work"\n{agent}[workers.b]\ntask = "hello"')
    installed("up", world.home / "crew.toml")
    until((world.folder / "ready").exists)
    installed("run", "a")
    break_every_file(installed)

    write(world.folder / "go")
    assert world.wait("a").check == "failed"
    assert len(world.events(events.Launched, "a")) == 2
    assert world.wait("b").state == "done"
    assert world.status("b").branch == "crew/b"
    background(world, "confine.keeper.dev_server").suspend()
    world.crew("run", "--stop", "a")
    assert "Stopped." in (world.data / "private/a/run-output.json").read_text()


@pytest.mark.linux
def test_a_keeper_in_the_foreground_loads_nothing_that_an_upgrade_replaced(world):
    installed = Installation(world, TODAY)
    line = pause_then(f"cat {world.lead}; {sys._base_executable} -c 'import socket; socket.socket()'; exit 7")
    command = [*installed.command, "exec", "--name", "w", "--", "sh", "-c", line]
    with subprocess.Popen(command, env=world.env, cwd=world.folder, stdin=subprocess.DEVNULL) as keeper:
        until((world.folder / "ready").exists)
        break_every_file(installed)
        assert world.json("show", "w")["use"]["processes"]  # the keeper first loads what measures now
        write(world.folder / "go")
    assert keeper.returncode == 7
    assert [flag.path for flag in world.flags()] == [str(world.lead)]


def test_a_copy_of_the_code_is_closed_to_workers_and_goes_once_it_is_unused(world):
    installed = Installation(world, TODAY)

    def upgrade_and_run(name):
        write(installed.source / "confine/version.txt", name)
        installed("start", "--name", name, "--engine", "command", f"touch {first}/planted || echo refused")
        world.wait(name)

    installed("start", "--name", "w", "--engine", "command", "sleep 100")
    (first,) = copies(world)
    upgrade_and_run("second")
    assert "refused" in world.logs("second")
    assert len(copies(world)) == 2
    world.crew("kill", "w")
    until(lambda: not world.processes())
    upgrade_and_run("the-third")
    assert len(copies(world)) == 1
    assert not first.exists()


def test_a_damaged_copy_of_the_code_is_made_again(world):
    world.command("true")
    until(lambda: not world.processes())
    write(copies(world)[0] / "confine/keeper/keeper.py", "")
    world.crew("resume", "w")
    assert world.wait().state == "done"


@pytest.mark.fast
def test_every_library_that_a_keeper_imports_is_in_its_copy():
    clients = {"host", "remote", "crews"}
    imported = set()
    for path in (PROJECT / "confine").rglob("*.py"):
        if path.relative_to(PROJECT).parts[1] not in clients:
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.Import | ast.ImportFrom):
                    imported.add((getattr(node, "module", None) or node.names[0].name).partition(".")[0])
    in_processes_of_their_own = {"cryptography", "watchfiles"}
    assert imported - sys.stdlib_module_names - {"confine"} - in_processes_of_their_own <= set(LIBRARIES)


@pytest.mark.linux
def test_a_hung_keeper_is_killed_and_no_message_or_flag_is_lost(world):
    world.model.scripts |= {"job-1": [bash(f"cat {world.lead}; touch started; sleep 100")], "job-2": ["Done."]}
    world.start("job-1")
    until((world.folder / "started").exists)
    until(world.flags)
    world.crew("send", "w", "job-2")
    keeper = world.keeper()
    # A process that its tracer holds is not woken by SIGCONT.
    hold = f"import ctypes, sys; assert not ctypes.CDLL(None).ptrace(16, {keeper.pid}, 0, 0); print(); sys.stdin.read()"
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-uc", hold], stdin=pipe, stdout=pipe) as tracer:
        if not tracer.stdout.readline():
            pytest.skip("the test of a hung keeper, since this user may not trace its own processes.")
        assert world.crew("kill", "w").stdout == "w: killed\n"
    until(lambda: not world.leftovers())
    world.crew("resume", "w")
    assert world.wait().result == "Done."
    assert [flag.path for flag in world.flags()] == [str(world.lead)]


def test_a_stopped_queue_gives_up_one_worker_and_keeps_the_others(world):
    write(world.folder / "crew.toml", GATED_CREW + '[workers.c]\ntask = "true"')
    world.crew("up")
    background(world, "confine.keeper.queue").send_signal(signal.SIGSTOP)
    assert world.crew("kill", "b").stdout == "b: killed\n"
    write(world.folder / "go")
    assert world.wait("c").state == "done"
