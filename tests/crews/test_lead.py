"""A lead that delegates over MCP."""

import json

import pytest

from tests.support.lead import lead_in
from tests.support.world import CREW, LEAD, SECRET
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
