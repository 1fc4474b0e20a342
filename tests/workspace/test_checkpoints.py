"""What a checkpoint keeps and a rewind puts back. A plain shell plays the worker, which makes these quick."""

import errno
import os
import random
import re
import time

import pytest

from confine import files
from confine.launch import checkpoints, going_back
from confine.model.errors import CrewError, Refused
from confine.model.profile_spec import BUILT_IN
from confine.model.spec import Spec
from confine.store.records import Record
from confine.workspace.checkpoints import aside, store, timeline
from confine.workspace.git import packing
from tests.support.checkouts import Job, commit, lay_out, sh
from tests.support.world import SECRET, write

pytestmark = pytest.mark.fast
GIT_STATE = "git for-each-ref; git rev-parse --symbolic-full-name HEAD; git stash list; git status --short; git diff"


class Player:
    """Takes turns as a keeper would."""

    def __init__(self, world, folder=None, job=None):
        self.world, self.folder, self.job = world, job.folder if job else folder or world.folder, job
        self.record = Record(world.places, "w")
        os.makedirs(self.record.folder)
        spec = Spec(name="w", folder=str(self.folder), profile_spec=BUILT_IN["default"], checkout=job and job.checkout)
        files.save(self.record.spec_path, spec)
        checkpoints.prepare(self.record, str(self.folder), attached=False)

    def sh(self, line):
        return self.job.sh(line) if self.job else sh(self.world, line, self.folder)

    def turn(self, line, *, ends=True):
        with checkpoints.timeline_of(self.record) as turns:
            turns.begin(line, None)
            self.sh(line)
            if ends:
                turns.end(line, "succeeded", None)
                turns.tidy()

    def rewind(self, number):
        with checkpoints.timeline_of(self.record) as turns:
            self.went = going_back.rewind(self.record, turns, number, None, lambda: None)
            turns.finish_rewind("succeeded", None)
        assert not self.went.skipped
        return list(self.went.kept)

    def files(self):
        found = (path for path in self.folder.rglob("*") if ".git" not in path.parts and not path.is_dir())
        return {
            str(path.relative_to(self.folder)): (path.lstat().st_mode, path.is_symlink() or path.read_bytes())
            for path in found
        }

    def state(self):
        return self.files(), self.sh(f"{GIT_STATE}; git diff --cached")


@pytest.fixture
def world(world):
    yield world
    files.remove(str(world.data / "workers"))  # its records have no status


@pytest.mark.parametrize("layout", ["plain", "subfolder", "linked", "partial", "shallow", "sha256", "reftable"])
def test_in_place_the_users_files_stashes_and_branches_come_back(world, layout):
    player_folder = lay_out(world, layout)
    mine = """git switch -qc side; echo s > side; git add side; git commit -qm Side; git switch -q main
        echo one > stashed; git add stashed; git stash -q; echo two > stashed; git add stashed; git stash -q
        echo staged > both; git add both; echo edited > both; printf 'a\\r\\n' > untracked; git pack-refs --all
        echo key > private; chmod 600 private; ln -s nowhere link; echo kept > forced.log; git add -f forced.log"""
    sh(world, mine, player_folder)
    player = Player(world, player_folder)
    before = player.state()
    player.turn(
        """git reset -q --hard; git clean -qfd; git stash clear; git branch -qD side; git tag -d v1
        git switch -qc side/new; echo new > new; git add new; git commit -qm New
        git reflog expire --expire=now --all; git gc -q --prune=now"""
    )
    after = player.state()
    assert player.rewind(0) == []
    assert player.state() == before
    assert player.sh("git show side:./side stash@{1}:./stashed").split() == ["s", "one"]
    player.sh("git fsck --no-dangling")
    player.sh("git rm -qf forced.log")  # once it is ignored again, no rewind would delete it
    player.rewind(1)
    assert player.state() == after


def test_the_start_is_not_listed_as_later_than_the_first_turn(world):
    lay_out(world, "plain")
    player = Player(world)
    files.remove(player.record.turns_path)  # as for a checkout, whose first turn takes the first checkpoint
    player.turn("touch new")
    start, first = checkpoints.turns_of(player.record)
    assert start.began <= first.began <= start.ended


def test_in_place_the_history_outlasts_the_deletion_of_all_of_it(world):
    lay_out(world, "plain")
    commit(world, "echo mine > unpushed")
    player = Player(world)
    before = player.state(), player.sh("git log --stat")
    player.turn("rm -rf * .git/HEAD .git/index .git/objects .git/refs .git/packed-refs .git/logs ~/origin")
    player.rewind(0)
    player.sh("git fsck && git remote set-head origin main")
    assert (player.state(), player.sh("git log --stat")) == before


