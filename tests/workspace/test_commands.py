"""The commands around a checkout, with real workers."""

import json

import pytest

from confine.model.spec import Caps
from tests.support.checkouts import commit, sh, work
from tests.support.world import SECRET, until, write
from tui.demo.model import bash


@pytest.fixture(autouse=True)
def repository(world):
    world.repository(readme="hello\n", **{".gitignore": ".env\nbuilt\n"})


def project(world, text):
    return write(world.folder / ".crew/project.toml", text)


def test_the_set_up_line_runs_once_confined_before_the_task_and_off_the_clock(world):
    project(world, f"setup = 'echo setting up; cat {world.lead}; sleep 4; echo x >> built'")
    work(world, "test $(wc -l < built) = 1; sleep 0.6", caps=Caps(seconds=3.9))
    assert "setting up" in world.logs() and SECRET not in world.logs() and world.status().seconds < 3.9
    world.workers.resume("w")
    assert world.wait().state == "done" and world.logs().count("setting up\n") == 1


def test_set_up_and_checks_are_kept_from_closed_stores_as_the_worker_is(world):
    line = f"! cat {write(world.home / '.ssh/id_ed25519', 'key')}"
    project(world, f"setup = '{line}'")
    work(world, "true", check=line)
    assert world.status().check == "passed"


def test_a_failed_set_up_fails_the_worker_before_any_model_call_and_is_tried_again(world):
    project(world, "setup = 'echo no compiler >&2; exit 3'")
    status = world.turn([], wants_checkout=True)
    assert (status.state, status.detail) == ("failed", "The set-up line exited with code 3: no compiler")
    assert world.requests == []
    project(world, "setup = 'echo mended'")
    world.workers.resume("w")
    assert world.wait().state == "idle" and "task for w" in world.sent_to_model()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("setup = 'npm\xa0ci'", "no-break space"),
        ("setup =\xa0'npm ci'", "no-break space"),
        ("```toml\nsetup = 'npm ci'\n```", "Markdown fence"),
    ],
)
def test_a_project_file_pasted_from_a_page_is_refused_with_the_cause(world, text, cause):
    project(world, text)
    assert cause in world.crew("start", "--checkout", "--engine", "command", "true", code=125).stderr


def test_copy_needs_accepting_and_brings_nothing_that_is_closed(world):
    path = project(world, 'copy = [".env", "built"]')
    write(world.folder / ".env", "PORT=1")
    write(world.folder / "built", SECRET)
    assert f"crew accept {path}" in world.crew("start", "--checkout", "--engine", "command", "true", code=125).stderr
    assert "copies .env" in world.crew("accept", ".crew/project.toml").stdout
    world.profile("wary", f'closed = ["{world.folder}/built"]')
    work(world, "grep PORT .env && test ! -e built", profile="wary")
    work(world, "test -e built", "open")


def test_a_check_sees_what_would_land_and_a_fresh_set_up(world):
    project(world, "setup = 'echo fresh > built'")
    line = "echo leftover > built; echo x > .env; echo x > new"
    work(world, line, check="grep fresh built && test ! -e .env && test -e new && git status")
    assert world.status().check == "passed", world.status().check_output


def test_from_a_branch_or_another_workers_work(world):
    sh(world, "git switch -qc topic; echo t > topic; git add .; git commit -qm Topic; git switch -q main")
    for name, start, line in (("a", "topic", "cat topic > a"), ("b", "a", "cat a > b")):
        world.crew("start", "--name", name, "--from", start, "--engine", "command", line)
        world.wait(name)
    world.crew("rm", "--force", "a")
    world.crew("merge", "b")
    assert sh(world, "cat topic a b") == "t\nt\nt"
    assert "no branch, tag or commit 'nope'" in world.crew("start", "--from", "nope", "x", code=125).stderr


