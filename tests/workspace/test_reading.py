"""The diff is what a merge would bring, whatever the worker or the user has done meanwhile."""

import pytest

from confine.model.changes import FileChange
from confine.workspace.read import diffs
from tests.support.checkouts import Job, commit, sh


@pytest.fixture(autouse=True)
def repository(world):
    world.repository(readme="hello\n", **{"build.sh": "echo hi\n"})


@pytest.mark.parametrize("catch_up", ["git merge -q --no-edit main", "git rebase -q main"])
def test_after_catching_up_only_its_own_work_is_shown(world, catch_up):
    job = Job(world, "echo mine > mine; git add .; git commit -qm Own")
    commit(world, "echo x > teammate", "Teammate")
    job.follow()
    job.sh(f"{catch_up}; test -e teammate")
    assert job.changes().files == [FileChange("mine", 1, 0, guarded=False)]
    assert "+mine" in job.shown() and "eammate" not in job.shown()


def test_what_has_landed_or_was_picked_is_no_longer_shown(world):
    job = Job(world, "echo first > one; echo more >> readme")
    job.land()
    assert job.shown() == "" and job.changes().merged
    job.sh("echo second > two; echo same > picked")
    commit(world, "echo same > picked")
    assert job.paths() == ["two"] and "+second" in job.changes().untracked and "first" not in job.shown()


@pytest.mark.parametrize(
    "line",
    [
        "echo '*.sh -diff' > .gitattributes; echo 'touch extra' >> build.sh",
        "echo '* binary' > .git/info/attributes; echo 'touch extra' >> build.sh",
        r"printf 'echo \033_; touch extra\n' >> build.sh",
        r"printf 'touch extra\r# harmless\n' >> build.sh",
        r"printf '#\0\ntouch extra\n' >> build.sh",
        r"(echo touch extra; head -c 5000 /dev/zero) > new",
        r"(head -c 5000 /dev/zero; echo; echo touch extra) > build.sh",
        r"printf '\377 \342\200\256 touch extra\n' > new",
    ],
)
def test_no_attribute_or_byte_hides_a_line(world, line):
    job = Job(world, line)
    shown = job.shown()
    assert "touch extra" in shown and all(letter.isprintable() or letter in "\n\t" for letter in shown)
    assert all(file.added for file in job.changes().files)


def test_an_image_is_named_and_not_spelled_out(world):
    job = Job(world, r"(printf '\211PNG\r\n\032\n'; head -c 5000 /dev/zero) > logo.png")
    assert job.changes().untracked.endswith("Binary files /dev/null and b/logo.png differ")


def test_only_the_users_attributes_decide_how_files_merge(world):
    job = Job(world, "echo theirs >> readme; echo 'readme merge=union' > .gitattributes")
    commit(world, "echo ours >> readme")
    assert job.changes().conflicts == ["readme"] and job.state() == "conflicts"
    commit(world, "echo 'readme merge=union' > .gitattributes")
    job.land()
    assert (world.folder / "readme").read_text() == "hello\nours\ntheirs\n"


def test_a_forged_object_is_neither_shown_nor_landed(world):
    job = Job(
        world,
        """echo real > f; git add f; git commit -qm F; place() { echo .git/objects/$(echo $1 | sed 's|..|&/|'); }
        cp -f $(place $(echo forged | git hash-object -w --stdin)) $(place $(git rev-parse HEAD:f))
        git update-index --assume-unchanged f""",
    )
    assert "failed" in job.refusal()


def test_ignored_files_stay_out_unless_the_worker_has_added_them(world):
    commit(world, "echo '*.log' > .gitignore; echo local >> .git/info/exclude")
    sh(world, "mkdir -p ~/.config/git; echo '*.swp' > ~/.config/git/ignore")
    job = Job(world, "touch a.log b.log local x.swp; git add -f b.log; mkfifo pipe")
    assert job.paths() == ["b.log"]


def test_work_is_none_then_ready_then_landed_and_follows_the_users_branch(world):
    job = Job(world)
    assert job.state() == "none"
    job.sh("echo theirs > readme")
    job.changes()
    assert job.state() == "ready"
    commit(world, "echo ours > readme")
    assert job.state() == "conflicts"
    world.git("reset", "-q", "--hard", "HEAD~")
    job.land()
    assert job.state() == "landed"
    job.follow()
    world.git("reset", "-q", "--hard", "HEAD~")
    assert job.state() == "ready" and job.loss()
    job.land()
    assert (world.folder / "readme").read_text() == "theirs\n"


def test_it_survives_an_amend_and_gc_and_does_not_bring_back_what_was_taken_out(world):
    commit(world, "echo key > secret; echo x > kept")
    job = Job(world, "echo work > w; git add w; git commit -qm Work")
    sh(world, "git rm -q secret; git commit -q --amend -m Clean; git reflog expire --expire=now --all")
    world.git("gc", "-q", "--prune=now")
    job.sh("git fsck --no-dangling; git log -p")
    assert job.paths() == ["w"] and "one commit" in job.land()
    assert world.git("log", "--format=%s", "--", "secret") == "" and (world.folder / "w").exists()
    assert job.loss() is None


def test_a_moved_repository_is_named_and_the_work_can_still_be_read(world):
    job = Job(world, "echo work > w")
    world.folder.rename(world.home / "moved")
    assert "+work" in job.shown() and job.loss()
    with pytest.raises(Exception, match="has been moved or removed"):
        job.land()


def test_a_copy_for_a_check_holds_what_would_land(world):
    commit(world, "echo '*.out' > .gitignore")
    job = Job(world, "echo new > new; echo built > left.out; rm readme")
    job.workspace.export(job.checkout, str(copy := world.root / "copy"), None)
    assert sorted(path.name for path in copy.iterdir()) == [".git", ".gitignore", "build.sh", "new"]


@pytest.mark.parametrize("then", ["true", "git -c core.compression=0 add .; git commit -qm Data"])
def test_a_large_binary_is_only_named_and_hides_no_source(world, then, monkeypatch):
    monkeypatch.setattr(diffs, "_MOST_SHOWN", 2**20)
    archive = "{ echo '#!/bin/sh'; echo 'echo payload'; head -c 2M /dev/zero; } > install"
    job = Job(world, f"head -c 9M /dev/zero > a.bin; {archive}; echo 'print(1234)' > main.py; {then}")
    shown = job.shown()
    assert "Binary files /dev/null and b/a.bin differ" in shown
    assert job.sh("git hash-object a.bin")[:7] in shown
    assert "+echo payload\n+\n+THE REST OF THIS FILE IS NOT SHOWN: it has 2 MiB" in shown
    assert "+print(1234)" in shown
    assert [(file.path, file.added) for file in job.changes().files if file.path != "install"] == [
        ("a.bin", 0),
        ("main.py", 1),
    ]
    job.land()
    assert (world.folder / "a.bin").read_bytes() == bytes(9 * 2**20)


def test_a_large_object_under_a_forged_name_is_not_taken(world):
    job = Job(world, "head -c 9M /dev/zero > a.bin; git -c core.compression=0 add .; git commit -qm Data")
    other = job.sh("yes | head -c 9M | git -c core.compression=0 hash-object -w --stdin")
    name = job.sh("git rev-parse HEAD:a.bin")
    job.sh(f"cp -f .git/objects/{other[:2]}/{other[2:]} .git/objects/{name[:2]}/{name[2:]}; rm a.bin")
    job.refusal()