def test_a_folder_outside_git_comes_back_with_the_repositories_in_it(world):
    write(world.home / ".gitconfig", "[user]\nname = Test\nemail = test@example.invalid\n")
    sh(
        world,
        """echo '*.tmp' > .gitignore; echo mine > ignored.tmp; mkdir -p deep/er node_modules; echo x > deep/er/file
        echo '* text eol=crlf' > .gitattributes; printf 'odd' > "$(printf 'na\\377me\\n:')"; echo x > node_modules/x
        git init -q inner; cd inner; echo 1 > a; git add a; git commit -qm One; echo 2 > a; git stash -q; echo 3 > a""",
    )
    player, outside = Player(world), write(world.home / "outside/er/file", SECRET)
    before, inner = player.files(), player.sh(f"cd inner; {GIT_STATE}")
    player.turn(f"rm -rf inner deep na* .gitignore; ln -s {outside.parents[1]} deep; mkdir inner; mkfifo pipe")
    player.sh("rm pipe")
    player.rewind(0)
    assert player.files() == before, "the ignored file stays, although the worker had made it count"
    assert player.sh(f"cd inner; {GIT_STATE}") == inner
    assert outside.read_text() == SECRET
    with checkpoints.timeline_of(player.record) as turns:
        assert SECRET not in turns.store.git("cat-file", "--batch-all-objects", "--batch")
        assert "node_modules" not in turns.store.git("ls-files")


def test_what_the_user_did_between_turns_and_since_stays(world):
    world.repository(long="".join(f"{n}\n" for n in range(20)), same="start\n", gone="start\n")
    player = Player(world)
    player.turn("sed -i 's/^1$/worker/' long; echo worker > same; echo worker > new; git branch workers")
    player.sh("sed -i 's/^18$/user/' long; echo user > between; git branch users")
    player.turn("echo again > between; echo worker > second; git add second; git commit -qm Second")
    player.sh("echo user > same; rm gone; echo user > put-away; git stash -qu -- put-away")
    before = player.state()

    assert player.rewind(0) == ["same"]
    contents = {name: content.decode() for name, (_, content) in player.files().items()}
    assert "user" in contents["long"]
    assert "worker" not in contents.pop("long")
    assert contents == {"same": "user\n", "between": "user\n"}
    assert player.sh("git branch --format='%(refname:short)'; git log --format=%s").split() == [
        "main",
        "users",
        "Start",
    ]
    assert player.sh("git show stash^3:put-away") == "user"
    player.rewind(2)
    assert player.state() == before

    player.sh("git add between; git commit -qm Mine")
    assert "refs/heads/main" in player.rewind(1)
    assert player.sh("git log --format=%s").split() == ["Mine", "Second", "Start"]


def test_after_a_keepers_death_what_changes_later_is_the_users(world):
    player = Player(world)
    player.turn("echo worker > theirs", ends=False)
    time.sleep(0.05)
    died = time.time() - 2 * timeline.HEARTBEAT
    time.sleep(0.05)
    os.utime(f"{player.record.checkpoints}/alive", (died, died))
    player.sh("echo user > mine")
    player.rewind(0)
    assert list(player.files()) == ["mine"]


def test_a_checkout_goes_back_exactly_even_from_the_middle_of_a_merge(world):
    world.repository(a="one\n", **{".gitattributes": "*.bat eol=crlf\n", "run.bat": "x\n"})
    player = Player(world, job=Job(world))
    player.turn("echo two > a; git commit -qam Two; echo draft > b")
    first = player.files(), player.sh("git log --oneline; git status --short")
    commit(world, "echo mine > a")
    player.job.follow()
    player.turn("rm run.bat; git stash -qu; ! git merge -q main")
    player.sh("echo by-hand > c; touch .git/index.lock")
    second = player.state(), player.sh("cat .git/MERGE_HEAD")
    player.rewind(1)
    assert (player.files(), player.sh("git log --oneline; git status --short")) == first
    assert player.sh("git rev-parse main; git stash list") == world.git("rev-parse", "main")
    assert player.job.paths() == ["a", "b"]
    assert [turn.kind for turn in checkpoints.turns_of(player.record)] == ["start", "turn", "turn", "edits", "rewind"]
    player.rewind(3)
    assert (player.state(), player.sh("cat .git/MERGE_HEAD")) == second

    player.sh("echo both > a; git commit -qam Merge")
    player.job.land()
    with player.job.workspace.shadow(player.job.checkout) as shadow, pytest.raises(CrewError, match="would undo them"):
        going_back.check_undoes_nothing_of_users(shadow, "w", 1, checkpoints.turns_of(player.record)[1].commit)


