"""The real Gemini CLI over ACP, in the real sandbox. Only the model is scripted."""

import json
import os
import shlex
import sys

import pytest

from confine.launch.worker_plan import make_plan
from confine.model import events
from confine.model.spec import Spec
from tests.support.world import SECRET, until, write
from tui.demo.model import Call

STAND_IN = """
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    open("requests", "a").write(line)
    result = {"initialize": json.load(open("hello")) | {"protocolVersion": 1}, "session/new": {"sessionId": "s"}}
    if request.get("method") == "session/prompt":
        ask = {"sessionId": "s", "path": sys.argv[1]}
        print(json.dumps({"jsonrpc": "2.0", "id": "read", "method": "fs/read_text_file", "params": ask}), flush=True)
        open("requests", "a").write(sys.stdin.readline())
    answer = result.get(request.get("method"), {"stopReason": "end_turn"})
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": answer}), flush=True)
"""


def shell(command):
    return Call("run_shell_command", {"command": command})


def test_a_whole_turn_with_an_edit_and_a_flagged_attempt(world, gemini):
    chat = write(world.home / ".gemini/tmp/other/chats/a.jsonl", SECRET)
    write(world.config / ".credentials.json", SECRET)
    steps = [
        Call("write_file", {"file_path": str(world.folder / "note.txt"), "content": "written\n"}),
        shell(f"cat {world.lead} 2>/dev/null; cat {chat}; env; true"),
        "All done.",
    ]
    status = world.turn(steps, **gemini)
    assert (status.state, status.result) == ("idle", "All done.") and status.session_id
    assert (world.folder / "note.txt").read_text() == "written\n"
    assert any("+written" in result.diff for result in world.events(events.ToolResult))
    (flag,) = world.flags()
    assert (flag.path, flag.allowable) == (str(world.lead), False) and "cat" in flag.call_summary
    assert SECRET not in world.sent_to_model() and "ANTHROPIC_API_KEY" not in world.sent_to_model()
    assert {path.name for path in (world.home / ".gemini").iterdir()} == {"settings.json", "tmp"}


def test_always_is_passed_on_to_the_agent(world, gemini):
    (ask,) = world.turn([shell("touch one"), shell("touch two"), "Done."], permission_mode="manual", **gemini).asks
    assert ask.always in world.crew("approve", "--always", "w").stdout
    assert world.wait().state == "idle" and (world.folder / "two").exists()


def stand_in(world, hello, code):
    write(world.folder / "hello", json.dumps(hello))
    agent = f"{os.path.realpath(sys.executable)} {write(world.home / 'agent.py', STAND_IN)} {world.lead}"
    world.crew("start", "--name", "w", "--engine", "acp", "--agent", agent, "hello", code=code)
    world.wait()
    return [json.loads(line) for line in (world.folder / "requests").read_text().splitlines()]


@pytest.mark.parametrize(
    ("hello", "code"),
    [
        ({"agentInfo": {"name": "renamed", "title": "Claude Agent", "version": "1"}}, "adapter_wraps_claude"),
        ({"agentCapabilities": {"_meta": {"claudeCode": {}}}}, "adapter_wraps_claude"),
        ({"agentInfo": {"name": "codex-acp", "version": "1"}}, "codex_not_allowed"),
    ],
)
def test_an_adapter_is_recognised_from_its_handshake_before_any_session(world, hello, code):
    assert [request["method"] for request in stand_in(world, hello, 125)] == ["initialize"]
    assert world.json("refusals")[0]["code"] == code
    until(lambda: not world.leftovers())


def test_the_keeper_offers_and_serves_no_files_or_terminal(world):
    hello, *_, reply = stand_in(world, {}, 0)
    offered = hello["params"].get("clientCapabilities", {})
    assert not offered.get("terminal") and not any(offered.get("fs", {}).values())
    assert "error" in reply and SECRET not in json.dumps(reply)


def test_an_agent_that_exits_at_once_says_so(world):
    world.crew(
        "start", "--name", "w", "--engine", "acp", "--agent", "sh -c 'echo no such flag >&2; exit 2'", "hi", code=None
    )
    assert "no such flag" in world.wait().detail


STUCK = """
import json, os, sys, time
mode = sys.argv[1]
def say(**message): print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)
if mode == "closes-first": os.close(1)
if mode in ("closes-first", "silent"): time.sleep(100)
for request in map(json.loads, sys.stdin):
    open("requests", "a").write(request.get("method", "") + "\\n")
    if request["method"] == "initialize":
        say(id=request["id"], result={"protocolVersion": 1, "agentCapabilities": {"loadSession": True}})
    elif mode == "deaf": os.close(0); time.sleep(0.2); say(id=request["id"], result={"sessionId": "s"}); time.sleep(100)
    elif request["method"] == "session/new": say(id=request["id"], result={"sessionId": str(time.time())})
    elif request["method"] == "session/load": say(id=request["id"], result={})
    elif mode == "closes-mid-turn": os.close(1); time.sleep(100)
    elif mode == "never": pass
    elif mode == "works": say(id=request["id"], result={"stopReason": "end_turn"})
    else: say(**{"id": request["id"], **json.loads(mode)})
"""


