"""The user's hooks judge what crew commits and pushes. They run in a sandbox, and are the user's own versions."""

from functools import partial

import pytest

from confine.launch.hook_sandbox import HookSandbox
from confine.model.changes import Landing
from confine.model.errors import CrewError
from tests.support.checkouts import Job, add_origin, commit, sh, state_of, use_recent_git, work
from tests.support.world import SECRET, leave_out, need, write
from tui.demo.model import bash

SCAN = "if git diff --cached | grep MADEUP; then echo found a key; exit 1; fi"
COMMIT = "git add -A; git commit -q --no-verify -m"


@pytest.fixture(autouse=True)
def origin(world):
    world.repository(readme="hello\n")
    return add_origin(world)


def hook(world, name, text, folder=".git/hooks"):
    write(world.folder / folder / name, f"#!/bin/sh\n{text}\n").chmod(0o755)


def refusal(world, action):
    before = state_of(world)
    with pytest.raises(CrewError) as raised:
        action()
    assert state_of(world) == before
    return raised.value.with_fix


def test_every_way_of_committing_is_stopped_with_the_hooks_words(world):
    hook(world, "pre-commit", SCAN)
    work(world, "echo MADEUP > conf")
    commit(world, "echo x > ours")
    said = world.crew("merge", "w", code=1).stderr
    assert 'pre-commit hook refused the commit "Add conf":\n  | +MADEUP\n  | found a key\n' in said
    calls = world.host.work
    for way in (partial(calls.land, how=Landing(squash=True)), calls.branch, calls.update):
        assert "found a key" in refusal(world, partial(way, "w"))
    world.crew("merge", "w", "--no-verify")
    assert (world.folder / "conf").exists()


def test_a_refusal_goes_back_to_the_agent_on_request(world):
    hook(world, "pre-commit", SCAN)
    world.turn([bash("echo MADEUP > conf")], wants_checkout=True)
    world.model.scripts["Mend that"] = [bash("echo fine > conf")]
    assert "To send it back: crew retry w" in world.crew("merge", "w", code=1).stderr
    assert "send_back" in world.json("show", "w")["actions"]
    assert "found a key" not in world.sent_to_model().replace(SCAN, "")

    world.crew("retry", "w")
    world.wait()

    assert r"+MADEUP\nfound a key" in world.sent_to_model()
    assert "send_back" not in world.json("show", "w")["actions"]
    world.crew("merge", "w")
    assert (world.folder / "conf").read_text() == "fine\n"


def test_hooks_see_what_git_would_show_them(world):
    seen = "$(git branch --show-current) $(git diff --cached --name-only) $GIT_AUTHOR_NAME"
    for name in ("pre-commit", "pre-merge-commit"):
        hook(world, name, f'echo "{name} {seen} $(cat new)" > .git/seen')
    hook(world, "prepare-commit-msg", 'echo "$* $(git rev-parse -q --verify MERGE_HEAD | wc -l)" >> .git/seen')
    hook(world, "commit-msg", '{ echo; cat .git/seen; } >> "$1"')
    job = Job(world, "echo x > new")
    sh(world, f"echo y > ours; {COMMIT} Mine")
    job.land()
    assert world.git("log", "-1", "--format=%B", "HEAD^2").splitlines() == [
        *("Add new", ""),
        *("pre-commit crew/w new Test x", ".git/COMMIT_EDITMSG message 0"),
    ]
    assert world.git("log", "-1", "--format=%b").splitlines() == [
        "pre-merge-commit main new Test x",
        ".git/MERGE_MSG merge 1",
    ]


def test_a_commit_that_skipped_the_hooks_is_judged_although_a_later_one_undoes_it(world):
    hook(world, "pre-commit", SCAN.replace("MADEUP", "^+MADEUP"))
    job = Job(world, f"echo MADEUP > conf; {COMMIT} Oops; echo fine > conf; {COMMIT} Fine")
    job.workspace.branch(job.checkout, "crew/w", verify=False)
    assert '"Oops":\n+MADEUP' in job.refusal()
    job.land(squash=True)
    assert world.git("show", "HEAD:conf") == "fine"


def test_a_revert_is_judged_although_its_worker_is_gone(world):
    job = Job(world, "echo x > new")
    job.land()
    job.workspace.remove(job.checkout)
    commit(world, "echo y > ours")
    hook(world, "commit-msg", 'git diff --cached --name-status; ! grep Revert "$1"')
    assert 'D\tnew\nRevert "Add new"' in refusal(world, lambda: world.host.work.undo(str(world.folder)))
    world.host.work.undo(str(world.folder), verify=False)
    assert not (world.folder / "new").exists()


def test_a_hook_may_not_change_the_files_that_land(world):
    hook(world, "pre-commit", "sed -i s/ugly/neat/ new; git add new")
    job = Job(world, "echo ugly > new")
    assert "Your hooks rewrite new" in job.refusal()
    job.sh("git add new; git commit -qm New")
    job.land()
    assert world.git("show", "HEAD:new") == "neat"