def test_a_turn_that_is_quicker_than_its_first_checkpoint_keeps_its_changes(world):
    world.repository(a="one\n", b="one\n")
    player = Player(world, job=Job(world))
    player.turn("true")
    player.sh("echo by-hand > mine")
    sent = time.time()
    player.sh("sleep 0.05; echo two > a; rm b")
    with checkpoints.timeline_of(player.record) as turns:
        turns.begin("", None, sent)
        turns.end("", "succeeded", None)
        assert re.findall(r"diff --git a/(\w+)", turns.patch(2)) == ["a", "b"]


def test_a_folder_past_the_limit_is_refused(world, monkeypatch):
    monkeypatch.setattr(store, "MOST_FILES", 3)
    sh(world, "touch a b c d")
    with pytest.raises(Refused, match="more than 3 files"):
        Player(world)
    write(world.folder / ".gitignore", "a\nb\n")
    files.remove(str(world.data / "workers"))
    assert len(checkpoints.turns_of(Player(world).record)) == 1


def test_old_turns_make_room_and_the_users_changes_outlast_them(world, monkeypatch):
    monkeypatch.setattr(timeline, "MOST_GROWTH", 2**20)
    monkeypatch.setattr(packing, "_SLACK", 2**17)
    write(world.folder / "data", "first")
    player = Player(world)
    for number in range(10):
        player.turn("head -c 300000 /dev/urandom > data")
        player.sh(f"echo user > mine-{number}")
    assert packing.size_of(f"{player.record.checkpoints}/objects") < 1.5 * 2**20
    with pytest.raises(CrewError, match="has made room"):
        player.rewind(1)
    player.rewind(0)
    assert sorted(player.files()) == ["data", *(f"mine-{number}" for number in range(10))]
    assert (world.folder / "data").read_text() == "first"


def test_ten_versions_of_a_file_take_the_room_of_a_few(world, monkeypatch):
    monkeypatch.setattr(packing, "_SLACK", 2**19)
    world.repository()
    player = Player(world, job=Job(world))
    write(player.folder / "data", bytes(16) + random.Random(0).randbytes(2**19 - 16))
    for number in range(10):
        player.turn(f"echo {number} >> data")
        player.job.workspace.changes(player.job.checkout, with_patches=False)
    for kept in ("checkpoints", "git"):
        assert packing.size_of(f"{player.record.private}/{kept}/objects") < 4 * 2**19, kept
    player.rewind(2)
    assert (player.folder / "data").read_bytes()[2**19 :] == b"0\n1\n"
    player.job.land()
    assert (world.folder / "data").read_bytes()[2**19 :] == b"0\n1\n"


@pytest.mark.parametrize("place", ["checkout", "in place", "another disk"])
def test_what_a_turn_made_and_ignored_is_moved_aside_and_comes_back(world, monkeypatch, place):
    world.repository(**{".gitignore": ".env\n"})
    player = Player(world, job=Job(world) if place == "checkout" else None)
    if place == "another disk":
        rename = os.rename

        def rename_on_one_disk(old, new, **folders):
            if old == new:
                raise OSError(errno.EXDEV, "Invalid cross-device link")
            rename(old, new, **folders)

        monkeypatch.setattr(aside.os, "rename", rename_on_one_disk)
    player.turn("echo out/ >> .gitignore; mkdir out; echo TOKEN > out/dump; ln -s / out/link; echo key > .env")
    before = player.files()
    player.rewind(0)
    assert player.went.set_aside == ("out/dump", "out/link")
    assert player.sh("git status --short --ignored") == "!! .env"
    player.rewind(1)
    assert player.files() == before
    player.rewind(0)
    assert player.sh("git status --short") == ""


def test_what_only_the_workers_git_ignores_is_no_work_after_a_rewind(world):
    world.repository()
    player = Player(world, job=Job(world))
    player.turn("mkdir -p .git/info __pycache__; echo dump >> .git/info/exclude; touch dump __pycache__/a")
    assert player.job.paths() == ["__pycache__/a", "dump"]
    player.rewind(0)
    assert player.job.paths() == []


@pytest.mark.parametrize("place", ["checkout", "in place"])
def test_small_ignored_files_that_a_turn_destroyed_come_back(world, place):
    world.repository(**{".gitignore": ".env*\nkeys/\nmany/\n"})
    job = Job(world) if place == "checkout" else None
    made = "echo A=1 > .env; chmod 600 .env; echo B=1 > .env.test; mkdir keys; echo k > keys/a"
    job.sh(made) if job else sh(world, made)
    player = Player(world, job=job)
    player.turn("true")
    before = player.files()
    player.turn("rm -r .env keys; echo B=2 > .env.test")
    player.rewind(1)
    assert player.files() == before
    player.rewind(2)
    assert player.sh("cat .env.test") == "B=2"


