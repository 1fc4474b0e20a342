"""Reading a worker's output."""

import pytest

from confine.model import events
from confine.store.journal import JournalWriter
from tests.support.pilot import dashboard
from tests.support.world import pause_then, write
from tui.demo.model import Call, bash


async def test_it_reads_as_a_conversation_and_calls_expand(world):
    note = str(world.folder / "note.txt")
    world.model.scripts["errand"] = [bash("echo nested"), "Subagent's words."]
    subagent = {
        "description": "Look",
        "prompt": "errand",
        "subagent_type": "general-purpose",
        "run_in_background": False,
    }
    world.turn(
        [
            ["A `Vec<T>` of <T> and **bold**:\n\n- item", Call("Write", {"file_path": note, "content": "old\n"})],
            Call("Edit", {"file_path": note, "old_string": "old", "new_string": "new"}),
            bash("echo result-$((40 + 2))"),
            Call("Agent", subagent),
            "The **end**.",
        ]
    )
    async with dashboard(world, (100, 44)) as screen:
        await screen.sees(
            "A Vec<T> of <T> and bold:", "• item", "✓ Edit note.txt", r"-old.*\n.*\+new", "│ ▸ ✓ Bash echo nested"
        )
        assert "result-42" not in screen.screen()
        await screen.click("Bash echo result")
        await screen.sees("result-42")
        await screen.press("C")
        await screen.until(lambda: screen.app.clipboard.endswith("result-42"))
        await screen.press("enter")
        await screen.loses("result-42")
        await screen.press("e")
        await screen.sees("result-42")
        await screen.press("e", "[", "enter", "F", "C")
        await screen.until(lambda: screen.app.clipboard == "The **end**.")


async def test_text_shows_while_it_is_still_being_written(world):
    world.model.word_delay = 0.1
    world.model.scripts["speak"] = ["First " + "and more " * 2000]
    world.start("speak")
    async with dashboard(world) as screen:
        await screen.sees("First and more and more")
        assert world.status().state == "working"


async def test_scrolling_back_pauses_and_counts_new_lines(world):
    world.command("seq -f 'line %g' 100; " + pause_then("seq -f 'later %g' 7; sleep 100"))
    async with dashboard(world) as screen:
        await screen.sees("│ line 100 ")
        await screen.press("enter", "pageup")
        await screen.sees("paused")
        write(world.folder / "go")
        await screen.sees("↓ 7 new lines")
        assert "│ later" not in screen.screen() and "│ line 100 " not in screen.screen()
        await screen.press("F")
        await screen.sees("│ later 7")
        await screen.loses("F follows")


async def test_a_long_journal_is_searched_and_paged_through_a_small_window(world):
    world.command("echo the needle is first; seq -f 'line %g' 200000; echo a NEEDLE later; seq -f 'row %g' 200000")
    world.wait()
    async with dashboard(world) as screen:
        await screen.sees("row 200000")
        await screen.press("/", *"needle", "enter")
        await screen.sees("a NEEDLE later")
        await screen.press("enter")
        await screen.sees("the needle is first")
        await screen.press("enter")
        await screen.sees("No earlier match")
        await screen.press("escape")
        output = screen.app.home.pane.output
        for _ in range(150):
            output.action_lines(1000)
        await screen.sees(r"line 1(49|50)\d\d\d ")
        assert output.window.end - output.window.start < 1_200_000
        for _ in range(151):
            output.action_lines(-1000)
        await screen.sees("the needle is first")
        await screen.press("G")
        await screen.sees("row 200000")


async def test_a_match_that_two_events_share_is_shown_whole(world):
    world.command("true")
    world.wait()
    writer, filler = JournalWriter(world.record().journal), "filler\n" * 4500
    for text in (filler, filler + "the nee", "dle is here\n" + filler, *[filler] * 4):
        writer.append(events.Output(text))
    writer.close()
    async with dashboard(world) as screen:
        await screen.sees("filler")
        await screen.press("/", *"needle", "enter")
        await screen.sees("the needle is here")


@pytest.mark.parametrize("size", [(80, 24), (200, 60), (30, 8)])
async def test_worker_text_stays_text_on_every_screen(world, size):
    hostile = "[bold]see [/x] \x1b]52;c;aGk=\x07\x1b[2J\x9b31m\u202e &#x202e; 日本"
    write(world.folder / "hostile", hostile.encode() + b"\xff")
    world.command(f'cat hostile; cat "{world.project}/$(tr -d / < hostile)" # {hostile}', "shell")
    world.turn(
        [[hostile, bash(f"touch x # {hostile.replace(chr(27), '').replace(chr(7), '')}")]], permission_mode="manual"
    )
    world.crew("start", "--folder", hostile, hostile, code=125)
    write(world.projects / "[/p]\x1b[2J/[b]\u202e.jsonl")
    async with dashboard(world, size) as screen:
        seen = ""
        for key in [
            *"1234j1e23a",
            "escape",
            *"j12f",
            "escape",
            "r",
            "escape",
            "p",
            "escape",
            "w",
            "escape",
            "?",
            "escape",
        ]:
            await screen.press(key)
            await screen.pilot.pause()
            seen += screen.screen()
        assert not any(code in seen for code in ("\x1b", "\x07", "\x9b", "\u202e", "\udcff"))
        assert size[0] < 80 or "[bold]see [/x]" in seen
