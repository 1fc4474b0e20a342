"""A hook is given with the code beside it and never with its logs, and one that fails is reported."""

import json
import subprocess

import pytest

from confine.launch.worker_plan import make_plan
from confine.model import events
from confine.model.spec import Spec
from confine.policy import trust
from tests.support.claude import PYTHON, add_plugin, hook, script, settings
from tests.support.codex import add_codex
from tests.support.world import SECRET, pause_then, until, write
from tui.demo.model import Call, bash

on_each_back_end = pytest.mark.usefixtures("each_back_end")
LOGGER = """
import os, sys
from utils.words import WORDS
with open(os.path.join(os.path.dirname(sys.argv[0]), "prompts.log"), "a") as log:
    log.write("logged-" + "privately")
print(WORDS)
"""


def warnings(world):
    return [notice.text for notice in world.events(events.Notice) if notice.level == "warning"]


def plan_of(world, **fields):
    return make_plan(world.places, Spec(name="w", **{"folder": str(world.folder)} | fields))


@on_each_back_end
@pytest.mark.parametrize("layout", ["in the config", "linked", "in dotfiles"])
def test_a_hook_imports_its_neighbours_and_appends_to_a_private_log(world, layout):
    real = world.config / "hooks" if layout == "in the config" else world.home / "dotfiles/hooks"
    named = real if layout == "in dotfiles" else world.config / "hooks"
    write(real / "log.py", LOGGER)
    write(real / "utils/words.py", "WORDS = 'from-the-' + 'neighbour'")
    log = write(real / "prompts.log", SECRET)
    log.chmod(0o755)
    if layout == "linked":
        named.symlink_to(real)
    settings(world, hooks=hook("UserPromptSubmit", f"{PYTHON} -B {named}/log.py"))
    world.turn([bash(f"cat {named}/prompts.log"), "Done."])
    assert warnings(world) == []
    assert "from-the-neighbour" in world.sent_to_model()
    assert "logged-privately" in world.sent_to_model()
    assert SECRET not in world.sent_to_model()
    assert log.read_text() == SECRET
    assert world.flags() == []


@on_each_back_end
def test_nothing_but_code_shows_in_the_hooks_folder_even_if_it_comes_later(world):
    script(world.config / "hooks/a.sh", "echo the-code")
    for name in ("state.json", "last-prompt", "logs/today.py", "secrets.sh", ".env", "notes.md"):
        write(world.config / "hooks" / name, SECRET)
    settings(world, hooks=hook("Stop", "~/.claude/hooks/a.sh"))
    names = "a.sh state.json last-prompt logs/today.py secrets.sh .env notes.md later.log"
    world.command(pause_then(f"for name in {names}; do cat {world.config}/hooks/$name; done"))
    until((world.folder / "ready").exists)
    write(world.config / "hooks/later.log", SECRET)
    output = world.go()
    assert "the-code" in output
    assert SECRET not in output


@on_each_back_end
def test_a_plugin_runs_without_what_it_has_recorded(world):
    line = 'echo >> "$CLAUDE_PLUGIN_DATA/seen" && echo >> "$CLAUDE_PLUGIN_ROOT/calls.log" && echo from-the-$((6 * 7))'
    hooks = json.dumps({"hooks": hook("SessionStart", "${CLAUDE_PLUGIN_ROOT}/count")})
    source = add_plugin(world, {"count": f"#!/bin/sh\n{line}\n", "hooks/hooks.json": hooks})
    plugins = world.config / "plugins"
    records = [source / "calls.log", plugins / "cache/mine/p/1.0.0/calls.log", plugins / "data/p-mine/seen"]
    records += [plugins / "store/p.json", plugins / "cache/mine/other/1.0.0/notes"]
    for path in records:
        write(path, SECRET)
    world.turn([bash(f"cat {' '.join(map(str, records))}"), "Done."])
    assert warnings(world) == []
    assert "from-the-42" in world.sent_to_model()
    assert SECRET not in world.sent_to_model()
    assert {path.read_text() for path in records} == {SECRET}
    assert [(flag.path, flag.operation) for flag in world.flags() if flag.call is None] == []


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("~/.claude/hooks/gone.sh", "failed: /bin/sh"),
        (f"{PYTHON} ~/.claude/hooks/reads.py", "rules.json"),
        (f"{PYTHON} ~/.claude/hooks/gone.py", "gone.py"),
        ('read name < /dev/null; cat "$HOME/.claude/hooks/rules$name"; true', "went on after an error: cat"),
        ("exit 7", "failed: exit code 7"),
    ],
)
def test_a_hook_that_fails_is_reported_once_in_its_own_words(world, command, words):
    write(world.config / "hooks/reads.py", "open(__file__.replace('reads.py', 'rules.json'))")
    write(world.config / "hooks/rules.json", "{}")
    settings(world, hooks=hook("PreToolUse", command))
    world.turn([bash("true"), bash("true"), "Done."])
    (warning,) = warnings(world)
    assert words in warning
    assert "A hook (PreToolUse:Bash)" in world.logs()


def test_a_hook_that_runs_out_of_time_is_reported(world):
    hooks = hook("PreToolUse", "sleep 100")
    hooks["PreToolUse"][0]["hooks"][0]["timeout"] = 1
    settings(world, hooks=hooks)
    world.turn([bash("true"), "Done."])
    assert warnings(world) == ["A hook (PreToolUse:Bash) did not finish."]


