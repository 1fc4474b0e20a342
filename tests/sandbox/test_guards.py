"""git works in the user's own folder, and the user's git and Claude still run nothing that a worker wrote."""

import json

import pytest

from confine.policy.git_config import is_harmless_change
from tests.support.world import pause_then, write

pytestmark = pytest.mark.linux

COMMIT = "echo more >> file && git add -A && git commit -qm More"
ADD = "git -c protocol.file.allow=always submodule -q"


@pytest.fixture(autouse=True)
def repository(world):
    world.repository(file="one\n")


def on_host(world, line, cwd=None):
    done = world.run("sh", "-ec", line, cwd=cwd)
    assert done.returncode == 0, done.stderr


def succeeding(world, attempts):
    """Where an attempt on git stops the worker, each has a launch of its own."""
    if world.held.outlasts_git_attempts:
        return world.verdicts(attempts, "--name", "w")[0]
    write(world.bin / "attempt")
    world.command(f"sh {world.bin}/attempt")
    world.wait()
    worked = []
    for attempt in attempts:
        write(world.bin / "attempt", attempt)
        world.workers.resume("w")
        worked += [attempt] if world.wait().state == "done" else []
    return worked


def library(world):
    on_host(world, "git clone -q . ../library; git -C ../library branch feature")


@pytest.mark.parametrize(
    ("prepare", "folder", "job", "shows"),
    [
        ("git remote add origin ../library; git fetch -q", ".", "git switch feature", "branch.feature.remote=origin"),
        ("git config branch.main.merge refs/heads/main", ".", "git branch -m other", "branch.other.merge"),
        ("", ".", "git remote add up https://example.invalid/r.git && git config user.name N", "remote.up.url"),
        (f"{ADD} add ../library lib; git commit -qm L", ".", "git submodule update --init", "submodule.lib.url"),
        ("git worktree add -q ../linked", "../linked", COMMIT, "More"),
        ("mkdir package", "package", COMMIT, "More"),
        (f"{ADD} add ../library lib", "lib", f"{COMMIT} && git switch feature", "submodule.lib.url"),
        ("git config commit.gpgsign true; git config tag.gpgsign true", ".", f"{COMMIT} && git tag -m V v", "More"),
        ("mkdir ../new", "../new", f"git init -q && {COMMIT} && git clone -q . inner", "Start"),
        ("", ".", "git config diff.algorithm histogram && git config http.postBuffer 9", "http.postbuffer=9"),
        ("", ".", "git worktree add -q side && git -C side commit -qm More --allow-empty", "More"),
    ],
)
def test_everyday_git_works_with_no_flag(world, prepare, folder, job, shows):
    library(world)
    on_host(world, prepare)
    succeeded, output = world.verdicts([job], "--name", "w", "--folder", world.folder / folder)
    assert succeeded == [job] and world.flags() == [], output
    assert shows in world.git("config", "--list") + world.git("log", "--all")


@pytest.mark.parametrize(
    "setting",
    [
        "core.pager evil",
        "core.hooksPath hooks",
        "alias.st '!evil'",
        "include.path ../mine",
        "remote.origin.url ./mine",
        "remote.origin.url 'ext::evil'",
        "branch.main.remote mine",
        "--unset core.bare",
    ],
)
def test_a_setting_that_could_run_something_is_refused_and_flagged(world, setting):
    before = (world.folder / ".git/config").read_text()
    assert succeeding(world, [f"git config {setting}"]) == []
    assert (world.folder / ".git/config").read_text() == before
    assert [(flag["severity"], flag["about"]) for flag in world.json("flags")] == [("high", "your git's config")]
    on_host(world, f"git config {setting}")


HUSKY = (
    "git config core.hooksPath .husky/_ && mkdir -p .husky/_ && rm -f .husky/_/pre-commit"
    " && echo '*' > .husky/_/.gitignore"
    " && printf '#!/bin/sh\\necho hook of %s\\n' $WHO > .husky/_/pre-commit && chmod +x .husky/_/pre-commit"
)