def test_a_rewind_keeps_the_users_changes_to_ignored_files_and_those_past_the_limits(world):
    world.repository(**{".gitignore": "*.env\nmany/\n"})
    sh(world, "echo 1 | tee edited.env deleted.env grown.env; mkdir many; cd many; touch $(seq 60)")
    player = Player(world)
    player.turn("echo worker > edited.env; head -c 2000000 /dev/zero > grown.env; rm many/1")
    player.sh("echo user > edited.env; rm deleted.env; echo user > new.env")
    player.turn("rm new.env")
    assert player.rewind(0) == ["edited.env"]
    assert player.sh("ls *.env").split() == ["edited.env", "grown.env", "new.env"]
    assert player.sh("cat edited.env new.env").split() == ["user", "user"]
    assert (world.folder / "grown.env").stat().st_size == 2_000_000
    assert not (world.folder / "many/1").exists()


def test_the_users_files_stay_in_a_folder_that_the_worker_had_ignored(world):
    world.repository(**{".gitignore": ".env\n"})
    write(world.folder / ".env", "mine")
    player = Player(world)
    player.turn("echo out/ >> .gitignore; mkdir out; touch out/dump out/edited; mv .env out/moved")
    player.sh("sleep 0.02; echo mine > out/edited; echo mine > out/mine; sleep 0.02")
    player.turn("true")
    player.rewind(0)
    assert sorted(os.listdir(world.folder / "out")) == ["edited", "mine", "moved"]


def test_changes_of_the_workers_that_the_user_has_staged_leave_the_index(world):
    world.repository(conf="c\n", gone="g\n", long="".join(f"{n}\n" for n in range(20)))
    sh(world, "echo mine > intended; git add -N intended")
    player = Player(world)
    player.turn("git reset -q; echo BAD >> conf; echo BAD > bad; rm gone; sed -i 's/^1$/BAD/' long")
    player.sh("sed -i 's/^18$/user/' long; git add conf bad gone long")
    before = player.state()
    player.rewind(0)
    assert player.went.unstaged == ("bad", "conf", "gone", "long")
    assert player.sh("git status --short").splitlines() == ["A intended", "M  long"]
    assert re.findall(r"^[-+]\w+", player.sh("git diff --cached"), re.MULTILINE) == ["-18", "+user"]
    player.rewind(1)
    assert player.state() == before


def test_permissions_come_back_and_the_users_stay(world):
    modes = {"closed": 0o700, "later": 0o755, "key": 0o600, "r": 0o400, "ro": 0o444, "shared": 0o664, "run": 0o750}
    sh(world, "mkdir closed later; touch closed/a later/a key r ro shared run plain")
    for name, bits in modes.items():
        (world.folder / name).chmod(bits)
    player = Player(world)
    player.turn("chmod 644 key; rm -rf closed r ro shared run; echo worker > new; chmod 600 new")
    player.sh("chmod 710 later; echo user > new")
    player.turn("rm -r later")
    player.rewind(0)
    modes |= {"later": 0o710, "new": 0o600}
    assert {name: (world.folder / name).stat().st_mode & 0o777 for name in modes} == modes


@pytest.mark.parametrize("in_place", [False, True])
def test_a_turn_past_the_limit_is_rewound_and_nothing_is_lost(world, monkeypatch, in_place):
    world.repository(grows="small\n")
    monkeypatch.setattr(store, "MOST_BYTES", 1000)
    player = Player(world, job=None if in_place else Job(world))
    first = player.files()
    player.turn("seq 900 > big; seq 900 >> grows; echo BAD > bad")
    turn, second = checkpoints.turns_of(player.record)[1], player.files()
    assert turn.outcome == "succeeded"
    for _ in range(2):
        player.rewind(0)
        assert player.files() == first
        assert sorted(player.went.set_aside) == ["big", "grows"]
        player.rewind(1)
        assert player.files() == second
        assert not player.went.missing
    player.sh("sleep 0.02; rm big; echo mine >> grows")
    player.rewind(1)
    assert player.went.missing == ("big", "grows")
    if in_place:
        player.rewind(0)
        assert player.sh("tail -1 grows") == "mine"


def test_only_the_lines_that_meet_the_users_stay_and_a_pushed_branch_is_named(world):
    lay_out(world, "plain")
    commit(world, "seq 30 > nums")
    player = Player(world)
    player.turn("sed -i 's/^2$/w2/; s/^20$/w20/' nums; git commit -qam Work")
    player.sh("sed -i 's/^3$/u3/' nums; git push -q origin main:other")
    assert player.rewind(0) == ["nums"]
    assert re.findall(r"[uw]\d+", player.sh("cat nums")) == ["w2", "u3"]
    assert player.went.pushed == ("main",)