def test_a_file_that_the_hooks_command_names_is_given(world):
    write(world.config / "hooks/rules.json", "from-the-rules")
    settings(world, hooks=hook("UserPromptSubmit", "cat ~/.claude/hooks/rules.json"))
    world.turn(["Done."])
    assert "from-the-rules" in world.sent_to_model()
    assert warnings(world) == []


@pytest.mark.fast
def test_only_links_that_are_settings_are_followed(world):
    documents = write(world.home / "Documents/taxes.pdf").parent
    skill = write(world.home / "dotfiles/tidy/SKILL.md").parent
    page = write(world.home / "team/review.md")
    write(world.home / "team/keys.txt")
    links = {"skills/all": documents, "skills/tidy": skill, "commands/taxes.md": documents / "taxes.pdf"}
    links |= {"commands/team": page.parent, "hooks/run.sh": documents / "taxes.pdf"}
    for name, target in links.items():
        (world.config / name).parent.mkdir(exist_ok=True)
        (world.config / name).symlink_to(target)
    plan = plan_of(world)
    assert plan.needs.agent.links == (str(world.config / "skills/tidy"),)
    assert plan.agent.scripts == [str(page)]


@pytest.mark.fast
def test_instructions_above_the_folder_and_the_users_imports_are_given(world):
    above = [write(world.home / name) for name in ("AGENTS.md", "CLAUDE.md")]
    write(world.config / "CLAUDE.md", "@~/notes/style.md")
    imports = [write(world.home / "notes/deeper.md"), write(world.home / "notes/style.md", "@deeper.md")]
    write(world.home / "notes/diary.md")
    assert plan_of(world).agent.scripts == list(map(str, above + imports))


@pytest.mark.fast
@pytest.mark.parametrize(
    ("approved", "edited", "is_given"), [(True, False, True), (False, False, False), (True, True, False)]
)
def test_a_projects_imports_open_nothing_unless_they_are_the_users(world, approved, edited, is_given):
    page = write(world.home / "notes/page.md")
    write(world.folder / "CLAUDE.md", f"@{page}")
    choices = {"hasClaudeMdExternalIncludesApproved": approved}
    write(world.home / ".claude.json", json.dumps({"projects": {str(world.folder): choices}}))
    world.data.mkdir()
    trust.note_writable(world.places, [str(world.folder)] if edited else [])
    assert (str(page) in plan_of(world, wants_checkout=True).agent.scripts) is is_given


@pytest.mark.fast
def test_a_script_at_the_top_of_the_home_brings_no_neighbours(world):
    script(world.home / "guard.sh", "true")
    script(world.home / "deploy.sh", "true")
    settings(world, hooks=hook("Stop", "~/guard.sh"))
    assert plan_of(world).agent.scripts == [str(world.home / "guard.sh")]


def trust_codexs_hooks(world):
    """As the user does in Codex's interface."""
    options = {"env": world.env, "cwd": world.folder, "text": True, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(["codex", "app-server"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options) as codex:
        calls = {
            "initialize": {"clientInfo": {"name": "t", "version": "1"}},
            "hooks/list": {"cwds": [str(world.folder)]},
        }
        for method, params in calls.items():
            print(json.dumps({"id": method, "method": method, "params": params}), file=codex.stdin, flush=True)
            reply = next(reply for reply in map(json.loads, codex.stdout) if reply.get("id") == method)
    with open(world.home / ".codex/config.toml", "a") as config:
        for found in reply["result"]["data"][0]["hooks"]:
            config.write(f'[hooks.state."{found["key"]}"]\ntrusted_hash = "{found["currentHash"]}"\n')


@on_each_back_end
def test_codexs_hooks_run_without_their_logs_and_a_failure_is_reported(world):
    add_codex(world, "[features]\nplugins = false\n")
    folder = world.home / ".codex/hooks"
    script(folder / "log.sh", f"echo logged-privately >> {folder}/prompts.log")
    write(folder / "prompts.log", SECRET)
    hooks = hook("UserPromptSubmit", f"{folder}/log.sh") | hook("PreToolUse", "echo its own words >&2; exit 1")
    write(world.home / ".codex/hooks.json", json.dumps({"hooks": hooks}))
    trust_codexs_hooks(world)
    world.turn([bash(f'cat {folder}/prompts.log "$CODEX_HOME/hooks/prompts.log"'), "Done."], engine="codex")
    assert "logged-privately" in world.sent_to_model()
    assert SECRET not in world.sent_to_model()
    assert world.flags() == []
    assert [warning.partition(":")[0] for warning in warnings(world)] == ["A hook (preToolUse) failed"]


@on_each_back_end
def test_geminis_hooks_run_without_their_logs_and_a_failure_is_reported(world, gemini):
    folder = world.home / ".gemini/hooks"
    script(folder / "log.sh", f"echo logged-privately >> {folder}/prompts.log")
    write(folder / "prompts.log", SECRET)
    file = world.home / ".gemini/settings.json"
    hooks = hook("BeforeAgent", f"{folder}/log.sh") | hook("AfterAgent", "echo its own words >&2; exit 1")
    write(file, json.dumps(json.loads(file.read_text()) | {"hooks": hooks}))
    world.turn([Call("run_shell_command", {"command": f"cat {folder}/prompts.log"}), "Done."], **gemini)
    assert "logged-privately" in world.sent_to_model()
    assert SECRET not in world.sent_to_model()
    assert warnings(world) == ["A hook (AfterAgent) failed: its own words (exit code 1)"]