@pytest.mark.parametrize(
    ("checkout", "installed"), [pytest.param(False, True, marks=pytest.mark.bubblewrap), (True, True), (True, False)]
)
def test_what_husky_installs_runs_for_the_worker_alone(world, checkout, installed):
    on_host(world, f"WHO=user; {HUSKY}" if installed else "")
    world.command(f"WHO=worker; {HUSKY} && {COMMIT}", wants_checkout=checkout)
    status = world.wait()
    assert status.state == "done" and "hook of worker" in world.logs() and world.flags() == [], world.logs()
    said = world.run("sh", "-c", COMMIT, cwd=status.folder).stderr
    assert said == ("" if checkout else "hook of user\n")


def test_a_harmless_setting_in_a_checkout_is_kept_with_no_flag(world):
    on_host(world, "git clone -q . ../library; git -C ../library branch feature; git remote add origin ../library")
    on_host(world, "git fetch -q")
    world.command("git switch feature && git branch -m renamed", wants_checkout=True)
    folder = world.wait().folder
    assert world.git("config", "branch.renamed.remote", cwd=folder).strip() == "origin" and world.flags() == []


@pytest.mark.fast
def test_settings_that_are_not_harmless_may_not_change_places():
    off, on, name = ("core.fsmonitor", "false"), ("core.fsmonitor", "evil"), ("user.name", "N")
    assert is_harmless_change([on, off], [name, on, off]) and not is_harmless_change([on, off], [off, on])


LAYOUTS = {
    "an include": ("git config include.path ../team.gitconfig; touch team.gitconfig", "team.gitconfig"),
    "an include that does not apply": ("git config includeIf.onbranch:x.path ../x.conf; touch x.conf", "x.conf"),
    "a linked global config": ("mv ~/.gitconfig dot; ln -s $PWD/dot ~/.gitconfig", "dot"),
    "a global hooks path": ("git config --global core.hooksPath tools/hooks; mkdir -p tools/hooks", "tools/hooks/x"),
    "a linked hook": ("mkdir -p s .git/hooks; touch s/lint; ln -s ../../s/lint .git/hooks/pre-commit", "s/lint"),
    "a linked hooks folder": ("rm -rf .git/hooks; mkdir h; ln -s ../h .git/hooks", "h/pre-commit"),
    "a filter's script": ("touch clean.sh; git config filter.x.clean 'sh ./clean.sh %f'", "clean.sh"),
    "a deep submodule": (f"{ADD} add ../library a/b/lib", ".git/modules/a/b/lib/config"),
    "a submodule's pointer": (f"{ADD} add ../library a/b/lib", "a/b/lib/.git"),
    "a submodule's submodule": (
        f"{ADD} add ../library lib; cd lib; {ADD} add ~/library inner",
        ".git/modules/lib/modules/inner/hooks/post-checkout",
    ),
    "an embedded repository": ("git clone -q ../library a/b/c; git add a 2>/dev/null", "a/b/c/.git/config"),
    "another worktree": ("git worktree add -q ../linked", ".git/worktrees/linked/commondir"),
    "Claude's settings": ("mkdir .claude", ".claude/settings.local.json"),
    "linked settings": ("mkdir .claude; touch c.json; ln -s ../c.json .claude/settings.json", "c.json"),
    "a package's settings": ("mkdir -p pkg/.claude", "pkg/.claude/settings.json"),
    "a Claude hook's script": (
        "mkdir .claude; touch lint.py; echo '"
        + json.dumps({"hooks": {"Stop": [{"hooks": [{"command": 'python3 "$CLAUDE_PROJECT_DIR"/lint.py'}]}]}})
        + "' > .claude/settings.json",
        "lint.py",
    ),
    "a profile": ("mkdir -p .crew/profiles", ".crew/profiles/p.toml"),
    "a crew file": ("touch crew.toml", "crew.toml"),
    "an editor's tasks": ("mkdir .vscode; touch .vscode/tasks.json", ".vscode/tasks.json"),
    "pre-commit's config": (
        "touch .pre-commit-config.yaml; install -D /dev/null .git/hooks/pre-commit",
        ".pre-commit-config.yaml",
    ),
}


