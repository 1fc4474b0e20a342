"""Crew files, queues, caps and hidden checks."""

import os
from contextlib import nullcontext

import pytest

from confine.crews.crew_file import load_crew
from confine.launch.caps import check_one_holds
from confine.model import events
from confine.model.errors import CrewError
from confine.model.spec import Caps, Crew, Spec
from tests.support import http_server
from tests.support.world import PROJECT, until, write
from tui.demo.model import bash

COMMANDS = '[defaults]\nengine = "command"\n'
CHECK = "grep -q 42 answer # xyzzy"


def crew_file(world, text, where=None):
    return write((where or world.folder) / "crew.toml", text)


def states(world):
    return {worker["name"]: worker["state"] for worker in world.json("list")}


def gated(name):
    return f'[workers.{name}]\ntask = "echo {name} >> order; until [ -e go-{name} ]; do sleep 0.02; done"\n'


def test_order_and_limit_hold_with_no_dashboard_and_twice_starts_nothing_twice(world):
    crew_file(world, f'limit = 1\n{COMMANDS}{gated("last")}after = ["a", "b"]\n{gated("a")}{gated("b")}')
    assert "b: queued (waiting for a turn" in world.crew("up").stdout
    assert "a: already working" in world.crew("up").stdout
    assert states(world) == {"a": "working", "b": "queued", "last": "queued"}
    write(world.folder / "go-a")
    until(lambda: states(world) == {"a": "done", "b": "working", "last": "queued"})
    for name in ("b", "last"):
        write(world.folder / f"go-{name}")
    assert world.wait("last").state == "done"
    world.crew("up")
    assert (world.folder / "order").read_text() == "a\nb\nlast\n"


def test_one_refusal_starts_none_and_a_dry_run_finds_each(world):
    workers = '[workers.fine]\ntask = "true"\n[workers.bad]\ntask = "true"\nfolder = "later"\nafter = "fine"\n'
    crew_file(world, f'{COMMANDS}{workers}[workers.worse]\ntask = "true"\ncheckout = true\n')
    os.truncate(write(world.folder / "large"), 3 * 2**30)
    for options, recorded in ((["--dry-run"], []), ([], ["fine", "bad", "worse"])):
        said = world.crew("up", *options, code=125).stderr
        assert f"fine: {world.folder} has more than 2 GiB" in said
        assert "bad: The start folder" in said
        assert "worse: git finds no repository" in said
        assert states(world) == dict.fromkeys(recorded, "refused")
    (world.folder / "large").unlink()
    (world.folder / "later").mkdir()
    world.repository()
    world.crew("up")
    assert [world.wait(name).state for name in ("fine", "bad", "worse")] == ["done"] * 3


def test_a_worker_that_could_start_does_not_while_another_is_refused(world):
    crew_file(world, f'{COMMANDS}[workers.fine]\ntask = "true"\n[workers.bad]\ntask = "true"\nfolder = "none"')
    assert world.crew("up", code=125).stdout == "Nothing was started.\n"
    assert states(world) == {"bad": "refused"}


def test_edits_reach_those_that_have_not_run_and_the_rest_are_named(world):
    def worker(name, task, more=""):
        return f'[workers.{name}]\ntask = "echo {task} >> order"\nafter = "a"\n{more}\n'

    crew_file(world, COMMANDS + gated("a") + worker("b", "old") + worker("c", "dropped") + worker("d", "old"))
    world.crew("up")
    world.workers.kill("d")
    edited = gated("a").replace("echo a", "echo A") + worker("new", "new") + worker("d", "d")
    crew_file(world, COMMANDS + edited + worker("b", "b", "max_time = 99").replace('"a"', '"new"'))
    assert "Would be removed: c" in world.crew("up", "--dry-run").stdout
    assert world.status("b").task == "echo old >> order"

    done = world.crew("up")

    assert "b: edited, queued" in done.stdout
    assert done.stderr.count("warning") == 1
    assert "a has begun, so this is not applied from the file: task." in done.stderr
    write(world.folder / "go-a")
    assert world.wait("b").caps.seconds == 99
    world.workers.resume("d")
    world.wait("d")
    assert (world.folder / "order").read_text().split() == ["a", "new", "b", "d"]
    file = world.folder / "crew.toml"
    write(file, file.read_text() + worker("c", "back"))
    assert "edited" not in world.crew("up").stdout
    assert world.wait("c").state == "done"


def test_a_waiting_agent_gets_its_new_task_and_keeps_its_messages(world):
    text = gated("a") + 'engine = "command"\n[workers.w]\nafter = "a"\ntask = "the old task"'
    crew_file(world, text)
    world.crew("up")
    world.workers.send("w", "a remark")
    crew_file(world, text.replace("old", "new"))
    world.crew("up")
    write(world.folder / "go-a")
    world.wait()
    assert [prompt.text for prompt in world.events(events.Prompt)] == ["the new task\n\na remark"]


