"""Whatever a host sends is data: it runs, reads and writes nothing here."""

import json
import random
import sys
from pathlib import Path

import pytest

from confine.model.actions import applies
from confine.model.errors import CrewError
from confine.remote import wire
from confine.remote.near.hosts import Hosts
from tests.remote.test_checkouts import commit, start
from tests.support.pilot import dashboard
from tests.support.sshd import list_hosts
from tests.support.world import CREW, write

STATUS = {"name": "w", "state": "done", "engine": "command", "folder": "/", "profile": "default", "created": 1.0}
ESCAPE = "\x1b]52;c;eA==\x07\x1b[2J\u202e[b]"


def mocks(world, box, **scripts):
    def entry(name, script):
        path = write(world.root / f"{name}.json", json.dumps(script))
        command = f"{sys.executable} -B {Path(__file__).with_name('mock_host.py')} {path}"
        return box.entry.replace("hosts.box", f"hosts.{name}").replace(CREW, command)

    list_hosts(world, *(entry(name, script) for name, script in scripts.items()))


def test_malformed_and_oversized_data_is_refused_and_the_host_named(world, box):
    cases = {
        "noisy": ({"noise": True}, "prints on and on"),
        "newer": ({"protocol": 99}, "runs crew 9.9, which can't talk"),
        "huge": ({"raw": "02" + "00" * 7 + "01" + "ff" * 4}, "larger than 32 MiB"),
        "random": ({"raw": random.Random(1).randbytes(4000).hex()}, "makes no sense"),
        "unasked": ({"raw": wire.frame(wire.RESULT, 77, []).hex()}, "nothing that was asked"),
        "nested": ({"raw": wire.frame_of(wire.RESULT, 1, b"[" * 30_000).hex()}, "not of the expected form"),
        "typed": ({"Workers.on_record": [STATUS | {"state": 3}]}, "not of the expected form"),
        "named": ({"Workers.on_record": [STATUS | {"name": "../../x"}]}, "name is not one"),
        "ticket": ({"Workers.on_record": [STATUS | {"ticket": "/../.."}]}, "ticket is malformed"),
        "timed": ({"Workers.on_record": [STATUS | {"created": 1e300}]}, "out of range"),
        "many": ({"Workers.on_record": [STATUS] * 5000}, "more than 4,096 workers"),
    }
    good = {"Workers.on_record": [STATUS | {"activity": ESCAPE + "x" * 1_000_000, "engine": "a\nb"}]}
    mocks(world, box, good=good, **{name: script for name, (script, _) in cases.items()})
    done = world.crew("list")
    reasons = [line for line in done.stderr.splitlines() if line.startswith("crew: ")]
    for (name, (_, words)), reason in zip(cases.items(), reasons, strict=True):
        assert name in reason and words in reason
    assert len(done.stdout.splitlines()) == 2 and "good:w" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr and "\u202e" not in done.stdout


def test_any_is_the_host_with_the_most_free_memory_of_those_that_answer(world, box):
    scripts = {f"has{free}": {"Service.vitals": {"version": "", "free_memory": free, "time": 0}} for free in (5, 9, 7)}
    mocks(world, box, silent={}, **scripts)
    assert "On has9: No." in world.crew("start", "--host", "any", "task", code=1).stderr


async def test_a_host_cannot_name_a_repository_or_send_a_reader_round(world, box):
    world.repository()
    claim = {"branch": "crew/w", "repository": str(world.folder), "ticket": "0" * 32}
    status = STATUS | claim | {"activity": ESCAPE + "doing", "session_id": ESCAPE, "outcome": "succeeded"}
    page = {"entries": [[0, {"kind": "output", "text": ESCAPE + "printed"}]], "start": 0, "end": 9}
    workers = {
        "type": "WorkersChanged",
        "changed": [status],
        "removed": [],
        "polling": False,
    }
    news = {"workers": workers, "tails": {"w": page}, "is_first": True}
    mocks(
        world,
        box,
        liar={"Workers.get": status, "Journals.read_forward": page, "news": news},
        broken={"news": {"workers": 1}},
    )
    host = Hosts(world.places).joined
    assert host.workers.get("liar:w").repository is None
    assert not applies("land", host.workers.get("liar:w"))
    for call, words in (
        (lambda: host.work.land("liar:w"), "not started from this machine"),
        (lambda: host.workers.get("liar:other"), "answered about another"),
        (lambda: host.journals.read_forward("liar:w", 9), "not the one that was asked for"),
        (lambda: host.terminal.editor_argv("liar:w"), "files are on liar"),
    ):
        with pytest.raises(CrewError, match=words):
            call()
    async with dashboard(world, host=host) as screen:
        await screen.sees(r"liar:w .*\[b\]doing", r"\[b\]printed", "What broken sends makes no sense")
        assert "\x1b" not in screen.screen()


def test_work_that_git_finds_unsound_or_that_names_an_unsent_object_is_not_taken(world, box):
    world.repository()
    world.git("switch", "-qc", "private")
    commit(world, diary="private words")
    secret = world.git("rev-parse", "HEAD:diary")
    world.git("switch", "-q", "main")
    before = world.git("count-objects", "-v")
    entries = {
        "honest": "100644 blob $(git rev-parse HEAD:readme)\\tcopy",
        "dotgit": "040000 tree $(git rev-parse HEAD^{tree})\\t.git",
        "probe": f"100644 blob {secret}\\tstolen",
    }
    for name, entry in entries.items():
        tree = f'$(printf "{entry}\\n" | git mktree --missing)'
        line = (
            f"git update-ref HEAD $(git commit-tree -m Next -p $(git commit-tree -m Odd -p HEAD {tree}) HEAD^{{tree}})"
        )
        start(world, f"{line}; touch {name}", "--checkout", name=name)
    for command in ("merge", "update", "branch"):
        assert "hasDotgit" in world.crew(command, "box:dotgit", code=1).stderr
        assert "neither sent there nor sent back" in world.crew(command, "box:probe", code=1).stderr
    assert world.git("count-objects", "-v") == before
    world.crew("merge", "box:honest")
    assert (world.folder / "honest").exists()
