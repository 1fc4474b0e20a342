"""`undo` takes back the last landing, and loses nothing of the user's or of the worker's."""

import pytest

from confine.model.errors import CrewError
from tests.support.checkouts import Job
from tests.support.world import write

pytestmark = pytest.mark.fast
TWO_COMMITS = "echo a > a; git add .; git commit -qm A; git rm -q readme; git commit -qm B; echo c > c"


def undo(world):
    return world.host.work.undo(str(world.folder))


def files_in(world):
    return {path.name: path.read_text() for path in world.folder.iterdir() if path.is_file()}


def commit(world, name, text):
    write(world.folder / name, text)
    world.git("add", name)
    world.git("commit", "-qm", f"Change {name}")


@pytest.mark.parametrize("squash", [False, True])
def test_the_branch_goes_back_the_users_edits_stay_and_it_can_land_again(world, squash):
    world.repository(readme="hello\n", mine="one\n", staged="one\n")
    before, job = world.git("rev-parse", "HEAD"), Job(world, TWO_COMMITS)
    job.land(squash=squash)
    write(world.folder / "mine", "edited\n")
    write(world.folder / "staged", "staged\n")
    world.git("add", "staged")

    assert undo(world).revert is None

    assert world.git("rev-parse", "HEAD") == before
    assert files_in(world) == {"readme": "hello\n", "mine": "edited\n", "staged": "staged\n"}
    assert world.git("diff", "--cached", "--name-only") == "staged"
    assert job.state() == "ready"
    assert job.loss() is not None
    with pytest.raises(CrewError, match="no landing to take back"):
        undo(world)
    job.land()
    assert "c" in files_in(world)


@pytest.mark.parametrize("since", ["pushed", "built on"])
def test_what_was_pushed_or_built_on_is_reverted(world, since):
    world.repository()
    Job(world, TWO_COMMITS).land()
    if since == "pushed":
        world.git("init", "-q", "--bare", str(world.home / "origin.git"))
        world.git("remote", "add", "origin", str(world.home / "origin.git"))
        world.git("push", "-q", "origin", "main")
    else:
        commit(world, "later", "mine\n")
    head = world.git("rev-parse", "HEAD")

    assert undo(world).revert == world.git("rev-parse", "HEAD")

    assert world.git("rev-parse", "HEAD~") == head
    assert files_in(world) == {"readme": "hello\n"} | ({} if since == "pushed" else {"later": "mine\n"})
    assert world.git("status", "--porcelain") == ""


@pytest.mark.parametrize(("is_committed", "reason"), [(False, "uncommitted changes in a"), (True, "the same lines")])
def test_it_changes_nothing_rather_than_overwrite_the_users_change(world, is_committed, reason):
    world.repository()
    Job(world, TWO_COMMITS).land()
    commit(world, "a", "mine\n") if is_committed else write(world.folder / "a", "mine\n")
    before = world.git("rev-parse", "HEAD"), files_in(world)

    with pytest.raises(CrewError, match=reason):
        undo(world)

    assert (world.git("rev-parse", "HEAD"), files_in(world)) == before


def test_the_work_of_a_removed_worker_is_kept(world):
    world.repository()
    job = Job(world, TWO_COMMITS)
    job.land()
    job.workspace.remove(job.checkout)

    kept = undo(world).kept

    assert world.git("show", f"{kept}:c") == "c"


def test_a_landing_that_the_user_has_rewritten_is_not_passed_over_for_an_earlier_one(world):
    world.repository()
    Job(world, "echo 1 > first", "first").land()
    Job(world, "echo 2 > second", "second").land()
    world.git("commit", "-q", "--amend", "-m", "Reworded")

    with pytest.raises(CrewError, match="no longer has second's landing"):
        undo(world)

    assert set(files_in(world)) == {"readme", "first", "second"}


def test_it_needs_the_branch_that_was_landed_on(world):
    world.repository()
    Job(world, TWO_COMMITS).land()
    world.git("switch", "-qc", "other")

    with pytest.raises(CrewError, match="went to main, which is not checked out"):
        undo(world)


def test_another_work_trees_landing_is_left_alone(world):
    world.repository()
    other = world.home / "other"
    world.git("worktree", "add", "-qb", "feature", str(other))
    Job(world, "echo 1 > first", "first").land()
    Job(world, "echo 2 > second", "second", folder=other).land()

    assert undo(world).worker == "first"

    with pytest.raises(CrewError) as raised:
        undo(world)
    assert raised.value.fix == f"Run this in {other}."
    assert (other / "second").exists()


def test_reverted_work_is_not_said_to_be_there(world):
    world.repository()
    job = Job(world, TWO_COMMITS)
    job.land()
    commit(world, "later", "mine\n")
    revert = undo(world).revert

    assert job.refusal().endswith(f"git revert {revert[:12]}")

    world.git("revert", "--no-edit", revert)
    assert "already has all" in job.land()
