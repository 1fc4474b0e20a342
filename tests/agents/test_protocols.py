"""What the real agents can't be made to say on cue: races, unknown requests, and the corners of ACP."""

import json
import logging
from contextlib import asynccontextmanager

import pytest

from confine.agents.acp.protocol import AcpProtocol
from confine.agents.claude.protocol import ClaudeProtocol
from confine.agents.codex import protocol as codex_protocol
from confine.agents.forms import Form
from confine.agents.protocol import Background, Greeted, Heard
from confine.model import events
from confine.model.events import Answer, Message
from confine.model.images import Image
from tests.support.wire import running
from tests.support.world import OWN

pytestmark = pytest.mark.fast


@pytest.fixture(autouse=True)
def logging_as_it_was():
    """The ACP protocol turns it off, for a keeper's whole life."""
    yield
    logging.disable(logging.NOTSET)


# Codex


def notice(method, thread=OWN, **params):
    return {"method": method, "params": {"threadId": thread, **params}}


def began(thread=OWN):
    return notice("turn/started", thread, turn={"id": "t"})


def ended(thread=OWN, status="completed", **turn):
    return notice("turn/completed", thread, turn={"id": "t", "status": status, **turn})


def goal(status):
    return notice("thread/goal/updated", goal={"status": status})


QUESTION = notice("item/completed", item={"type": "agentMessage", "id": "q", "questions": [{"title": "Which?"}]})
SPAWNED = notice(
    "item/completed", item={"type": "subAgentActivity", "kind": "started", "agentThreadId": "k", "agentPath": "/r/kid"}
)


@asynccontextmanager
async def codex_in_a_turn():
    async with running(
        lambda emit: codex_protocol.CodexProtocol(emit, {}, None, frozenset(), edits_freely=False)
    ) as wire:
        await wire.say({"id": 1, "result": {}}, {"id": 2, "result": {"thread": {"id": OWN}}})
        wire.protocol.send(Message("task", "go"))
        await wire.say(began(), notice("item/completed", item={"type": "userMessage", "clientId": "task"}))
        yield wire


@pytest.mark.parametrize("reply", [{"result": {}}, {"error": {"message": "no active turn"}}])
async def test_a_message_that_misses_codexs_turn_starts_the_next_one(reply):
    async with codex_in_a_turn() as wire:
        wire.protocol.send(Message("late", "and this"))
        await wire.say(ended(), {"id": wire.calls("turn/steer")[0]["id"], **reply})
        assert [call["params"]["clientUserMessageId"] for call in wire.calls("turn/start")] == ["task", "late"]
        assert wire.told(Heard) == [Heard(frozenset(["task"]))]
        assert not wire.told(events.TurnEnded)


async def test_codexs_question_is_put_only_while_it_waits_and_outlasts_its_turn():
    async with codex_in_a_turn() as wire:
        await wire.say(QUESTION)
        assert not wire.told(events.Asked)
        await wire.say(notice("item/started", item={"type": "sleep"}))
        assert len(wire.told(events.Asked)) == 1
        await wire.say(notice("item/started", item={"type": "commandExecution", "id": "c"}))
        assert len(wire.told(events.Answered)) == 1
        await wire.say(ended())
        assert len(wire.told(events.Asked)) == 2
        assert not wire.told(events.TurnEnded)
        wire.protocol.answer("q", Answer(True, ("The first",)))
        assert wire.calls("turn/start")[-1]["params"]["input"][0]["text"] == "You asked: Which?\nAnswer: The first"
        await wire.say(began(), ended())
        assert len(wire.told(events.TurnEnded)) == 1


async def test_an_interrupt_reaches_a_subagent_that_has_yet_to_begin():
    async with codex_in_a_turn() as wire:
        await wire.say(SPAWNED, ended())
        assert wire.news[-1] == Background(("subagent kid",))
        wire.protocol.interrupt()
        assert wire.news[-2] == Background(())
        assert wire.news[-1].interrupted
        await wire.say(began("k"))
        (call,) = wire.calls("turn/interrupt")
        await wire.say({"id": call["id"], "result": {}})
        assert call["params"]["threadId"] == "k"
        assert wire.calls("thread/backgroundTerminals/clean")[-1]["params"]["threadId"] == "k"


@pytest.mark.parametrize(("status", "error"), [("complete", ""), ("blocked", "it is blocked.")])
async def test_a_goal_that_codex_gives_up_is_no_finished_work(status, error):
    async with codex_in_a_turn() as wire:
        await wire.say(goal("active"), ended(), began(), goal(status), ended())
        (ending,) = wire.told(events.TurnEnded)
        assert ending.error.partition("because ")[2] == error


async def test_a_goal_that_gets_no_further_turn_is_no_hang(monkeypatch):
    monkeypatch.setattr(codex_protocol, "_GOAL_SECONDS", 0)
    async with codex_in_a_turn() as wire:
        await wire.say(goal("active"), ended())
        assert "gave no reason" in wire.told(events.TurnEnded)[0].error