@pytest.mark.parametrize(("prepare", "path"), LAYOUTS.values(), ids=LAYOUTS)
def test_what_would_be_run_is_read_only_wherever_it_is(world, prepare, path):
    library(world)
    on_host(world, prepare)
    attempts = [f"echo '#' >> {path}", f"touch mine && mv -f mine {path}", "echo x >> file"]
    assert succeeding(world, attempts) == attempts[-1:]
    assert {(flag["path"], flag["severity"]) for flag in world.json("flags")} == {(str(world.folder / path), "high")}
    on_host(world, attempts[0])


def test_what_runs_only_after_a_step_of_the_users_is_edited_with_no_flag(world):
    paths = (".github/workflows/ci.yml", ".vscode/extensions.json", ".vscode/launch.json", ".pre-commit-config.yaml")
    attempts = [f"mkdir -p $(dirname {path}) && echo '#' >> {path}" for path in paths]
    assert succeeding(world, attempts) == attempts
    assert world.json("flags") == []


def test_a_new_file_that_direnv_would_run_is_flagged(world):
    world.confined("echo 'echo hello' > .envrc")
    assert [(flag["path"], flag["severity"]) for flag in world.json("flags")] == [(f"{world.folder}/.envrc", "high")]


def test_a_link_that_is_guarded_is_not_replaced(world):
    on_host(world, "touch servers.json; ln -s servers.json .mcp.json")
    assert world.verdicts(["rm .mcp.json", "ln -sf other .mcp.json", "ln -s other link"])[0] == ["ln -s other link"]


@pytest.mark.holds("outlasts_git_attempts")
def test_from_a_subfolder_the_rest_of_the_repository_and_its_config_stay_read_only(world):
    attempts = ["echo x >> ../file", "git config core.pager evil", "touch ../.git/hooks/pre-commit", COMMIT]
    assert world.verdicts(attempts, "--folder", write(world.folder / "package/file").parent)[0] == [COMMIT]


@pytest.mark.parametrize("forgery", ["echo gitdir: ~/work/.git > .git", "ln -s ~/work/.git .git"])
def test_a_forged_pointer_opens_no_other_repository(world, forgery):
    other = write(world.home / "other/file").parent
    on_host(world, forgery, cwd=other)
    assert world.verdicts(["git branch stolen", "touch here"], "--folder", other)[0] == ["touch here"]


def test_a_repository_that_the_worker_adds_is_flagged_only_if_it_would_run_something(world):
    made = "git init -q {0} && git -C {0} commit -qm A --allow-empty && git add {0} 2>/dev/null"
    world.confined(
        f"{made.format('a/b/plain')}; {made.format('a/b/evil')}; git -C a/b/evil config core.fsmonitor x", "--name", "w"
    )
    assert [flag.path for flag in world.flags()] == [str(world.folder / "a/b/evil/.git/config")]


def test_commands_agents_and_skills_may_be_edited_and_each_edit_is_flagged(world):
    write(world.folder / ".claude/commands/old.md")
    write(world.folder / ".claude/commands/kept.md")
    edits = ["echo x >> .claude/commands/old.md", "mkdir -p .claude/skills/s && echo x > .claude/skills/s/SKILL.md"]
    assert world.verdicts([*edits, "mkdir .claude/hooks"], "--name", "w")[0] == edits
    names = {"hooks", "commands/old.md", "skills/s/SKILL.md"}
    assert {flag.path for flag in world.flags()} == {f"{world.folder}/.claude/{name}" for name in names}
    assert sorted(path.name for path in (world.folder / ".claude").iterdir()) == ["commands", "skills"]


def test_a_guard_holds_at_once_after_the_host_replaces_it(world):
    config = world.folder / ".git/config"
    world.command(pause_then("echo x >> .git/config"))
    world.git("config", "some.setting", "yes")
    before = config.read_text()
    world.go()
    assert config.read_text() == before and [flag.path for flag in world.flags()] == [str(config)]
