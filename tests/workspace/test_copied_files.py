"""A file that crew copies into a checkout reaches no commit of the user's, and no remote."""

import pytest

from confine.model.errors import CrewError
from tests.support.checkouts import Job, add_origin, commit, sh

KEY = "made-up-0123456789-abcdefghij"
COMMIT = "git add -A; git commit -qm Work"


@pytest.fixture(autouse=True)
def origin(world):
    world.repository(**{".gitignore": ".env\n", ".worktreeinclude": ".env\n"})
    sh(world, f"printf 'PORT=3000\\nAPI_KEY={KEY}\\nDB_PASSWORD=postgres\\n' > .env")
    return add_origin(world)


@pytest.mark.parametrize(
    "line",
    [
        f"echo build > .gitignore; {COMMIT}",
        f"git add -f .env; {COMMIT}; git rm -q --cached .env; {COMMIT}",
        f"cp .env settings; {COMMIT}; rm settings",
    ],
)
def test_a_history_that_holds_it_lands_only_squashed(world, origin, line):
    job = Job(world, f"echo x > new; {line}")
    for way in (job.branch, job.pull_request):
        with pytest.raises(CrewError, match="crew copied in"):
            way()
    assert "crew merge --squash" in job.refusal()
    job.land(squash=True)
    assert (world.folder / "new").exists()
    assert KEY not in world.git("log", "-p", "--all")
    assert KEY not in world.git("log", "-p", "--all", cwd=origin)


@pytest.mark.parametrize(
    "line",
    [
        "cp .env copy; echo rotated > ~/work/.env",
        f"echo 'key = \"{KEY}\"' > copy",
        "grep PASSWORD .env > copy",
    ],
)
def test_it_does_not_land_under_another_name(world, line):
    job = Job(world, line)
    assert "copy, with what is in .env" in job.refusal(squash=True)
    commit(world, "echo x > ours")
    with pytest.raises(CrewError, match="crew copied in"):
        job.update()


def test_what_only_resembles_it_lands(world):
    Job(world, "printf 'PORT=3000\\nAPI_KEY=\\nimage: postgres\\n' > example; git add -f .env").land()
    assert world.git("show", "--format=", "--name-only") == "example"


def test_what_the_user_has_in_git_already_is_no_secret(world):
    commit(world, "cp .env example")
    Job(world, "cp example moved; grep KEY example > part").land()
    assert world.git("show", "--format=", "--name-only").split() == ["moved", "part"]
