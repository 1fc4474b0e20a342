"""Spoilt input to the parsers that crew wrote gives a value that can be stored, or an error with a fix."""

import json
import random
import tomllib
from contextlib import suppress

import msgspec
import pytest
import tomli_w

from confine import files
from confine.agents.claude.follower import TranscriptFollower
from confine.agents.codex.rollout import RolloutFollower
from confine.agents.codex.turn import Turn
from confine.agents.protocol import Signal
from confine.crews.crew_file import read_crew
from confine.launch.check import feedback
from confine.launch.worker_plan import make_plan
from confine.model import events, text
from confine.model.errors import CrewError
from confine.model.spec import Spec
from confine.policy import hosts, mentions
from confine.policy.config.profile_files import read_profile
from confine.policy.conversations import Session
from confine.sandbox.network.proxy import upstream_for
from confine.sandbox.seatbelt import log_monitor
from confine.workspace.make.project import read_project
from confine.workspace.read.review_cache import PatchFile
from tests.support.fuzz import JUNK, damage, mutate, splice
from tests.support.world import OWN, PROJECT, write

pytestmark = pytest.mark.fast
ROUNDS = 200
TOML_JUNK = [*(junk for junk in JUNK if junk not in (None, [None])), 0, 0.5, float("nan"), 10**400]


def spoilt_toml(sample, chance):
    mutated = mutate(sample, chance, TOML_JUNK)
    return damage(
        tomli_w.dumps(mutated if isinstance(mutated, dict) else sample).encode(errors="replace") + b"\n", chance
    )


def count_accepted(attempt, rounds=ROUNDS):
    chance, accepted = random.Random(1), 0
    for _ in range(rounds):
        try:
            attempt(chance)
            accepted += 1
        except CrewError as error:
            assert error.reason and error.fix
    return accepted


def check_storable(*values):
    for value in values:
        assert files.decode(files.encode(value), type(value)) is not None, value


def test_the_files_that_people_write(world):
    example = {name: tomllib.loads((PROJECT / f"assets/{name}.toml").read_text()) for name in ("crew", "profile")}
    example["crew"]["workers"]["docs"] |= {"copies": 1, "after": ["parser"], "folder": ".", "max_time": "5m"}
    example["profile"] |= {"writable": ["~/work"], "max_memory": "4G", "max_processes": 9}
    example["project"] = {"copy": [".env"], "setup": "make", "run": "serve $PORT"}
    places, path = world.places, f"{world.folder}/file.toml"
    readers = {
        "crew": lambda content: read_crew(places, path, content),
        "profile": lambda content: [read_profile(places, path, content)],
        "project": lambda content: [read_project(path, content)],
    }
    for name, read in readers.items():
        assert count_accepted(lambda chance: check_storable(*read(spoilt_toml(example[name], chance))))  # noqa: B023


