"""Checkouts that release 0.1.0 made."""

import pytest

from tests.support.checkouts import commit, lay_out, sh
from tests.support.release import released_crew

pytestmark = pytest.mark.bubblewrap  # the release has no other on Linux


def old_work(world, line):
    """Returns the release's command."""
    released = released_crew(world)
    released("start", "--name", "w", "--checkout", "--engine", "command", line)
    released("wait", "w")
    assert not (world.root / "data-checkouts/.lent").exists()
    return released


def test_one_that_was_merged_before_resumes_updates_and_merges_again(world):
    world.repository()
    old_work(world, "echo more >> theirs")("merge", "w")
    assert [(worker["work"], worker["repository"]) for worker in world.json("list")] == [("landed", str(world.folder))]
    world.crew("resume", "w")
    world.wait()
    commit(world, "echo x > ours")
    assert [file["path"] for file in world.json("diff", "w")["files"]] == ["theirs"]
    world.crew("update", "w")
    world.crew("merge", "w")
    world.crew("rm", "w")
    assert sh(world, "cat theirs ours") == "more\nmore\nx"


def test_one_of_a_partial_clone_deletes_nothing(world):
    lay_out(world, "partial")
    old_work(world, "echo more >> src/a")
    assert [file["path"] for file in world.json("diff", "w")["files"]] == ["src/a"]
    world.crew("merge", "w")
    assert "far/e" in world.git("ls-tree", "-r", "main")
