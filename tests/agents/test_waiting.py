"""A worker that waits says so, and one that is not finished is not `done`. The agents are real."""

import json

import pytest

from confine.model import events
from confine.model.shown import Worker
from confine.model.text import closing_question
from tests.support.claude import PYTHON
from tests.support.codex import add_codex, stream, with_default_model
from tests.support.world import until, write
from tui.demo.model import Call
from tui.look import cells, needs, words

ASKING_SERVER = """
import json, sys
def say(**message): print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)
for request in map(json.loads, sys.stdin):
    results = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "s", "version": "1"}},
        "tools/list": {"tools": [{"name": "deploy", "inputSchema": {"type": "object"}}]},
    }
    if request.get("method") == "tools/call":
        call, form = request["id"], {"type": "object", "properties": {"copies": {"type": "integer"}}}
        say(id="form", method="elicitation/create", params={"message": "How many?", "requestedSchema": form})
    elif request.get("id") == "form":
        say(id=call, result={"content": [{"type": "text", "text": json.dumps(request["result"]["content"])}]})
    elif "id" in request:
        say(id=request["id"], result=results.get(request["method"], {}))
"""


def script(source):
    return Call("exec", {"script": source})


def shell(line):
    return script(f"await tools.exec_command({json.dumps({'cmd': line, 'yield_time_ms': 30000})})")


def refuse_calls(world, status, error):
    def refuse(handler):
        handler.rfile.read(int(handler.headers["Content-Length"]))
        body = json.dumps({"type": "error", "error": error}).encode()
        handler.send_response(status)
        handler.send_header("Content-Length", str(len(body)))
        handler.end_headers()
        handler.wfile.write(body)

    world.model.RequestHandlerClass = type("Handler", (world.model.RequestHandlerClass,), {"do_POST": refuse})


@pytest.mark.linux
def test_codex_asks_and_sleeps_until_a_message_reaches_its_turn(world):
    with_default_model(world)
    question = Call("request_user_input_async", {"questions": [{"title": "Drop it?", "options": ["Keep", "Drop"]}]})
    asking = world.turn([question, Call("clock.sleep", {"duration_ms": 600_000})], engine="codex")
    assert asking.state == "needs_input"
    assert asking.asks[0].questions == (events.Question("Drop it?", ("Keep", "Drop")),)

    world.model.scripts["keep it"] = ["Kept. Shall I index it?"]
    world.workers.send("w", "keep it")

    after = world.wait()
    assert (after.state, after.waiting, after.question) == ("idle", 0, "Shall I index it?")
    assert len(world.events(events.TurnEnded)) == 1


@pytest.mark.linux
def test_codexs_goal_and_subagent_are_waited_for_and_counted(world):
    with_default_model(world)
    own = [
        script("await tools.goals__create_goal({objective: 'make it'})"),
        "The first turn is over.",
        Call("collaboration.spawn_agent", {"task_name": "kid", "message": "make it", "fork_turns": "none"}),
        script("await tools.goals__update_goal({status: 'complete'})"),
        "The second turn is over.",
    ]
    subagents = [shell("echo x > made"), "Made."]

    def answer(path, request):
        if "make it" in str(request["input"]) and "the whole job" not in str(request["input"]):
            until((world.folder / "go").exists)
            return stream(subagents.pop(0))
        return stream(own.pop(0))

    world.model.answer = answer
    world.start("the whole job", engine="codex")
    assert until(lambda: world.status().background) == ["subagent kid"]
    assert world.status().state == "working"

    write(world.folder / "go")

    after = world.wait()
    assert (after.outcome, after.result, after.tokens) == ("succeeded", "The second turn is over.", 7000)
    assert [(call.summary, bool(call.parent)) for call in world.events(events.ToolCall)] == [("echo x > made", True)]
    assert len(world.events(events.TurnEnded)) == 1


@pytest.mark.parametrize("engine", ["claude", pytest.param("codex", marks=pytest.mark.linux)])
def test_an_mcp_servers_form_reaches_the_person(world, engine):
    server = write(world.folder / "server.py", ASKING_SERVER)
    if engine == "codex":
        add_codex(world, f'[mcp_servers.s]\ncommand = "{PYTHON}"\nargs = ["{server}"]\nrequired = true')
    else:
        entry = {"command": PYTHON, "args": [str(server)], "alwaysLoad": True}
        write(world.home / ".claude.json", json.dumps({"mcpServers": {"s": entry}}))
    tool = "mcp__s.deploy" if engine == "codex" else "mcp__s__deploy"
    mode = "acceptEdits" if engine == "codex" else None  # where it may not ask, Codex declines a form by itself
    (ask,) = world.turn([Call(tool, {}), "Deployed."], engine=engine, mcp_servers=("s",), permission_mode=mode).asks
    if engine == "codex":
        world.workers.answer("w", ask.id, events.Answer(True))
        (ask,) = world.wait().asks
    assert ask.questions[0].text == "The MCP server s asks: How many? copies (a whole number)"

    world.workers.answer("w", ask.id, events.Answer(True, ("3",)))

    assert world.wait().result == "Deployed."
    assert world.events(events.ToolResult)[0].text == '{"copies": 3}'


@pytest.mark.parametrize(
    ("engine", "status", "error"),
    [
        ("claude", 400, {"type": "invalid_request_error", "message": "Your credit balance is too low"}),
        pytest.param("codex", 429, {"type": "insufficient_quota"}, marks=pytest.mark.linux),
    ],
)
def test_an_account_that_is_out_of_credit_fails_at_once(world, engine, status, error):
    if engine == "codex":
        add_codex(world)
    refuse_calls(world, status, error)
    world.start("the job", engine=engine)
    until(lambda: world.status().state in ("failed", "idle"))
    assert world.status().state == "failed"
    assert "add credit" in world.status().detail


def worker(**fields):
    return Worker(name="w", engine="claude", folder="", profile="", created=0, converses=True, **fields)


@pytest.mark.fast
@pytest.mark.parametrize(
    ("answer", "question"),
    [
        ("I looked. Which database do you use?\n", "Which database do you use?"),
        ("**Which one?**\n\n1. Postgres\n2. SQLite", "Which one?"),
        ("Why did it fail?\nThe path was wrong.", ""),
        ("```\nls file?\n```", ""),
        ("It now matches `colou?`", ""),
        ("Done:\n- one\n- two", ""),
        ("", ""),
    ],
)
def test_the_question_on_which_an_answer_ends(answer, question):
    assert closing_question(answer) == question


@pytest.mark.fast
def test_a_worker_that_ended_on_a_question_is_shown_as_asking_unless_its_check_passed():
    asking = worker(state="done", question="Which one?", unread=True)
    assert (cells.state(asking)[0], words.doing(asking)) == ("◇ asks", "asks: Which one?")
    assert needs.need_of(asking).text == "w has asked a question: press m to reply"
    assert cells.state(worker(state="done", question="More?", check="passed"))[0] == "✓ passed"


@pytest.mark.fast
def test_a_long_silence_shows():
    silent = worker(state="working", activity="Bash make", worked=500, worked_at_last_event=100)
    assert (cells.state(silent)[0], words.doing(silent)) == ("● silent", "silent for 6m: Bash make")
    assert cells.state(worker(state="working", worked=500, worked_at_last_event=400))[0] == "● working"
