"""What needs the person: the list, its keys, tiles and copies."""

import json
import os
import threading
import time
from contextlib import contextmanager

import pytest

from confine import files
from confine.host.calls import Part
from confine.host.host import Host
from confine.host.starting import ENGINES
from confine.model import events
from confine.model.errors import CrewError
from confine.model.spec import Caps, Spec
from confine.model.status import Status
from confine.store.journal import JournalWriter
from tests.support.pilot import dashboard
from tests.support.world import pause_then, write
from tui.demo.model import bash
from tui.look import typed


def on_record(world, name, folder="/shop", said="", **fields):
    """A worker that has only its files."""
    world.host.starting.add(Spec(name=name, folder=folder, task="A task."))
    fields = {"state": "done", "created": time.time(), "outcome": "succeeded"} | fields
    files.save(
        world.record(name).status_path, Status(name=name, engine="claude", folder=folder, profile="default", **fields)
    )
    journal = JournalWriter(world.record(name).journal)
    journal.append(events.Output(said or f"{name} speaks\n"))
    journal.close()


@contextmanager
def alive(world, name):
    lock = world.record(name).lock()
    try:
        yield
    finally:
        os.close(lock)


@pytest.mark.fast
async def test_one_key_leads_through_all_that_needs_the_person_and_reading_is_kept(world):
    on_record(world, "quiet")
    on_record(world, "unread", finished=time.time())
    on_record(world, "checked", check="failed", cost_usd=1.5, day=time.strftime("%F"), day_cost=1.5)
    on_record(world, "capped", state="killed", detail="Its cost cap of $1.00 is used up.")
    on_record(world, "asking", state="needs_input", asks=[events.Ask("1", "Bash", "ls")])
    on_record(world, "limited", state="queued", retry_at=time.time() + 600, detail="rate limit")
    with alive(world, "asking"), alive(world, "limited"):
        async with dashboard(world, (120, 24)) as screen:
            await screen.sees(
                "✓ 2 done  ✗ 1 failed", r"\$1.50 today", r"• unread .* \d\d:\d\d ", "paused .* retries at"
            )
            for name, said in (
                ("asking", "needs your answer"),
                ("checked", "failed its check"),
                ("capped", "was killed: Its cost cap"),
                ("unread", "has finished"),
            ):
                await screen.press("N")
                await screen.sees(f"▌. {name}", f"{name} {said}")
            await screen.loses("• unread")
            await screen.press("j", "D", "y")
            await screen.sees("Removed checked")
            await screen.sees(r"\$1.50 today")
        async with dashboard(world) as screen:
            await screen.sees("   unread")


@pytest.mark.fast
async def test_the_list_is_grouped_and_filtered_and_no_key_is_silent(world):
    for name, folder in (("one", "/shop"), ("two", "/blog"), ("three", "/shop")):
        on_record(world, name, folder)
    async with dashboard(world) as screen:
        await screen.press("ctrl+g")
        await screen.sees(r"/shop\n.* one .*\n.* three .*\n /blog\n.* two ")
        await screen.press("l", *"blog", "enter")
        await screen.sees("two speaks")
        assert "three" not in screen.screen()
        await screen.press("escape")
        await screen.sees("three")
        reasons = {"R": "no checkout", "x": "is not running", "i": "no turn", "a": "No worker is waiting"}
        reasons["z"] = "z does nothing here"
        for key, reason in (
            reasons | {"B": "has not failed a check", "=": "no copies", "o": "No editor is set"}
        ).items():
            await screen.press(key)
            await screen.sees(reason)
        await screen.press("$", *"lots", "enter")
        await screen.sees("lots is not an amount")
        await screen.press("ctrl+u", *"2.5", "tab", *"30m", "enter")
        await screen.sees("Set two's caps")
        await screen.press("$", "ctrl+u", "enter")
        await screen.sees("not taken away")
    assert world.record("two").spec().caps == Caps(2.5, 1800)
    async with dashboard(world) as screen:
        await screen.sees(" /blog\n")


@pytest.mark.fast
@pytest.mark.parametrize(("size", "count"), [((80, 24), 4), ((160, 48), 9)])
async def test_tiles_follow_as_many_workers_as_fit(world, size, count):
    for number in range(10):
        on_record(world, f"w{number}")
    async with dashboard(world, size) as screen:
        await screen.press("T")
        await screen.sees(*(f"w{number} speaks" for number in range(count)), f"1 to {count} of 10")
        journal = JournalWriter(world.record("w3").journal)
        journal.append(events.Output("more from it\n"))
        journal.close()
        await screen.sees("more from it")
        await screen.press("]", "enter")
        await screen.sees(f"▌ +w{count} ")


@pytest.mark.fast
async def test_no_call_to_the_host_is_made_on_the_thread_that_draws(world):
    """The host stops answering, and every view still opens and closes."""
    on_record(world, "one", flags=1, branch="crew/one", finished=1.0)
    on_record(world, "two")
    host, answering, on_this_thread = Host(world.places), threading.Event(), []

    class Stalling:
        def __init__(self, part):
            self._part = part

        def __getattr__(self, name):
            def call(*args, **kwargs):
                if threading.current_thread() is threading.main_thread():
                    on_this_thread.append(name)
                else:
                    answering.wait()
                return getattr(self._part, name)(*args, **kwargs)

            return call

    vars(host).update({name: Stalling(part) for name, part in vars(host).items() if isinstance(part, Part)})
    answering.set()
    async with dashboard(world, (160, 30), host) as screen:
        await screen.sees("one speaks")
        answering.clear()
        try:
            views = {"R": "Reading the checkout", "f": "Blocked attempts", "p": "Conversations", "w": "Since the start"}
            for key, title in (views | {"T": "2 workers", "n": "New worker", "m": "To one"}).items():
                await screen.press(key)
                await screen.sees(title)
                await screen.press("escape")
            await screen.press(*"2341j")
            await screen.sees("╭─ two")
            assert "speaks" not in screen.screen()
        finally:
            answering.set()
        await screen.sees("two speaks")
    assert on_this_thread == []


