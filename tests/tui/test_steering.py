"""Each key that acts on a worker, against real keepers."""

import json

import pytest

from confine.host.host import Host
from confine.model.spec import Spec
from confine.policy.given.environment import WORKER_MARK
from tests.support.pilot import dashboard
from tests.support.tmux import Tmux
from tests.support.world import CREW, LEAD, write
from tui.demo.model import Call, bash


async def test_the_empty_screen_says_what_to_press_and_n_starts_a_worker(world):
    world.model.scripts["one\ntwo"] = ["**Hello** from the worker."]
    async with dashboard(world) as screen:
        await screen.sees("Press n to start one")
        await screen.press("n")
        await screen.sees("It can start")
        await screen.press(*"one", "ctrl+j", *"two", "enter")
        await screen.sees("one-two +○ idle", "│ Hello from the worker")
        await screen.sees(world.status("one-two").session_id, "x kill")
        await screen.press("q")
    assert world.status("one-two").state == "idle"


async def test_the_form_completes_folders_and_shows_a_refusal_before_submitting(world):
    (world.home / "other-project").mkdir()
    async with dashboard(world) as screen:
        await screen.press("n", *"task", "tab", "~")
        await screen.sees("overlaps Claude's config", "Fix:")
        await screen.press("enter", *"/oth")
        await screen.sees("~/other-project/")
        assert world.workers.all() == []
        await screen.press("right", "shift+tab", "shift+tab", "enter", "tab", *"named", "enter")
        await screen.sees("Started named")
    assert world.status("named").folder == str(world.home / "other-project")


async def test_the_form_gives_a_checkout_and_asking_and_remembers(world):
    world.repository()
    world.model.scripts["job"] = [bash("touch file")]
    async with dashboard(world) as screen:
        await screen.press("n", *"job", "shift+tab", "enter", *["tab"] * 7, "enter", "down", "enter")
        await screen.sees("its own checkout", "before acting")
        await screen.press("ctrl+s")
        await screen.sees("job +◆ needs you")
        await screen.press("n")
        await screen.sees("before acting")
    assert world.status("job").branch == "crew/job"


async def test_the_form_offers_the_users_mcp_servers_and_remembers_the_choice(world):
    entries = {
        "notes": {"command": "true"},
        "tracker": {"command": "true"},
        "lead": {"command": "crew", "args": ["mcp"]},
    }
    write(world.home / ".claude.json", json.dumps({"mcpServers": entries}))
    async with dashboard(world) as screen:
        await screen.press("n", *"first", "shift+tab", "enter")
        await screen.sees("Your MCP", "notes", "tracker", "It can start")
        await screen.press(*["tab"] * 8, "down", "space", "enter")
        await screen.sees("Started first")
        await screen.press("n", *"second", "enter")
        await screen.sees("Started second")
    assert world.record("first").spec().profile_spec.mcp_servers == ("tracker",)
    assert world.record("second").spec().profile_spec.mcp_servers == ("tracker",)
    assert Host(world.places).machine.mcp_servers(str(world.folder), "claude") == ["notes", "tracker"]


async def test_kill_asks_first_then_resume_and_remove(world):
    world.command("echo running; sleep 100")
    async with dashboard(world) as screen:
        await screen.press("x")
        await screen.sees("Kill w?")
        await screen.press("escape")
        assert world.status().state == "working"
        await screen.press("x", "y")
        await screen.sees("w +■ killed", "s start")
        await screen.press("s")
        await screen.sees("w +● working", "resumed at")
        await screen.press("x", "y")
        await screen.sees("w +■ killed")
        await screen.press("D", "y")
        await screen.sees("No workers yet")


async def test_a_message_and_an_interrupt(world):
    world.turn(["Ready."])
    world.model.scripts["wait"] = [bash("sleep 100")]
    async with dashboard(world) as screen:
        await screen.press("m", *"wait", "enter")
        await screen.sees("❯ wait", "… Bash sleep 100", "w +● working")
        await screen.press("escape", "i")
        await screen.sees("w +○ idle", "· Interrupted")


async def test_a_message_that_is_turned_down_is_offered_again(world):
    world.turn(["Ready."])
    world.workers.kill("w")
    world.env[WORKER_MARK] = "another"
    async with dashboard(world) as screen:
        await screen.press("m", *"keep these words", "enter")
        await screen.sees("can't start workers")
        await screen.press("!")
        await screen.sees("keep these words!")


async def test_copying_nothing_leaves_the_clipboard_alone(world):
    world.host.starting.start(Spec(name="w", folder=str(world.home), task="refused, so it has no session"))
    async with dashboard(world) as screen:
        screen.app.copy_to_clipboard("earlier")
        await screen.press("I")
        await screen.sees("nothing to copy")
        assert screen.app.clipboard == "earlier"


