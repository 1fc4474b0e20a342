"""Everyday git works in a checkout, in the real sandbox, and raises no flag."""

import pytest

from tests.support.checkouts import LAYOUTS, Job, commit, lay_out, sh, work
from tests.support.world import write

EVERYDAY = """set -e; git status --short | grep . && exit 1
    git describe --tags | grep v1; git diff --quiet main; git log -1 main
    cd "$(git rev-parse --show-toplevel)"; echo more >> src/a; git commit -qam More; git rebase -q main
    git switch -qc side; git switch -q -; git stash list; git gc -q; git fsck --no-dangling"""


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_has_its_refs_and_gits_upkeep_runs(world, layout):
    start = lay_out(world, layout)
    folder = work(world, EVERYDAY + ("" if layout == "bare" else "; git log -1 origin/main origin"), folder=str(start))
    assert world.flags() == [] and (folder.name == "src") == (layout == "subfolder")
    world.crew("merge", "w")
    world.crew("rm", "w")
    assert world.git("show", "main:src/a").endswith("more") and "far/e" in world.git("ls-tree", "-r", "main")


def test_a_bare_repositorys_branch_is_merged_where_it_is_checked_out(world):
    lay_out(world, "bare")
    world.git("worktree", "add", "-q", world.home / "tree", "main")
    Job(world, "echo x > new").land()
    assert (world.home / "tree/new").exists() and world.git("status", "--porcelain", cwd=world.home / "tree") == ""


@pytest.mark.parametrize(
    "hooks",
    [
        "cp lint .git/hooks/pre-commit",
        "ln -s ../../lint .git/hooks/pre-commit",
        "mkdir hooks; cp lint hooks/pre-commit; git config core.hooksPath hooks",
        "mkdir -p .husky/_; echo '*' > .husky/_/.gitignore; cp lint .husky/_/pre-commit; git config core.hooksPath .husky/_",  # noqa: E501
        "mkdir ~/hooks; cp lint ~/hooks/pre-commit; git config --global core.hooksPath ~/hooks",
    ],
)
def test_the_users_hooks_run_for_the_worker_and_for_nobody_else_there(world, hooks):
    world.repository()
    commit(world, f"printf '#!/bin/sh\\necho LINT-RAN\\n' > lint; chmod +x lint; {hooks}")
    sh(world, "git config --global commit.gpgSign true")
    line = "git commit --allow-empty -m Try 2>&1"
    folder = work(world, line)
    assert "LINT-RAN" in world.logs() and world.flags() == []
    assert "LINT-RAN" not in sh(world, line, cwd=folder)


def test_main_follows_the_users_unless_the_worker_has_moved_it(world):
    world.repository()
    world.git("branch", "shared")
    job = Job(world, "git switch -q shared; git commit -q --allow-empty -m Theirs; git switch -q crew/w")
    commit(world, "echo x > new", "Newer")
    sh(world, "git tag v2; git branch -f shared; git branch topic/new")
    job.follow()
    assert job.sh("git log -1 --format=%s main; git show v2:new topic/new:new") == "Newer\nx\nx"
    assert job.sh("git log -1 --format=%s shared") == "Theirs"


def test_following_writes_through_no_link_of_the_workers(world):
    world.repository()
    (target := world.home / "target").mkdir()
    job = Job(world, f"rm -rf .git/refs/tags; ln -s {target} .git/refs/tags")
    world.git("tag", "v2")
    job.follow()
    assert list(target.iterdir()) == []


@pytest.mark.parametrize(
    "setting",
    [
        "git remote add origin https://me:TOKEN@example.invalid/app.git",
        "git remote add origin https://TOKEN@example.invalid/app.git",
        "git config http.https://example.invalid/.extraHeader 'Authorization: TOKEN'",
        "git config url.https://TOKEN@example.invalid/.insteadOf https://example.invalid/",
    ],
)
def test_no_remotes_credentials_reach_the_worker(world, setting):
    world.repository()
    line = f"git config --list; git remote -v; grep -r 'TOKE[N]' .git; cat {world.folder}/.git/config; true"
    work(world, line, "open")
    assert "core.repositoryformatversion=0" in world.logs("open")
    sh(world, setting)
    work(world, line)
    assert "TOKEN" not in world.logs() and ("remote add" not in setting or "//example.invalid/app.git" in world.logs())


