"""Whole journeys through the real command, in a real terminal."""

import sys

from tests.support.tmux import Tmux
from tests.support.world import CREW, until, write
from tui.demo.model import bash

SERVE = "import os, socket, time; s = socket.create_server(('127.0.0.1', int(os.environ['PORT']))); time.sleep(100)"


def test_from_a_task_to_a_merge_with_a_visit_on_the_way(world):
    world.repository()
    world.model.scripts["add a greeting"] = [bash("echo hello > greeting"), "Added."]
    world.model.scripts["by hand"] = ["Said in its own interface."]
    world.model.scripts["Louder"] = [bash("echo HELLO > greeting"), "Changed."]
    sent = world.root / "sent"
    with Tmux(world, CREW) as terminal:
        terminal.sees("No workers yet")
        terminal("pipe-pane", f"cat > {sent}")
        terminal.press("n", "add a greeting", "Enter")
        terminal.sees(r"add-greeting +○ idle +ready +\+1 -0")
        until(lambda: b"]9;crew: add-greeting has finished" in sent.read_bytes())
        assert terminal("display", "-p", "#{pane_title}").startswith("crew")

        terminal.press("A")
        terminal.sees("Claude Code v")
        terminal.sees("Added")
        terminal.press("by hand")
        terminal.sees("by hand")
        terminal.press("Enter")
        terminal.sees("Said in its own interface")
        terminal.press("/exit")
        terminal.sees("/exit")
        terminal.press("Enter")
        terminal.sees("│ Said in its own interface")
        terminal.sees("add-greeting +○ idle +ready")

        terminal.press("R")
        terminal.sees(r"1 \+ hello")
        terminal.press("Enter", "j", "c", "Louder", "Enter", "B", "y")
        terminal.sees(r"since your comments(.*\n)*.*\+ HELLO")
        terminal.sees("○ idle")
        terminal.press("M", "Y")
        terminal.sees("No workers yet")
    assert (world.folder / "greeting").read_text() == "HELLO\n"


def test_a_shell_the_editor_and_the_run_line(world):
    run = f'run = "{sys._base_executable} serve.py"\n'
    world.repository(**{".crew/project.toml": run, "serve.py": SERVE})
    opened = world.root / "opened"
    write(world.bin / "vi", f'#!/bin/sh\necho "$@" > {opened}\n').chmod(0o755)
    world.env |= {"EDITOR": "vi", "SHELL": "/bin/sh"}
    world.command(f"echo new > file; ln -s {world.lead} link", wants_checkout=True)
    folder = world.wait().folder
    with Tmux(world, CREW, size=(100, 24)) as terminal:
        terminal.sees("done +ready")
        terminal.press("S")
        terminal.sees(r"URL.*\n.* localhost:\d+")
        terminal.press("S")
        terminal.sees("Stopped w's dev server")

        terminal.press("!")
        terminal.sees(r"(?m)^\S*[$#]\s*$")
        terminal.press(f"cat {world.lead} >> file; echo more >> file; exit 3", "Enter")
        terminal.sees(r"done +ready +\+3")

        terminal.press("R", "Enter")
        terminal.sees(r"2 \+ more")
        terminal.press("G", "o")
        until(lambda: opened.exists() and opened.read_text() == f"+2 {folder}/file\n")
        terminal.sees(r"▌ +2 \+ more")
        terminal.press("]", "o")
        terminal.sees("link that leads out of the checkout")
