"""Claude's subagents, its plan's limits, its organisation's settings and its bare mode."""

import json
import plistlib
import time

import pytest

from confine.agents.claude import environment, settings
from confine.model import events
from tests.support.claude import hook, script, subscribe
from tests.support.world import CLAUDE, write
from tui.demo.model import Call, bash

NOTES = ("agent-memory/noter/MEMORY.md", "agent-memory-local/noter/MEMORY.md", "plans/plan.md")


def subagent(kind, **more):
    errand = {"description": "errand", "prompt": "the errand", "subagent_type": kind, "run_in_background": False}
    return Call("Agent", errand | more)


@pytest.mark.parametrize("agents", ["work/.claude/agents", ".claude/agents"])
def test_a_subagents_notes_and_plans_raise_no_flag_and_settings_beside_them_do(world, agents):
    write(world.home / agents / "noter.md", "---\nname: noter\ndescription: Notes\nmemory: project\n---\nTake notes.")
    own = world.folder / ".claude"
    world.model.scripts["the errand"] = [
        Call("Write", {"file_path": str(own / name), "content": "noted"}) for name in NOTES
    ]

    world.turn([subagent("noter"), bash("echo {} > .claude/settings.json"), "Noted."])

    assert [(own / name).read_text() for name in NOTES] == ["noted"] * 3
    assert [flag.path for flag in world.flags()] == [str(own / "settings.json")]


def test_a_subagent_has_a_worktree_of_its_own_in_a_checkout(world):
    world.repository()
    world.model.scripts["the errand"] = [bash("touch made; git add .; git commit -qm Made; git branch --show-current")]
    merge = bash("test ! -e made && git merge $(git for-each-ref --format='%(refname)' 'refs/heads/worktree-*')")

    world.turn([subagent("general-purpose", isolation="worktree"), merge, "Merged."], wants_checkout=True)

    assert world.events(events.ToolResult)[0].text.startswith("worktree-agent-"), world.logs()
    assert world.flags() == []
    world.crew("merge", "w")
    assert world.git("ls-files").split() == ["made", "readme"]


@pytest.mark.fast
def test_managed_settings_are_read_from_each_place_in_claudes_order(world, monkeypatch):
    monkeypatch.setattr(settings, "_MANAGED", str(world.root / "managed"))
    monkeypatch.setattr(settings, "_PREFERENCES", str(world.root / "preferences"))
    write(world.root / "managed/managed-settings.json", json.dumps({"env": dict.fromkeys("ABC", "file")}))
    write(world.root / "managed/managed-settings.d/10.json", json.dumps({"env": dict.fromkeys("BC", "first")}))
    write(world.root / "managed/managed-settings.d/20.json", json.dumps({"env": {"C": "last"}}))
    write(world.config / "settings.json", json.dumps({"env": dict.fromkeys("AD", "user")}))
    write(world.config / "remote-settings.json", json.dumps({"env": {"A": "stale"}, "hooks": hook("Stop", "audit")}))

    def variables():
        return environment.set_by(settings.in_force(world.places, str(world.folder)))

    assert variables() == {"A": "file", "B": "first", "C": "last", "D": "user"}
    assert list(settings.commands(settings.of_user(world.places))) == ["audit"]
    device = world.root / "preferences/com.anthropic.claudecode.plist"
    write(device, plistlib.dumps({"env": {"B": "device"}}))
    assert variables() == {"A": "user", "B": "device", "D": "user"}
    write(device, plistlib.dumps({"env": {"B": "device"}, "managedSourcesBehavior": "merge"}))
    assert variables() == {"A": "file", "B": "device", "C": "last", "D": "user"}


def test_a_claude_that_is_bare_by_default_fails_a_worker_and_the_doctor_says_why(world):
    (world.bin / "claude").unlink()
    script(world.bin / "claude", f'exec {CLAUDE} --bare "$@"')
    world.profile("p", f'readable = "{CLAUDE}"')

    status = world.turn(["Never wanted."], profile="p")

    assert status.state == "failed"
    assert "bare mode, which skips your hooks" in status.detail
    assert "bare mode, which skips your hooks" in world.crew("doctor", code=1).stdout


def test_a_subscriptions_windows_are_reported(world):
    subscribe(world)
    resets = int(time.time()) + 3000
    told = {"status": "allowed", "5h-utilization": 0.25, "5h-reset": resets, "7d-utilization": 0.5, "7d-reset": resets}
    world.model.headers = {f"anthropic-ratelimit-unified-{name}": str(value) for name, value in told.items()}

    windows = world.turn(["Hello."]).plan_limits

    assert [(one.name, one.used, one.resets_at) for one in windows] == [("5h", 0.25, resets), ("week", 0.5, resets)]
    assert [one["used"] for one in world.json("show", "w")["plan_limits"]] == [0.25, 0.5]
