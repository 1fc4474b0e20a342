"""Checkouts that release 0.1.0 made."""

import sys

from tests.support.checkouts import commit, lay_out, sh, unpack_release


def released(world, *arguments):
    source = world.root / "release"
    if not source.exists():
        unpack_release(source)
    start = "from tui.cli import main; main()"
    done = world.run("env", f"PYTHONPATH={source}", sys.executable, "-P", "-c", start, *arguments)
    assert done.returncode == 0, done.stderr


def old_work(world, line):
    released(world, "start", "--name", "w", "--checkout", "--engine", "command", line)
    released(world, "wait", "w")
    assert not (world.root / "data-checkouts/.lent").exists()


def test_one_that_was_merged_before_resumes_updates_and_merges_again(world):
    world.repository()
    old_work(world, "echo more >> theirs")
    released(world, "merge", "w")
    assert [(worker["work"], worker["repository"]) for worker in world.json("list")] == [("landed", str(world.folder))]
    world.crew("resume", "w"), world.wait()
    commit(world, "echo x > ours")
    assert [file["path"] for file in world.json("diff", "w")["files"]] == ["theirs"]
    world.crew("update", "w"), world.crew("merge", "w"), world.crew("rm", "w")
    assert sh(world, "cat theirs ours") == "more\nmore\nx"


def test_one_of_a_partial_clone_deletes_nothing(world):
    lay_out(world, "partial")
    old_work(world, "echo more >> src/a")
    assert [file["path"] for file in world.json("diff", "w")["files"]] == ["src/a"]
    world.crew("merge", "w")
    assert "far/e" in world.git("ls-tree", "-r", "main")
