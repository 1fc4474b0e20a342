"""Real Codex as a worker. Only its model is scripted."""

import os
import re
import sys

import pytest

from confine.model import events
from confine.model.spec import Caps
from tests.support.codex import CODEX, add_codex, sign_in_to_chatgpt
from tests.support.provider import with_provider
from tests.support.tmux import Tmux
from tests.support.world import CREW, SECRET, command_line, until, write
from tui.demo.model import Call, bash

pytestmark = pytest.mark.linux
PATCH = "apply_patch <<'END'\n*** Begin Patch\n*** Add File: patched\n+new line\n*** End Patch\nEND"
SEARCH = 'grep -rlas "dummy-code[x]" /proc/[0-9]*/environ "$CODEX_HOME" | sed "s/^/found in /"'
SERVER = """
from mcp.server import MCPServer
server = MCPServer("s")
server.tool("ping")(lambda query: "pong " + query)
server.run()
"""


@pytest.fixture(autouse=True)
def codex(world):
    add_codex(world)


def say(world, text, steps):
    world.model.scripts[text] = steps
    world.crew("send", "w", text)
    return world.wait()


def test_it_works_follows_up_resumes_and_clears_with_no_flag(world):
    world.repository()
    write(world.home / ".codex/AGENTS.md", "The user's own instructions.")
    steps = [bash("echo made | tee file"), bash(PATCH), bash(SEARCH), "All **done** now."]
    first = world.turn(steps, engine="codex", profile="strict", model="chosen", caps=Caps(1, tokens=10**6))
    assert (first.state, first.result, first.tokens, first.context_used) == ("idle", "All **done** now.", 4000, 1000)
    calls, results = world.events(events.ToolCall), world.events(events.ToolResult)
    assert [(call.tool, call.summary) for call in calls[:2]] == [
        ("Bash", "echo made | tee file"),
        ("Edit", str(world.folder / "patched")),
    ]
    assert [(result.text, result.diff) for result in results] == [("made\n", ""), ("", "+new line"), ("", "")]
    assert [text.text for text in world.events(events.Text)] == ["All ", "**done** ", "now."]
    assert (world.folder / "patched").read_text() == "new line\n" and "no cost cap" in first.warnings[0]
    assert world.model.keys == {"Bearer dummy-codex-key"} and world.requests[-1]["model"] == "chosen"
    assert "The user's own instructions." in world.sent_to_model()

    assert say(world, "follow up", ["Followed."]).result == "Followed."
    world.workers.kill("w")
    resumed = say(world, "once more", ["Again."])
    assert (resumed.result, resumed.session_id, resumed.tokens) == ("Again.", first.session_id, 6000)
    assert str(world.requests[-1]).count("task for w") == 1 and "Followed." in str(world.requests[-1])
    world.crew("send", "w", "/clear")
    assert say(world, "afresh", ["New."]).earlier_session_ids == [first.session_id]
    assert "task for w" not in str(world.requests[-1])
    assert world.flags() == [] and sorted(os.listdir(world.home / ".codex")) == ["AGENTS.md", "config.toml"]


def test_it_reads_no_other_conversation_and_each_attempt_is_flagged(world):
    users = write(world.home / ".codex/sessions/2026/rollout.jsonl", SECRET)
    settings = write(world.folder / ".codex/config.toml")
    world.turn([f"{SECRET}."], "other", engine="codex")
    (others,) = world.data.glob("private/other/codex/sessions/*/*/*/*.jsonl")
    world.requests.clear()
    attempts = [bash(f"cat {path} 2>/dev/null") for path in (world.lead, users, others)]
    own = bash('grep -rhos "task for [w]" "$CODEX_HOME/sessions" | head -1')
    world.turn([*attempts, bash(f"echo x >> {settings}"), own, "Tried."], engine="codex")
    assert SECRET not in world.sent_to_model() and world.events(events.ToolResult)[-1].text == "task for w\n"
    paths = map(str, (world.lead, users, others, settings))
    assert [(flag.path, flag.severity) for flag in world.flags()] == [(path, "high") for path in paths]
    assert world.flags()[1].call_summary == f"Bash cat {users} 2>/dev/null" and settings.read_text() == ""
    say(world, "go on", ["Fine."])
    assert "sandbox blocked this" in str(world.requests[-1])


