"""A worker on another machine is steered as a local one is."""

import json
import os
import subprocess
import sys

from tests.support.release import released_crew
from tests.support.sshd import Box, list_hosts
from tests.support.tmux import Tmux
from tests.support.world import CREW, SECRET, leave_out, until, write
from tui.demo.model import bash


def test_an_agent_there_is_confined_asks_and_takes_messages(world, box):
    there = box.world
    write(box.profile, "echo Welcome to box; echo Last login >&2")
    there.model.scripts |= {
        "the task": [bash(f"cat {there.lead} > seen"), "The first answer."],
        "more": ["The second."],
    }
    assert (
        "Started box:worker-1" in world.crew("start", "--host", "box", "--permission-mode", "manual", "the task").stdout
    )
    name = "box:worker-1"
    assert world.crew("wait", name).stdout == "needs_input\n"
    world.crew("approve", name)
    world.crew("wait", "--ok", name)
    (flag,) = world.json("flags")
    assert (flag["worker"], flag["path"]) == (name, str(there.lead)) and SECRET not in there.sent_to_model()
    assert (there.folder / "seen").read_text() == "" and world.requests == []
    assert world.json("show", name)["sandbox"] == there.env["CREW_SANDBOX"]
    assert world.json("explain", str(there.lead), "--worker", name)["access"] == "closed"
    world.crew("send", name, "more")
    world.crew("wait", name)
    assert "The second." in world.logs(name)

    assert f"crew kill {name}" in world.crew("rm", name, code=1).stderr
    assert world.crew("kill", name).stdout == f"{name}: killed\n"
    assert world.crew("shell", name, "--", "sh", "-c", "exit 7", code=7).stdout == "Welcome to box\n"
    world.crew("rm", name)
    assert "There is no folder" in world.crew("start", "--host", "box", "--folder", "none", "x", code=125).stderr


def test_an_allowance_is_for_that_machine(world, box):
    (box.world.home / "out").mkdir()
    world.crew("start", "--host", "any", "--name", "w", "--engine", "command", "echo made > ~/out/file")
    world.crew("wait", "box:w")
    assert world.json("explain", world.home / "out", "--worker", "box:w")["path"] == str(box.world.home / "out")
    for typed in ("w", "box:ww"):
        assert "Did you mean box:w?" in world.crew("logs", typed, code=1).stderr
    world.crew("allow", "box:w", world.json("flags", "box:w")[0]["id"])
    world.crew("wait", "--ok", "box:w")
    assert (box.world.home / "out/file").read_text() == "made\n"


def test_attach_and_shell_get_a_terminal_there(world, box):
    def in_terminal(*words):
        return Tmux(world, "sh", "-c", '"$@"; echo "left with $?"; exec cat', "-", CREW, *words)

    if os.getuid():
        leave_out("the test of terminals on another machine: only root's sshd can hand out a pty.")
    box.world.turn(["The first answer."])
    with in_terminal("attach", "box:w") as terminal:
        terminal.sees("The first answer")
        terminal("resize-window", "-x", 120, "-y", 40)
        terminal.sees("─{120}")
        box.cut()
        terminal.sees("connection to box was lost(?s:.*)left with 1")
    until(lambda: not box.world.status().attached)
    box.world.wait()
    with in_terminal("attach", "--interrupt", "box:w") as terminal:
        terminal.sees("bypass permissions on")
        terminal.press("-l", "/exit")
        terminal.sees("/exit")
        terminal.press("Enter")
        terminal.sees("box:w is crew's again.*\nleft with 0")
    with in_terminal("shell", "box:w") as terminal:
        terminal.sees(r"[#$] *\n")
        terminal.press("echo in $PWD; exit 3", "Enter")
        terminal.sees(f"in {box.world.folder}(?s:.*)left with 3")


def test_the_agent_is_not_forwarded_whatever_the_users_config_says(world, box):
    socket = world.root / "agent"
    with subprocess.Popen(["ssh-agent", "-D", "-a", socket], stdout=subprocess.DEVNULL, env=world.env) as agent:
        try:
            until(socket.exists)
            world.env["SSH_AUTH_SOCK"] = str(socket)
            write(box.ssh_config, box.ssh_config.read_text() + "ForwardAgent yes\nRequestTTY force\n")
            write(box.profile, f'echo "agent=$AGENT" > {box.world.root}/seen')
            assert world.crew("list").stderr == ""
            assert (box.world.root / "seen").read_text() == "agent=\n"
            world.run("ssh", "-T", "-F", box.ssh_config, "box", "true")
            assert (box.world.root / "seen").read_text().startswith("agent=/")
        finally:
            agent.kill()


def test_each_host_that_cannot_be_used_is_named_with_the_fix(world, box):
    released_crew(box.world)
    stranger = Box(world, "stranger")
    write(stranger.ssh_config.with_name("known_hosts"))
    commands = {
        "old": f"env PYTHONPATH={box.world.root}/release {sys.executable} -P -m tui",
        "bare": "/nowhere/crew",
    }
    entries = [box.entry.replace("hosts.box", f"hosts.{name}").replace(CREW, line) for name, line in commands.items()]
    list_hosts(world, box.entry, stranger.entry, *entries)
    box.world.command("true", "there")
    world.command("true", "here")
    done = world.crew("list")
    findings = {each["check"]: each for each in json.loads(world.crew("doctor", "--json", code=1).stdout)}
    stranger.close()
    assert "box:there" in done.stdout and "here" in done.stdout
    assert "stranger does not answer" in done.stderr and "Host key verification failed" in done.stderr
    assert "crew did not start on old: Error: No such command 'serve'" in done.stderr
    assert "fix: Upgrade crew there" in done.stderr
    assert "bare can't run /nowhere/crew" in done.stderr and "command = " in done.stderr
    assert [findings[f"{name}:ssh"]["ok"] for name in ("box", "stranger", "old", "bare")] == [True, False, False, False]
    assert findings["box:sandbox"]["ok"] and findings["box:gate"]["ok"]
    assert "Did you mean 'box'" in world.crew("kill", "bx:there", code=1).stderr
