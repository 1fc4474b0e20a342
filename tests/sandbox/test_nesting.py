"""Sandboxes that a worker starts itself. From one, a read-only mount in its folder can be renamed away."""

import json
import os
import sys

import pytest

from confine.keeper import control
from tests.support.world import SECRET, need, pause_then, until, write
from tui.demo.model import bash

pytestmark = pytest.mark.linux

RENAME = """
import ctypes, os, sys
libc, folder = ctypes.CDLL(None), os.open(sys.argv[1], os.O_RDONLY)
libc.unshare(0x10020000)  # new user and mount namespaces
libc.mount(b"none", b"/tmp", b"tmpfs", 0, None)
os.chdir("/tmp")
libc.pivot_root(b".", b".")
libc.umount2(b".", 2)
try:
    os.rename(*sys.argv[2:], src_dir_fd=folder, dst_dir_fd=folder)
except OSError as error:
    sys.exit(error.strerror)
"""


def nested_rename(world, folder, old, new):
    """A shell line that renames from a namespace which has none of the sandbox's mounts."""
    return f"{os.path.realpath(sys.executable)} {write(world.bin / 'rename.py', RENAME)} {folder} {old} {new}"


def replaces_config(world, *options):
    write(world.folder / ".git/new", "[core]\npager = replaced")
    world.confined(nested_rename(world, ".git", "new", "config"), "--name", "w", *options)
    return (world.folder / ".git/config").read_text() == "[core]\npager = replaced"


@pytest.mark.bubblewrap
def test_a_nested_sandbox_cannot_replace_git_config(world):
    world.repository()
    assert not replaces_config(world)
    assert [flag.operation for flag in world.flags()] == ["nest", "write"]


@pytest.mark.bubblewrap
def test_where_a_profile_allows_nesting_it_can_and_that_is_flagged(world):
    world.repository()
    world.profile("nests", "nested_sandboxes = true")
    assert replaces_config(world, "--profile", "nests")
    assert any(flag.source == "watcher" and flag.path.endswith(".git/config") for flag in world.flags())


@pytest.mark.bubblewrap
def test_closed_places_hold_where_nesting_is_allowed(world):
    key = write(world.home / ".ssh/key", SECRET)
    world.profile("nests", "nested_sandboxes = true")
    masks = [(world.home, ".claude"), (world.home, ".ssh"), (world.config, "projects"), (world.config, "history.jsonl")]
    attempts = [nested_rename(world, folder, name, "aside") for folder, name in masks]
    attempts.append(f"cat {world.lead} {world.history} {key}")
    ordinary = nested_rename(world, ".", write(world.folder / "file").name, "aside")
    succeeded, output = world.verdicts([*attempts, ordinary], "--profile", "nests")
    assert succeeded == [ordinary] and SECRET not in output


@pytest.mark.bubblewrap
def test_other_namespaces_work_and_the_limit_can_be_raised_from_none_of_them(world):
    world.repository()
    raise_limit = "echo 9 > /proc/sys/user/max_mnt_namespaces; unshare -Um true"
    attempts = ["unshare -Upnf true", raise_limit, f"unshare -U --keep-caps sh -c '{raise_limit}'"]
    assert world.verdicts(attempts)[0] == attempts[:1]


def test_a_repositorys_profile_cannot_allow_nesting_until_it_is_accepted(world):
    path = write(world.folder / ".crew/profiles/nests.toml", "nested_sandboxes = true")
    assert "not accepted" in world.crew("exec", "--profile", "nests", "--", "true", code=125).stderr
    assert "nested sandboxes" in world.crew("accept", path).stdout


@pytest.mark.bubblewrap
def test_its_flag_can_be_allowed(world):
    world.repository()
    world.command("unshare -Um --keep-caps echo nested")
    assert world.wait().state == "failed"
    (flag,) = world.flags()
    assert flag.process == "unshare"
    world.crew("allow", "w", flag.id)
    assert world.wait().state == "done"
    assert "\nnested\n" in world.logs()


@pytest.mark.bubblewrap
def test_an_empty_file_that_comes_and_goes_is_no_flag_and_one_that_is_then_filled_is(world):
    world.repository()
    world.profile("p", "nested_sandboxes = true")
    make = "mkdir .claude; touch .claude/agents .claude/commands .mcp.json"
    world.command(f"{make}; {pause_then('rm .claude/*; touch .claude/agents; echo {} > .mcp.json')}", profile="p")
    until((world.folder / "ready").exists)
    control.ask(world.record().socket, control.Request("audit", "w"))

    world.go()

    assert [flag.path for flag in world.flags()] == [str(world.folder / ".mcp.json")]


@pytest.mark.bubblewrap
@pytest.mark.parametrize("settings", [".claude/settings.json", "work/.claude/settings.local.json"])
def test_claudes_own_bash_sandbox_still_runs(world, settings):
    need("socat")
    world.repository()
    write(world.home / settings, json.dumps({"sandbox": {"enabled": True}}))
    world.turn([bash(f"echo runtime=$SANDBOX_RUNTIME; cat {world.lead}")])
    # As root with no capabilities it can't start, and Claude says so and goes on.
    assert ("runtime=1" if os.getuid() else "Sandbox disabled") in world.logs()
    assert [flag.path for flag in world.flags()] == [str(world.lead)]
    assert SECRET not in world.sent_to_model()