def test_the_agents_own_settings(world):
    hook = {"type": "command", "command": "sh ~/.claude/hooks/guard.sh $NAME > log"}
    server = {"command": "node", "args": ["~/server.js"], "env": {"A": "${B}"}, "url": "https://a.test/${C:-d}"}
    claude = {"hooks": {"Stop": [{"hooks": [hook]}]}, "apiKeyHelper": "~/key", "autoMemoryDirectory": "~/memory"}
    claude |= {"env": {"ANTHROPIC_BASE_URL": "https://a.test:1/v1"}, "mcpServers": {"s": server}, "sandbox": {}}
    claude |= {"statusLine": hook, "enabledPlugins": {"a@b": True}, "projects": {str(world.folder): dict(claude)}}
    provider = {"name": "p", "base_url": "https://a.test/v1", "env_key": "KEY", "env_http_headers": {"A": "B"}}
    codex = {"model_provider": "p", "model_providers": {"p": provider}, "profile": "q", "profiles": {"q": {}}}
    codex |= {"sqlite_home": "~/db", "features": {"apps": True}, "developer_instructions": "Be brief."}
    world.env["KEY"] = "a-key"

    def plan(chance):
        for path in (world.config / "settings.json", world.home / ".claude.json", world.folder / ".mcp.json"):
            write(path, json.dumps(mutate(claude, chance)))
        write(world.config / "CLAUDE.md", splice("See @~/notes.md and @a\\ b", chance).encode(errors="replace"))
        write(world.home / ".codex/config.toml", spoilt_toml(codex, chance))
        spec = Spec(name="w", folder=str(world.folder), engine=chance.choice(["claude", "codex"]), task="x")
        made = make_plan(world.places, spec)
        check_storable(made.profile, *made.agent.warnings(made.profile, made.env))
        assert not any("\0" in word for word in (*made.command, *made.env, *made.env.values()))

    assert count_accepted(plan, ROUNDS // 3)


def test_what_an_agent_says_and_saves(world, tmp_path):
    item = {"type": "fileChange", "id": "1", "command": "sh -c x", "changes": [{"path": "a", "diff": "b", "kind": {}}]}
    tokens, error = (
        {"totalTokens": 5, "total_tokens": 5},
        {"message": "m", "codexErrorInfo": {"a": {"httpStatusCode": 429}}},
    )
    notice = {"turn": {"id": "t", "status": "failed", "error": error}, "item": item, "delta": "word", "error": error}
    notice |= {"tokenUsage": {"total": tokens, "last": tokens}, "rateLimits": {"primary": {"usedPercent": 100}}}
    methods = ["item/started", "item/completed", "item/agentMessage/delta", "turn/completed", "error"]
    methods += ["thread/tokenUsage/updated", "account/rateLimits/updated"]
    saved_item = {"type": "FileChange", "changes": {"a": {"type": "add", "content": "b"}}, "command": ["ls"]}
    blocks = [{"type": "text", "text": "<bash-input>ls"}, {"type": "tool_use", "id": "1", "name": "Edit", "input": {}}]
    chance, told = random.Random(1), []
    rollout = write(tmp_path / f"sessions/rollout-{OWN}.jsonl", '{"payload": {"source": "cli"}}\n')
    followers = (
        RolloutFollower(str(tmp_path), OWN),
        TranscriptFollower(Session.of(world.places, str(world.folder), OWN)),
    )
    turn = Turn(told.append, None)
    with rollout.open("ab") as of_codex, world.own.open("ab") as of_claude:
        for _ in range(ROUNDS * 3):
            with suppress(msgspec.ValidationError, UnicodeError):
                told += filter(None, [turn.hear(chance.choice(methods), mutate(notice, chance))])
            news = {"type": chance.choice(["item_completed", "token_count", "task_complete"]), "item": saved_item}
            news |= {"info": {"total_token_usage": tokens, "last_token_usage": tokens}}
            line = {"type": chance.choice(["user", "assistant"]), "message": {"content": blocks, "model": "m"}}
            for file, record in ((of_codex, {"type": "event_msg", "payload": news}), (of_claude, line)):
                file.write(damage(json.dumps(mutate(record, chance)).encode(), chance) + b"\n")
    told += [news for follower in followers for news in follower.news(running=False)]
    check_storable(*(news for news in told if not isinstance(news, Signal)))
    assert {events.ToolCall, events.ToolResult, events.Usage, events.TurnEnded, events.Prompt} <= set(map(type, told))


def proxy(url, exempt=""):
    return upstream_for({"HTTPS_PROXY": url, "NO_PROXY": exempt}, "10.0.0.1", 443, tunnel=True)


def denials(message):
    return log_monitor.parse(json.dumps({"processID": 0, "eventMessage": message}).encode(), "TAG", 1)


SHORT_TEXTS = [
    ("4.5GiB", text.parse_bytes),
    ("1.5h", lambda time: check_storable(text.parse_seconds(time) or 0)),
    ("*.example.test:8080", lambda entry: hosts.allowing(filter(None, [hosts.normalise(entry)]), "a.example.test", 80)),
    ("[::1]:80", hosts.normalise),
    ("https://a.test:1/v1", lambda url: hosts.named_by({"A_BASE_URL": url}, "A_")),
    ("http://me:word@proxy.test:3128", proxy),
    ("10.0.0.0/8, [::1]:80 .a.test:443", lambda exempt: proxy("proxy.test", exempt)),
    ("sh -c '~/a ${B:-c}' >> \"d e\"", lambda line: list(mentions.scripts_in(line, "/", {"HOME": "/h"}))),
    (
        "python3 -c 'assert answer == 42'",
        lambda check: feedback(Spec(folder="", check=check, feedback=True), None, check),
    ),
    ("3 duplicate reports for Sandbox: cat(12) deny(1) file-read-data /a\nTAG", denials),
]


@pytest.mark.parametrize(("sample", "parse"), SHORT_TEXTS, ids=[sample for sample, _ in SHORT_TEXTS])
def test_short_texts(sample, parse):
    assert count_accepted(lambda chance: parse(splice(sample, chance)), ROUNDS * 3)


def test_a_patch_numbers_each_line_as_its_files_do(world, tmp_path):
    chance = random.Random(1)
    lines = ["", "+", "-", " ", "@@ -1 +1 @@", "diff --git a b", "--- a", "+++ b", "\\ No newline", "word", "w" * 3000]
    for _ in range(ROUNDS // 10):
        old = chance.choices(lines, k=chance.randrange(120))
        new = [chance.choice(lines) if chance.random() < 0.1 else line for line in old if chance.random() > 0.05]
        new.insert(chance.randint(0, len(new)), "something new")
        for name, content in (("old", old), ("new", new)):
            write(tmp_path / name, "\n".join(content) + chance.choice(["", "\n"]))
        patch = world.run("git", "diff", "--no-index", "old", "new", cwd=tmp_path).stdout
        with write(tmp_path / "patch", patch).open("rb") as file:
            reader = PatchFile(file)
            (section,) = reader.index(0, len(patch))
            shown = reader.lines(section, 0, section.lines)
        assert len(shown) == section.lines and sum(line.kind == "added" for line in shown) == section.added > 0
        assert all(old[line.old - 1] == line.text for line in shown if line.kind in ("removed", "same"))
        assert all(new[line.new - 1] == line.text for line in shown if line.kind in ("added", "same"))
