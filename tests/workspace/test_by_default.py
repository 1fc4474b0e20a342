"""An agent in a repository gets a checkout, however it is started, unless there is a reason why not."""

import asyncio
from pathlib import Path

import pytest

from confine.host import starting
from confine.host.host import Host
from confine.model.spec import Spec
from tests.support.checkouts import Job, commit, sh
from tests.support.lead import lead_in
from tests.support.world import OWN, write
from tui.demo.model import bash

RUIN = "git reset -q --hard; git clean -qfdx; git stash clear; echo ran > ran"


@pytest.fixture
def unsaved(world):
    world.repository()
    sh(world, "echo stashed >> readme; git stash -q; echo mine > notes")
    world.model.scripts["ruin it"] = [bash(RUIN), "Done."]


def by_command(world, *, in_place):
    done = world.crew("start", "--name", "w", *(["--in-place"] if in_place else []), "ruin it")
    return done.stderr


def by_crew_file(world, *, in_place):
    text = '[workers.w]\ntask = "ruin it"\n' + ("checkout = false\n" if in_place else "")
    return world.crew("up", write(world.folder / "crew.toml", text)).stderr


def by_lead(world, *, in_place):
    async def start():
        async with lead_in(world, world.folder) as call:
            return await call("start_worker", name="w", task="ruin it", **({"checkout": False} if in_place else {}))

    return " ".join(asyncio.run(start())["warnings"])


@pytest.mark.parametrize("start", [by_command, by_crew_file, by_lead])
def test_an_agent_cannot_wipe_what_is_not_committed(world, unsaved, start):
    said = start(world, in_place=False)
    assert (Path(world.wait().folder) / "ran").exists()
    assert (world.folder / "notes").exists()
    assert world.git("stash", "list")
    assert "left out of its checkout: notes." in said


@pytest.mark.parametrize("start", [by_command, by_crew_file, by_lead])
def test_it_works_in_place_when_asked_to(world, unsaved, start):
    said = start(world, in_place=True)
    world.wait()
    assert (world.folder / "ran").exists()
    assert "left out" not in said


def test_a_clean_start_warns_of_nothing_and_keeps_its_session_id(world):
    world.repository()
    write(world.folder / "CLAUDE.local.md")
    world.model.scripts["say so"] = ["So."]
    done = world.crew("start", "--name", "w", "--session-id", OWN, "say so")
    status = world.wait()
    assert done.stderr == ""
    assert status.branch == "crew/w"
    assert status.session_id == OWN


@pytest.mark.parametrize(
    ("line", "folder", "fields", "wanted"),
    [
        ("", ".", {}, True),
        ("", ".", {"engine": "codex"}, True),
        ("", ".", {"engine": "acp", "agent": "gemini --acp"}, True),
        ("", ".", {"profile": "strict"}, True),
        ("mkdir new", "new", {}, True),
        ("git clone -q --bare . ~/bare", "../bare", {}, True),
        ("git worktree add -q ~/linked", "../linked", {}, True),
        ("ln -s work ~/link", "../link", {}, True),
        ("git switch -q --orphan fresh", ".", {}, True),
        ("echo '[broken' >> .git/config", ".", {}, True),
        ("git init -q ~", ".", {}, True),
        ("", ".", {"engine": "command"}, False),
        ("", ".", {"argv": ("claude",)}, False),
        ("", ".", {"profile": "read-only"}, False),
        ("mkdir ~/plain", "../plain", {}, False),
        ("git init -q ~/empty", "../empty", {}, False),
        ("mkdir -p out/deep; echo out > .gitignore", "out/deep", {}, False),
        ("cd; git init -q; mkdir notes; touch notes/a; git add notes; git commit -qm Dots", "../notes", {}, False),
    ],
)
def test_who_gets_one(world, line, folder, fields, wanted):
    world.repository()
    sh(world, line)
    spec = Spec(folder=f"{world.folder}/{folder}", **fields)
    assert starting.with_checkout_chosen(world.places, spec, None).wants_checkout is wanted


def test_the_form_offers_no_checkout_of_a_folder_that_git_ignores(world):
    world.repository()
    commit(world, "mkdir out; echo out > .gitignore")
    assert Host(world.places).machine.repository_at(str(world.folder)) is not None
    assert Host(world.places).machine.repository_at(str(world.folder / "out")) is None


def test_files_with_no_commit_are_not_put_at_risk(world):
    sh(world, "git init -q; echo mine > notes")
    assert "--in-place" in world.crew("start", "hello", code=125).stderr


@pytest.mark.parametrize("option", ["--from=main", "--copies=2"])
def test_in_place_does_not_go_with_what_needs_a_checkout(world, option):
    assert "need a checkout" in world.crew("start", "--in-place", option, "hello", code=2).stderr


def test_a_user_of_jj_is_told_what_a_checkout_lacks_and_how_to_take_the_work(world):
    world.repository()
    sh(world, "mkdir .jj; echo '/*' > .jj/.gitignore; git switch -q --detach")
    assert "jj git init" in world.crew("start", "--engine", "command", "--checkout", "true").stderr
    assert "crew branch w" in Job(world, "echo new > new").refusal()
