"""Keys that arrive together act as if they were typed slowly, and never crash the dashboard."""

import random
import sys

import pytest

from confine.model import events
from confine.model.spec import Spec
from tests.support.pilot import dashboard
from tests.support.tmux import Tmux
from tests.support.world import CREW, until, write
from tui.demo.model import bash

SEEDS = range(2)
KEYS = [
    *"anmsxfriMDepwcCF1234[]/?yYvVzjkgG NRTBSUXbdl=$}{+*-,|HKWI@",
    *["enter", "escape"] * 5,
    *["ctrl+p", "tab"] * 2,
    *["shift+tab", "up", "down", "right", "pageup", "pagedown", "backspace", "ctrl+j", "ctrl+n", "ctrl+s"],
]
SIZES = [(80, 24), (160, 48), (40, 10), (12, 4), (4, 2), (200, 6)]


def crew_in_every_state(world):
    world.repository()
    world.model.scripts["asking"] = [bash("touch asked")]
    world.start("asking", "asking", permission_mode="manual")
    world.command("while :; do echo more; sleep 0.05; done", "working")
    world.command(f"cat {world.lead}; touch ~/outside; exit 1", "flagged")
    world.command("echo new > file", "checkout", wants_checkout=True)
    world.host.starting.start(Spec(name="refused", folder=str(world.home), task="no"))
    world.host.starting.add(Spec(name="held", folder=str(world.folder), engine="command", task="true"))
    world.turn([bash("echo called"), "Ready."], "idle")


@pytest.mark.parametrize("seed", SEEDS)
async def test_a_monkey_does_not_crash_it(world, seed):
    crew_in_every_state(world)
    dice = random.Random(seed)
    async with dashboard(world) as screen:
        screen.app.action_quit = lambda: None  # the palette offers it
        for _ in range(60):
            if dice.random() < 0.15:
                screen.resize(*dice.choice(SIZES))
            if dice.random() < 0.2:
                width, height = screen.app.size
                screen.double_click(dice.randrange(width), dice.choice([0, height - 1, dice.randrange(height)]))
            keys = [key for key in dice.choices(KEYS, k=dice.randint(1, 4)) for _ in range(dice.choice([1, 1, 2, 3]))]
            await screen.burst(*keys, *["escape"] * dice.choice([0, 0, 3]))
        screen.resize(80, 24)
        while screen.app.screen is not screen.app.home:
            await screen.burst("escape")
        await screen.burst("escape", "?")
        await screen.sees("Start a new worker")


async def test_a_double_enter_starts_one_worker_and_sends_each_message_once_in_order(world):
    async with dashboard(world) as screen:
        await screen.burst("n", *"task", "enter", "enter")
        await screen.sees("task +○ idle")
        await screen.burst("m", *"one", "enter", "enter", *"two", "enter", "enter")
        await screen.until(lambda: "two" in [prompt.text for prompt in world.events(events.Prompt, "task")])
    assert [status.name for status in world.workers.all()] == ["task"]
    assert [prompt.text for prompt in world.events(events.Prompt, "task")] == ["task", "one", "two"]


async def test_a_repeated_key_resumes_once_and_a_burst_acts_on_the_row_that_it_moved_to(world):
    world.command("sleep 100", "first")
    world.host.starting.add(Spec(name="w", folder=str(world.folder), engine="command", task="echo >> runs; sleep 100"))
    async with dashboard(world) as screen:
        await screen.burst("j", "s", "s", "s")
        await screen.sees("Started w", "w +● working")
        await screen.until((world.folder / "runs").exists)
        await screen.burst("k", "x", "y", "y")
        await screen.sees("first +■ killed")
    assert world.status().state == "working" and (world.folder / "runs").read_text() == "\n"


@pytest.mark.parametrize("opening", [["ctrl+p"], ["n", "tab", "tab", "enter"]], ids=["palette", "choice"])
async def test_a_list_with_no_room_can_be_paged(world, opening):
    async with dashboard(world, (4, 2)) as screen:
        await screen.press(*opening)
        await screen.burst("pagedown", "pageup", "pageup", "escape", "escape")
        assert screen.app.screen is screen.app.home


def test_bursts_in_a_real_terminal(world):
    world.turn(["Ready."])
    with Tmux(world, CREW) as terminal:
        terminal.sees("Ready")
        terminal.press("C-p", "PageUp", "PageUp", "zzz")
        terminal.sees("zzz")
        terminal.press("Escape")
        until(lambda: "zzz" not in terminal.screen())
        terminal.press("w", "Enter", "Enter", "m", "hello", "Enter", "Enter")
        terminal.sees("❯ hello")
    assert [prompt.text for prompt in world.events(events.Prompt)] == ["task for w", "hello"]


def test_keys_typed_ahead_of_the_forms_verdict_wait_for_it(world):
    exit_code = write(world.root / "code")
    with Tmux(world, "sh", "-c", f"{CREW}; echo $? > {exit_code}") as terminal:
        terminal.sees("q quit")
        terminal.press("n", "first job", "Enter", "n", "second job", "Enter", "n", "third job", "Enter", "q")
        assert until(exit_code.read_text).strip() == "0"
    assert [status.task for status in world.workers.all()] == ["first job", "second job", "third job"]


def test_keys_typed_ahead_stay_in_a_form_that_is_refused_and_then_go_to_the_new_worker(world):
    world.turn(["Ready."], "older")
    with Tmux(world, CREW) as terminal:
        terminal.sees("Ready")
        terminal.press("n", "Enter", "a task", "Enter", "m", "hello", "Enter")
        until(lambda: "hello" in world.sent_to_model())
    heard = [[prompt.text for prompt in world.events(events.Prompt, each.name)] for each in world.workers.all()]
    assert [" ".join(prompts).split() for prompts in heard] == [["task", "for", "older"], ["a", "task", "hello"]]


@pytest.mark.parametrize("command", [[], ["demo"]], ids=["crew", "demo"])
@pytest.mark.parametrize(("key", "code"), [("f", "1"), ("q", "0")], ids=["crash", "quit"])
def test_a_crash_exits_non_zero(world, command, key, code):
    broken = "from tui.screens.flags import FlagsView; del FlagsView.rows; from tui.cli import main; main()"
    exit_code = write(world.root / "code")
    with Tmux(
        world, "sh", "-c", f'"$@"; echo $? > {exit_code}', "sh", sys.executable, "-c", broken, *command
    ) as terminal:
        terminal.sees("q quit")
        terminal.press(key)
        assert until(exit_code.read_text).strip() == code