@pytest.fixture
def submodules(world):
    world.repository()
    sh(
        world,
        """git config --global protocol.file.allow always
        for name in inner lib; do git init -q ~/$name; cd ~/$name; echo $name > f; git add .; git commit -qm One; done
        git submodule -q add ~/inner deep; git commit -qm Deep
        cd ~/work; git submodule -q add ~/lib vendor/lib; git submodule -q update --init --recursive
        git commit -qm Lib; rm -rf ~/lib ~/inner""",
    )


def test_submodules_are_there_at_any_depth_and_their_config_is_guarded(world, submodules):
    line = "git submodule update --init --recursive; cat vendor/lib/f vendor/lib/deep/f; git status --short | wc -l"
    work(world, f"set -e; {line}")
    assert "lib\ninner\n0" in world.logs() and world.flags() == []
    world.crew("rm", "w")
    work(world, "! git -C vendor/lib/deep config core.fsmonitor x")


def test_work_in_a_submodule_is_never_left_behind(world, submodules):
    job = Job(world, "echo more >> vendor/lib/f")
    assert "submodule vendor/lib" in job.refusal() and "submodule vendor/lib" in job.loss()
    job.sh("git -C vendor/lib commit -qam More")
    assert "git submodule update" in job.land() and job.loss() is None
    job.workspace.remove(job.checkout)
    assert sh(world, "git submodule -q update; cat vendor/lib/f") == "lib\nmore"


def test_the_tracked_claude_folder_is_source(world):
    world.repository(**{".claude/settings.json": "{}", ".mcp.json": "{}"})
    work(world, "set -e; echo >> .claude/settings.json; rm .mcp.json; mkdir .claude/skills; git commit -qam Edit")
    assert world.flags() == [] and (world.folder / ".mcp.json").exists()


def test_ignored_files_come_along_when_asked_for_and_never_land(world):
    world.repository(**{".gitignore": ".env*\ncache/\n", ".worktreeinclude": "\ufeff.env\r\nnotes\r\n# cache/\r\n"})
    for name in (".env", "pkg/.env", ".env.other", "cache/x", "notes", "CLAUDE.local.md"):
        write(world.folder / name, "private")
    job = Job(world)
    assert job.sh("git ls-files -o").split() == [".env", "CLAUDE.local.md", "pkg/.env"]
    assert job.sh("git status --short") == ""
    job.sh("rm .gitignore")
    assert job.paths() == [".gitignore"]


def test_a_checkout_starts_from_a_branch_tag_or_commit(world):
    lay_out(world, "partial")
    sh(
        world,
        "cd ~/origin; git switch -qc topic; echo new > src/n; git add .; git commit -qm N; git -C ~/work fetch -q",
    )
    assert Job(world, start="topic").sh("cat src/n") == "new"
    for number, start in enumerate(("v1", world.git("rev-parse", "--short", "HEAD~"))):
        job = Job(world, name=f"w{number}", start=start)
        assert job.sh("git rev-parse HEAD") == world.git("rev-parse", f"{start}^{{commit}}") and job.paths() == []
    with pytest.raises(Exception, match="no branch, tag or commit '--all'"):
        Job(world, name="bad", start="--all")


@pytest.mark.parametrize("layout", ["bare", "sparse"])
def test_the_set_up_line_is_found_where_the_user_has_no_such_file(world, layout):
    lay_out(world, layout)
    sh(world, "cd ~/origin; mkdir .crew; echo 'setup = \"make\"' > .crew/project.toml; git add .; git commit -qm Set")
    sh(world, "git fetch -q origin main:main" if layout == "bare" else "git pull -q")
    assert Job(world).checkout.setup == "make" and not (world.folder / ".crew").exists()