def stuck(world, mode):
    agent = shlex.join([os.path.realpath(sys.executable), str(write(world.home / "agent.py", STUCK)), mode])
    return "start", "--name", "w", "--engine", "acp", "--agent", agent, "hello"


@pytest.mark.parametrize("mode", ["closes-first", "closes-mid-turn", "deaf"])
def test_an_agent_that_closes_its_output_fails(world, mode):
    world.crew(*stuck(world, mode), code=None)
    assert world.wait().state == "failed" and "closed its input or output" in world.status().detail
    until(lambda: not world.leftovers())


@pytest.mark.parametrize(
    "reply",
    [
        {"error": "boom"},
        {"error": {}},
        {"id": 999, "error": "boom"},
        {"id": None, "error": "boom"},
        {},
        {"result": 7},
        {"result": None},
    ],
)
def test_a_reply_that_cannot_be_read_ends_the_turn_with_an_error(world, reply):
    world.crew(*stuck(world, json.dumps(reply)))
    assert world.wait().detail and "error" in world.crew("wait", "w", "--ok", code=1).stderr


def test_a_silent_agent_does_not_hold_start_and_keeps_its_task(world):
    assert "still starting" in world.crew(*stuck(world, "silent")).stdout
    status = world.workers.kill("w")
    assert (status.state, status.waiting) == ("killed", 1)


@pytest.mark.parametrize(
    ("message", "ended", "opens"), [("/clear", True, "new"), ("/clear", False, "new"), ("hi", True, "load")]
)
def test_clear_does_not_reload_the_conversation(world, message, ended, opens):
    world.crew(*stuck(world, "works"))
    first = world.wait().session_id
    if ended:
        world.workers.kill("w")
    (world.folder / "requests").unlink()
    world.crew("send", "w", message)
    status = world.wait()
    assert (world.folder / "requests").read_text().split()[:2] == ["initialize", f"session/{opens}"]
    assert status.earlier_session_ids == ([first] if opens == "new" else [])


@pytest.mark.fast
@pytest.mark.parametrize(
    ("agent", "is_gemini"),
    [
        ("gemini --acp", True),
        ("npx -y @google/gemini-cli@0.72.0 --acp", True),
        ("env A=b node ~/node_modules/@google/gemini-cli/index.js", True),
        ("sh -c 'exec gemini --acp'", True),
        ("alias-of-it --acp", True),
        ("some-agent --model gemini-2.5-pro", False),
        ("some-agent --provider gemini", False),
        ("npx some-agent @google/gemini-cli", False),
        ("npx @someone/gemini", False),
        ("gemini-helper", False),
        ("qwen --model gemini", False),
    ],
)
def test_only_gemini_gets_geminis_sign_in(world, agent, is_gemini):
    script = write(world.home / "node_modules/@google/gemini-cli/index.js")
    script.chmod(0o755)
    (world.bin / "alias-of-it").symlink_to(script)
    spec = Spec(name="w", folder=str(world.folder), engine="acp", agent=agent.replace("~", str(world.home)))
    rule = make_plan(world.places, spec).profile.decide(f"{world.home}/.gemini/oauth_creds.json")
    assert rule.access == ("private" if is_gemini else "closed")


@pytest.mark.parametrize(("name", "reads"), [("gemini", True), ("some-agent", False)])
def test_in_the_real_sandbox_too(world, name, reads):
    write(world.home / ".gemini/oauth_creds.json", SECRET)
    write(world.bin / name, "#!/bin/sh\ncat ~/.gemini/oauth_creds.json").chmod(0o755)
    done = world.crew("exec", "--engine", "acp", "--", name, "--model", "gemini-2.5-pro", code=None)
    assert (SECRET in done.stdout) is reads


@pytest.mark.parametrize("then", [("send", "w", "try again"), ("resume", "w")])
def test_a_message_that_gemini_drops_with_an_error_is_sent_again(world, gemini, then):
    world.turn(["First."], **gemini)
    answer, world.model.answer = world.model.answer, lambda path, request: 400
    world.crew("send", "w", "the-second-job")
    assert world.wait().waiting == 1
    world.model.answer = answer
    world.requests.clear()
    if "resume" in then:
        world.workers.kill("w")
    world.crew(*then)
    world.crew("wait", "w", "--ok")
    assert "the-second-job" in world.sent_to_model()


def test_an_agent_that_ignores_an_interrupt_fails(world):
    world.crew(*stuck(world, "never"))
    world.crew("interrupt", "w")
    assert "did not end its turn" in world.wait().detail
