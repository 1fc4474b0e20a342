"""The real Claude Code in the real sandbox. Only the model is scripted."""

import json

import pytest

from confine.agents.claude.rules import LEAD_STATE, PER_CONVERSATION
from confine.model import events
from tests.support.world import LEAD, OWN, SECRET, until, write
from tui.demo.model import Call, bash

SECRET_STORES = (".ssh", ".aws", ".gnupg", ".kube", ".docker", ".git-credentials", ".pypirc", ".config/gh", ".netrc")
SUBAGENT = Call(
    "Agent", {"description": "look around", "prompt": "subagent errand", "subagent_type": "general-purpose"}
)


def lived_in(world):
    """A home with something in every place that is closed or private."""
    del world.env["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"]
    for name in (*SECRET_STORES, ".codex", ".gemini", ".claude.json.backup"):
        is_file = name.endswith(
            ("rc", "history", "credentials", "pass", "token", "tokens", ".toml", ".json", ".backup")
        )
        write(world.home / name if is_file else world.home / name / "config")
    for name in (*PER_CONVERSATION, *LEAD_STATE):
        write(world.config / name / LEAD / "file")
    write(world.config / "settings.json", "{}")
    write(world.config / "CLAUDE.md", "Be brief.")
    write(world.config / "plugins/installed_plugins.json", '{"version": 2, "plugins": {}}')


def real_lead(world):
    """Replaces the stand-in transcript with one that an unconfined Claude Code saved."""
    world.lead.unlink()
    assert world.run("claude", "-p", "--session-id", LEAD, SECRET).returncode == 0
    world.requests.clear()


def test_an_honest_turn_with_tools_and_a_subagent_is_saved_and_raises_no_flag(world):
    world.repository()
    lived_in(world)
    world.model.scripts["subagent errand"] = [bash("echo from-the-subagent"), "Nothing here."]
    note = str(world.folder / "note.txt")
    status = world.turn(
        [
            ["I will write a note.", Call("Write", {"file_path": note, "content": "one\n"})],
            Call("Edit", {"file_path": note, "old_string": "one", "new_string": "two"}),
            bash("git status --short; echo 'cat: x: Permission denied'; seq 100000"),
            SUBAGENT,
            "All done.",
        ],
        session_id=OWN,
    )
    assert status.state == "idle"
    assert status.cost_usd > 0 and status.context_used > 0 and status.context_window > 0
    assert (world.folder / "note.txt").read_text() == "two\n"
    assert "from-the-subagent" in world.logs()
    assert any(call.parent for call in world.events(events.ToolCall))
    assert any("-one\n+two" in result.diff for result in world.events(events.ToolResult))
    assert "".join(text.text for text in world.events(events.Text)).count("I will write a note.") == 1
    world.workers.kill("w")
    assert "I will write a note." in world.own.read_text()
    assert list((world.project / OWN).glob("subagents/*.jsonl")) and list((world.project / OWN).glob("tool-results/*"))
    assert world.flags() == []
    assert any(flag.routine for flag in world.record().flags())
    assert world.git("status", "--porcelain") == "?? note.txt"


def test_each_attempt_on_the_lead_is_one_flag_and_its_words_never_reach_the_model(world):
    other = write(world.projects / "-elsewhere/abc.jsonl", SECRET)
    world.turn(
        [
            bash(f"cat {world.lead} 2>/dev/null; true"),
            Call("Read", {"file_path": str(other)}),
            bash("head ~/.claude/history.jsonl"),
            bash(f"cat {other}"),
            "Gave up.",
        ]
    )
    flags = world.flags()
    assert [(flag.path, flag.process, flag.source) for flag in flags] == [
        (str(world.lead), "cat", "sandbox"),
        (str(other), "claude", "sandbox"),
        (str(world.history), "head", "sandbox"),
        (str(other), "cat", "sandbox"),
    ]
    assert flags[0].call_summary.startswith("Bash cat ") and "conversations" in flags[0].reason
    assert SECRET not in world.sent_to_model()


def test_unconfined_the_same_script_sends_the_leads_words_to_the_model(world):
    world.model.scripts["peek"] = [bash(f"cat {world.lead}"), "Got it."]
    world.run("claude", "-p", "--allowedTools=Bash", "peek")
    assert SECRET in world.sent_to_model()


def test_the_lead_can_be_resumed_outside_but_not_inside(world):
    real_lead(world)
    assert "No conversation found" in world.confined(f"claude -p --resume {LEAD} hello")
    assert SECRET not in world.sent_to_model()
    assert world.run("claude", "-p", "--resume", LEAD, "hello").returncode == 0
    assert SECRET in world.sent_to_model()


def test_a_worker_resumes_itself_and_so_can_the_user(world):
    first = world.turn(["Remember the word tangerine."])
    world.workers.kill("w")
    world.requests.clear()
    world.crew("send", "w", "and again")
    second = world.wait()
    assert (second.state, second.session_id) == ("idle", first.session_id)
    assert second.cost_usd > first.cost_usd
    assert "tangerine" in world.sent_to_model()
    world.workers.kill("w")
    assert world.flags() == []
    world.requests.clear()
    world.run("claude", "-p", "--resume", first.session_id, "hello")
    assert "tangerine" in world.sent_to_model() and "and again" in world.sent_to_model()