async def test_a_waiting_request_rings_stands_out_and_is_answered(world):
    world.command("sleep 100", "first")
    options = [{"label": label, "description": f"All in {label}"} for label in ("Red", "Blue")]
    question = {"question": "Which colour?", "header": "Colour", "options": options, "multiSelect": False}
    world.model.scripts["job"] = [
        bash("touch yes"),
        bash("touch no"),
        Call("AskUserQuestion", {"questions": [question]}),
        "Thanks.",
    ]
    async with dashboard(world, (100, 24)) as screen:
        rings = []
        screen.app.bell = lambda: rings.append(1)
        world.start("job", permission_mode="manual")
        for summary, keys in (("touch yes", ["y"]), ("touch no", ["n"]), ("Which colour", ["2", "enter"])):
            await screen.sees(f"◆ needs you.*{summary[:9]}")
            await screen.press("a")
            await screen.sees("w (wants to use Bash|asks)", summary, "Y allows from now on|2  Blue.*\n.*All in Blue")
            await screen.press(*keys)
        await screen.sees("Thanks.", "answer: Blue")
        assert len(rings) == 3
    assert [path.name for path in world.folder.iterdir()] == ["yes"]


async def test_changes_are_shown_and_merged(world):
    world.repository()
    world.command("echo added > new", wants_checkout=True)
    world.wait()
    async with dashboard(world, (100, 30)) as screen:
        await screen.press("4")
        await screen.sees("press M to merge", "Untracked", r"\+added")
        await screen.press("/", *"ADDED", "enter")
        assert screen.app.home.pane.active.sought == "ADDED" and "[Changes]" in screen.screen()
        await screen.press("escape", "M", "y")
        await screen.sees("Merged w into main", "nothing is left to merge", "done +landed")
    assert (world.folder / "new").read_text() == "added\n"


async def test_details_profile_and_the_leads_group(world):
    world.command("true", "mine")
    world.projects.chmod(0o700)
    world.command("true", lead=LEAD)
    async with dashboard(world, (110, 30)) as screen:
        await screen.sees(f"lead {LEAD}\n[ •]+w ")
        await screen.press("j", "2")
        await screen.sees("name +w ", r"prepared +~/.claude/projects .*\n.*\n.*made for its conversation")
        await screen.press("enter", "G")
        await screen.sees("disk +.* in its private places")
        await screen.click("Profile")
        await screen.sees("can change +~/work ", "can't read +other conversations", "was refused +nothing")
        assert "writable" not in screen.screen()
        await screen.press("e")
        await screen.sees("closed +other conversations and their memory")
        await screen.press("/", *"kept from secrets", "enter")
        await screen.sees(r"kept from secrets.*\n.*\d+ paths that are not there now")


async def test_the_mouse_and_the_palette_choose_workers_and_themes_are_kept(world):
    for name in ("alpha", "beta"):
        world.command(f"echo I am {name}", name)
    async with dashboard(world) as screen:
        await screen.click("beta")
        await screen.sees("│ I am beta")
        await screen.press("ctrl+p", *"go to alpha")
        await screen.sees("Go to alpha")
        await screen.press("enter")
        await screen.sees("│ I am alpha")
        await screen.press("?")
        await screen.sees("Start a new worker")
        await screen.press("escape")
        screen.app.theme = "textual-light"
        await screen.until(lambda: not screen.app.look.dark)
    async with dashboard(world) as screen:
        assert screen.app.theme == "textual-light"
        for theme in screen.app.available_themes:
            screen.app.theme = theme
            await screen.pilot.pause()
            assert "I am alpha" in screen.screen()


@pytest.mark.linux
async def test_it_opens_where_no_worker_can_start_and_says_why(world):
    world.env |= {"PATH": str(world.bin), "CREW_SANDBOX": "bubblewrap"}
    async with dashboard(world) as screen:
        await screen.sees("bubblewrap is not installed", "Fix:")


async def test_a_refusal_is_reviewed_and_tried_again(world):
    world.host.starting.start(Spec(name="w", folder=str(world.home / "later"), engine="command", task="echo ran"))
    async with dashboard(world) as screen:
        await screen.press("r")
        await screen.sees("folder_unresolved", f"path +{world.home}/later", "fix +Name a folder")
        await screen.press("s")
        await screen.sees("w was refused", r"Refusals \(2\)")
        write(world.home / "later/file")
        await screen.press("s")
        await screen.sees("Started w")
        await screen.press("enter")
        await screen.sees("│ ran")


async def test_two_dashboards_at_once_agree(world):
    world.command(f"cat {world.lead}; sleep 100")
    async with dashboard(world) as screen:
        await screen.sees("⚑ 1 ")
        with Tmux(world, CREW) as other:
            other.sees("⚑ 1 ")
            await screen.press("f", "v")
            await screen.sees("⚑ 0 ")
            other.sees("⚐ 1 ")
            other.press("x")
            other.sees("Kill w")
            other.press("y")
            await screen.press("escape")
            await screen.sees("w +■ killed")


@pytest.mark.linux
async def test_a_dead_keeper_shows_as_lost(world):
    world.command("sleep 100")
    async with dashboard(world) as screen:
        await screen.sees("w +● working")
        world.keeper().kill()
        await screen.sees(r"w +\? lost")
