"""A lead gets no further through a worker than its own folder and profile."""

import socket

import pytest

from tests.support.lead import lead_in
from tests.support.world import until, write

pytestmark = pytest.mark.linux


async def run(call, name, task="touch new", **options):
    """The state that a command worker ends in, or the error that kept it from starting."""
    started = await call("start_worker", name=name, task=task, engine="command", **options)
    return started if isinstance(started, str) else (await call("wait_for_worker", name=name))["state"]


async def test_no_worker_starts_where_it_would_shed_a_guard(world):
    world.repository(**{"src/code": "", "tools/hooks/pre-commit": "", ".claude/settings.json": "{}"})
    world.git("config", "core.hooksPath", "tools/hooks")
    world.git("init", "-q", "nested")
    world.git("init", "-q", "--bare", "mirror")
    world.git("init", "-q", "--separate-git-dir", world.folder / "apart", "linked")
    world.git("clone", "-q", ".", world.home / "library")
    world.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", world.home / "library", "module")
    write(world.folder / "nested/.claude/settings.json", "{}")
    write(world.folder / ".claude/skills/tidy/SKILL.md")
    (world.folder / "shortcut").symlink_to(".git/hooks")
    guarded = [".git", ".git/hooks", ".git/refs", ".git/modules/module", "shortcut", ".claude", "tools/hooks"]
    guarded += [
        ".claude/skills",
        ".claude/skills/tidy",
        "nested/.git",
        "nested/.claude",
        "mirror",
        "mirror/hooks",
        "apart",
    ]
    async with lead_in(world, world.folder) as call:
        for folder in guarded:
            assert "ask the user" in await run(call, "closed", folder=folder), folder
        assert await call("list_workers") == []
        assert await run(call, "above", "echo harm > hooks/pre-commit", folder="tools") != "done"
        assert (world.folder / "tools/hooks/pre-commit").read_text() == ""

        for number, folder in enumerate([".", "src", "nested", "module"]):
            assert await run(call, f"open-{number}", folder=folder) == "done", folder
        assert await run(call, "reader", "cat config && ! touch new", folder=".git", read_only=True) == "done"


async def test_a_lead_in_the_home_folder_starts_workers_in_projects_only(world):
    write(world.home / ".local/bin/tool")
    async with lead_in(world, world.home) as call:
        assert "ask the user" in await run(call, "closed", folder=".local/bin")
        assert await run(call, "open", folder="work") == "done"


async def test_a_folder_that_has_become_a_link_is_judged_again(world):
    world.repository(**{"src/code": ""})
    (world.home / "other").mkdir()
    source = world.folder / "src"
    async with lead_in(world, world.folder) as call:
        await call("start_worker", name="w", task="hello", folder="src", checkout=False)
        await call("wait_for_worker", name="w")
        await call("kill_worker", name="w")
        source.rename(world.folder / "aside")
        for target, error in [(".git", "ask the user"), ("../other", "outside the lead's folder")]:
            source.symlink_to(target)
            assert error in await call("message_worker", name="w", text="again")
            source.unlink()
        (world.folder / "aside").rename(source)
        assert (await call("message_worker", name="w", text="again"))["name"] == "w"


async def test_a_lead_knows_only_the_workers_of_its_folder_and_keeps_them_over_a_restart(world):
    world.repository(**{"src/code": "", "docs/page": ""})
    async with lead_in(world, world.folder / "src") as call:
        assert await run(call, "w", f"echo work > new; cat {world.lead}; true", checkout=True) == "done"
        await call("start_worker", name="talker", task="hello")
        assert "was refused" in await run(call, "lost", folder="missing")
    async with lead_in(world, world.folder / "docs") as call:
        for tool in ("get_result", "wait_for_worker", "get_diff", "list_flags", "kill_worker"):
            assert "outside the lead's folder" in await call(tool, name="w"), tool
        assert "outside the lead's folder" in await call("message_worker", name="talker", text="more")
        assert [await call(tool) for tool in ("list_workers", "list_flags", "list_refusals")] == [[], [], []]
    for folder in (world.folder / "src", world.folder):
        async with lead_in(world, folder) as call:
            assert [len(await call(tool)) for tool in ("list_workers", "list_flags", "list_refusals")] == [3, 1, 1]
            assert "+work" in str(await call("get_diff", name="w"))
            assert (await call("kill_worker", name="w"))["name"] == "w"
            assert (await call("message_worker", name="talker", text="more"))["name"] == "talker"


@pytest.mark.parametrize(
    ("wide", "narrow", "extra"),
    [
        ('extends = "default"', 'extends = "read-only"', "change its folder"),
        ('extends = "default"', 'extends = "strict"', "connect to any host"),
        ('extends = "strict"\nhosts = ["a.invalid"]', 'extends = "strict"', "connect to a.invalid"),
        ('readable = ["~/notes"]', 'extends = "default"', "read"),
        ('extends = "default"', 'closed = ["~/notes"]', "read"),
        ('extends = "default"', 'readable = ["~/work/kept"]', "change"),
        ('pass_env = ["TOKEN"]', 'extends = "default"', "see $TOKEN"),
        ("nested_sandboxes = true", 'extends = "default"', "start nested sandboxes"),
    ],
)
async def test_a_lead_steers_only_workers_that_are_no_wider_than_itself(world, wide, narrow, extra):
    write(world.home / "notes")
    write(world.folder / "kept")
    world.profile("wide", wide)
    world.profile("narrow", narrow)
    async with lead_in(world, world.folder, "wide") as upper, lead_in(world, world.folder, "narrow") as lower:
        assert [await run(upper, "wide", "true"), await run(lower, "narrow", "true")] == ["done", "done"]
        assert f"it may {extra}" in await lower("message_worker", name="wide", text="more")
        assert f"it may {extra}" in await lower("kill_worker", name="wide")
        assert (await lower("get_result", name="wide"))["state"] == "done"
        assert (await upper("kill_worker", name="wide"))["name"] == "wide"
        if extra != "change":  # naming a path as readable could open it, so there neither profile holds the other
            assert (await upper("kill_worker", name="narrow"))["name"] == "narrow"


async def test_what_the_user_allows_takes_a_worker_out_of_the_leads_hands(world):
    notes = write(world.home / "notes")
    async with lead_in(world, world.folder) as call:
        assert await run(call, "w", f"echo more >> {notes}") == "failed"
        assert (await call("kill_worker", name="w"))["name"] == "w"
        world.crew("allow", "w", world.flags()[0].id)
        assert f"it may write to {notes}" in await call("kill_worker", name="w")


async def test_so_does_a_host_that_is_allowed_while_it_runs_until_its_profile_is_given_again(world):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        async with lead_in(world, world.folder) as call:
            await call(
                "start_worker", name="w", task=f"bash -c ': > /dev/tcp/127.0.0.1/{port}'; sleep 100", engine="command"
            )
            world.crew("allow", "w", until(world.flags)[0].id)
            assert f"it may connect to localhost:{port}" in await call("kill_worker", name="w")
            world.crew("kill", "w")
            world.crew("resume", "w", "--profile", "default")
            assert (await call("kill_worker", name="w"))["name"] == "w"