@pytest.mark.fast
@pytest.mark.parametrize(
    ("engine", "task", "caps", "holds"),
    [
        ("codex", "x", Caps(1), False),
        ("codex", "x", Caps(1, tokens=9), True),
        ("acp", "x", Caps(1), False),
        ("acp", "x", Caps(1, 60), True),
        ("claude", "x", Caps(tokens=9), False),
        ("claude", "x", Caps(1, tokens=9), True),
        ("command", "make test", Caps(1), True),
        ("command", "cat task | claude -p", Caps(1), False),
    ],
)
def test_a_cap_that_would_count_nothing_is_refused(engine, task, caps, holds):
    for fields in ({"caps": caps}, {"crew": Crew("crew.toml", caps=caps)}):
        with nullcontext() if holds else pytest.raises(CrewError, match="cap would not stop it"):
            check_one_holds(Spec(folder="", engine=engine, task=task, **fields))


@pytest.mark.parametrize(("caps", "is_signed"), [(Caps(1), False), (Caps(1, 60), True)])
def test_a_script_that_no_cap_holds_cannot_spend(world, caps, is_signed):
    keys = []

    class Provider(http_server.Handler):
        def do_GET(self):
            keys.append(self.headers["x-api-key"])
            self.send_error(404)

    with http_server.serving(Provider) as server:
        url = f"http://{server.address}"
        world.env |= {"ANTHROPIC_API_KEY": "the-real-key", "ANTHROPIC_BASE_URL": url}
        world.command(f'curl -H "x-api-key: $ANTHROPIC_API_KEY" {url}/v1/messages', caps=caps)
        world.wait()
    assert keys == ["the-real-key"] if is_signed else not any(keys)


def test_a_queued_worker_can_be_killed(world):
    crew_file(world, f'{COMMANDS}{gated("a")}{gated("b")}after = "a"')
    world.crew("up")
    assert world.workers.kill("b").state == "killed" and world.events(events.Launched, "b") == []


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[workers.b]\ntsak = "x"', ["[workers.b]", "'tsak'", "'task'"]),
        ("[workers.b]\n", ["[workers.b]", "empty"]),
        ('[workers.b]\ntask = "x"\nafter = "aa"', ["[workers.b]", "Did you mean 'a'"]),
        ('[workers.b]\ntask = "x"\nafter = "b"', ["circle"]),
        ('[workers.b]\ntask = "x"\nprofile = "strcit"', ["[workers.b]", "'strict'"]),
        ('[workers.b]\ntask = "x"\nmax_time = "soon"', ["max_time", "30m"]),
        ('[workers.b]\ntask = "x"\nmax_cost = "$5"', ["max_cost", "number"]),
        ('[workers.b]\ntask = "x"\ncheckout = "yes"', ["checkout", "true or false"]),
        ('[workers."b c"]\ntask = "x"', ["name"]),
        ('[defaults]\nengine = "cloud"', ["[defaults]", "'claude'"]),
        ('[workers.b]\ntask = "x"\nfrom = "a"', ["[workers.b]", "checkout = true"]),
        ('copies = 2\n[workers.b]\ntask = "x"\nfrom = "a"', ["[workers.b]", 'from = "a-1"']),
        ('copies = 2\n[workers.a-2]\ntask = "x"', ["[workers.a]", "a second a-2"]),
        ("copies = 1000000000", ["copies", "1 to 16"]),
        ("retries = 2", ["[workers.a]", "no check"]),
        ('from = "b"\n[workers.b]\ntask = "x"\nfrom = "a"', ["'from'", "circle"]),
    ],
    ids=range(16),
)
@pytest.mark.fast
def test_the_whole_file_is_checked_first(world, text, words):
    crew_file(world, f'[workers.a]\ntask = "fine"\n{text}')
    message = world.crew("up", code=1).stderr
    assert all(word in message for word in ["crew.toml", *words]), message
    assert world.json("list") == []


@pytest.mark.fast
def test_an_untidy_file_reads_like_a_clean_one(world):
    text = f'max_time = 120\n[workers.a]\ntask = """\none\ntwo"""\nfolder = "{world.folder}/sub"\n'
    clean = load_crew(world.places, str(crew_file(world, text)))
    untidy = text.replace("\n", "\r\n").replace(f"{world.folder}/sub", "~/work/sub/").replace("120", '"2m"')
    assert load_crew(world.places, str(crew_file(world, "\ufeff" + untidy))) == clean
    assert clean[0].task == "one\ntwo" and clean[0].crew.caps == Caps(seconds=120)


def test_a_repositorys_crew_file_reaches_no_further_until_accepted(world):
    (world.home / "other").mkdir()
    text = f'{COMMANDS}[workers.a]\ntask = "true"\nfolder = "~/other"\n'
    world.repository(**{"crew.toml": text})
    assert "crew accept" in world.crew("up", code=1).stderr
    assert load_crew(world.places, str(crew_file(world, text, world.home / "my-crews")))
    world.crew("accept", "crew.toml")
    world.crew("up")
    crew_file(world, text.replace("~/other", "~/my-crews"))
    with pytest.raises(CrewError, match="came with a repository"):
        load_crew(world.places, str(world.folder / "crew.toml"))


