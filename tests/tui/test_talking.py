"""The reply box, drafts, and the keys."""

import asyncio
import re
import time
from importlib import import_module

import pytest

from confine.model import events
from confine.model.errors import CrewError
from confine.store.journal import JournalWriter
from tests.support.pilot import dashboard
from tests.support.world import PROJECT, write
from tests.tui.test_day import alive, on_record
from tui import drafts
from tui.asking import begin
from tui.conversation.window import Fold
from tui.look import keys
from tui.screens.base import View


@pytest.mark.fast
async def test_the_box_recalls_and_completes_and_no_draft_is_lost(world):
    write(world.folder / "src/cart.py")
    write(world.folder / "node_modules/cart.js")
    write(world.config / "commands/tidy.md", "---\ndescription: Tidies up\n---\nTidy.")
    on_record(world, "w", str(world.folder))
    on_record(world, "other")
    journal = JournalWriter(world.record().journal)
    for event in (events.Prompt("asked before"), events.Thinking("First this.\n"), events.Thinking("Then that.")):
        journal.append(event)
    journal.close()
    async with dashboard(world) as screen:
        await screen.sees("▸ thinking +First this. ")
        await screen.press("e")
        await screen.sees("Then that.")
        await screen.burst("m", *"/ti")
        await screen.sees("Tab /tidy +Tidies up", r"(?s)w speaks.*To w")
        await screen.burst("tab", *"@cart")
        await screen.sees("Tab @src/cart.py")
        assert "cart.js" not in screen.screen()
        await screen.burst("tab", "up")
        await screen.sees("To w.*\n. asked before")
        await screen.burst("down", *"now", "escape", "j", "m", *"second", "escape")
        await screen.burst("n", *"a task", "shift+tab", "enter", "tab", *"named", "escape")
    async with dashboard(world) as screen:
        await screen.sees("m: /tidy @src/cart.py now")
        await screen.burst("j", "m", "!")
        await screen.sees("To other.*\n. second!")
        await screen.burst("escape", "n")
        await screen.sees("│ a task", "more: Name named")


@pytest.mark.fast
def test_a_draft_that_another_dashboard_writes_over_can_be_recalled_until_it_is_sent(world):
    def opened():
        return drafts.Drafts(world.host, world.host.machine.preference(drafts.PREFERENCE))

    first, second = opened(), opened()
    for dashboard_drafts, text in ((first, "a lo"), (first, "a long one"), (second, "ok"), (second, "")):
        dashboard_drafts.keep(drafts.message_to("w"), text)
        dashboard_drafts.save()
    third = opened()
    assert third.history == ["a long one"]
    third.sent("a long one")
    third.save()
    assert opened().history == []


@pytest.mark.fast
async def test_an_answer_outlasts_its_dialog_and_a_worker_that_cannot_take_it(world):
    questions = (events.Question("Which base?", ("Red",)), events.Question("Which trim?", ("Gold",)))
    on_record(world, "w", state="needs_input", asks=[events.Ask("1", "Ask", "Which base?", questions=questions)])

    def too_late(*_):
        raise CrewError("It was answered elsewhere.", "Write to it.")

    host = world.host
    host.workers.answer = too_late
    with alive(world, "w"):
        async with dashboard(world, host=host) as screen:
            await screen.burst("a", *"teal", "enter", *"zin", "escape", "a", "enter", "c", "enter")
            await screen.sees("answered elsewhere", "m: teal ↵ zinc")
            await screen.burst("m")
            await screen.sees("To w.*\n. teal.*\n. zinc")


@pytest.mark.fast
async def test_a_draft_outlasts_the_dashboard_when_an_earlier_message_is_edited_over_it(world):
    on_record(world, "w")
    async with dashboard(world) as screen:
        screen.app.drafts.sent("earlier")
        await screen.burst("m", *"mine", "up", "!")
    async with dashboard(world) as screen:
        await screen.burst("m")
        await screen.sees("To w.*\n. earlier!")
        await screen.burst("up")
        await screen.sees("To w.*\n. mine")


@pytest.mark.fast
def test_a_rewind_is_not_shown_as_a_kill():
    back = events.Notice("Went back to turn 1.")
    for ending, shown in ((events.Ended("killed"), []), (events.Ended("killed", "its cap"), ["killed: its cap"])):
        assert [block.text for block in Fold([(0, ending), (1, back)]).blocks] == [*shown, back.text]


async def test_a_slow_set_up_line_holds_no_key_and_a_failed_one_shows_its_error(world):
    line = "until [ -e go ]; do sleep 0.02; done; echo ERROR no such package left-pad; echo see the log >&2; false"
    world.repository(**{".crew/project.toml": f"setup = '{line}'"})
    async with dashboard(world, (100, 24)) as screen:
        screen.app.input_queue.hold = lambda hold, keep=screen.app.input_queue.hold: (
            setattr(hold, "patience", 600),
            keep(hold),
        )
        await screen.burst("n", *"job", "enter", "m", *"more")
        await screen.sees("To job.*\n. more", "running the set-up line")
        assert "Started job" not in screen.screen()
        write(world.data.with_name("data-checkouts") / "job/go")
        await screen.sees("set-up failed: ERROR no such package")


@pytest.mark.fast
async def test_a_row_is_marked_unseen_or_put_off_and_progress_and_plans_show(world):
    soon = time.time() + 3600
    windows = [events.PlanLimit("5h", 0.4, soon, 1), events.PlanLimit("week", 0.9, 5, 1)]
    on_record(world, "failed", state="failed", finished=2.0, plan_limits=[events.PlanLimit("5h", 0.6, soon, 2)])
    on_record(world, "first", finished=1.0, plan_limits=windows)
    on_record(world, "busy", state="working", todo=events.Todo(2, 5, "write **tests**"))
    with alive(world, "busy"):
        async with dashboard(world, (140, 24)) as screen:
            await screen.sees("2/5 write tests", "claude 5h 60% used, resets")
            assert "week" not in screen.screen()
            await screen.press("-", "j", "v", "j")
            await screen.sees("• +first", "- +failed")
        async with dashboard(world) as screen:
            await screen.sees("• +first", "- +failed")
            await screen.press("f", "N")
            await screen.sees("first has finished", "▌  first")
            await screen.press("N")
            await screen.sees("No worker needs you")


@pytest.mark.fast
def test_every_key_of_every_view_has_its_one_meaning_in_the_help():
    for path in (PROJECT / "tui/screens").glob("[a-z]*.py"):
        import_module(f"tui.screens.{path.stem}")
    views, moves = View.__subclasses__(), {"shift+tab", "space", "pageup", "pagedown", "down,j", "up,k"}
    for view in views:
        views += view.__subclasses__()
        for binding in view.BINDINGS if "BINDINGS" in vars(view) else ():
            if binding.key not in moves and not binding.action.startswith("move("):
                assert binding.tooltip == keys.MEANINGS[binding.key][1]
    assert len(keys.MEANINGS) == sum(map(len, keys.GROUPS.values())) and len(views) > 10


@pytest.mark.fast
async def test_the_help_of_the_list_has_all_its_keys(world):
    async with dashboard(world, (160, 90)) as screen:
        await screen.press("?")
        listed = [binding.tooltip for binding in screen.app.home.BINDINGS if binding.tooltip]
        await screen.sees(*map(re.escape, listed), "Open what is selected")


@pytest.mark.fast
async def test_a_dialog_that_is_closed_takes_no_late_answer(world):
    async with dashboard(world) as screen:
        await screen.press("n")
        form = screen.app.screen
        waiting = begin(form, asyncio.Event().wait)
        form.finish(None)
        assert waiting.is_cancelled
