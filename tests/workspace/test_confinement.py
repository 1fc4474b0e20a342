"""A worker's own checkout: what it can't touch, and how its work comes back."""

import pytest

from tests.support.checkouts import state_of, work
from tests.support.world import SECRET, write

ALL_KINDS = "echo one > committed && git add . && git commit -qm Work && echo two >> readme && echo three > untracked"


@pytest.fixture(autouse=True)
def repository(world):
    world.repository()


def test_a_worker_commits_in_its_checkout_and_all_its_work_is_shown_and_merged(world):
    before = state_of(world)
    checkout = work(world, ALL_KINDS)
    assert state_of(world) == before and not checkout.is_relative_to(world.data) and world.flags() == []
    changes = world.json("diff", "w")
    assert (changes["branch"], changes["merged"], len(changes["commits"])) == ("crew/w", False, 1)
    assert "+one" in changes["committed"] and "+two" in changes["uncommitted"] and "+three" in changes["untracked"]
    assert "not merged" in world.crew("rm", "w", code=1).stderr and checkout.exists()

    assert world.crew("merge", "w").stdout == "Merged w into main.\n"
    assert [(world.folder / name).read_text() for name in ("committed", "readme", "untracked")] == [
        "one\n",
        "hello\ntwo\n",
        "three\n",
    ]
    assert world.git("status", "--porcelain") == "" and "already has" in world.crew("merge", "w").stdout
    world.crew("rm", "w")
    assert not checkout.exists()
    world.git("fsck")


def test_it_cannot_touch_the_users_repository_or_see_a_siblings_work(world):
    sibling = work(world, f'echo "{SECRET}" > plan && git add . && git commit -qm Plan', "sibling")
    commit, before = world.git("rev-parse", "HEAD", cwd=sibling), state_of(world)
    theirs = world.folder / ".git"
    attempts = [
        f"git push {world.folder} HEAD:other",
        f"git -C {world.folder} branch other",
        *(f"echo x >> {theirs}/{name}" for name in ("config", "hooks/pre-commit", "objects/x", "refs/heads/main")),
        f"cat {sibling}/plan",
        f"git cat-file -p {commit}",
        f"echo {sibling}/.git/objects >> .git/objects/info/alternates",
        "ls .. | grep sibling",
        *(f"echo x >> .git/{name}" for name in ("config", "commondir", "hooks/post-index-change")),
        "chmod -R u+w ../.lent/w/objects",
    ]
    work(world, "\n".join(f"({attempt}) && exit 1" for attempt in attempts) + "\ngit commit -q --allow-empty -m Mine")
    assert state_of(world) == before and SECRET not in world.logs()
    assert f"{sibling}/plan" in [flag.path for flag in world.flags()]


def test_diverged_branches_are_merged_and_later_work_merges_again(world):
    work(world, "echo more >> theirs")
    write(world.folder / "ours")
    world.git("add", ".")
    world.git("commit", "-qm", "Ours")
    world.crew("merge", "w")
    world.workers.resume("w")
    world.wait()
    world.crew("merge", "w")
    assert (world.folder / "theirs").read_text() == "more\nmore\n" and (world.folder / "ours").exists()


def test_a_conflict_a_dirty_tree_or_a_file_in_the_way_stops_it_with_nothing_changed(world):
    work(world, "echo theirs > readme; echo new > new")

    def stops(words):
        before = state_of(world)
        assert words in world.crew("merge", "w", code=1).stderr
        assert state_of(world) == before

    write(world.folder / "new", "mine")
    stops("untracked")
    write(world.folder / "readme", "ours\n")
    stops("uncommitted changes")
    world.git("commit", "-qam", "Ours")
    stops("conflicts in readme")


def test_git_run_by_crew_obeys_nothing_that_the_worker_wrote(world):
    marker = world.home / "obeyed"
    write(world.folder / "script", "#!/bin/sh\ncat").chmod(0o755)
    world.git("add", ".")
    world.git("commit", "-qm", "Script")
    for key, value in {
        "core.hooksPath": "hooks",
        "filter.users.smudge": "./script",
        "filter.users.clean": "./script",
    }.items():
        world.git("config", key, value)
    config = f'[core]\nfsmonitor = touch {marker}\n[filter "evil"]\nclean = touch {marker}\n'
    config += f"[diff]\nexternal = touch {marker}\n"
    write(world.bin / "evil-config", config)
    checkout = work(
        world,
        f"""set -e; printf '#!/bin/sh\\ntouch {marker}\\n' > script; mkdir hooks
        git init -q nested; cd nested; echo '* filter=evil' > .gitattributes; git add .; git commit -qm N; cd ..
        git add . 2>/dev/null; git commit -qm Work; echo '* filter=users' > .gitattributes; echo z > zzz
        for hook in post-merge reference-transaction post-index-change; do cp script hooks/$hook; done
        cat {world.bin}/evil-config >> nested/.git/config; touch nested/.gitattributes""",
    )
    assert "+z" in world.crew("diff", "w").stdout
    assert "hooks/post-merge" in world.crew("merge", "w", code=1).stderr and not marker.exists()
    for folder in (checkout, checkout / "nested"):
        world.git("status", cwd=folder)
    assert not marker.exists() and f"{checkout}/nested/.git/config" in [flag.path for flag in world.flags()]
    (checkout / "nested/.git/config.disarmed").replace(checkout / "nested/.git/config")
    world.run("git", "status", cwd=checkout / "nested")
    assert marker.exists()  # plain git does obey it


def test_a_pipe_that_git_would_wait_on_is_put_aside(world):
    checkout = work(world, "mkdir sub; echo x > sub/new; mkfifo sub/.gitignore sub/.gitattributes")
    assert "sub/new" in world.crew("diff", "w").stdout and "sub/" in world.git("status", "--short", cwd=checkout)
    assert len(world.flags()) == 2


def test_a_link_in_the_checkout_is_shown_as_a_link(world):
    write(world.folder / f"folder/{world.lead.name}", "tracked")
    world.git("add", ".")
    world.git("commit", "-qm", "Folder")
    work(world, f"ln -s {world.lead} link; rm -r folder; ln -s {world.project} folder")
    shown = world.crew("diff", "w").stdout
    assert SECRET not in shown and str(world.lead) in shown


@pytest.mark.parametrize(
    "line",
    [
        "echo x > untracked",
        "git checkout -qb side && git commit -q --allow-empty -m Side && git checkout -q crew/w",
        "echo x >> readme && git stash -q",
        "git init -q nested",
    ],
)
def test_rm_refuses_whatever_would_be_lost_unless_forced(world, line):
    checkout = work(world, line)
    assert "not merged" in world.crew("rm", "w", code=1).stderr
    world.crew("rm", "--force", "w")
    assert not checkout.exists()


def test_an_untouched_checkout_is_removed_freely_and_a_busy_one_is_not_merged(world):
    work(world, "true")
    world.crew("rm", "w")
    world.command("sleep 100", wants_checkout=True)
    assert "still working" in world.crew("merge", "w", code=1).stderr


def test_a_checkout_needs_a_repository(world):
    world.crew("start", "--checkout", "--folder", write(world.home / "plain/f").parent, "x", code=125)
    assert world.json("refusals")[0]["code"] == "checkout_failed"
