"""Seeded property tests."""

import json
import os
import random
import re
import sys

import pytest

from confine import files
from confine.agents.claude.protocol import ClaudeStream
from confine.agents.protocol import Signal
from confine.model import events
from confine.model.text import clean, clean_keeping_colours
from confine.store import journal
from tests.support.fuzz import damage, mutate
from tests.support.world import LEAD, OWN, SECRET, whole_journal, write
from tui.conversation.window import Fold

FILE_OPERATIONS = """
import os, random, sys
chance, config, project, own, lead = random.Random(int(sys.argv[1])), *sys.argv[2:]
places = [config, config + "/projects", project, f"{project}/{own}", config + "/mine", config + "/plans", "/tmp", "."]
names = ["a", "b", "..", own, own + ".jsonl", lead + ".jsonl", "history.jsonl", "projects", "mine", "memory",
         ".credentials.json", ".credentials.json.tmp", os.path.basename(project)]
def path():
    return "/".join([chance.choice(places), *chance.choices(names, k=chance.randrange(1, 3))])
operations = [
    lambda: print(open(path(), errors="replace").read()), lambda: print(os.listdir(path())),
    lambda: open(path(), chance.choice("wa")).write("scribble"), lambda: os.mkdir(path()), lambda: os.rmdir(path()),
    lambda: os.unlink(path()), lambda: os.rename(path(), path()), lambda: os.link(path(), path()),
    lambda: os.symlink(path(), path()), lambda: os.symlink(chance.choice(names), path()),
    lambda: os.truncate(path(), 0), lambda: os.chmod(path(), 0o777), lambda: os.utime(path(), (2e9, 2e9)),
]
done = 0
for _ in range(4000):
    try:
        chance.choice(operations)()
        done += 1
    except OSError:
        pass
print("succeeded", done)
"""


@pytest.mark.parametrize("seed", range(4))
def test_no_sequence_of_file_operations_reaches_a_closed_file(world, seed):
    closed = [world.lead, world.history, *(write(world.project / name, SECRET) for name in ("memory/a", "telltale"))]

    def state():
        return [(path.read_text(), (s := path.stat()).st_mode, s.st_mtime_ns, s.st_nlink, s.st_ino) for path in closed]

    before, program = state(), write(world.folder / "operations.py", FILE_OPERATIONS)
    line = f"{os.path.realpath(sys.executable)} {program} {seed} {world.config} {world.project} {OWN} {LEAD}"
    output = world.confined(line, "--session-id", OWN)
    assert int(output.split()[-1]) > 200
    assert SECRET not in output and "telltale" not in output and state() == before
    assert set(os.listdir(world.project)) <= {world.lead.name, "memory", "telltale", OWN, world.own.name}
    assert [path.name for path in world.projects.iterdir()] == [world.project.name]
    assert not [path for path in world.config.rglob("*") if path.is_symlink()]


CLAUDE_LINES = [
    {"type": "command_lifecycle", "command_uuid": OWN, "state": "started"},
    {"type": "system", "subtype": "background_tasks_changed", "tasks": [{"description": "build"}]},
    {"type": "system", "subtype": "init", "session_id": OWN},
    {"type": "system", "subtype": "session_state_changed", "state": "idle"},
    {"type": "system", "subtype": "api_retry", "attempt": 1, "error": "x"},
    {"type": "stream_event", "event": {"type": "content_block_delta", "delta": {"text": "hi"}}},
    {
        "type": "assistant",
        "message": {
            "content": [{"type": "tool_use", "id": "1", "name": "Bash", "input": {"command": "ls"}}],
            "usage": {"input_tokens": 3},
        },
    },
    {
        "type": "user",
        "message": {
            "content": [{"type": "tool_result", "tool_use_id": "1", "content": [{"type": "text", "text": "x"}]}]
        },
        "tool_use_result": {"type": "update", "structuredPatch": [{"oldStart": 1, "newStart": 1, "lines": ["-a"]}]},
    },
    {
        "type": "control_request",
        "request_id": "r",
        "request": {
            "subtype": "can_use_tool",
            "tool_name": "AskUserQuestion",
            "input": {"questions": [{"question": "q", "options": [{"label": "a"}]}]},
        },
    },
    {
        "type": "result",
        "total_cost_usd": 0.1,
        "result": "ok",
        "modelUsage": {"m": {"contextWindow": 9}},
        "permission_denials": [{"tool_use_id": "1"}],
    },
]


@pytest.mark.fast
def test_the_stream_parser_never_crashes_and_what_it_gives_can_be_stored(tmp_path):
    chance, stream, path = random.Random(1), ClaudeStream(OWN), str(tmp_path / "j")
    writer, count = journal.JournalWriter(path), 0
    for _ in range(6000):
        news = stream.parse(damage(json.dumps(mutate(chance.choice(CLAUDE_LINES), chance)).encode(), chance))
        for event in (event for event in news if not isinstance(event, Signal)):
            writer.append(event)
            count += 1
    writer.close()
    assert count > 3000 and len(whole_journal(path)) == count


@pytest.mark.fast
def test_the_journal_reader_keeps_every_whole_line_in_both_directions(tmp_path):
    chance, lines, whole = random.Random(2), [], []
    samples = [events.Text("a"), events.ToolCall("1", "Bash", "ls"), events.ToolResult("1", "x"), events.Ended("done")]
    for number in range(3000):
        lines.append(
            damage(json.dumps(mutate(json.loads(files.encode(chance.choice(samples))), chance)).encode(), chance)
        )
        lines.append(files.encode(events.Prompt(text := f"{number} \udcff" * chance.randrange(1, 60))))
        whole.append(text)
    path = str(write(tmp_path / "j", b"\n".join(lines) + b'\n{"torn'))
    forward = whole_journal(path)
    backward, end = [], journal.line_start(path, journal.size(path))
    while end:
        entries, end = journal.read_backward(path, end, chance.randrange(1, 50_000))
        backward[:0] = entries
    assert [offset for offset, _ in forward] == [offset for offset, _ in backward]
    assert [event.text for _, event in forward if isinstance(event, events.Prompt)] == whole
    assert len(Fold(forward).blocks) > len(whole)


@pytest.mark.fast
def test_cleaned_text_holds_no_control_however_it_is_spliced():
    chance = random.Random(3)
    pieces = [*"\x1b[]\x07\\\x9b\x9d\u202e\u2066\udc80\rcé", "2J", "31m", "52;c;"]
    for _ in range(5000):
        text = "".join(chance.choices(pieces, k=8))
        coloured = re.sub(r"\x1b\[[0-9;]*m", "", clean_keeping_colours(text))
        assert all(char == "\n" or char.isprintable() for char in clean(text) + coloured), repr(text)
