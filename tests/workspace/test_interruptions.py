"""A merge, an update or a removal that is cut off at any step, or that meets another."""

import os
import subprocess

import pytest

from tests.support.checkouts import Job, commit, sh, work
from tests.support.cutting import KILL_CALLER, ON_DISK, cut_points
from tests.support.world import CREW, until, write

WORK = "echo more >> readme; rm old; mkdir -p a/b; echo x > a/b/new; ln -s readme link"
PARTS = 2


@pytest.fixture(autouse=True)
def repository(world):
    world.repository(readme="hello\n", old="old\n", mine="mine\n")


@pytest.mark.parametrize("part", range(PARTS))
def test_a_merge_that_is_killed_at_any_step_leaves_all_of_it_or_none(world, part):
    work(world, WORK)
    commit(world, "echo ours > ours")
    before, outcomes = world.git("rev-parse", "HEAD"), set()
    sh(world, "echo editing >> mine")
    for _ in cut_points(world, ["merge", "w"], KILL_CALLER, part, PARTS):
        world.workers.finish_interrupted()
        landed = world.git("rev-parse", "HEAD") != before
        outcomes.add(landed)
        assert world.git("status", "--porcelain") == "M mine" and (world.folder / "a/b/new").exists() == landed
        assert not list((world.folder / ".git").glob("*.lock")) and not (world.folder / ".git/crew-landing").exists()
        world.git("reset", "-q", "--keep", before)
    assert outcomes == {False, True} and (world.folder / "link").is_symlink()
    world.git("fsck", "--no-dangling")


def test_an_undo_that_is_killed_takes_back_all_of_it_or_none(world):
    work(world, WORK)
    before, outcomes = world.git("rev-parse", "HEAD"), set()
    world.host.work.land("w")
    sh(world, "echo editing >> mine")
    for _ in cut_points(world, ["undo"], KILL_CALLER, 0, PARTS):
        world.workers.finish_interrupted()
        is_undone = world.git("rev-parse", "HEAD") == before
        outcomes.add(is_undone)
        assert world.git("status", "--porcelain") == "M mine"
        assert (world.folder / "old").exists() == is_undone
        if is_undone:
            assert "no landing to take back" in world.crew("undo", code=1).stderr
            world.host.work.land("w")
    assert outcomes == {False, True}


class Killed(BaseException):
    pass


HALF_WRITTEN = "touch .git/index.lock; echo ours > ours; rm mine; printf ne > old; echo later > since"


@pytest.mark.parametrize(
    ("theirs", "done", "conflicts"),
    [
        ("true", "true", ()),
        ("true", HALF_WRITTEN, ()),
        ("true", "{line}; touch .git/HEAD.lock", ()),
        ("echo theirs > old", HALF_WRITTEN, ("old",)),
        ("echo theirs > old", "{line}", ("old",)),
    ],
)
def test_an_update_that_is_cut_off_is_taken_back_and_done_again(world, theirs, done, conflicts):
    job = Job(world, f"echo more >> readme; {theirs}")
    commit(world, "echo ours > ours; rm mine; echo new > old")

    def run_and_die(line):
        job.sh(done.format(line=line))
        raise Killed

    with pytest.raises(Killed):
        job.workspace.update(job.checkout, run_and_die)
    if done == HALF_WRITTEN:
        assert "was cut off. Run: crew update w" in job.refusal()
    assert job.update().conflicts == conflicts
    job.sh("echo new > old; git commit -qam Resolved --allow-empty")
    assert job.paths() == (["readme", "since"] if done == HALF_WRITTEN else ["readme"])


def test_the_next_command_takes_back_an_update_that_was_killed_in_its_sandbox(world):
    write(world.bin / "slow", "#!/bin/sh\n[ ! -e .git/stall ] || { mv .git/stall .git/stalled; sleep 600; }; cat")
    sh(world, f"chmod +x {world.bin}/slow; git config filter.slow.smudge slow")
    commit(world, "echo 'z filter=slow' > .gitattributes")
    folder = work(world, "echo more >> readme; touch .git/stall")
    commit(world, "echo new | tee old > z")
    update = subprocess.Popen([CREW, "update", "w"], env=world.env)
    until((folder / ".git/stalled").exists)
    update.kill()
    update.wait()
    assert (folder / "old").read_text() == "new\n"
    assert [file["path"] for file in world.json("diff", "w")["files"]] == ["readme"]
    assert (folder / "old").read_text() == "old\n"
    world.crew("update", "w")
    assert (folder / "z").read_text() == "new\n"


def test_a_removal_that_is_killed_at_any_step_is_finished_or_never_began(world):
    folder = work(world, WORK)
    for _ in cut_points(world, ["rm", "--force", "w"], KILL_CALLER, steps=ON_DISK):
        world.workers.finish_interrupted()
        if not world.workers.all():
            assert not folder.exists() and not list(folder.parent.glob(".*/w"))
            world.host.archive.restore("w", None)
        assert len(world.host.work.changes("w", with_patches=False).files) == 4


def test_merges_take_turns(world):
    names = ["a", "b", "c", "d"]
    for name in names:
        work(world, f"echo x > {name}", name)
    merges = [subprocess.Popen([CREW, "merge", name], env=world.env, stdout=subprocess.DEVNULL) for name in names]
    assert [merge.wait() for merge in merges] == [0] * 4
    assert world.git("status", "--porcelain") == "" and set(names) <= set(os.listdir(world.folder))


@pytest.mark.bubblewrap
def test_a_full_disk_leaves_none_of_it(world):
    script = f"""set -e; export GIT_OPTIONAL_LOCKS=0; mkdir ~/small; mount -t tmpfs -o size=4m none ~/small
        git clone -q . ~/small/app; cd ~/small/app
        {CREW} start --name w --checkout --engine command 'echo x >> readme; head -c 900000 /dev/urandom > big'
        {CREW} wait w; cat /dev/zero > ../filler || true
        for _ in 1 2 3 4 5 6 7 8; do
            {CREW} merge w && break; git status --porcelain; test ! -e big; truncate -s -400K ../filler
        done; git status --porcelain; test -s big; git fsck --no-dangling"""
    done = world.run("unshare", "-rm", "sh", "-c", script)
    assert done.returncode == 0 and done.stdout.endswith("done\nMerged w into main.\n"), done
    assert done.stderr.count("fix: ") >= 3 and "Traceback" not in done.stderr