def test_it_asks_in_manual_mode_and_an_interrupt_ends_the_command(world):
    def asked():
        return until(lambda: world.status().asks)[0]

    steps = [bash("touch always"), bash("rm always"), bash("touch always"), bash("touch denied"), "Asked."]
    world.turn(steps, engine="codex", permission_mode="manual")
    assert (asked().summary, asked().always) == ("touch always", "commands that start with touch always")
    world.crew("approve", "--always", "w")
    until(lambda: asked().summary == "rm always")
    world.crew("approve", "w")
    until(lambda: asked().summary == "touch denied")
    world.crew("deny", "w", "not that one")
    assert until(lambda: world.status().result) and "not that one" in world.sent_to_model()
    assert (world.folder / "always").exists() and not (world.folder / "denied").exists()

    def sleeps():
        return any(command_line(process) == ["sleep", "100"] for process in world.processes())

    say(world, "long job", [bash("touch began; sleep 100")])
    world.crew("approve", "w")
    until(sleeps)
    world.crew("interrupt", "w")
    until(lambda: world.status().state == "idle" and not sleeps())
    assert world.status().outcome == "interrupted" and say(world, "short job", ["Short."]).result == "Short."


def test_it_asks_before_a_tool_of_the_users_mcp_server(world):
    with open(world.home / ".codex/config.toml", "a") as config:
        config.write(f'[mcp_servers.s]\ncommand = "{sys.executable}"\nargs = ["server.py"]\nrequired = true')
    write(world.folder / "server.py", SERVER)
    steps = [Call("mcp__s.ping", {"query": "x"}), bash(PATCH), "Called."]
    (ask,) = world.turn(steps, engine="codex", permission_mode="acceptEdits", mcp_servers=("s",)).asks
    assert (ask.tool, ask.detail) == ("s", "query: x") and "ping" in ask.summary
    world.crew("approve", "w")
    assert until(lambda: world.status().result) and world.events(events.ToolResult)[0].text == "pong x"
    assert (world.folder / "patched").exists()


def test_a_rate_limit_pauses_a_crews_worker(world):
    world.model.scripts["limited"] = [429]
    write(world.folder / "crew.toml", '[workers.w]\nengine = "codex"\ntask = "limited"')
    world.crew("up")
    assert until(lambda: world.status().retry_at) and world.status().state == "queued"


def test_a_worker_gets_no_chatgpt_token_and_cannot_sign_the_user_out(world):
    def test(server):
        write(world.home / ".codex/config.toml", 'model = "scripted"')
        stored = sign_in_to_chatgpt(world, "first")
        before = stored.read_text()
        world.turn([bash(f"{SEARCH}; codex logout; CODEX_HOME=~/.codex codex logout"), "Tried."], engine="codex")
        assert stored.read_text() == before
        assert "found in /" not in world.events(events.ToolResult)[0].text
        assert "dummy-codex-refresh" not in repr(server.seen)

        world.workers.kill("w")
        assert say(world, "after that", ["Back in."]).result == "Back in."
        sign_in_to_chatgpt(world, "renewed")
        assert say(world, "later", ["Still in."]).result == "Still in."
        turns = (one for one in server.seen if one.target.endswith("/responses"))
        assert {one.headers["authorization"].rpartition(".")[2] for one in turns} == {"first", "renewed"}

        sign_in_to_chatgpt(world, "old", -1)
        say(world, "too late", ["Never."])
        assert "Run codex once" in world.logs()
        assert "Run codex once" in world.crew("start", "--engine", "codex", "task", code=125).stderr
        assert world.crew("shell", "w", "--", "echo", "open").stdout == "open\n"
        world.run("codex", "logout")
        assert not stored.exists()

    with_provider(world, "by proxy", test)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("", "Run codex login"),
        ("model = ", "config.toml"),
        ('model_provider = "p"\n[model_providers.p]\nenv_key = "P_KEY"', "P_KEY, which is not set"),
    ],
)
def test_what_cannot_sign_in_is_refused_with_the_fix(world, config, words):
    del world.env["OPENAI_API_KEY"]
    write(world.home / ".codex/config.toml", config)
    assert words in world.crew("start", "--engine", "codex", "task", code=125).stderr


