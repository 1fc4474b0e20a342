"""Whatever an earlier release stored opens whole."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from confine.keeper import liveness
from confine.launch.checkout import workspace_of
from tests.support.checkouts import commit, lay_out, sh
from tests.support.cutting import KILL_CALLER, cut_points
from tests.support.release import FIRST, RELEASES, Installation
from tests.support.world import until, write
from tui.demo.model import bash

pytestmark = pytest.mark.bubblewrap  # the first release has no other on Linux
each_release = pytest.mark.parametrize("version", RELEASES)


def old_work(world, version, line):
    """Returns the release's command. Today's code has not seen the worker."""
    old = Installation(world, version)
    old("start", "--name", "w", "--checkout", "--engine", "command", line)
    old("wait", "w")
    until(lambda: not world.processes())
    return old


def changed_files(world):
    return [file["path"] for file in world.json("diff", "w")["files"]]


@each_release
def test_a_checkout_that_was_merged_before_resumes_updates_and_merges_again(world, version):
    world.repository()
    old_work(world, version, "echo more >> theirs")("merge", "w")
    assert [(worker["work"], worker["repository"]) for worker in world.json("list")] == [("landed", str(world.folder))]
    world.crew("resume", "w")
    world.wait()
    commit(world, "echo x > ours")
    assert changed_files(world) == ["theirs"]
    world.crew("update", "w")
    world.crew("merge", "w")
    world.crew("rm", "w")
    assert sh(world, "cat theirs ours") == "more\nmore\nx"


def test_a_checkout_of_a_partial_clone_deletes_nothing(world):
    lay_out(world, "partial")
    old_work(world, FIRST, "echo more >> src/a")
    assert changed_files(world) == ["src/a"]
    world.crew("merge", "w")
    assert "far/e" in world.git("ls-tree", "-r", "main")


def test_a_checkout_is_left_alone_while_its_old_keeper_lives(world):
    world.repository()
    Installation(world, FIRST)("start", "--name", "w", "--checkout", "--engine", "command", "touch new; sleep 100")
    until((world.root / "data-checkouts/w/new").exists)
    assert "crew kill w" in world.crew("diff", "w", code=1).stderr
    assert "crew kill w" in world.crew("shell", "w", "--", "true", code=None).stderr
    assert not (world.root / "data-checkouts/.lent").exists()
    world.crew("kill", "w")
    assert changed_files(world) == ["new"]


def test_a_migrated_checkout_is_guarded_and_no_link_in_it_was_followed(world):
    world.repository()
    world.git("config", "--global", "core.hooksPath", "hooks")
    victim = write(world.home / "victim", "mine")
    old_work(world, FIRST, f"ln -s {victim} .git/config.lock; ln -s {victim} .git/commondir.lock; touch new")
    assert changed_files(world) == ["new"]
    assert victim.read_text() == "mine"
    assert world.git("config", "core.hooksPath", cwd=world.root / "data-checkouts/w") == "/dev/null"
    attempts = "git log -1 --format=%s; echo x >> .git/config || echo refused"
    assert world.crew("shell", "w", "--", "sh", "-c", attempts).stdout == "Start\nrefused\n"


def test_a_migration_survives_a_kill_at_any_step_and_a_second_command(world):
    world.repository()
    old = old_work(world, FIRST, f"cat {world.lead}; echo x >> merged")
    old("merge", "w")
    sh(world, "echo x > unlanded", cwd=world.root / "data-checkouts/w")
    places = [world.data, world.root / "data-checkouts"]
    for place in places:
        shutil.copytree(place, f"{place}.stored", symlinks=True)

    def check_and_restore():
        record = world.record()
        status = liveness.status_of(record)
        changes = workspace_of(world.places, record).changes(record.spec().checkout, with_patches=False)
        assert [file.path for file in changes.files] == ["unlanded"]
        assert (status.outcome, status.high_flags) == ("succeeded", 1)
        assert (world.data / "workers/w/migrated").exists()
        for place in places:
            shutil.rmtree(place)
            shutil.copytree(f"{place}.stored", place, symlinks=True)

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda _: changed_files(world), range(3))) == [["unlanded"]] * 3
    check_and_restore()
    for _ in cut_points(world, ["completion", "bash"], KILL_CALLER):
        check_and_restore()


@each_release
def test_how_its_turns_ended_decides_a_merge(world, version):
    old = Installation(world, version)
    world.repository()
    world.model.scripts |= {"job-whole": [bash("touch whole"), "Done."], "job-half": [bash("touch half; sleep 100")]}
    for name in ("whole", "half"):
        old("start", "--name", name, "--checkout", f"job-{name}")
    old("wait", "whole")
    until((world.root / "data-checkouts/half/half").exists)
    for name in ("whole", "half"):
        old("kill", name)
    assert "cut off" in world.crew("merge", "half", code=1).stderr
    world.crew("merge", "whole")
    assert (world.folder / "whole").exists()


@each_release
def test_a_message_that_was_stored_for_a_refused_worker_is_delivered(world, version):
    old = Installation(world, version)
    later = world.home / "later"
    old("start", "--name", "w", "--folder", later, "the-task", code=125)
    old("resume", "w", "the-message", code=125)
    later.mkdir()
    world.crew("resume", "w")
    world.wait()
    assert "the-task\\n\\nthe-message" in world.sent_to_model()


@each_release
def test_every_json_field_that_it_printed_is_printed_the_same(world, version):
    old = Installation(world, version)
    world.profile("own", 'extends = "default"\n[env]\nWORD = "quince"')
    old("start", "--name", "w", "--profile", "own", "--engine", "command", f"echo $WORD; cat {world.lead}")
    old("start", "--folder", "missing", "x", code=125)
    old("wait", "w", code=None)
    questions = (["list"], ["show", "w"], ["flags"], ["refusals"], ["explain", str(world.lead)])
    printed = [json.loads(old(*arguments, "--json").stdout) for arguments in questions]
    for arguments, before in zip(questions, printed, strict=True):
        now = world.json(*arguments)
        pairs = zip(before, now, strict=True) if isinstance(before, list) else [(before, now)]
        assert before, arguments
        for earlier, new in pairs:
            assert new | earlier == new, arguments
    world.crew("resume", "w")
    world.wait()
    assert world.logs().count("quince\n") == 2
