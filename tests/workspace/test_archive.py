"""Removed workers: what the archive keeps, how they come back, and how they leave it."""

import os
from pathlib import Path

import pytest

from confine.model import events
from confine.model.errors import CrewError
from confine.policy.config.settings_file import load_settings
from confine.store import archive, plain_text
from confine.store.journal import JournalWriter
from tests.support.checkouts import sh, work
from tests.support.codex import add_codex
from tests.support.cutting import KILL_CALLER, ON_DISK, cut_points
from tests.support.world import write
from tui.demo.model import bash

IGNORED = {".gitignore": ".env\n*.csv\nnode_modules/\nvenv/\n", ".worktreeinclude": ".env\n"}
MAKES_FILES = """echo result > results.csv; echo KEY=new >> .env; echo b > b; git add b; git commit -qm 'Add b'
    git update-index --assume-unchanged hidden; echo edited > hidden; chmod +x readme; ln -s ~/outside link.csv
    mkdir -p node_modules/x venv ~/.config/tool ~/.cache/pip; touch node_modules/x/y ~/.cache/pip/wheel
    touch venv/pyvenv.cfg venv/my-notes; echo own > ~/.config/tool/conf
    cat ~/.claude/history.jsonl 2>/dev/null; printf 'all \\033[1mDone\\033[0m here\\n'"""


def files_in(folder):
    found = (path for path in folder.rglob("*") if ".git" not in path.parts and not path.is_dir())
    return {
        str(path.relative_to(folder)): (
            path.readlink() if path.is_symlink() else path.read_bytes(),
            path.lstat().st_mode,
        )
        for path in found
    }


def removed(world):
    return [each.reference for each in world.host.archive.all()]


def test_a_removed_worker_can_be_read_and_comes_back_whole(world):
    project = {".crew/project.toml": 'setup = "echo set-up-ran"\n', "vendor/node_modules/kept": "tracked\n"}
    world.repository(readme="hello\n", hidden="first\n", **IGNORED, **project)
    sh(world, "git add -f vendor; git commit -qm Vendor; echo A=1 > .env")
    folder = work(world, MAKES_FILES)
    world.crew("merge", "w")
    before, logs = files_in(folder), world.logs()

    world.crew("rm", "w")

    assert world.workers.all() == []
    assert not folder.exists()
    assert "crew restore w" in world.crew("show", "w", code=1).stderr
    kept = {path.name for path in world.root.glob("data*/**/*archive/**/*") if path.is_file()}
    assert {"results.csv", "conf", "my-notes"} <= kept
    assert not {"y", "wheel", "readme"} & kept
    assert [(row["name"], row["archived_as"], row["work"]) for row in world.json("list", "--archived")] == [
        ("w", "w@1", "landed")
    ]
    shown = world.json("show", "--archived", "w")
    assert shown["receipt"]["commits"] == ["Add b"]
    assert shown["left_out"] == ["node_modules"]
    assert world.crew("logs", "--archived", "w").stdout == logs
    assert "+b" in world.json("diff", "--archived", "w")["committed"]
    assert [(flag["worker"], flag["path"]) for flag in world.json("flags", "--archived")] == [
        ("w@1", str(world.history))
    ]
    assert world.crew("search", "ALL done").stdout == "w@1: all Done here\n"

    sh(world, "git checkout -q --orphan new; git rm -qf readme; git commit -qm New; git branch -qD main")
    sh(world, "git reflog expire --expire=now --all; git gc -q --prune=now")
    assert "node_modules" in world.crew("restore", "w").stdout

    del before["node_modules/x/y"]
    assert files_in(folder) == before
    assert removed(world) == []
    assert world.logs() == logs
    assert len(world.flags()) == 1
    assert world.crew("shell", "w", "--", "sh", "-c", "git log -1 --format=%s").stdout == "Add b\n"
    assert list(Path(world.record().private).rglob("conf"))
    world.workers.resume("w")
    world.wait()
    assert world.logs().count("\nset-up-ran") == 2 * logs.count("\nset-up-ran") > 0


@pytest.mark.parametrize("engine", ["claude", "codex"])
def test_an_agent_whose_name_was_taken_goes_on_with_its_conversation(world, engine):
    add_codex(world)
    world.repository()
    world.turn([bash("echo first > mine"), "The word is marmalade."], engine=engine, wants_checkout=True)
    world.workers.remove("w", force=True)
    work(world, "echo second > mine")
    world.workers.remove("w", force=True)
    third = work(world, "echo third > mine")
    assert removed(world) == ["w@1", "w@2"]

    assert "w-restored" in world.crew("restore", "w@1").stdout
    world.model.scripts["Commit it."] = [bash("git add mine && git commit -qm Mine && git fsck"), "Done."]
    world.requests.clear()
    world.workers.send("w-restored", "Commit it.")

    assert world.wait("w-restored").outcome == "succeeded"
    assert "marmalade" in world.sent_to_model()
    assert "Your files have moved" in world.sent_to_model()
    assert world.flags("w-restored") == []
    world.workers.kill("w-restored")
    with pytest.raises(CrewError, match="taken"):
        world.host.archive.restore("w", None, "w")
    world.host.work.land("w-restored")
    assert world.git("log", "-1", "--format=%s", "mine") == "Mine"
    assert (world.folder / "mine").read_text() == "first\n"
    world.crew("rewind", "w-restored", "0")
    assert not (third.parent / "w-restored/mine").exists()
    assert (third / "mine").read_text() == "third\n"
    for entry in archive.entries(world.places, "w"):
        world.host.archive.purge("w", entry.number)
    world.workers.remove("w", force=True)
    assert [each for each in removed(world) if each.startswith("w@")] == ["w@3"]


