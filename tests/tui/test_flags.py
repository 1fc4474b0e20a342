"""Flags, and the projects folder."""

import os
import shutil
import sys

import pytest

from confine import files
from tests.support.pilot import dashboard
from tests.support.world import CREW, LEAD, OWN, pause_then, write
from tui.demo.model import bash


async def test_a_flag_arrives_live_rings_and_stays_reviewed(world):
    world.command(pause_then(f"cat {world.history} 2>/dev/null; sleep 100"))
    async with dashboard(world, (100, 24)) as screen:
        rings = []
        screen.app.bell = lambda: rings.append(1)
        await screen.sees("⚑ 0 to review")
        write(world.folder / "go")
        await screen.sees("⚑ 1 to review", "working +⚑ 1", "⚑ blocked: workers are kept from the lead's prompts")
        assert rings == [1]
        await screen.press("f")
        await screen.sees("read .* 1 ~/.claude/history.jsonl", "process +cat /", "rule +/", "1 time")
        assert "+ allow" not in screen.screen()
        await screen.press("+")
        await screen.sees("No worker can be allowed to read")
        await screen.press("v")
        await screen.sees("⚑ 0 to review")
    async with dashboard(world) as screen:
        await screen.sees("working +⚐ 1")
    assert world.json("flags")[0]["reviewed"]


async def test_flags_are_filtered_routine_ones_shown_and_enter_goes_to_the_call(world):
    world.command(f"cat {world.history}", "other")
    housekeeping = bash("mkdir ~/.ya$(echo rn)")  # a path that the call names is never routine
    world.turn([housekeeping, bash(f"cat {world.lead}"), "\n\n".join(f"Paragraph {n}." for n in range(60))])
    async with dashboard(world) as screen:
        await screen.press("f")
        await screen.sees(r"Blocked attempts \(2\)")
        await screen.press("/", *"history", "enter")
        await screen.sees(r"Blocked attempts \(1\)")
        await screen.press("escape", "e")
        await screen.sees("with the harmless ones", r"· w +(▸ )?\w")
        await screen.press("e", "g", "enter")
        await screen.sees("▌▸ ✗ Bash cat .*\n.*⚑ blocked: other conversations")


async def test_one_key_allows_an_ordinary_path(world):
    write(world.home / "tool/state")
    world.command("echo x > ~/tool/state && echo written")
    world.wait()
    async with dashboard(world) as screen:
        await screen.press("f", "+")
        await screen.sees(f"write to {world.home}/tool/state")
        await screen.press("y", "escape")
        await screen.sees("│ written")


async def test_the_projects_view_says_who_owns_what_and_follows_the_folder(world):
    world.command(f"echo x > {world.own}; sleep 100", session_id=OWN)
    async with dashboard(world, (100, 24)) as screen:
        await screen.press("p")
        await screen.sees(f"○ open +w +{OWN}", f"● closed you +{LEAD}", r"finds them \(2\)")
        shutil.rmtree(world.projects)
        await screen.sees(r"finds them \(0\)")
        write(world.projects / "-new/fresh.jsonl")
        await screen.sees("● closed you +fresh")
        write(namesake := world.projects / f"-new/{OWN}.jsonl")
        await screen.until(lambda: str(namesake) in [flag.path for flag in world.flags()])


@pytest.mark.bubblewrap
async def test_a_monitor_that_does_not_work_is_never_shown_as_zero(world):
    """A process can have one seccomp listener above it, so a worker started below another's gets none."""
    holder = (
        "import subprocess, sys; from confine.sandbox import entry;"
        "from confine.sandbox.bwrap import write_monitor; from confine.sandbox.linux import observer;"
        "from confine.syscalls import NUMBERS;"
        "fd = entry.install_filter(write_monitor.seccomp_filter(report_nesting=False), NUMBERS);"
        "observer.Observer(fd, lambda *call: None).start();"
        "subprocess.run(sys.argv[1:])"
    )
    done = world.run("unshare", "-rm", sys.executable, "-c", holder, CREW, "exec", "--name", "w", "--", "touch", "/x")
    assert "blocked writes are not reported" in world.crew("flags").stderr, done.stderr
    assert "No blocked attempts" not in world.crew("flags").stdout
    status, lock = world.record().stored_status(), world.record().lock()
    status.state = "working"
    files.save(world.record().status_path, status)
    async with dashboard(world, (100, 24)) as screen:
        await screen.sees("can't see every attempt", r"⚑ \? to review", r"working +⚐ \?")
    os.close(lock)
