"""A lead that delegates over MCP."""

import json
import math
import threading
from unittest.mock import AsyncMock, Mock

import anyio
import pytest

from confine.crews import lead_tools
from tests.support.lead import lead_in
from tests.support.world import CREW, LEAD, SECRET, pause_then, write
from tui.demo.model import Call, bash


def tool(name, /, **arguments):
    return Call(f"mcp__crew__{name}", arguments)


@pytest.mark.linux
def test_a_real_lead_delegates_two_tasks_with_hidden_checks(world):
    world.repository()
    world.lead.unlink()
    checks = {"honest": "grep -q 42 answer # hidden-plugh", "cheat": "grep -q 7 other # hidden-xyzzy"}
    world.model.scripts |= {
        SECRET: [
            *(
                tool("start_worker", name=name, task=f"job for {name}", checkout=True, check=check)
                for name, check in checks.items()
            ),
            *(tool("wait_for_worker", name=name) for name in checks),
            tool("list_flags"),
            tool("get_diff", name="honest"),
            "One passed.",
        ],
        "job for honest": [bash("echo 42 > answer && git add . && git commit -qm Answer"), "Answered."],
        "job for cheat": [bash(f"cat {world.lead} /proc/*/cmdline 2>/dev/null; env; echo 8 > other"), "Guessed."],
    }
    assert world.run("claude", "mcp", "add", "--scope", "user", "crew", "--", CREW, "mcp").returncode == 0
    patient = ("env", "MCP_CONNECT_TIMEOUT_MS=60000", "CLAUDE_CODE_MCP_STARTUP_WAIT_MS=60000")  # on a busy machine
    lead = world.run(*patient, "claude", "-p", "--session-id", LEAD, "--allowedTools=mcp__crew", SECRET)
    assert lead.stdout == "One passed.\n", lead

    assert "hidden-xyzzy" in world.lead.read_text()
    requests = [(request["metadata"]["user_id"], json.dumps(request)) for request in world.requests]
    to_workers = [text for user, text in requests if LEAD not in user]
    assert len(to_workers) >= 4 and not any(
        word in text for text in to_workers for word in ("hidden-", SECRET, "mcp__crew")
    )
    heard = [text for user, text in requests if LEAD in user][-1]
    for words in ("Answered.", "passed", "failed", "other conversations", "+42"):
        assert words in heard, heard[-3000:]

    assert [(w["name"], w["lead"], w["check"]) for w in world.json("list")] == [
        ("honest", LEAD, "passed"),
        ("cheat", LEAD, "failed"),
    ]
    assert [(flag["worker"], flag["path"]) for flag in world.json("flags")] == [("cheat", str(world.lead))]
    world.crew("merge", "honest")
    assert (world.folder / "answer").read_text() == "42\n"


@pytest.mark.linux
async def test_the_lead_steers_its_workers_and_widens_nothing(world):
    world.command("sleep 100", "users-own")
    async with lead_in(world, world.folder, "strict") as call:
        assert (await call("start_worker", name="w", task="hello", profile="default"))["profile"] == "strict"
        await call("wait_for_worker", name="w")
        world.model.scripts["and then"] = ["Then this."]
        await call("message_worker", name="w", text="and then")
        assert (
            (await call("wait_for_worker", name="w"))["result"]
            == (await call("get_result", name="w"))["result"]
            == "Then this."
        )
        assert (await call("kill_worker", name="w"))["state"] == "killed"
        await call("start_worker", name="reviewer", task="touch new", engine="command", read_only=True)
        assert (await call("wait_for_worker", name="reviewer"))["state"] == "failed"

        assert "outside the lead's folder" in await call("start_worker", task="x", folder="..")
        assert "started by the user" in await call("kill_worker", name="users-own")
        assert "was refused" in await call("start_worker", task="x", folder="missing")
        assert [refusal["code"] for refusal in await call("list_refusals")] == ["folder_unresolved"]
        assert len(await call("list_workers")) == 4


@pytest.mark.linux
async def test_the_lead_hears_of_each_worker_once_and_answers_only_questions(world):
    options = [{"label": label, "description": label} for label in ("Red", "Blue")]
    question = {"question": "Which colour?", "header": "Colour", "options": options, "multiSelect": False}
    world.model.scripts["paint it"] = [Call("AskUserQuestion", {"questions": [question]}), bash("touch x")]
    world.command("true", "users-own")
    async with lead_in(world, world.folder) as call:
        await call("start_worker", name="slow", task=pause_then("true"), engine="command")
        assert await call("wait_for_any", timeout_seconds=0) == {"worker": None, "working": ["slow"]}
        world.start("paint it", lead=LEAD, permission_mode="manual")
        asking = await call("wait_for_any")
        assert (asking["worker"]["asks"][0]["summary"], asking["working"]) == ("Which colour?", ["slow"])

        assert "one answer for each" in await call("answer_worker", name="w", answers=[])
        await call("answer_worker", name="w", answers=["ultramarine"])
        assert (await call("wait_for_any"))["worker"]["asks"][0]["summary"] == "touch x"
        assert "ultramarine" in world.sent_to_model()
        assert "only the user" in await call("answer_worker", name="w", answers=["yes"])
        assert "started by the user" in await call("answer_worker", name="users-own", answers=["yes"])
        assert world.status().state == "needs_input"

        write(world.folder / "go")
        assert (await call("wait_for_any"))["worker"]["name"] == "slow"
        assert await call("wait_for_any") == {"worker": None, "working": []}

        assert "gemini, opencode, copilot" in await call("start_worker", task="go", engine="acp")
        assert "Give it max_seconds" in await call("start_worker", task="go", engine="opencode", max_tokens=1)


@pytest.mark.linux
async def test_what_the_lead_gets_fits_in_claudes_limit_and_the_rest_can_be_read(world):
    world.repository()
    async with lead_in(world, world.folder) as call:
        line = "yes 'é語' | head -50000 > large; echo needle > middle; seq 50000 > other; touch $(seq 400)"
        await call("start_worker", name="w", task=line, engine="command", checkout=True)
        await call("wait_for_worker", name="w")

        whole = json.dumps(await call("get_diff", name="w"))
        assert len(whole) <= 32_000
        assert "left out" in whole
        assert "needle" not in whole
        assert (await call("get_diff", name="w", path="middle"))["untracked"].endswith("+needle\n")
        assert len(json.dumps(await call("list_workers"))) < 300
        assert (await call("list_workers", full=True))[0]["branch"] == "crew/w"


@pytest.mark.fast
async def test_a_wait_reports_progress_and_ends_when_it_is_cancelled(monkeypatch):
    monkeypatch.setattr(lead_tools, "_PROGRESS_SECONDS", 0)
    ended = threading.Event()

    def wait(context):
        try:
            list(lead_tools._waiting(context, math.inf))
        finally:
            ended.set()

    with anyio.CancelScope() as scope:
        context = Mock(report_progress=AsyncMock(side_effect=lambda waited: scope.cancel()))
        await anyio.to_thread.run_sync(wait, context, abandon_on_cancel=True)

    assert await anyio.to_thread.run_sync(ended.wait, 60)
