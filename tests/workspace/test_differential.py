"""Random work lands as plain git would land it from an ordinary clone, or is refused with nothing changed."""

import random

import pytest

from tests.support.checkouts import LAYOUTS, Job, lay_out, sh, state_of

SEEDS = range(2)
FILES = ["top", "src/a", "src/b", "src/deep/c", "docs/d"]
NEW = ["new", "src/new file", "src/é", "docs/x/y", "src/-n", "src/deep/out.log", "src/:z"]
SAVE = "git add -A; git commit -q --allow-empty -m Step"


def random_step(rng):
    old, new = (f"'./{rng.choice(names)}'" for names in (FILES, NEW))
    word, room = f"w{rng.randrange(10**6)}", f'mkdir -p "$(dirname {new})"; rm -rf {new}'
    is_file = f"[ -f {old} ] && [ ! -L {old} ]"
    edit = f"if {is_file}; then sed '{rng.randint(1, 12)}s/$/ {word}/' {old} > .t; cat .t > {old}; rm .t; fi"
    return rng.choice(
        [
            *[edit] * 3,
            f"{room}; echo {word} > {new}",
            f"{room}; ln -s {word} {new}",
            f"{room}; if {is_file}; then mv {old} {new}; fi",
            f"rm -rf {old}",
            f"if {is_file}; then chmod +x {old}; fi",
            f"if {is_file}; then rm {old}; ln -s {word} {old}; fi",
            f"if {is_file}; then rm {old}; mkdir {old}; echo {word} > {old}/inner; fi",
            "git add -A",
            *[SAVE] * 2,
        ]
    )


def move_main(world, layout, line):
    """Does the same in the user's repository and in the ordinary one."""
    sh(world, f"{line}\n{SAVE}", cwd=world.home / "plain")
    if layout == "bare":
        sh(world, f"rm -rf ~/mover; git clone -q . ~/mover; cd ~/mover\n{line}\n{SAVE}\ngit push -q")
    else:
        sh(world, f"{line}\n{SAVE}")


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_same_tree_as_plain_git(world, layout, seed):
    rng = random.Random(f"{layout} {seed}")
    start = lay_out(world, layout)
    plain, clone = world.home / "plain", world.home / "clone"
    sh(world, "git clone -q ~/origin ~/plain; git clone -q ~/plain ~/clone; git -C ~/clone switch -qc work")
    job = Job(world, folder=start)

    for _ in range(2):  # the second round is work that goes on after a merge
        for _ in range(2):
            line = "\n".join(random_step(rng) for _ in range(rng.randint(1, 4)))
            job.sh(line)
            sh(world, line, cwd=clone)
            if rng.random() < 0.6:
                move_main(world, layout, random_step(rng))
        sh(world, SAVE, cwd=clone)
        before = world.git("rev-parse", "HEAD^{tree}")
        assert before == world.git("rev-parse", "HEAD^{tree}", cwd=plain)
        merged = world.run("git", "pull", "-q", "--no-rebase", "--no-edit", clone, "work", cwd=plain)
        untouched, changes = state_of(world), job.changes()
        assert state_of(world) == untouched
        if merged.returncode:
            assert changes.conflicts and job.state() == "conflicts" and "conflicts in" in job.refusal()
            return
        job.land(squash=rng.random() < 0.3)
        assert world.git("rev-parse", "HEAD^{tree}") == world.git("rev-parse", "HEAD^{tree}", cwd=plain)
        brought = world.git("diff", "-z", "--name-only", "--no-renames", before, "HEAD").split("\0")[:-1]
        assert [file.path for file in changes.files] == brought
        assert layout == "bare" or world.git("status", "--porcelain") == ""
        assert job.paths() == []
        job.sh("git add -A")  # as the clone has
    world.git("fsck", "--no-dangling")
    assert (world.folder / "far").exists() == (layout not in ("bare", "sparse", "partial"))


@pytest.mark.parametrize("seed", range(4))
def test_a_queue_and_its_undoing_give_the_same_trees_as_plain_git(world, seed):
    rng = random.Random(f"queue {seed}")
    lay_out(world, rng.choice(["plain", "linked", "shallow"]))
    plain = world.home / "plain"
    sh(world, "git clone -q ~/origin ~/plain")
    jobs = {}
    for name in ("a", "b", "c"):
        line = "\n".join([*(random_step(rng) for _ in range(rng.randint(2, 4))), f"echo {name} > {name}"])
        jobs[name] = Job(world, line, name)
        sh(world, f"git switch -qc {name} main\n{line}\n{SAVE}; git switch -q main", cwd=plain)

    def tree(where):
        return world.git("rev-parse", "HEAD^{tree}", cwd=where)

    landed = []
    for name, job in jobs.items():
        if world.run("git", "merge", "-q", "--no-ff", "--no-edit", name, cwd=plain).returncode:
            world.git("merge", "--abort", cwd=plain)
            assert "conflicts in" in job.refusal()
        else:
            job.land(squash=rng.random() < 0.3)
            landed.append(world.git("rev-parse", "HEAD", cwd=plain))
        assert tree(world.folder) == tree(plain)
    if rng.random() < 0.5:
        move_main(world, "plain", "echo mine > mine")
    for merge in reversed(landed):
        world.git("revert", "--no-edit", "-m1", merge, cwd=plain)
        world.host.work.undo(str(world.folder))
        assert tree(world.folder) == tree(plain)
        assert world.git("status", "--porcelain") == ""
    world.git("fsck", "--no-dangling")