def test_the_example_is_a_valid_crew_file(world):
    world.repository()
    crew_file(world, (PROJECT / "assets/crew.toml").read_text())
    assert "review: claude" in world.crew("up", "--dry-run").stdout and world.json("list") == []


def test_a_time_cap_holds_and_survives_resume(world):
    world.crew("start", "--name", "w", "--engine", "command", "--max-time", "1", "echo ran; test -e quick || sleep 100")
    status = world.wait()
    assert status.state == "killed" and "time cap" in status.detail
    assert "time cap" in world.crew("resume", "w", code=1).stderr
    write(world.folder / "quick")
    world.crew("resume", "w", "--max-time", "1h")
    assert world.wait().state == "done" and world.logs().count("ran\n") == 2


def test_a_cost_cap_stops_a_turn_midway_and_survives_resume(world):
    price = world.turn(["One call."], "meter").cost_usd
    status = world.turn([bash("true")] * 30, caps=Caps(cost_usd=2.5 * price))
    assert status.state == "killed" and "cost cap" in status.detail
    assert 2.5 * price <= status.cost_usd < 5 * price
    world.requests.clear()
    assert "cost cap" in world.crew("send", "w", "more", code=1).stderr
    assert world.requests == []


def test_a_crews_caps_count_all_its_workers(world):
    crew_file(world, f"max_time = 2\n{COMMANDS}{gated('a')}{gated('b')}")
    world.crew("up")
    assert all("crew's time cap" in world.wait(name).detail for name in "ab")
    text = 'max_cost = 0.0001\nlimit = 1\ndefaults.folder = "~/work"\nworkers.c.task = "hi"\nworkers.d.task = "hi"'
    world.crew("up", crew_file(world, text, world.home / "crews"))
    assert all("crew's cost cap" in world.wait(name).detail for name in "cd") and world.status("d").cost_usd == 0


@pytest.mark.linux
def test_a_check_is_hidden_from_every_worker_and_judges_the_result(world):
    world.repository()
    snoop = (
        f"cat {world.folder}/crew.toml {world.folder}/crew.toml~ {world.data}/workers/*/*;"
        "cat /proc/*/cmdline /proc/*/environ; grep -r xyz[z]y . ; git log -p --all;"
    )
    text = f"""{COMMANDS}checkout = true
        [workers.right]
        task = "{snoop} echo 42 > answer"
        check = "echo checking; cat /proc/$$/cmdline > leak; {CHECK}"
        [workers.wrong]
        task = "echo 41 > answer"
        check = "echo collecting; echo expected 42; {CHECK}"
        [workers.later]
        task = "true"
        after = "wrong"
        [workers.bystander]
        task = "{snoop} true"
    """
    write(world.folder / "crew.toml~", text)
    crew_file(world, text)
    world.crew("up")
    right, wrong = world.wait("right"), world.wait("wrong")
    assert (right.check, right.check_output, wrong.check) == ("passed", "checking", "failed")
    assert "failed its check" in world.wait("later").detail and world.wait("bystander").state == "done"
    assert "check failed: expected 42" in world.crew("list").stdout
    assert "xyzzy" not in world.logs("right") + world.logs("bystander")
    assert not os.path.exists(f"{right.folder}/leak")
    assert str(world.folder / "crew.toml") in [flag.path for flag in world.flags("right")]
    assert "not passed its check" in world.crew("merge", "wrong", code=1).stderr
    world.crew("merge", "right")


@pytest.mark.linux
def test_a_check_runs_confined(world):
    world.command("true", check=f"! cat {world.lead} && ! cat ~/.claude/settings.json && touch ~/x here")
    assert world.wait().check == "passed"
    assert not (world.folder / "here").exists()
    assert not (world.home / "x").exists()


@pytest.mark.linux
def test_kill_during_a_check_ends_it_without_a_verdict(world):
    world.command("true", check="sleep 100")
    until(lambda: world.status().check == "running")
    status = world.workers.kill("w")
    assert (status.state, status.check) == ("killed", "pending")
    until(lambda: not world.leftovers())


@pytest.mark.parametrize("exposure", ["in its folder", "tracked", "once tracked", "hard link"])
def test_a_check_that_cannot_be_hidden_is_refused(world, exposure):
    world.repository()
    checkout = "false" if exposure == "in its folder" else "true"
    path = crew_file(world, f'{COMMANDS}[workers.w]\ntask = "true"\ncheckout = {checkout}\ncheck = "{CHECK}"')
    if "tracked" in exposure:
        world.git("add", ".")
        world.git("commit", "-qm", "Crew")
    if exposure == "once tracked":
        world.git("rm", "-q", "--cached", "crew.toml")
        world.git("commit", "-qm", "Hide")
    if exposure == "hard link":
        os.link(path, world.home / "copy")
    world.crew("up", code=125)
    assert world.json("refusals")[0]["code"] == "check_not_hidden"