def test_the_set_up_line_of_a_restored_worker_overwrites_nothing_that_was_kept(world):
    setup = 'setup = "echo blank > .env; mkdir -p node_modules; touch node_modules/built"\n'
    world.repository(**IGNORED, **{".crew/project.toml": setup})
    folder = work(world, "grep -q mine .env || echo mine > .env")
    world.workers.remove("w")
    world.crew("restore", "w")
    (folder / ".env").write_text("mine, edited\n")

    world.workers.resume("w")

    assert world.wait().state == "done"
    assert (folder / "node_modules/built").exists()
    assert (folder / ".env").read_text() == "mine, edited\n"


def test_no_worker_can_read_the_archive_and_the_teardown_line_is_confined(world):
    teardown = 'teardown = "cat ~/.claude/history.jsonl; touch torn-down.csv log; test -e ok.csv"\n'
    world.repository(**IGNORED, **{".crew/project.toml": teardown})
    folder = work(world, "echo private > results.csv; echo \"teardown = 'true'\" > .crew/project.toml")
    world.host.work.branch("w")
    assert "teardown line failed with code 1" in world.crew("rm", "w", code=1).stderr
    assert (folder / "torn-down.csv").exists()
    assert "teardown line failed" in world.crew("rm", "w", code=1).stderr  # and not for the file that it has left
    assert "secret words" not in world.logs()
    assert [(flag.path, flag.severity) for flag in world.flags()] == [(str(world.history), "high")]
    assert "warning: w's teardown line failed" in world.crew("rm", "--force", "w").stderr

    (entry,) = archive.entries(world.places)
    beside = write(world.root / "beside/file", "open")
    paths = (beside, f"{entry.checkout}/files/results.csv", entry.record.journal)
    assert all(map(os.path.exists, paths))
    worked, _ = world.verdicts([f"cat {path}" for path in paths], *world.giving(world.root))
    assert worked == [f"cat {beside}"]


def test_prune_and_keep_days_free_what_is_old_and_nothing_else(world):
    world.repository(**IGNORED)
    for name in ("old", "young", "purged", "stays"):
        work(world, "head -c 300000 /dev/urandom > big.csv", name)
    world.workers.remove("old")
    world.workers.remove("purged", purge=True)
    (old,) = archive.entries(world.places)
    aged = archive.Entry(world.places, "old", 1, old.time - 31 * 86400)
    os.rename(old.folder, aged.folder)
    os.rename(old.checkout, aged.checkout)
    settings = write(world.home / ".config/crew/config.toml", "keep_day = 40\n")
    assert "Did you mean 'keep_days'?" in world.crew("rm", "young", code=1).stderr
    write(settings, "keep_days = 40\n")
    world.workers.remove("young")
    world.crew("exec", "--name", "run", "--", "true")
    settings.unlink()
    assert load_settings(world.places).keep_days == 30

    planned = {row["kind"]: row for row in world.json("prune", "--dry-run")}
    assert removed(world) == ["old@1", "young@1"]
    assert (planned["archive"]["count"], planned["archive"]["freed_count"]) == (2, 1)
    assert 300_000 < planned["archive"]["freed_size"] < planned["archive"]["size"] - 300_000
    world.crew("prune")
    assert sorted(removed(world)) == ["run@1", "young@1"]
    world.crew("rm", "--purge", "run@1")
    assert "not a time" in world.crew("prune", "--older-than", "soon", code=2).stderr
    world.crew("prune", "--older-than", "0")

    assert removed(world) == []
    assert [path.parent.name for path in world.root.glob("data*/**/big.csv")] == ["stays"]


def test_a_restore_that_is_killed_at_any_step_is_finished_or_never_began(world):
    world.repository(readme="hello\n", **IGNORED)
    before = files_in(work(world, "echo result > results.csv; echo new > new"))
    world.workers.remove("w", force=True)
    for _ in cut_points(world, ["restore", "w"], KILL_CALLER, steps=ON_DISK):
        world.workers.finish_interrupted()
        if removed(world):
            assert world.workers.all() == []
        else:
            assert files_in(Path(world.status().folder)) == before
            world.workers.remove("w", force=True)
    assert files_in(Path(world.status().folder)) == before
    assert not list(world.root.glob("data*/*archive/*"))


@pytest.mark.fast
def test_search_finds_text_however_the_journal_has_cut_it(world):
    record = world.workers.store.record("w")
    write(Path(record.spec_path), '{"name": "w", "folder": "/", "task": "Mend the \\"cart\\""}')
    journal = JournalWriter(record.journal)

    def found(text):
        return [line for each in world.host.archive.search(text) for line in each.lines]

    journal.append(events.Text("An Über"))
    assert found('the "CART"') == ['Mend the "cart"']
    assert found("überall") == []
    journal.append(events.Text("all match", continues=True))
    journal.append(events.Prompt("next"))
    for piece in ("x" * (2**17 - 3) + "nee", "dle" + "x" * 2**17 + "\n", *(f"line {n}\n" for n in range(50))):
        journal.append(events.Output(piece))
    journal.close()
    assert found("überall") == ["An Überall match"]
    (long,) = found("needle")
    assert long.endswith("xneedle" + "x" * 120 + "…")
    assert found("continues") == []
    (many,) = world.host.archive.search("line")
    assert many.has_more
    assert len(many.lines) == plain_text.MOST_LINES
    with pytest.raises(CrewError):
        found("two\nlines")
