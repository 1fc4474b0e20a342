"""Rewinds and forks of real workers, judged by their files and by what the model is sent next."""

import errno
import json
import re
from pathlib import Path
from unittest.mock import Mock

import pytest

from confine.workspace.checkpoints import restoring
from tests.support.checkouts import commit, lay_out, work
from tests.support.codex import add_codex
from tests.support.world import write
from tui.demo.model import bash


def tell(world, name, text):
    """Returns the last request that the model got for this message."""
    world.workers.send(name, text)
    assert world.wait(name).state == "idle", world.logs(name)
    return json.dumps([request for request in world.requests if text in json.dumps(request)][-1])


def names_in(world, name):
    return sorted(path.name for path in Path(world.status(name).folder).glob("[!.]*"))


@pytest.mark.parametrize("engine", ["claude", "codex"])
def test_files_and_conversation_go_back_together(world, engine):
    add_codex(world)
    world.repository()
    world.model.scripts["prompt-2"] = [bash("git rm -q one; git commit -qm Bad; echo later > two"), "answer-2"]
    first = [bash("echo 1 > one; git add one; git commit -qm Good; echo 1 > draft"), "answer-1"]
    source = Path(world.turn(first, engine=engine, wants_checkout=True).folder)
    tell(world, "w", "prompt-2")
    listed = [(turn["turn"], turn["prompt"], turn["files"]) for turn in world.json("turns", "w")]
    assert listed == [(0, "", 0), (1, "task for w", 2), (2, "prompt-2", 2)]
    bad, spent = world.git("rev-parse", "HEAD", cwd=source), world.status().cost_usd

    assert "To take this back: crew rewind w 2" in world.crew("rewind", "w", "1").stdout
    assert names_in(world, "w") == ["draft", "one", "readme"]
    assert world.git("log", "--format=%s", cwd=source).split() == ["Good", "Start"]
    assert (world.wait().state, world.status().cost_usd) == ("idle", spent)
    sent = tell(world, "w", "prompt-3")
    assert re.findall(r"(?:prompt|answer)-\d", sent) == ["answer-1", "prompt-3"]

    world.model.scripts["prompt-4"] = [bash(f"cat {source}/one; git cat-file -t {bad}; pwd > where"), "answer-4"]
    fork = world.json("fork", "w", "1", "--name", "f")
    assert (fork["branch"], fork["turns"], fork["cost_usd"]) == ("crew/f", 0, 0)
    sent = tell(world, "f", "prompt-4")
    assert re.findall(r"(?:prompt|answer)-\d", sent) == ["answer-1", "prompt-4"]
    assert world.status("f").tokens == (2000 if engine == "codex" else 0), "only its own two calls count"
    assert "could not get object info" in sent
    assert [flag.path for flag in world.flags("f")] == [f"{source}/one"]
    assert Path(fork["folder"], "where").read_text().strip() == fork["folder"]

    world.crew("kill", "w")
    world.crew("rewind", "w", "2")
    assert names_in(world, "w") == ["draft", "readme", "two"]
    sent = tell(world, "w", "prompt-5")
    assert re.findall(r"(?:prompt|answer)-\d", sent) == ["answer-1", "prompt-2", "answer-2", "prompt-5"]
    assert world.json("list")[0]["turns"] == 6

    world.crew("rm", "--force", "w")
    world.crew("merge", "f")
    assert world.git("ls-files").split() == ["draft", "one", "readme", "where"]
    assert "Good" in world.git("log", "--format=%s")


def test_a_folder_without_git_cannot_be_forked(world):
    world.command("true")
    world.wait()
    assert "had no commit in git" in world.crew("fork", "w", code=1).stderr


def test_a_command_in_place_is_rewound_and_forked(world):
    world.repository(**{"src/a": "one\n", "top": "one\n"})
    folder = write(world.folder / "src/mine", "uncommitted\n").parent
    notes = world.data / "private/w/checkpoints/notes.json"
    line = f"cat {notes}; echo two > a; git commit -qam Two; mv mine moved || rm moved"
    world.command(line, folder=str(folder))
    assert world.wait().state == "done"
    assert "empty_tree" not in world.logs()
    assert "empty_tree" in notes.read_text()

    fork = Path(world.json("fork", "w")["folder"])
    assert sorted(path.name for path in fork.iterdir()) == ["a", "moved"]
    assert world.git("status", "--short", cwd=fork) == "?? moved"
    assert "has no turn 7" in world.crew("rewind", "w", "7", code=1).stderr
    assert "already a worker named w" in world.crew("fork", "w", "--name", "w", code=1).stderr
    world.crew("rewind", "w", "0")
    assert world.git("status", "--short").splitlines() == ["?? src/mine"]
    assert world.git("log", "--format=%s") == "Start"

    world.crew("resume", "worker-2")
    world.wait("worker-2")
    world.crew("rm", "--force", "worker-2")
    world.crew("restore", "worker-2", "--name", "back")
    world.crew("rewind", "back", "0")
    assert names_in(world, "back") == ["a", "moved"]