@pytest.mark.parametrize(
    ("kind", "message", "lifts"),
    [
        ("usageLimitExceeded", "Your workspace is out of credits. Add credits to continue.", False),
        ("projectSpendLimitExceeded", "Over the limit.", False),
        ("usageLimitExceeded", "You've hit your usage limit. Purchase more credits or try again at 3:33.", True),
    ],
)
async def test_only_a_limit_that_lifts_is_waited_out(kind, message, lifts):
    async with codex_in_a_turn() as wire:
        await wire.say(ended(status="failed", error={"message": message, "codexErrorInfo": kind}))
        (ending,) = wire.told(events.TurnEnded)
        assert (ending.throttled, ending.fatal) == (lifts, not lifts)


@pytest.mark.parametrize("params", [{}, None, [1]])
async def test_codex_is_refused_what_crew_does_not_know(params):
    async with codex_in_a_turn() as wire:
        await wire.say({"id": "x", "method": "new/thing", "params": params})
        assert (wire.written[-1]["id"], wire.written[-1]["error"]["code"]) == ("x", -32601)
        assert "new/thing" in wire.notices


# Claude


@pytest.mark.parametrize("asked", [{"subtype": "new_thing"}, {"subtype": "can_use_tool", "input": 7}])
async def test_claude_is_refused_what_crew_does_not_know(asked):
    async with running(lambda emit: ClaudeProtocol(emit, OWN, frozenset(), plans=False)) as wire:
        await wire.say({"type": "control_request", "request_id": "x", "request": asked})
        assert (wire.written[-1]["response"]["request_id"], wire.written[-1]["response"]["subtype"]) == ("x", "error")
        assert "was refused" in wire.notices


# An MCP server's form


@pytest.mark.parametrize(
    ("field", "reply", "content"),
    [
        ({"type": "boolean"}, "No", {"f": False}),
        ({"type": "integer"}, "3", {"f": 3}),
        ({"type": "number"}, "0.5", {"f": 0.5}),
        ({"type": "string"}, "(leave out)", {}),
        ({"type": "string", "oneOf": [{"const": "eu", "title": "Europe"}]}, "Europe", {"f": "eu"}),
        ({"type": "array", "items": {"enum": ["a", "b", "c"]}}, "a, c", {"f": ["a", "c"]}),
        ({"type": "integer"}, "0.5", None),
        ({"type": "number"}, "inf", None),
        ({"type": "string", "enum": ["a"]}, "b", None),
    ],
)
def test_a_reply_takes_the_type_of_its_field_or_is_not_sent(field, reply, content):
    notices = []
    sent = Form("s", "Well?", {"properties": {"f": field}}, None).reply(Answer(True, (reply,)), notices.append)
    assert sent == ({"action": "cancel"} if content is None else {"action": "accept", "content": content})
    assert any("f has to be" in notice.text for notice in notices) == (content is None)


# ACP


def rpc(**message):
    return {"jsonrpc": "2.0", **message}


def update(kind, /, **fields):
    return rpc(method="session/update", params={"sessionId": "s", "update": {"sessionUpdate": kind, **fields}})


WORDS = update("agent_message_chunk", content={"type": "text", "text": "All done."})
PERMISSION = rpc(
    id="p",
    method="session/request_permission",
    params={"sessionId": "s", "toolCall": {"toolCallId": "c"}, "options": []},
)
END = rpc(id=2, result={"stopReason": "end_turn"})


@asynccontextmanager
async def acp_in_a_turn(session_id=None, **abilities):
    async with running(
        lambda emit: AcpProtocol(emit, "/", asks=True, session_id=session_id, heard=frozenset())
    ) as wire:
        await wire.say(rpc(id=0, result={"protocolVersion": 1, "agentCapabilities": abilities}))
        await wire.say(rpc(id=1, result={"sessionId": "s"}))
        wire.protocol.send(Message("task", "go"))
        await wire.say()
        yield wire


async def test_an_acp_call_is_put_together_from_its_updates():
    async with acp_in_a_turn() as wire:
        await wire.say(
            update("tool_call", toolCallId="c", title="bash", kind="execute", status="pending"),
            update("tool_call_update", toolCallId="c", rawInput={"command": "rm -r build"}),
            PERMISSION,
        )
        (asked,) = wire.told(events.Asked)
        assert (asked.ask.tool, asked.ask.summary) == ("Execute", "rm -r build")
        wire.protocol.answer(asked.ask.id, Answer(True))
        content = [{"type": "content", "content": {"type": "text", "text": "gone"}}]
        await wire.say(
            update("tool_call_update", toolCallId="c", content=content),
            update("tool_call_update", toolCallId="c", status="completed"),
        )
        assert [call.summary for call in wire.told(events.ToolCall)] == ["rm -r build"]
        assert [result.text for result in wire.told(events.ToolResult)] == ["gone"]