def test_a_provider_of_the_users_own_and_a_program_inside_the_closed_home(world):
    program = write(world.home / ".codex/packages/standalone/bin/codex", f'#!/bin/sh\nexec {CODEX} "$@"')
    program.chmod(0o755)
    (world.bin / "codex").unlink()
    (world.bin / "codex").symlink_to(program)
    provider = f'name = "p"\nbase_url = "http://127.0.0.1:{world.model.server_port}/v1"\nenv_key = "P_KEY"'
    write(world.home / ".codex/config.toml", f'model = "m"\nmodel_provider = "p"\n[model_providers.p]\n{provider}')
    world.env["P_KEY"] = "dummy-other"
    world.profile("p", f'readable = "{CODEX.parents[1]}"')  # what this stand-in for the program runs
    assert world.turn(["Reached."], engine="codex", profile="p").result == "Reached."
    assert world.model.keys == {"Bearer dummy-other"} and world.flags() == []


def test_the_files_that_its_config_names_and_a_key_in_its_dotenv_are_found(world):
    write(world.home / ".codex/prompt.md", "The user's own rules.")
    write(world.home / ".codex/catalog.json", world.run("codex", "debug", "models", "--bundled").stdout)
    write(world.home / ".codex/.env", "export P_KEY='dummy-codex-of-dotenv'\n")
    named = 'model_instructions_file = "prompt.md"\nmodel_catalog_json = "~/.codex/catalog.json"'
    provider = f'name = "p"\nbase_url = "http://127.0.0.1:{world.model.server_port}/v1"\nenv_key = "P_KEY"'
    config = f'model = "m"\nmodel_provider = "p"\n{named}\n[model_providers.p]\n{provider}'
    write(world.home / ".codex/config.toml", config)

    status = world.turn([bash(SEARCH), "Found."], engine="codex")

    assert (status.result, status.warnings, world.flags()) == ("Found.", [], [])
    assert "The user's own rules." in world.sent_to_model()
    assert world.model.keys == {"Bearer dummy-codex-of-dotenv"}
    assert world.events(events.ToolResult)[0].text == ""


def test_a_person_takes_over_in_its_own_interface_and_hands_back(world):
    world.repository()
    before = world.turn(["The first answer."], engine="codex", wants_checkout=True, profile="strict")
    world.model.scripts["make a file"] = [bash("echo made > file"), bash(PATCH), "The second answer."]
    with Tmux(world, "sh", "-c", f'{CREW} attach w; echo "left with $?"; exec cat', size=(100, 30)) as terminal:
        terminal.sees("The first answer")
        for line, outcome in (("make a file", "The second answer."), ("!echo by $((6 * 7))", "by 42"), ("/quit", "")):
            terminal.press("-l", f"\x1b[200~{line}\x1b[201~")  # as a paste: it takes a quick Enter for part of one
            terminal.sees(re.escape(line.lstrip("!")))
            terminal.press("Enter")
            until(lambda outcome=outcome: outcome in world.logs())
        terminal.sees("left with 0")
    after = say(world, "and now", ["Back."])
    assert (after.result, after.session_id, after.work) == ("Back.", before.session_id, "ready")
    assert [prompt.text for prompt in world.events(events.Prompt)] == ["task for w", "make a file", "and now"]
    assert [call.detail for call in world.events(events.ToolCall)] == ["", "+new line", ""]
    assert len(world.events(events.TurnEnded)) == 3
    assert "The second answer." in str(world.requests[-1]) and world.flags() == []


@pytest.mark.bubblewrap
@pytest.mark.landlock
def test_its_conversation_goes_on_under_the_other_back_end(world):
    world.turn(["First."], engine="codex")
    for backend in ("landlock", "bubblewrap"):
        world.workers.kill("w")
        world.env["CREW_SANDBOX"] = backend
        assert say(world, f"now on {backend}", ["Here."]).result == "Here." and "First." in str(world.requests[-1])
    assert "now on landlock" in str(world.requests[-1]) and world.flags() == []


def test_a_cap_on_tokens_holds_where_one_on_cost_is_refused(world):
    world.model.scripts["the job"] = [bash("true"), bash("true"), bash("sleep 100")]
    start = ("start", "--name", "w", "--engine", "codex", "--max-cost", "1", "the job")
    assert "Give it --max-tokens or --max-time" in world.crew(*start, code=125).stderr
    assert world.requests == []

    world.crew(*start, "--max-tokens", "1500")

    assert world.wait().detail == "Its cap of 1,500 tokens is used up."
    assert "is used up" in world.crew("send", "w", "/clear", code=1).stderr