def test_the_json_says_how_the_work_stands(world):
    def listed():
        return [(worker["work"], worker["repository"]) for worker in world.json("list")]

    work(world, "echo theirs > readme; echo {} > .mcp.json")
    work(world, "true", "idle")
    world.command("true", "plain")
    world.wait("plain")
    assert listed() == [(state, str(world.folder)) for state in ("ready", "none", None)]
    assert world.json("diff", "w")["files"] == [
        {"path": ".mcp.json", "added": 1, "removed": 0, "guarded": True},
        {"path": "readme", "added": 1, "removed": 1, "guarded": False},
    ]
    assert "+1      -1  readme" in world.crew("diff", "--stat", "w").stdout
    commit(world, "echo ours > readme")
    assert listed()[0][0] == "conflicts" and world.json("diff", "w")["conflicts"] == ["readme"]
    world.git("reset", "-q", "--hard", "HEAD~")
    world.crew("merge", "w", "--trust", "--squash", "--message", "All of it")
    assert listed()[0][0] == "landed" and world.git("log", "-1", "--format=%s") == "All of it"


def test_update_hands_a_conflict_to_the_worker_with_the_files_named(world):
    assert world.turn([bash("echo theirs > readme")], wants_checkout=True).work == "ready"
    commit(world, "echo x > other")
    assert "Brought main" in world.crew("update", "w").stdout
    commit(world, "echo ours > readme")
    assert "asked to resolve" in world.crew("update", "w").stdout
    folder = world.wait().folder
    assert "these files conflict: readme" in world.sent_to_model() and world.flags() == []
    refusal = world.crew("merge", "w", code=1).stderr
    assert "middle of a git merge" in refusal and "crew send w 'Finish or abort the merge'" in refusal
    sh(world, "echo both > readme; git commit -qa --no-edit", cwd=folder)
    world.crew("merge", "w")
    assert (world.folder / "readme").read_text() == "both\n"


def test_a_command_takes_no_messages_so_the_fix_is_for_the_user(world):
    folder = work(world, "echo x > new; git bisect start")
    for command in ("merge", "branch", "update"):
        refusal = world.crew(command, "w", code=1).stderr
        assert f"Run git bisect reset, in {folder}." in refusal and "crew send" not in refusal
    sh(world, "git bisect reset", cwd=folder)
    world.crew("merge", "w")


def test_main_follows_while_the_worker_runs(world):
    world.command("until git cat-file -e main:late; do sleep 0.1; done; git rebase main", wants_checkout=True)
    commit(world, "echo x > late")
    assert world.wait().state == "done"


def test_pr_pushes_a_branch_and_calls_gh(world):
    work(world, "echo x > new; git add .; git commit -qm 'Add new'")
    write(world.bin / "gh", '#!/bin/sh\nprintf "%s\\n" "$@" > ~/asked; echo https://example.invalid/1').chmod(0o755)
    assert "no remote" in world.crew("pr", "w", code=1).stderr
    sh(world, "git clone -q --bare . ~/origin.git; git remote add origin ~/origin.git")
    assert world.crew("pr", "w").stdout == "https://example.invalid/1\n"
    asked = "pr|create|--head|crew/w|--base|main|--title|Add new|--body|### Commits||- Add new|"
    assert (world.home / "asked").read_text().replace("\n", "|").startswith(asked)
    assert world.git("show", "crew/w:new", cwd=world.home / "origin.git") == "x" and not (world.folder / "new").exists()
    assert "on the branch other" in world.crew("branch", "w", "other").stdout


def start_crew(world, task):
    lines = f'[workers.a]\nengine = "command"\ncheckout = true\ncheck = "true # {SECRET}"\ntask = {json.dumps(task)}'
    write(world.folder / "crew.toml", lines)
    world.crew("up")
    folder = world.root / "data-checkouts/a"
    until((folder / "ready").exists)
    return folder


def test_a_check_stays_hidden_after_a_stash_and_from_workers_outside_its_crew(world):
    dump = "cat-file --batch-all-objects --batch"
    look = f"(git {dump}; git -C {world.folder} {dump}; cat {world.folder}/crew.toml) | grep -a 'secret word[s]'; true"
    folder = start_crew(world, f"touch ready; until git cat-file -e main:late; do sleep 0.1; done; {look}; sleep 60")
    sh(world, "git stash -qu; git stash pop -q; touch late; git add late; git commit -qm Late")
    assert SECRET in sh(world, look, cwd=world.folder)
    work(world, look, "outsider")
    assert "crew that is at work" in world.crew("exec", "--", "true", code=125).stderr
    until(lambda: world.flags("a"))
    assert SECRET not in world.logs("a") + world.logs("outsider") + sh(world, f"git {dump}", cwd=folder)
    world.workers.kill("a")
    world.crew("exec", "--", "true")