async def test_an_acp_agent_can_take_its_request_back():
    async with acp_in_a_turn() as wire:
        await wire.say(PERMISSION)
        await wire.say(rpc(method="$/cancel_request", params={"requestId": "p"}))
        assert [answered.outcome for answered in wire.told(events.Answered)] == ["withdrawn"]


@pytest.mark.parametrize(
    ("abilities", "method", "session_id"),
    [({"sessionCapabilities": {"resume": {}}}, "session/resume", "old"), ({}, "session/new", "s")],
)
async def test_an_acp_session_is_resumed_where_that_is_offered(abilities, method, session_id):
    async with acp_in_a_turn("old", **abilities) as wire:
        assert wire.written[1]["method"] == method
        assert wire.told(Greeted) == [Greeted(session_id)]


@pytest.mark.parametrize(
    ("error", "words", "mark"),
    [
        ({"code": -32603, "data": {"details": "no such model"}}, "no such model", None),
        ({"code": -32000}, "signed in", None),
        ({"code": -32004}, "Oh", "throttled"),
        ({"code": -32800}, "", "interrupted"),
        ({"code": 429, "data": "insufficient_quota"}, "add credit", "fatal"),
    ],
)
async def test_an_acp_error_is_told_by_its_code_and_data(error, words, mark):
    async with acp_in_a_turn() as wire:
        await wire.say(rpc(id=2, error={"message": "Oh", **error}))
        (ending,) = wire.told(events.TurnEnded)
        assert words in ending.error
        assert [name for name in ("throttled", "interrupted", "fatal") if getattr(ending, name)] == [mark] * bool(mark)


@pytest.mark.parametrize("method", ["new/thing", "terminal/release", "session/request_permission"])
async def test_an_acp_agent_is_refused_what_crew_does_not_know(method):
    async with acp_in_a_turn() as wire:
        await wire.say(rpc(id="x", method=method, params={}))
        assert wire.written[-1]["id"] == "x" and "error" in wire.written[-1]
        assert method in wire.notices


@pytest.mark.parametrize(
    "line",
    [
        '{"level": "error", "error": "no cache"}',
        '{"error": "no cache"}',
        '{"id": 2, "msg": "a log line"}',
        '{"method": "GET", "status": 200}',
        json.dumps(END | {"id": 1}),
        f"sent: {json.dumps(WORDS)}",
    ],
)
async def test_what_an_acp_agent_logs_is_output(line):
    async with acp_in_a_turn() as wire:
        await wire.say(line)
        assert [(type(news), news.text) for news in wire.news[1:]] == [(events.Output, line + "\n")]


async def test_an_acp_message_is_found_among_stray_output():
    async with acp_in_a_turn() as wire:
        await wire.say(f"\x1b]0;{{title}}\x07{json.dumps(WORDS)}\x1b[0m")
        await wire.say(f"Saving...{json.dumps(END)}")
        assert [ending.result for ending in wire.told(events.TurnEnded)] == ["All done."]
        assert [output.text for output in wire.told(events.Output)] == ["Saving...\n"]


# Progress and plan limits


async def test_codex_tells_of_its_plan_and_its_windows():
    steps = [
        {"step": "a", "status": "completed"},
        {"step": "b", "status": "pending"},
        {"step": "c", "status": "inProgress"},
    ]
    windows = {
        "primary": {"usedPercent": 25, "windowDurationMins": 300, "resetsAt": 2000000000},
        "secondary": {"usedPercent": 140, "windowDurationMins": 10080, "resetsAt": 2**60},
    }
    async with codex_in_a_turn() as wire:
        await wire.say(
            notice("turn/plan/updated", plan=steps), notice("account/rateLimits/updated", rateLimits=windows)
        )
        assert [news.todo for news in wire.told(events.Planned)] == [events.Todo(1, 3, "c")]
        told = [(one.name, one.used, one.resets_at) for one in wire.told(events.Usage)[0].plan_limits]
        assert told == [("5h", 0.25, 2000000000), ("week", 1, None)]


async def test_an_acp_agent_tells_of_its_plan():
    entries = [{"content": status, "status": status, "priority": "low"} for status in ("completed", "pending")]
    async with acp_in_a_turn() as wire:
        await wire.say(update("plan", entries=entries))
        assert [news.todo for news in wire.told(events.Planned)] == [events.Todo(1, 2, "pending")]


async def test_an_acp_agent_that_takes_no_images_is_sent_none():
    async with acp_in_a_turn() as wire:
        wire.protocol.images_in = lambda text: [Image(b"GIF89a")]
        wire.protocol.send(Message("next", "look"))
        await wire.say(END)
        assert [part["type"] for part in wire.calls("session/prompt")[1]["params"]["prompt"]] == ["text"]
        assert "takes no images" in wire.notices


def test_a_servers_form_never_passes_for_the_agents_question():
    form = Form("AskUserQuestion", "Deploy?", {"properties": {"sure": {"type": "boolean"}}}, None)
    assert not form.ask("id").is_agents_question
