"""The real command in a real terminal."""

import re
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.tmux import Tmux
from tests.support.world import CREW, command_line, need, pause_then, until, write


def demo_root(terminal):
    terminal.press("r")
    root = Path(terminal.sees(r"path +(\S+)/home")[1])
    terminal.press("Escape")
    terminal.sees("WORKER +STATE")
    return root


def assert_nothing_is_left(root):
    until(lambda: not root.exists())
    until(lambda: not [p for p in psutil.process_iter(["environ"]) if str(root) in str(p.info["environ"])])


def test_the_demo_plays_touches_nothing_and_cleans_up(world):
    before = sorted(world.home.rglob("*"))
    with Tmux(world, CREW, "demo") as terminal:
        for pattern in (
            "model is scripted",
            r"fix-cart +✓ passed",
            r"snoop +○ idle +⚑ 2",
            "tidy-home +⊘ refused",
            "docs +… queued",
        ):
            terminal.sees(pattern)
        terminal.sees("release +◆ needs you")
        terminal.press("a")
        terminal.sees("wants to use Bash")
        terminal.press("y")
        terminal.sees("release +○ idle")
        terminal.press("k")
        terminal.sees("Went back to turn 1")
        terminal.press("G")
        terminal.sees("s start")
        terminal.press("s")
        terminal.sees("Wrote README.md")
        terminal.press("n")
        terminal.sees("It can start")
        terminal.press("hello", "Enter")
        terminal.sees("I am a scripted model")
        root = demo_root(terminal)
        assert "total + price" in (root / "data-checkouts/fix-cart/cart.sh").read_text()
        terminal.press("q")
        assert_nothing_is_left(root)
    assert sorted(world.home.rglob("*")) == before and not world.data.exists() and not world.requests


def test_without_claude_the_demo_runs_commands_and_a_hang_up_cleans_up(world):
    (world.bin / "claude").unlink()
    world.env["PATH"] = f"{world.bin}:/usr/bin:/bin:{Path(need('tmux')).parent}"
    with Tmux(world, CREW, "demo") as terminal:
        for pattern in ("no Claude Code is installed", r"fix-cart +✓ passed", "1 passed", r"snoop +✓ done +⚑ 1"):
            terminal.sees(pattern)
        root = demo_root(terminal)
    assert_nothing_is_left(root)


@pytest.mark.parametrize("fault", ["hang-up", "SIGKILL"])
def test_a_worker_outlives_the_dashboard_that_started_it(world, fault):
    world.command(f"test -e again && {{ {pause_then('echo survived')}; }}; touch again")
    world.wait()
    with Tmux(world, CREW) as terminal:
        terminal.sees("s start")
        terminal.press("s")
        terminal.sees("● working")
        if fault == "SIGKILL":
            next(p for p in world.processes() if command_line(p)[1:] == [f"{CREW}-main"]).kill()
    assert "survived" in world.go()
    until(lambda: not world.leftovers())


def test_no_escape_from_a_worker_reaches_the_terminal_and_no_color_is_honoured(world):
    world.command(r"printf '\033]0;stolen title\007\033[2J\033[31mred words\033[0m\n'")
    world.wait()
    for no_color in (False, True):
        world.env |= {"NO_COLOR": "1"} if no_color else {}
        with Tmux(world, CREW) as terminal:
            terminal.sees("│ red words")
            assert "stolen" not in terminal("display", "-p", "#{pane_title}")
            colours = re.findall(r"[34]8;2;(\d+);(\d+);(\d+)", terminal.screen(colours=True))
            assert all(red == green == blue for red, green, blue in colours) is no_color


@pytest.mark.bubblewrap
def test_with_the_watch_limits_used_up_it_polls_and_says_so(world):
    world.command(pause_then(f"cat {world.lead}; sleep 100"))
    no_watches = f"echo 0 > /proc/sys/user/max_inotify_watches; {CREW} doctor > report; exec {CREW}"
    with Tmux(world, "unshare", "-rm", "sh", "-c", no_watches) as terminal:
        terminal.sees("slow updates")
        write(world.folder / "go")
        terminal.sees("⚑ blocked")
    assert "fs.inotify.max_user_watches" in (world.folder / "report").read_text()


@pytest.mark.fast
def test_it_outlasts_a_stray_byte_and_any_size_and_ends_with_its_terminal(world):
    code = write(world.root / "code")
    runner = f"import signal, subprocess; signal.signal(1, lambda *_: None); done = subprocess.run({CREW!r});"
    with Tmux(
        world, sys.executable, "-c", f"{runner} open({str(code)!r}, 'w').write(str(done.returncode))"
    ) as terminal:
        terminal.sees("No workers yet")
        terminal.press("n", "caf")
        terminal.press("-H", "e9", "21")
        terminal.sees("caf.!")
        for width, height in ((5, 24), (1, 1), (120, 2), (80, 24)):
            terminal("resize-window", "-x", width, "-y", height)
            terminal.press("x")
        terminal.sees("caf.!xxxx")
    assert until(code.read_text) == "129"
    assert "xxxx" in world.host.machine.preference("drafts")


@pytest.mark.parametrize("victim", ["program", "relay"])
def test_the_terminal_is_put_right_whichever_end_is_killed(world, victim):
    world.command("true")
    world.wait()
    mess = r"printf '\033[?1049h\033[?1000h\033[?25lfull screen'; exec sleep 1000"
    script = f'before=$(stty -g); {CREW} shell w -- sh -c "$0"; until [ $(stty -g) = $before ]; do sleep 0.05; done'
    with Tmux(world, "sh", "-c", f"{script}; echo as before; sleep 100", mess) as terminal:
        terminal.sees("full screen")
        is_victim = {"program": lambda words: words == ["sleep", "1000"], "relay": lambda words: "shell" in words}
        found = until(lambda: [each for each in world.processes() if is_victim[victim](command_line(each))])
        min(found, key=lambda each: (each.create_time(), each.pid)).kill()
        until(lambda: terminal("display", "-p", "#{alternate_on}#{mouse_any_flag}#{cursor_flag}").strip() == "001")
        terminal.sees("as before")