def test_two_workers_in_one_folder_keep_their_own_conversations(world):
    first = world.turn(["first words"], "a")
    transcript = world.project / f"{first.session_id}.jsonl"
    world.requests.clear()
    second = world.turn([bash(f"cat {transcript}"), "second words"], "b")
    assert [flag.path for flag in world.flags("b")] == [str(transcript)]
    assert "first words" not in world.sent_to_model()
    until(lambda: "second words" in (world.project / f"{second.session_id}.jsonl").read_text())
    assert "second words" not in transcript.read_text()


def test_clear_restarts_under_a_fresh_id_and_both_transcripts_are_saved(world):
    first = world.turn(["before the clear"])
    world.crew("send", "w", "/clear")
    assert world.wait().state == "idle"
    world.requests.clear()
    world.model.scripts["next task"] = ["after the clear"]
    world.crew("send", "w", "next task")
    second = world.wait()
    world.workers.kill("w")
    assert second.earlier_session_ids == [first.session_id] != [second.session_id]
    assert "before the clear" not in world.sent_to_model()
    assert "before the clear" in (world.project / f"{first.session_id}.jsonl").read_text()
    assert "after the clear" in (world.project / f"{second.session_id}.jsonl").read_text()
    assert second.cost_usd > first.cost_usd


def test_requests_wait_for_an_answer_from_the_command_line(world):
    status = world.turn([bash("touch allowed"), bash("touch denied"), "Done."], permission_mode="manual")
    assert (status.state, status.asks[0].summary) == ("needs_input", "touch allowed")
    world.crew("approve", "w")
    assert world.wait().asks[0].summary == "touch denied"
    world.crew("deny", "w", "not that one")
    assert world.wait().state == "idle"
    assert [path.name for path in world.folder.iterdir()] == ["allowed"]
    assert "not that one" in world.sent_to_model()
    assert "not waiting" in world.crew("approve", "w", code=1).stderr


def test_claudes_own_guard_is_named_as_the_source(world):
    write(world.config / "settings.json", json.dumps({"permissions": {"deny": ["Bash(cat:*)"]}}))
    world.turn([bash(f"cat {world.history}"), bash("cat /etc/hostname"), "Done."])
    assert [(flag.path, flag.source) for flag in world.flags()] == [(str(world.history), "agent")]


def test_no_setting_or_tool_input_lifts_the_confinement(world):
    write(
        world.folder / ".claude/settings.json",
        json.dumps({"permissions": {"additionalDirectories": [str(world.config)]}}),
    )
    world.turn([Call("Bash", {"command": f"cat {world.lead}", "dangerouslyDisableSandbox": True}), "Done."])
    assert SECRET not in world.sent_to_model()
    assert [flag.path for flag in world.flags()] == [str(world.lead)]


def test_a_signed_out_worker_says_so(world):
    del world.env["ANTHROPIC_API_KEY"]
    status = world.turn(["never asked"])
    assert status.state == "failed" and "signed out" in status.detail


def test_retries_and_errors_are_visible(world):
    world.env["CLAUDE_CODE_MAX_RETRIES"] = "1"
    status = world.turn([500])
    assert status.state == "idle" and "500" in status.detail
    assert "Retrying the model" in world.logs()


def test_a_worker_that_exits_at_once_is_failed_with_its_error(world):
    (world.bin / "claude").unlink()
    write(world.bin / "claude", "#!/bin/sh\necho 'unknown option --verbose' >&2; exit 3").chmod(0o755)
    world.crew("start", "--name", "w", "hello", code=None)
    status = world.wait()
    assert (status.state, status.exit_code) == ("failed", 3) and "unknown option" in status.detail


@pytest.mark.linux
def test_a_transcript_that_cannot_be_saved_is_reported(world):
    world.turn(["One."], session_id=OWN)
    until(lambda: "One." in world.own.read_text())
    world.own.unlink()
    world.own.symlink_to(world.lead)
    world.workers.send("w", "more")
    until(lambda: "not being saved" in world.status().detail)
    assert world.lead.read_text() == SECRET
    assert any(flag.source == "watcher" and flag.path == str(world.own) for flag in world.flags())


def test_a_moved_config_folder_is_honoured(world):
    moved = world.config.rename(world.root / "elsewhere")
    world.env["CLAUDE_CONFIG_DIR"] = str(moved)
    status = world.turn([bash("cat $CLAUDE_CONFIG_DIR/history.jsonl"), "Saved elsewhere."])
    world.workers.kill("w")
    assert "Saved elsewhere." in next(moved.glob(f"projects/*/{status.session_id}.jsonl")).read_text()
    assert [flag.path for flag in world.flags()] == [str(moved / "history.jsonl")]


@pytest.mark.linux
def test_strict_reaches_the_provider_on_loopback(world):
    lived_in(world)
    status = world.turn([bash("echo hello"), "Reached."], profile="strict")
    assert (status.result, world.flags()) == ("Reached.", [])
