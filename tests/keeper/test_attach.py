"""Claude's own interface on a worker's conversation, in a real terminal."""

import pytest

from confine.host.host import Host
from confine.model import events
from tests.support.tmux import Tmux
from tests.support.world import CREW, SECRET, until, write
from tui.demo.model import bash

READY = "bypass permissions on"


def type_line(terminal, text):
    terminal.press("-l", text)
    terminal.sees(text.removeprefix("!"))
    terminal.press("Enter")


def attached(world, *argv):
    return Tmux(world, "sh", "-c", '"$@"; echo "left with $?"; exec cat', "-", *argv, size=(100, 30))


def test_a_person_takes_over_in_the_sandbox_and_hands_back(world):
    world.repository()
    before = world.turn(["The first answer."], wants_checkout=True)
    world.model.scripts |= {
        "make a file": [bash("echo made > file"), "The second answer."],
        "peek": [bash(f"cat {world.lead}; echo has $ANTHROPIC_API_KEY"), "Could not."],
        "sent meanwhile": ["Got that."],
    }
    with attached(world, *Host(world.places).terminal.attach_argv("w")) as terminal:
        terminal.sees("The first answer")
        terminal.sees(READY)
        terminal("resize-window", "-x", 120, "-y", 40)
        terminal.sees("─{120}")
        terminal.press("C-z")
        type_line(terminal, "make a file")
        until(lambda: "The second answer." in world.logs())
        assert world.flags() == []
        assert "another terminal" in world.crew("attach", "w", code=1).stderr
        world.crew("send", "w", "sent meanwhile")
        type_line(terminal, "peek")
        terminal.sees("Could not")
        assert "sent meanwhile" not in world.sent_to_model()
        type_line(terminal, "/exit")
        terminal.sees("crew's again.*\nleft with 0")
    status = world.wait()
    assert (status.result, status.attached, status.work) == ("Got that.", False, "ready")
    assert status.session_id == before.session_id and status.cost_usd > 4 * before.cost_usd
    assert [prompt.text for prompt in world.events(events.Prompt)][1:] == ["make a file", "peek", "sent meanwhile"]
    assert "The second answer." in str(world.requests[-1]) and SECRET not in world.sent_to_model()
    assert "has crew-stand-in-" in world.sent_to_model() and world.model.keys == {"dummy-key"}
    assert [flag.path for flag in world.flags()] == [str(world.lead)]


def test_a_busy_worker_asks_first_and_a_hang_up_loses_nothing(world):
    world.model.scripts |= {
        "long job": [bash("touch began; sleep 100")],
        "other job": [bash("touch other; sleep 100")],
        "did not finish": ["Carried on."],
    }
    world.start("long job")
    until((world.folder / "began").exists)
    with attached(world, CREW, "attach", "w") as terminal:
        terminal.sees("Interrupt it")
        terminal.press("n", "Enter")
        terminal.sees("left with 1")
    assert len(world.events(events.Launched)) == 1 and world.status().state == "working"
    with attached(world, CREW, "attach", "w") as terminal:
        terminal.sees("Interrupt it")
        terminal.press("y", "Enter")
        terminal.sees(READY)
        type_line(terminal, "other job")
        until(lambda: (world.folder / "other").exists() and world.status().state == "working")
    until(lambda: world.status().result == "Carried on.")
    assert "long job" in str(world.requests[-1]) and "other job" in str(world.requests[-1])
    assert world.flags() == []


@pytest.mark.linux
def test_an_ended_worker_opens_with_no_dialog_or_false_flag_and_no_unsaved_conversation_can_begin(world):
    write(world.home / ".claude.json", '{"installMethod": "native", "theme": "light"}')
    write(world.config / "settings.json", "{}")
    write(world.folder / ".mcp.json", '{"mcpServers": {"quiet": {"command": "true"}}}')
    world.turn(["The first answer."], profile="strict")
    world.workers.kill("w")
    with attached(world, CREW, "attach", "w") as terminal:
        terminal.sees(READY)
        type_line(terminal, "/resume")
        terminal.sees("Resume session")
        terminal.press("Escape")
        terminal.sees("Resume cancelled")
        type_line(terminal, "/clear")
        until(lambda: "The first answer" not in terminal.screen())
        type_line(terminal, "would be lost")
        terminal.sees("crew can't save this new conversation")
        assert "would be lost" not in world.sent_to_model() and world.flags() == []
        world.crew("kill", "w")
        terminal.sees("w was killed[\\s\\S]*left with 1")
    until(lambda: not [process for process in world.leftovers() if "claude" in str(process)])


@pytest.mark.parametrize(("engine", "words"), [("command", "crew shell w"), ("claude", "needs a terminal")])
def test_what_cannot_be_attached_to_says_why(world, engine, words):
    world.start("true", engine=engine)
    state = world.wait().state
    assert words in world.crew("attach", "w", code=1).stderr and world.status().state == state