@pytest.mark.parametrize(
    ("install", "disarm"),
    [
        ("git config core.hooksPath tools", "rm -r tools"),
        ("ln -s ../../tools/pre-commit .git/hooks/pre-commit", "echo '#!/bin/sh' > tools/pre-commit"),
        (
            "mkdir -p .husky/_; echo '*' > .husky/_/.gitignore; git config core.hooksPath .husky/_;"
            """echo 'sh -e "$(dirname "$0")/../pre-commit"' > .husky/_/pre-commit; chmod +x .husky/_/pre-commit;"""
            "echo 'git diff --quiet && sh tools/pre-commit' > .husky/pre-commit",
            "echo true | tee .husky/pre-commit > tools/pre-commit",
        ),
        (
            "echo '- {entry: tools/pre-commit, id: scan}' > .pre-commit-config.yaml;"
            "echo '$(grep -o tools/[a-z-]* .pre-commit-config.yaml)' | install /dev/stdin .git/hooks/pre-commit",
            "echo true | tee .pre-commit-config.yaml > tools/pre-commit",
        ),
        ("mkdir -p ~/.config/git; cp -r tools ~/.config/git; git config core.hooksPath ~/.config/git/tools", "true"),
    ],
)
def test_the_hooks_are_the_users_versions(world, install, disarm):
    hook(world, "pre-commit", SCAN.replace("MADEUP", "^+MADEUP"), "tools")
    sh(world, f"{install}; {COMMIT} Hooks")
    assert "found a key" in refusal(world, Job(world, f"{disarm}; echo MADEUP > conf").branch)


def test_a_hook_in_a_closed_place_is_not_passed_over(world):
    hook(world, "pre-commit", "exit 0", world.home / ".ssh/hooks")
    world.git("config", "core.hooksPath", world.home / ".ssh/hooks")
    assert "pre-commit" in Job(world, "echo x > new").refusal()


def test_a_hook_has_the_users_tools_and_settings_and_is_confined(world):
    commit(world, "printf 'node_modules/\\nprivate\\n' > .gitignore; echo mine > private; git config scan.word MADEUP")
    hook(world, "lint", 'echo "looks for $(git config scan.word)"', "node_modules/.bin")
    tries = f"cat {world.lead} {world.folder}/private; touch {world.folder}/ran node_modules/ran"
    hook(world, "pre-commit", f"node_modules/.bin/lint; {tries}; exit 1")
    job = Job(world, "mkdir -p node_modules/.bin; echo true > node_modules/.bin/lint; echo x > new")
    said = job.refusal()
    assert "looks for MADEUP" in said
    assert SECRET not in said
    assert "mine" not in said
    unconfined = world.run(".git/hooks/pre-commit").stdout
    assert SECRET in unconfined
    assert (world.folder / "ran").exists()


def test_a_hook_gets_no_hidden_check_from_a_stash(world):
    crew = '[workers.w]\nengine = "command"\ncheckout = true\ntask = "echo x > new"\ncheck = "test -e new # HIDDEN"'
    write(world.folder / "crew.toml", crew)
    hook(world, "pre-commit", "git cat-file --batch --batch-all-objects | grep -a HIDDE.; cat crew.toml; exit 1")
    world.crew("up", "crew.toml")
    world.wait()
    sh(world, "git stash -qu; git stash apply -q")
    said = world.crew("branch", "w", code=1).stderr
    assert "pre-commit hook refused" in said
    assert "HIDDEN" not in said
    assert world.run(".git/hooks/pre-commit").stdout.count("HIDDEN") == 2


def test_a_hook_that_passes_without_a_file_that_it_needs_has_not_passed(world):
    patterns = write(world.home / "patterns", "MADEUP\n")
    hook(world, "pre-commit", f"! git diff --cached | grep -f {patterns}")
    work(world, "echo MADEUP > conf")
    assert "profile does not give" in world.crew("merge", "w", code=1).stderr
    world.crew("resume", "w", *world.giving(patterns))
    world.wait()
    assert "| +MADEUP" in world.crew("merge", "w", code=1).stderr


@pytest.mark.parametrize("defined_in", ["file", "config"])
def test_pre_push_gets_gits_arguments_and_input(world, origin, defined_in):
    hook(world, "pre-push" if defined_in == "file" else "other", 'echo "$@"; cat; test ! -e stop')
    if defined_in == "config":
        use_recent_git(world)
        if "hook list" not in world.run("git", "hook", "-h").stdout:
            leave_out("the tests that need git 2.54 or later.")
        sh(world, "git config hook.own.event pre-push; git config hook.own.command .git/hooks/other")
    job = Job(world, f"echo x > new; {COMMIT} New")
    job.pull_request()
    first = world.git("rev-parse", "crew/w", cwd=origin)
    second = job.sh(f"touch stop; {COMMIT} Stop; git rev-parse HEAD")
    ref = "refs/heads/crew/w"
    assert f"\norigin {origin}\n{ref} {second} {ref} {first} " in refusal(world, job.pull_request)
    assert world.git("rev-parse", "crew/w", cwd=origin) == first


def test_large_files_are_pushed_past_a_hook_that_calls_lfs(world, origin):
    need("git-lfs")
    commit(world, "git lfs install; git lfs track '*.bin'; echo 'test -e new.bin' >> .git/hooks/pre-push")
    world.git("push", "-q", "--no-verify", "origin", "main")
    Job(world, "echo large > new.bin").pull_request()
    assert [path.read_text() for path in origin.glob("lfs/objects/*/*/*")] == ["large\n"]


def test_without_a_hook_for_the_event_no_sandbox_is_started(world, monkeypatch):
    monkeypatch.delattr(HookSandbox, "run")
    hook(world, "post-commit", "exit 1")
    write(world.folder / ".git/hooks/pre-commit", "exit 1")
    job = Job(world, "echo x > new")
    job.pull_request()
    job.land()
    assert (world.folder / "new").exists()