@pytest.mark.fast
async def test_the_form_remembers_for_each_folder_and_a_model_stays_with_its_engine(world):
    choices = {str(world.folder): {"model": "opus", "cost": "3", "engine": "gone"}, "/other": {"check": "elsewhere"}}
    Host(world.places).machine.set_preference("form", json.dumps(choices))
    async with dashboard(world) as screen:
        await screen.press("n")
        await screen.sees("Engine +claude", "Model +opus", r"more: Max \$ 3 ")
        await screen.press("tab", "tab", "enter", *["down"] * ENGINES.index("codex"), "enter")
        await screen.sees("Engine +codex", "Model +default", r"more: Max \$ 3 ")


@pytest.mark.fast
@pytest.mark.parametrize(
    ("task", "taken", "name"),
    [
        ("Please fix the cart's total, and more", [], "fix-cart-total"),
        ("/review 12", ["review-12"], "review-12-v2"),
        ("Fix it", ["fix-1"], "fix-v2"),
        ("internationalisation of the checkout", [], "internationalisation"),
        ("直して", [], ""),
    ],
)
def test_a_name_comes_from_the_task(task, taken, name):
    assert typed.name_for(task, taken) == name


@pytest.mark.fast
@pytest.mark.parametrize("written", [("0", ""), ("nan", ""), ("inf", ""), ("", "soon")])
def test_a_cap_that_makes_no_sense_is_refused(written):
    with pytest.raises(CrewError, match="above zero"):
        typed.caps(*written)


async def test_low_flags_fold_stay_silent_and_can_be_allowed_for_the_project(world):
    write(world.home / "notes/kept")
    world.command(pause_then(f"for n in a b c; do echo > ~/notes/$n; done; cat fifo; cat {world.lead}"))
    os.mkfifo(world.folder / "fifo")
    async with dashboard(world) as screen:
        rings = []
        screen.app.bell = lambda: rings.append(1)
        write(world.folder / "go")
        await screen.sees("working +▫ 3", "⚑ 0 ▫ 3")
        assert rings == []
        write(world.folder / "fifo")
        await screen.sees("⚑ 1 ▫ 3 ")
        await screen.until(lambda: rings == [1])
        await screen.press("f")
        await screen.sees(r"⚑ w +read your conversation.*\n.*▫ w +▸ write 3 files +3 ~/notes/")
        await screen.press("j", "enter")
        await screen.sees("~/notes/a")
        await screen.press("v")
        await screen.sees("⚑ 1 to review")
        await screen.press("+", "Y")
        await screen.sees("Resumed w")
        await screen.press("K")
        await screen.sees("~/work +default +write to +~/notes")
        await screen.press("D", "y")
        await screen.sees("Nothing has been allowed")
    assert Host(world.places).flags.project_allowances() == []


async def test_copies_from_the_form_are_compared_sent_back_and_landed(world):
    world.repository()
    write(world.config / "commands/tidy.md", "---\ndescription: Tidies up\n---\nmake a file")
    world.model.scripts["make a file"] = [bash('echo "${PWD##*/}" > made'), "Made."]
    world.model.scripts["A check of your work failed"] = [bash("echo 2 >> made"), "Mended."]
    async with dashboard(world, (100, 30)) as screen:
        await screen.press("n", *"/ti")
        await screen.sees("/tidy .*Tidies up")
        await screen.press("tab", "shift+tab", "enter", "tab", "tab", "2", "tab")
        await screen.burst(*"grep -q 2 made || { echo not the $(echo second); false; }", "enter")
        await screen.sees("tidy-1 +✗ check", "tidy-2 +✓ passed")
        await screen.sees("✗ check failed not the second")
        assert "│ ✓ done" not in screen.screen()
        await screen.press("=")
        await screen.sees("Copies of tidy", r"tidy-1 +✗ check failed +failing +1 \+1 -0 +\$0\.\d\d", "not the second")
        await screen.press("B")
        await screen.sees(r"tidy-1 +✓ passed +ready +1 \+2 -0")
        await screen.press("j", "M", "y")
        await screen.sees("Remove the other copies")
        await screen.press("D")
        await screen.sees(r"Copies of tidy \(1\)")
    assert (world.folder / "made").read_text() == "tidy-2\n" and Host(world.places).workers.likely_names() == ["tidy-2"]


async def test_always_is_not_asked_again_and_an_idle_worker_can_be_removed(world):
    world.turn([bash("touch once"), bash("touch once"), "Twice."], permission_mode="manual")
    async with dashboard(world) as screen:
        await screen.press("a", "Y")
        await screen.sees("Twice.", "w +○ idle")
        assert len(world.events(events.Asked)) == 1
        await screen.press("D")
        await screen.sees("It is still idle, and is stopped first")
        await screen.press("y")
        await screen.sees("No workers yet")
