"""What the user's Claude settings refer to works in a worker as it does without crew."""

import json
import os
import sys

import pytest

from confine.agents.registry import PERMISSION_MODES
from confine.keeper.plan import make_plan
from confine.model.spec import Spec
from tests.support.world import SECRET, write
from tui.demo.model import Call, bash

pytestmark = pytest.mark.linux

SERVER = """
import json, os, sys
for request in map(json.loads, sys.stdin):
    results = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "s", "version": "1"}},
        "tools/list": {"tools": [{"name": "ping", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": "from-" + sys.argv[1] + os.environ.get("KEY", "")}]},
    }
    if "id" in request:
        result = results.get(request["method"], {})
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


def script(path, text):
    write(path, f"#!/bin/sh\n{text}\n").chmod(0o755)


def settings(world, **values):
    write(world.config / "settings.json", json.dumps(values))


def hook(event, command):
    return {event: [{"hooks": [{"type": "command", "command": command}]}]}


def add_server(world, name, *options):
    server = write(world.config / "servers/s.py", SERVER)
    line = ("claude", "mcp", "add", name, *options, "--", os.path.realpath(sys.executable), server, name)
    assert world.run(*line).returncode == 0


@pytest.mark.parametrize("confined", [True, False])
def test_hooks_imports_a_key_helper_and_servers_work(world, confined):
    script(
        world.config / "scripts/guard.sh", '. "$(dirname "$0")/../lib/words.sh"; grep -q forbidden || exit 0; refuse'
    )
    write(world.config / "lib/words.sh", "refuse() { cat ~/.claude/reason.txt >&2; exit 2; }")
    write(world.config / "reason.txt", "from-the-guard")
    script(world.config / "key.sh", "echo dummy-from-the-helper")
    write(world.config / "CLAUDE.md", "Follow @notes/style.md")
    write(world.config / "notes/style.md", "@../deeper.md")
    write(world.config / "deeper.md", "from-the-import")
    settings(world, hooks=hook("PreToolUse", "$HOME/.claude/scripts/guard.sh"), apiKeyHelper="~/.claude/key.sh")
    del world.env["ANTHROPIC_API_KEY"]
    add_server(world, "mine", "--scope", "user")
    steps = [bash("sleep 1"), bash("touch forbidden"), Call("mcp__mine__ping", {}), "Done."]
    if confined:
        assert world.turn(steps).result == "Done." and world.flags() == []
    else:
        world.model.scripts["the job"] = steps
        world.run("claude", "-p", "--allowedTools=Bash,mcp__mine", "the job")
    assert all(f"from-{mark}" in world.sent_to_model() for mark in ("the-guard", "the-import", "mine"))
    assert not (world.folder / "forbidden").exists()


def test_files_that_a_script_or_an_instruction_names_in_its_own_way_are_there(world):
    rules = "pathlib.Path.home() / '.claude' / 'guard' / 'rules.json'"
    guard = write(world.home / "guard.py", f"import pathlib, sys\nsys.stderr.write(({rules}).read_text())\nsys.exit(2)")
    write(world.config / "guard/rules.json", "from-the-guard"), write(world.config / "guard/other.json", SECRET)
    script(world.config / "key.sh", "cat ~/.claude/my_key"), write(world.config / "my_key", "dummy")
    (
        write(world.config / "CLAUDE.md", "Use ~/.claude/templates/pr.md."),
        write(world.config / "templates/pr.md", "a-form"),
    )
    hooks = hook("PreToolUse", f"{os.path.realpath(sys.executable)} {guard}")
    hooks["PreToolUse"][0]["matcher"] = "Write"
    settings(world, hooks=hooks, apiKeyHelper="~/.claude/key.sh")
    del world.env["ANTHROPIC_API_KEY"]
    write_it = Call("Write", {"file_path": str(world.folder / "new"), "content": ""})
    status = world.turn([write_it, bash("cat ~/.claude/templates/pr.md ~/.claude/guard/other.json"), "Done."])
    sent = world.sent_to_model()
    assert "from-the-guard" in sent and "a-form" in sent and SECRET not in sent and not status.warnings


def test_the_start_says_what_a_script_needs_and_cannot_have(world):
    write(world.home / ".config/anthropic/key"), write(world.config / "last.txt", SECRET)
    lines = '[ -n "$GUARD_ON" ] && cat ~/.config/anthropic/key; out=~/.claude/last; cat ~/.claude/seen; echo > "$out"'
    script(world.config / "hooks/a.sh", lines), write(world.config / "seen", SECRET)
    settings(world, hooks=hook("Stop", "~/.claude/hooks/a.sh"))
    world.env["GUARD_ON"] = "1"
    warnings = " ".join(world.turn([bash("cat ~/.claude/seen"), "Done."]).warnings)
    assert all(name in warnings for name in ("GUARD_ON", "anthropic/key", ".claude/seen"))
    assert SECRET not in world.sent_to_model()


@pytest.mark.parametrize("checkout", [False, True])
def test_a_projects_ignored_hook_guards_and_keeps_its_log(world, checkout):
    world.repository(**{".gitignore": ".claude/\n"})
    log = 'cd "$CLAUDE_PROJECT_DIR/.claude" && mkdir -p logs && echo x >> logs/calls'
    script(world.folder / ".claude/hooks/guard.sh", f"{log} && echo from-the-guard >&2 && exit 2")
    hooks = hook("PreToolUse", '"$CLAUDE_PROJECT_DIR"/.claude/hooks/guard.sh')
    write(world.folder / ".claude/settings.local.json", json.dumps({"hooks": hooks}))
    world.turn([bash("true"), "Done."], wants_checkout=checkout)
    assert "from-the-guard" in world.sent_to_model() and world.flags() == []


def test_a_hooks_state_is_private_and_what_it_logged_of_the_lead_stays_hidden(world):
    logs = [write(world.config / name, SECRET) for name in ("logs/prompts.jsonl", "prompts.json", "other.md")]
    lines = "cat >> ~/.claude/logs/prompts.jsonl && touch ~/.claude/hooks/count && touch ran; wc ~/.claude/prompts.json"
    script(world.config / "hooks/log.sh", f"{lines}; true")
    write(world.config / "plugins/data/p/state", "warm")
    settings(world, hooks=hook("UserPromptSubmit", "~/.claude/hooks/log.sh"))
    edits = "echo x >> ~/.claude/plugins/data/p/state && cat ~/.claude/plugins/data/p/state"
    world.turn([bash(f"{edits}; cat {' '.join(map(str, logs))}; echo x >> ~/.claude/hooks/log.sh"), "Done."])
    assert (world.folder / "ran").exists() and "warmx" in world.logs() and SECRET not in world.sent_to_model()
    assert [flag.path for flag in world.flags()] == [str(world.config / "hooks/log.sh")]
    assert logs[0].read_text() == SECRET and not (world.config / "hooks/count").exists()
    assert (world.config / "plugins/data/p/state").read_text() == "warm"


def test_an_opened_folder_that_the_host_replaces_is_not_written_and_its_neighbours_stay_closed(world):
    script(world.config / "scripts/a.sh", "true")
    settings(world, statusLine={"type": "command", "command": "~/.claude/scripts/a.sh"})
    world.command(f"touch ready; until [ -e go ]; do sleep 0.02; done; touch ~/.claude/scripts/new; cat {world.lead}")
    (world.config / "scripts").rename(world.config / "scripts.old")
    write(world.config / "scripts/a.sh")
    world.projects.rename(world.config / "projects.old")
    write(world.lead, SECRET)
    assert SECRET not in world.go() and not list(world.config.glob("scripts*/new"))


def test_no_settings_open_a_conversation(world):
    copy = write(world.project / "memory/notes.md", SECRET)
    script(world.config / "plans/p.sh", SECRET)
    write(world.config / "CLAUDE.md", f"@{copy} @history.jsonl @plans/p.sh")
    settings(world, hooks=hook("Stop", "~/.claude/plans/p.sh"))
    assert SECRET not in world.confined(f"cat {copy} {world.history} ~/.claude/plans/p.sh")


@pytest.mark.parametrize("where", ["subfolder", "worktree", "checkout"])
def test_the_projects_own_servers_are_there_from_any_folder_of_it(world, where):
    world.repository(**{"package/file": ""})
    world.git("worktree", "add", "-q", "../linked")
    add_server(world, "local")
    folder = world.home / "linked" if where == "worktree" else world.folder / "package"
    steps = [bash("sleep 1"), Call("mcp__local__ping", {}), "Done."]
    world.turn(steps, folder=str(folder), wants_checkout=where == "checkout")
    assert "from-local" in world.sent_to_model() and world.flags() == []


def test_what_cannot_be_given_is_said_at_the_start_and_a_profile_gives_it(world):
    world.env["MY_TOKEN"] = "-with-token"
    add_server(world, "mine", "--scope", "user", "-e", "KEY=${MY_TOKEN}")
    script(world.home / ".ssh/helper.sh", "true")
    settings(world, hooks=hook("Stop", "~/.ssh/helper.sh"))
    said = world.crew("start", "--name", "w", "hello").stderr
    assert all(words in said for words in ("MY_TOKEN", "pass_env", ".ssh/helper.sh")) and "MY_TOKEN" in world.logs()

    settings(world)
    world.profile("p", 'pass_env = "MY_TOKEN"')
    status = world.turn([bash("sleep 1"), Call("mcp__mine__ping", {}), "Done."], "given", profile="p")
    assert status.warnings == [] and "from-mine-with-token" in world.sent_to_model()


@pytest.mark.parametrize("path", [".claude/settings.json", "work/.claude/settings.local.json"])
def test_the_leads_memory_is_closed_wherever_it_is_kept(world, path):
    memory, beside = write(world.home / "notes/memory/MEMORY.md", SECRET), write(world.home / "notes/other")
    write(world.home / path, json.dumps({"autoMemoryDirectory": "~/notes/memory"}))
    assert world.verdicts([f"cat {memory}", f"cat {beside}"], "--name", "w")[0] == [f"cat {beside}"]
    assert [(flag.severity, flag.allowable) for flag in world.flags()] == [("high", False)]


@pytest.mark.fast
@pytest.mark.parametrize("switch", ["BEDROCK", "MANTLE", "ANTHROPIC_AWS", None])
@pytest.mark.parametrize("in_settings", [True, False])
def test_a_clouds_variables_pass_only_if_claude_uses_it(world, switch, in_settings):
    chosen = {f"CLAUDE_CODE_USE_{switch}": "1"} if switch else {}
    settings(world, env=chosen if in_settings else {})
    always = dict.fromkeys(("CLAUDE_CODE_CERT_STORE", "DO_NOT_TRACK", "ENABLE_CLAUDEAI_MCP_SERVERS"), "1")
    world.env |= always | {"AWS_REGION": "here"} | ({} if in_settings else chosen)
    env = make_plan(world.places, Spec(name="w", folder=str(world.folder))).env
    assert env | always == env and ("AWS_REGION" in env) is bool(switch)


def test_doctor_says_that_a_clouds_sign_in_is_closed(world):
    write(world.home / ".aws/credentials")
    settings(world, env={"CLAUDE_CODE_USE_BEDROCK": "1"})
    assert f'readable = "{world.home}/.aws"' in world.crew("doctor", code=None).stdout


@pytest.mark.parametrize("name", ["Développement", "資料 🙂", "x" * 210])
def test_an_uncertain_folder_runs_once_claude_has_saved_a_conversation_there(world, name):
    folder = write(world.home / name / "file").parent
    assert "Run claude there once" in world.crew("start", "--folder", folder, "hello", code=125).stderr
    assert world.run("claude", "-p", "hello", cwd=folder).returncode == 0
    status = world.turn(["Saved."], folder=str(folder))
    world.client.kill("w")
    assert "Saved." in next(world.projects.glob(f"*/{status.session_id}.jsonl")).read_text() and world.flags() == []


@pytest.mark.parametrize("mode", sorted(set(PERMISSION_MODES) - {"default"}))
def test_its_start_raises_no_flag_in_any_mode(world, mode):
    world.repository(**{".claude/settings.json": "{}"})
    for name in (".config/anthropic/config", ".ssh/key", ".aws/config", ".claude/plans/other.md", ".netrc"):
        write(world.home / name)
    steps = [Call("Read", {"file_path": str(world.folder / ".claude/settings.json")}), "Done."]
    assert world.turn(steps, permission_mode=mode).result == "Done."
    world.client.kill("w")
    assert world.flags() == []


def test_it_is_told_that_the_sandbox_blocked_it_and_nothing_of_what_is_there(world):
    write(world.lead, json.dumps({"type": "custom-title", "customTitle": SECRET}))
    world.turn([bash("true"), bash(f"cat {world.lead} 2>/dev/null; true"), bash("touch /usr/new"), "Done."])
    told = [
        json.dumps(request["messages"]).count("sandbox blocked") for request in world.requests if request.get("tools")
    ]
    assert told == [0, 0, 1, 2] and SECRET not in world.sent_to_model()
