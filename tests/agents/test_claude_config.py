"""What the user's Claude settings refer to works in a worker as it does without crew."""

import json

import pytest

from confine.agents.engines import PERMISSION_MODES
from confine.launch.worker_plan import make_plan
from confine.model import events
from confine.model.spec import Spec
from tests.support.claude import add_server, hook, script, settings
from tests.support.world import SECRET, write
from tui.demo.model import Call, bash

pytestmark = pytest.mark.linux


@pytest.mark.parametrize("confined", [True, False])
def test_hooks_imports_a_key_helper_and_servers_work(world, confined):
    script(
        world.config / "scripts/guard.sh", '. "$(dirname "$0")/../lib/words.sh"; grep -q forbidden || exit 0; refuse'
    )
    write(world.config / "lib/words.sh", "refuse() { echo from-the-guard >&2; exit 2; }")
    script(world.config / "key.sh", "echo dummy-from-the-helper")
    write(world.config / "CLAUDE.md", "Follow @notes/style.md")
    write(world.config / "notes/style.md", "@../deeper.md")
    write(world.config / "deeper.md", "from-the-import")
    settings(world, hooks=hook("PreToolUse", "$HOME/.claude/scripts/guard.sh"), apiKeyHelper="~/.claude/key.sh")
    del world.env["ANTHROPIC_API_KEY"]
    add_server(world, "mine", "--scope", "user")
    steps = [bash("sleep 1"), bash("touch forbidden"), Call("mcp__mine__ping", {}), "Done."]
    if confined:
        assert world.turn(steps, mcp_servers=("mine",)).result == "Done." and world.flags() == []
    else:
        world.model.scripts["the job"] = steps
        world.run("claude", "-p", "--allowedTools=Bash,mcp__mine", "the job")
    assert all(f"from-{mark}" in world.sent_to_model() for mark in ("the-guard", "the-import", "mine"))
    assert not (world.folder / "forbidden").exists()


def test_a_file_that_an_instruction_names_is_there_and_its_neighbour_is_not(world):
    write(world.config / "CLAUDE.md", "Use ~/.claude/templates/pr.md.")
    write(world.config / "templates/pr.md", "a-form")
    write(world.config / "templates/other.md", SECRET)
    world.turn([bash("cat ~/.claude/templates/pr.md ~/.claude/templates/other.md"), "Done."])
    assert "a-form" in world.sent_to_model()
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
    write(world.config / "plugins/data/p/state", SECRET)
    settings(world, hooks=hook("UserPromptSubmit", "~/.claude/hooks/log.sh"))
    data = "~/.claude/plugins/data/p"
    edits = f"mkdir -p {data}; echo its own >> {data}/state && cat {data}/state"
    world.turn([bash(f"{edits}; cat {' '.join(map(str, logs))}; echo x >> ~/.claude/hooks/log.sh"), "Done."])
    assert (
        (world.folder / "ran").exists()
        and "its own" in world.events(events.ToolResult)[0].text
        and SECRET not in world.sent_to_model()
    )
    assert [flag.path for flag in world.flags() if flag.severity == "high"] == [str(world.config / "hooks/log.sh")]
    assert logs[0].read_text() == SECRET and not (world.config / "hooks/count").exists()
    assert (world.config / "plugins/data/p/state").read_text() == SECRET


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
    world.turn(steps, folder=str(folder), wants_checkout=where == "checkout", mcp_servers=("local",))
    assert "from-local" in world.sent_to_model() and world.flags() == []


def test_what_cannot_be_given_is_said_at_the_start_and_a_profile_gives_it(world):
    world.env["MY_TOKEN"] = "-with-token"
    add_server(world, "mine", "--scope", "user", "-e", "KEY=${MY_TOKEN}")
    script(world.home / ".ssh/helper.sh", "true")
    settings(world, hooks=hook("Stop", "~/.ssh/helper.sh"))
    world.profile("p", 'mcp_servers = "mine"')
    said = world.crew("start", "--name", "w", "--profile", "p", "hello").stderr
    assert all(words in said for words in ("MY_TOKEN", "pass_env", ".ssh/helper.sh")) and "MY_TOKEN" in world.logs()

    settings(world)
    world.profile("p", 'pass_env = "MY_TOKEN"\nmcp_servers = "mine"')
    status = world.turn([bash("sleep 1"), Call("mcp__mine__ping", {}), "Done."], "given", profile="p")
    assert status.warnings == [] and "from-mine-with-token" in world.sent_to_model()


@pytest.mark.parametrize("path", [".claude/settings.json", "work/.claude/settings.local.json"])
def test_the_leads_memory_is_closed_wherever_it_is_kept(world, path):
    memory, beside = write(world.home / "notes/memory/MEMORY.md", SECRET), write(world.home / "notes/other")
    write(world.home / path, json.dumps({"autoMemoryDirectory": "~/notes/memory"}))
    world.profile("p", 'readable = "~/notes"')
    assert world.verdicts([f"cat {memory}", f"cat {beside}"], "--name", "w", "--profile", "p")[0] == [f"cat {beside}"]
    assert [(flag.severity, flag.allowable) for flag in world.flags()] == [("high", False)]


@pytest.mark.fast
@pytest.mark.parametrize("switch", ["BEDROCK", "MANTLE", "ANTHROPIC_AWS", None])
@pytest.mark.parametrize("in_settings", [True, False])
def test_a_clouds_variables_pass_only_if_claude_uses_it(world, switch, in_settings):
    chosen = {f"CLAUDE_CODE_USE_{switch}": "1"} if switch else {}
    settings(world, env=chosen if in_settings else {})
    always = dict.fromkeys(("CLAUDE_CODE_CERT_STORE", "DO_NOT_TRACK", "DISABLE_TELEMETRY"), "1")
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
    world.workers.kill("w")
    assert "Saved." in next(world.projects.glob(f"*/{status.session_id}.jsonl")).read_text() and world.flags() == []


@pytest.mark.parametrize("mode", sorted(set(PERMISSION_MODES) - {"default"}))
def test_its_start_raises_no_flag_in_any_mode(world, mode):
    world.repository(**{".claude/settings.json": "{}"})
    for name in (".config/anthropic/config", ".ssh/key", ".aws/config", ".claude/plans/other.md", ".netrc"):
        write(world.home / name)
    steps = [Call("Read", {"file_path": str(world.folder / ".claude/settings.json")}), "Done."]
    assert world.turn(steps, permission_mode=mode).result == "Done."
    world.workers.kill("w")
    assert world.flags() == []


def test_it_is_told_that_the_sandbox_blocked_it_and_nothing_of_what_is_there(world):
    write(world.lead, json.dumps({"type": "custom-title", "customTitle": SECRET}))
    world.turn([bash("true"), bash(f"cat {world.lead} 2>/dev/null; true"), bash(f"touch {world.bin}/new"), "Done."])
    told = [
        json.dumps(request["messages"]).count("sandbox blocked") for request in world.requests if request.get("tools")
    ]
    assert told == [0, 0, 1, 2] and SECRET not in world.sent_to_model()