def test_a_rewind_that_is_cut_off_has_to_be_finished_and_the_work_is_checked_again(world, monkeypatch):
    world.repository()
    folder = work(world, "echo run >> count", check="test $(wc -l < count) = 1")
    world.workers.resume("w")
    assert world.wait().check == "failed"
    with monkeypatch.context() as patched, pytest.raises(OSError, match="No space"):
        patched.setattr(restoring, "_write", Mock(side_effect=OSError(errno.ENOSPC, "No space")))
        world.host.turns.rewind("w", 1)
    assert "Finish it: crew rewind w 1" in world.crew("resume", "w", code=125).stderr
    world.host.turns.rewind("w", 1)
    assert (folder / "count").read_text() == "run\n"
    assert "checks passed" in world.crew("merge", "w").stdout


def test_a_folder_that_is_too_large_runs_only_when_asked(world):
    with open(world.folder / "huge", "wb") as huge:
        huge.truncate(3 * 2**30)
    start = ("start", "--name", "w", "--engine", "command", "touch ran")
    said = world.crew(*start, code=125).stderr
    assert "more than 2 GiB" in said
    assert "checkpoints = false" in said
    assert not (world.folder / "ran").exists()
    world.profile("bare", "checkpoints = false")
    world.crew(*start, "--profile", "bare")
    world.wait()
    assert (world.folder / "ran").exists()
    assert "keeps no checkpoints for w" in world.crew("rewind", "w", "0", code=1).stderr


def test_a_submodule_goes_back_and_is_forked(world):
    lay_out(world, "plain")
    commit(world, "git submodule add -q ~/origin lib")
    line = "cd lib; m=$(grep -q GOOD top && echo BAD || echo GOOD); echo $m >> top; git commit -qam $m"
    folder = work(world, f"{line}; cd ..; git commit -qam Bump")
    world.workers.resume("w")
    world.wait()
    fork = Path(world.host.turns.fork("w", 1, "f")[0].folder)
    world.host.turns.rewind("w", 1)
    for each in (folder, fork):
        assert world.git("log", "-1", "--format=%s", cwd=each / "lib") == "GOOD"
        assert world.git("status", "--short", cwd=each) == ""
    world.crew("merge", "f")
    assert world.git("log", "-1", "--format=%s", "crew/f", cwd=world.folder / "lib") == "GOOD"

    world.command("cd lib; git commit -q --allow-empty -m Here", "here")
    world.wait("here")
    fork = Path(world.host.turns.fork("here", 1, "g")[0].folder)
    assert world.git("log", "-1", "--format=%s", cwd=fork / "lib") == "Here"


def test_after_a_rewind_a_merge_says_what_it_does_and_undoes_nothing_unasked(world):
    world.repository()
    world.model.scripts["prompt-2"] = [bash("touch two"), "answer-2"]
    world.turn([bash("touch one"), "answer-1"], wants_checkout=True)
    world.host.turns.rewind("w", 0)
    tell(world, "w", "prompt-2")
    world.crew("merge", "--all")
    assert world.git("log", "-1", "--format=%s") == "Add two"

    world.host.turns.rewind("w", 0)
    assert "only undoes what has landed" in world.crew("merge", "--all").stdout
    assert (world.folder / "two").exists()
    world.crew("merge", "--force", "w")
    assert world.git("log", "-1", "--format=%s") == "Remove two"

    world.host.turns.rewind("w", 1)
    world.crew("merge", "--all")
    assert world.git("ls-files").split() == ["one", "readme"]


def test_an_agent_still_learns_that_its_files_have_moved_after_a_rewind(world):
    world.repository()
    world.turn(["answer-1"], wants_checkout=True)
    world.crew("rm", "--force", "w")
    world.crew("restore", "w", "--name", "v")
    world.host.turns.rewind("v", 1)
    assert tell(world, "v", "prompt-2").count("Your files have moved") == 1
