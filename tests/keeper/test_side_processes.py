"""A shell in a worker's folder, the project's run line, and ports."""

import sys
import urllib.request

import pytest

from confine.model.actions import applies
from tests.support.tmux import Tmux
from tests.support.world import CREW, SECRET, until, write

SERVE = f"{sys._base_executable} -m http.server -b 127.0.0.1"
TYPES_AND_ASKS = """
import contextlib, fcntl, os, termios
with contextlib.suppress(OSError):
    for key in b"pushed\\n":
        fcntl.ioctl(0, termios.TIOCSTI, bytes([key]))
os.write(1, b"\\x1b[c\\x1b[6n")
os._exit(0)
"""


def test_a_command_runs_in_the_checkout_under_the_workers_profile_and_adds_no_worker(world):
    world.repository()
    world.command("true", wants_checkout=True)
    world.command("true", "reader", profile="read-only")
    folder = world.wait().folder
    script = f"pwd; cat readme {world.lead} ~/.claude.json; cat > typed; env; exit 7"
    done = world.crew("shell", "w", "--", "sh", "-c", script, input="by hand", code=7)
    assert done.stdout.startswith(f"{folder}\nhello\n") and SECRET not in done.stdout
    assert "dummy-key" not in done.stdout and "Permission denied" in done.stderr
    assert [(worker["name"], worker["work"]) for worker in world.json("list")] == [("w", "ready"), ("reader", None)]
    assert "+by hand" in world.crew("diff", "w").stdout
    world.crew("shell", "reader", "--", "touch", "new", code=1)
    assert "no-such" in world.crew("shell", "w", "--", "no-such", code=125).stderr


def test_a_shell_has_a_terminal_of_its_own_and_types_nothing_into_the_persons(world):
    world.command("sleep 100")
    write(world.folder / "typist.py", TYPES_AND_ASKS)
    script = f'{CREW} shell w; echo "left with $?"; read next; echo "next: <$next>"; exec cat'
    with Tmux(world, "sh", "-c", script) as terminal:
        terminal.sees("[#$] *\n")
        terminal("resize-window", "-x", 101, "-y", 33)
        terminal.press("until [ \"$(stty size)\" = '33 101' ]; do :; done; echo re''sized; sleep 100", "Enter")
        terminal.sees("resized")
        terminal.press("C-c")
        world.crew("kill", "w")
        assert "A shell is open" in world.crew("rm", "w", code=1).stderr
        terminal.press(f"exec {sys._base_executable} typist.py", "Enter")
        terminal.sees("left with 0")
        terminal.press("mine", "Enter")
        terminal.sees("next: <mine>")
    with Tmux(world, CREW, "shell", "w") as terminal:
        terminal.sees("[#$] *\n")
        world.crew("rm", "--force", "w")
    until(lambda: not world.leftovers())


def test_the_run_line_serves_each_checkout_confined_until_it_is_stopped_or_removed(world):
    world.repository()
    for name in ("a", "b"):
        world.command(f"echo {name} > page", name, wants_checkout=True)
        world.wait(name)
    assert "project.toml" in world.crew("run", "a", code=1).stderr
    write(world.folder / ".crew/project.toml", f'run = "cat {world.lead}; exec {SERVE} $PORT"')
    for name in ("a", "b"):
        world.crew("run", name)
        (port,) = until(lambda name=name: world.json("show", name)["ports"])
        assert urllib.request.urlopen(f"http://127.0.0.1:{port}/page").read() == f"{name}\n".encode()
    assert "already running" in world.crew("run", "a", code=1).stderr and applies("stop_run", world.status("a"))
    output = world.crew("run", "a", "--stop", "--output").stdout
    assert f"blocked: read {world.lead}" in output and "GET /page" in output and SECRET not in output
    status = world.status("a")
    assert (status.serving, status.ports, applies("run", status)) == (False, [], True)
    world.crew("run", "a")
    world.crew("kill", "a")
    assert not world.status("a").serving and world.status("b").serving
    world.crew("rm", "--force", "b")
    until(lambda: not world.leftovers())


@pytest.mark.linux
def test_a_workers_own_ports_show_while_it_listens(world):
    world.command(f"{SERVE} 0 & until [ -e go ]; do sleep 0.02; done; kill $!; sleep 100")
    (port,) = until(lambda: world.status().ports)
    assert urllib.request.urlopen(f"http://127.0.0.1:{port}/").status == 200
    write(world.folder / "go")
    until(lambda: world.status().ports == [])
