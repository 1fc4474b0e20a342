"""Branches that crew makes and pushes: they have the work as it is now, and cost nobody a commit."""

import pytest

from confine.model.errors import CrewError
from tests.support.checkouts import Job, add_origin, commit, sh, state_of

WITH_SECRET = "echo fix > fix; echo key > secret; git add .; git commit -qm Fix"
AMEND = "git rm -q secret; git commit -q --amend -m Clean"


@pytest.fixture(autouse=True)
def origin(world):
    world.repository(readme="hello\n")
    return add_origin(world)


@pytest.mark.parametrize("first", [Job.branch, Job.pull_request, lambda job: job.branch("other")])
@pytest.mark.parametrize(("before", "after"), [(WITH_SECRET, AMEND), ("echo fix > fix; echo k > secret", "rm secret")])
def test_what_was_taken_out_is_neither_pushed_nor_merged(world, origin, first, before, after):
    job = Job(world, before)
    first(job)
    job.sh(after)
    job.pull_request()
    assert job.loss() is None
    job.land()
    assert world.git("rev-parse", "crew/w", cwd=origin) == world.git("rev-parse", "main")
    assert world.git("rev-list", "--count", "main") == "2" and world.git("ls-files").split() == ["fix", "readme"]


def test_what_was_squashed_and_then_rewritten_is_not_pushed(world, origin):
    job = Job(world, WITH_SECRET + "; git rm -q secret; git commit -qm Oops")
    job.land(squash=True)
    job.sh("git reset -q --soft HEAD~2; git commit -qm Clean; echo more > more")
    job.pull_request()
    assert world.git("log", "--full-history", "crew/w", "--", "secret", cwd=origin) == "" and job.loss() is None


def test_a_rebased_commit_is_pushed_once(world, origin):
    job = Job(world, WITH_SECRET)
    job.pull_request()
    commit(world, "echo x > ours")
    world.git("push", "-q", "origin", "main")
    job.follow()
    job.sh("git rebase -q main")
    job.pull_request()
    assert world.git("log", "--format=%s", "crew/w", cwd=origin).split() == ["Fix", "Mine", "Start"]


@pytest.mark.parametrize("line", ["true", "git rebase -q --force-rebase origin/main; git commit -q --amend -m Fix"])
def test_the_users_unpushed_commits_are_published_only_by_the_user(world, origin, line):
    commit(world, "echo private > wip", "Private")
    job = Job(world, f"export GIT_COMMITTER_NAME=Other; {WITH_SECRET}; {line}")
    before = state_of(world)
    with pytest.raises(CrewError, match=r'on no remote: \w+ "Private"') as raised:
        job.pull_request()
    assert state_of(world) == before
    assert world.git("log", "--all", "--format=%s", cwd=origin) == "Start"
    sh(world, raised.value.fix.rpartition(": ")[2])
    job.pull_request()
    assert world.git("show", "crew/w:fix", cwd=origin) == "fix"


def test_work_that_is_rebased_off_unpushed_commits_is_pushed(world, origin):
    commit(world, "echo private > wip", "Private")
    Job(world, f"{WITH_SECRET}; git rebase -q --onto origin/main main").pull_request()
    assert world.git("log", "--all", "--format=%s", cwd=origin).split() == ["Fix", "Start"]


def test_a_clone_with_no_tracking_refs_asks_the_remote_what_is_published(world, origin):
    world.git("update-ref", "-d", "refs/remotes/origin/main")
    Job(world, WITH_SECRET).pull_request()
    assert world.git("show", "crew/w:fix", cwd=origin) == "fix"


def test_a_branch_that_the_user_has_moved_is_kept_and_not_merged(world):
    job = Job(world, WITH_SECRET)
    job.branch()
    mine = sh(world, "git switch -q crew/w; git commit -q --allow-empty -m Mine; git switch -q -; git rev-parse crew/w")
    job.sh(AMEND)
    with pytest.raises(CrewError, match="did not put there"):
        job.branch()
    job.land()
    assert world.git("rev-parse", "crew/w") == mine and world.git("log", "--format=%s").split() == ["Clean", "Start"]


@pytest.mark.parametrize("then", ["true", "git fetch -q origin"])
def test_someone_elses_push_is_never_overwritten(world, origin, then):
    job = Job(world, WITH_SECRET)
    job.pull_request()
    sh(world, "git update-ref refs/heads/crew/w $(git commit-tree -p crew/w -m Theirs crew/w^{tree})", cwd=origin)
    sh(world, then)
    job.sh(AMEND)
    with pytest.raises(CrewError, match="did not push"):
        job.pull_request()
    assert world.git("log", "-1", "--format=%s", "crew/w", cwd=origin) == "Theirs"


def test_work_that_was_merged_into_another_branch_is_not_lost(world):
    world.git("switch", "-qc", "topic")
    job = Job(world, "echo 1 > one")
    job.land()
    job.sh("echo 2 > two")
    job.land()
    world.git("switch", "-q", "main")
    assert job.loss() is None
    job.sh("echo 3 > three")
    assert job.loss()


@pytest.mark.parametrize("mine", ["crew", "crew/w/old"])
def test_a_branch_in_the_way_of_the_name_is_named(world, mine):
    world.git("branch", mine)
    job = Job(world, "echo x > new")
    with pytest.raises(CrewError, match=f"has a branch {mine},") as raised:
        job.branch()
    assert "crew branch w NAME" in raised.value.fix
    job.branch("other")
