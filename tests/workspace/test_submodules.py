"""Only what the worker did to a submodule lands, and it can be read and fetched."""

import pytest

from confine.model.errors import CrewError
from tests.support.checkouts import Job, add_origin, commit, sh, work

OWN = "echo mine > mine; git add mine; git commit -qm Own"
IN_LIB = "echo theirs > lib/new; git -C lib add new; git -C lib commit -qm New"


@pytest.fixture(autouse=True)
def repository(world):
    world.repository(readme="hello\n")
    sh(
        world,
        """git config --global protocol.file.allow always
        git init -q ~/lib; cd ~/lib; for n in 1 2; do echo $n > f; git add .; git commit -qm $n; done
        cd ~/work; git submodule -q add ~/lib lib; git commit -qm Lib""",
    )


def bump(world):
    commit(world, "git -C lib switch -q --detach; echo more >> lib/f; git -C lib commit -qam More", "Bump")
    return world.git("rev-parse", "HEAD:lib")


def test_update_moves_an_untouched_submodule_and_the_bump_stays(world):
    folder = work(world, "echo mine > mine")
    bumped = bump(world)
    world.crew("update", "w")
    assert (folder / "lib/f").read_text() == "2\nmore\n" and world.flags() == []
    world.crew("merge", "w")
    world.crew("rm", "w")
    assert world.git("rev-parse", "HEAD:lib") == bumped


@pytest.mark.parametrize("catch_up", ["git rebase -q main", "git merge -q --no-edit main"])
def test_a_submodule_that_git_left_behind_is_not_work(world, catch_up):
    job = Job(world, OWN)
    for then in ("git submodule -q update", "true"):
        bumped = bump(world)
        job.follow()
        job.sh(catch_up)
        assert job.paths() == ["mine"]
        job.sh(then)
    job.land()
    assert world.git("rev-parse", "HEAD:lib") == bumped and job.loss() is None


def test_a_bump_that_the_user_took_back_stays_taken_back(world):
    job = Job(world, OWN)
    bump(world)
    job.update()
    sh(world, "git revert --no-edit HEAD")
    job.follow()
    job.sh("git merge -q --no-edit main")
    assert job.paths() == ["mine"]


def test_going_back_on_purpose_is_work(world):
    job = Job(world)
    first = world.git("rev-parse", "HEAD:lib")
    bump(world)
    job.update()
    job.sh(f"git -C lib checkout -q {first}")
    job.land()
    assert world.git("rev-parse", "HEAD:lib") == first


def test_a_commit_on_an_outdated_submodule_lands_once_it_has_the_bump(world):
    job = Job(world, OWN)
    bumped = bump(world)
    job.follow()
    job.sh(f"git rebase -q main; {IN_LIB}")
    assert f"git -C lib merge {bumped[:12]}" in job.refusal()
    job.sh(f"git -C lib merge -q --no-edit {bumped[:12]}")
    job.land()
    assert sh(world, "git submodule -q update; cat lib/f lib/new") == "2\nmore\ntheirs"


@pytest.mark.parametrize(
    ("line", "path"),
    [(IN_LIB, "lib"), ("git submodule -q add ~/lib extra; git -C extra commit -q --allow-empty -m New", "extra")],
)
def test_pr_waits_until_the_submodules_commit_can_be_fetched(world, line, path):
    origin, job = add_origin(world), Job(world, line)
    with pytest.raises(CrewError, match=f"submodule {path}") as raised:
        job.pull_request()
    assert world.git("branch", "--list", "crew/w", cwd=origin) == ""
    sh(world, raised.value.fix.partition("again: ")[2])
    job.pull_request()
    sh(world, "git clone -q --recurse-submodules -b crew/w ~/origin.git ~/clone")


def test_pr_takes_a_move_to_a_commit_that_is_published(world):
    add_origin(world)
    Job(world, "git -C lib checkout -q HEAD~").pull_request()


def test_a_submodules_commit_that_has_landed_outlives_an_amend(world):
    job = Job(world, IN_LIB)
    job.land()
    first = world.git("rev-parse", "HEAD:lib")
    job.sh("git -C lib commit -q --amend -m Better")
    job.land()
    sh(world, f"cd lib; git reflog expire --expire=now --all; git gc -q --prune=now; git cat-file -e {first}")
    assert sh(world, "git -C lib log --format=%s crew/w").split() == ["Better", "2", "1"]


@pytest.mark.parametrize("then", ["true", "git commit -qam Bump"])
def test_the_diff_shows_the_code_under_the_submodules_path(world, then):
    job = Job(world, f"{IN_LIB}; {then}")
    assert "+++ b/lib/new\n@@ -0,0 +1 @@\n+theirs" in job.shown()
    assert [(file.path, file.added) for file in job.changes().files] == [("lib", 1), ("lib/new", 1)]
    job.land()
    assert job.shown() == ""


@pytest.mark.parametrize(
    "line",
    [
        "echo x >> f",
        "echo x > untracked",
        "echo x > new; git add new; rm new",
        "echo x >> f; git stash -q",
        "git switch -qc side; git commit -q --allow-empty -m Side; git switch -q -",
    ],
)
def test_an_added_submodule_is_a_loss_only_if_it_has_something_of_its_own(world, line):
    job = Job(world, "git submodule -q add ~/lib extra; git commit -qm Extra")
    job.land()
    assert job.loss() is None
    job.sh(f"cd extra; {line}")
    assert "the repository extra" in job.loss()
