"""Checkouts on another machine: what is sent there, and how the work comes back."""

import os
import random
import shlex

import pytest

from tests.support.world import SECRET, until, write


def start(world, line, *options, name="w", code=0):
    done = world.crew("start", "--host", "box", "--name", name, "--engine", "command", *options, line, code=code)
    if code == 0:
        world.crew("wait", f"box:{name}")
    return done


def commit(world, **contents):
    for name, text in contents.items():
        write(world.folder / name, text)
    world.git("add", ".")
    world.git("commit", "-qm", "More")


def test_work_is_reviewed_and_landed_here_by_the_same_checks(world, box):
    world.repository(a="one\n", b="one\n")
    line = "echo two > a; git commit -qam Two; echo three > b; echo new > c; echo {} > .mcp.json"
    start(world, line, "--checkout")
    (worker,) = world.json("list")
    assert (worker["name"], worker["host"], worker["work"]) == ("box:w", "box", "ready")
    assert worker["repository"] == str(world.folder) and worker["folder"].startswith(str(box.world.data))
    diff = world.json("diff", "box:w")
    assert "+two" in diff["committed"] and "+three" in diff["uncommitted"] and "+new" in diff["untracked"]

    assert "not merged" in world.crew("rm", "box:w", code=1).stderr
    assert "crew merge --trust box:w" in world.crew("merge", "box:w", code=1).stderr
    world.crew("branch", "box:w")
    assert world.git("show", "crew/w:c") == "new" and not (world.folder / "c").exists()
    assert "Merged box:w into main" in world.crew("merge", "--trust", "box:w").stdout
    assert [(world.folder / name).read_text() for name in "abc"] == ["two\n", "three\n", "new\n"]
    assert world.json("list")[0]["work"] == "landed"
    world.crew("rm", "box:w")
    assert box.world.workers.all() == [] and os.listdir(world.data / "hosts/box") == [".removed"]


def test_a_worker_there_is_rewound_and_forked_and_the_fork_lands_here(world, box):
    world.repository()
    start(world, "echo run >> count; git add count; git commit -qm Run", "--checkout")
    world.crew("resume", "box:w")
    world.crew("wait", "box:w")
    assert [turn["added"] for turn in world.json("turns", "box:w")] == [0, 1, 1]
    assert "crew rewind box:w 2" in world.crew("rewind", "box:w", "0").stdout
    assert world.json("diff", "box:w")["files"] == []
    fork = world.json("fork", "box:w", "1", "--name", "f")
    assert (fork["name"], fork["from"], fork["work"]) == ("box:f", ["box:w"], "ready")
    world.crew("merge", "box:f")
    assert (world.folder / "count").read_text() == "run\n"


def test_the_users_rules_hold_here_for_work_from_there(world, box):
    world.repository(**{".gitignore": ".env\n", ".worktreeinclude": ".env\n"})
    write(world.folder / ".env", "KEY=made-up\n")
    hook = f"#!/bin/sh\ncat {world.lead}; git diff --cached --name-only; exit 1"
    write(world.folder / ".git/hooks/pre-commit", hook).chmod(0o755)
    start(world, "cp .env copy; git add copy; git commit -qm Oops; git mv copy new; echo x > new", "--checkout")
    said = world.crew("merge", "box:w", code=1).stderr
    assert "  | new\n" in said
    assert SECRET not in said
    assert "copy, with what is in .env" in world.crew("merge", "box:w", "--no-verify", code=1).stderr


def test_an_update_follows_a_squash_and_stops_at_a_conflict(world, box):
    world.repository(a="one\n", b="one\n")
    start(world, "echo two > a; git commit -qam Two", "--checkout")
    world.crew("merge", "--squash", "box:w")
    world.crew("shell", "box:w", "--", "sh", "-c", "echo three > a")
    commit(world, b="mine\n")
    assert "Brought main" in world.crew("update", "box:w").stdout
    assert world.crew("shell", "box:w", "--", "cat", "a", "b").stdout == "three\nmine\n"
    assert "not merged" in world.crew("rm", "box:w", code=1).stderr

    commit(world, a="mine\n")
    assert world.json("list")[0]["work"] == "conflicts"
    assert "crew update box:w" in world.crew("merge", "box:w", code=1).stderr
    assert "conflicts with box:w's work in a" in world.crew("update", "box:w", code=1).stderr
    assert "crew shell box:w" in world.crew("merge", "box:w", code=1).stderr
    world.crew("shell", "box:w", "--", "sh", "-c", "echo both > a; git commit -qam Both")
    world.crew("merge", "box:w")
    assert (world.folder / "a").read_text() == "both\n"


def test_only_missing_objects_and_chosen_files_are_sent_and_none_in_a_command_line(world, box):
    world.repository(**{"large": random.Random(1).randbytes(1_500_000), ".gitignore": "*.env\n", "sub/x": ""})
    world.git("switch", "-qc", "private")
    commit(world, diary="private words")
    private = world.git("rev-parse", "HEAD")
    world.git("switch", "-q", "main")
    write(world.folder / "app.env", "copied words")
    write(world.folder / "closed.env", "closed words")
    write(world.folder / ".worktreeinclude", "*.env\n")
    write(world.folder / ".crew/project.toml", 'setup = "echo set up > made.env"')
    world.profile("own", f'closed = ["{world.folder}/closed.env"]\n[env]\nFROM_PROFILE = "profile words"')
    world.env["GOFLAGS"] = "local words"
    write(box.profile, f'echo "$0" >> {box.world.root}/commands')
    line = f"cat ../*.env; env; pwd; git cat-file -t {private}; ls {box.world.data}/parcels || echo kept apart"
    start(world, line, "--checkout", "--folder", "sub", "--profile", "own", "--check", "grep -q copied ../app.env")
    logs, first = world.logs("box:w"), box.sent
    assert [
        words
        for words in ("copied words", "set up", "profile words", "/w/sub\n", "kept apart", "[check passed]")
        if words not in logs
    ] == []
    assert not any(words in logs for words in ("closed words", "local words", "\ncommit\n"))
    assert set((box.world.root / "commands").read_text().splitlines()) == {f"{box.command} serve"}

    commit(world, small="small")
    start(world, "cat small", "--checkout", name="second")
    assert first > 1_500_000 and box.sent - first < 50_000
    world.crew("rm", "box:w", "box:second")
    assert os.listdir(box.world.data / "parcels") == []


def test_new_files_go_through_the_filters_that_only_this_machine_has(world, box):
    world.repository(**{".gitattributes": "*.key filter=turn\n"})
    for side in ("clean", "smudge"):
        world.git("config", f"filter.turn.{side}", "tr a-z n-za-m")
    commit(world, **{"old.key": "old\n"})
    assert (
        "as git stores them" in start(world, "echo new > new.key; git add .; git commit -qm New", "--checkout").stderr
    )
    assert "--squash" in world.crew("merge", "box:w", code=1).stderr
    world.crew("merge", "--squash", "box:w")
    assert [world.git("show", f"HEAD:{name}.key") for name in ("old", "new")] == ["byq", "arj"]
    assert (world.folder / "new.key").read_text() == "new\n"


def test_a_checkout_starts_from_work_on_either_machine(world, box):
    world.repository()
    world.command("echo 1 > first", "first", wants_checkout=True)
    world.wait("first")
    start(world, "echo 2 > second", "--from", "first", name="second")
    start(world, "echo 3 > third", "--from", "box:second", name="third")
    world.crew("start", "--name", "last", "--engine", "command", "--from", "box:third", "cat first second third > all")
    world.wait("last")
    world.crew("merge", "last")
    copies = world.json("start", "--host", "box", "--name", "try", "--copies", "2", "--engine", "command", "true")
    assert [(each["name"], each["copy_of"]) for each in copies] == [("box:try-1", "box:try"), ("box:try-2", "box:try")]
    assert (world.folder / "all").read_text() == "1\n2\n3\n"


def test_a_crew_is_spread_over_machines_and_each_part_keeps_its_order(world, box):
    world.repository()
    text = """
        [defaults]
        engine = "command"
        checkout = true
        [workers.here]
        task = "true"
        [workers.first]
        host = "any"
        task = "echo 1 > first"
        check = "test -s first"
        [workers.second]
        host = "any"
        from = "first"
        task = "cp first second"
    """
    file = write(world.folder / "crew.toml", text)
    assert "box:second: " in world.crew("up").stdout
    world.crew("wait", "--ok", "box:second")
    again = world.crew("up")
    assert (again.stdout.count("already done"), again.stderr) == (3, "")
    write(file, text.replace("cp first", "mv first") + '[workers.new]\nengine = "command"\ntask = "true"')
    assert "box:second has begun, so this is not applied from the file: task." in world.crew("up", "--dry-run").stderr
    write(file, file.read_text() + '\n[workers.bad]\nhost = "box"\ntask = "true"\ncheckout = false\nfolder = "none"')
    assert "box:bad: There is no folder" in world.crew("up", code=125).stderr
    assert len(world.json("list")) == 3
    assert {worker["crew"] for worker in world.json("list")} == {str(file)}
    world.crew("merge", "box:second")
    assert (world.folder / "second").read_text() == "1\n"

    world.crew("rm", "here")
    world.command(f"cat {file} || echo it is closed", "snoop", wants_checkout=True)
    world.wait("snoop")
    assert "it is closed" in world.logs("snoop")

    write(file, text + 'after = "here"')
    assert "Give both the same host" in world.crew("up", code=1).stderr
    write(file, "max_cost = 5\n" + text)
    assert "under [defaults]" in world.crew("up", code=1).stderr
    write(file, text)
    commit(world)
    assert "would be sent" in world.crew("up", code=125).stderr


def test_a_crew_there_is_refused_while_a_worker_here_can_read_its_checks(world, box):
    world.repository()
    text = '[workers.a]\nhost = "box"\nengine = "command"\ntask = "true"\ncheck = "pwd"\ncheckout = true'
    write(world.folder / "crew.toml", text)
    world.command("sleep 100", "here")
    assert "crew kill here" in world.crew("up", code=125).stderr
    world.crew("kill", "here")
    world.crew("up")


def test_the_mirrors_there_are_closed_to_every_worker(world, box):
    world.repository()
    start(world, "git log --format=%s", "--checkout", name="first")
    (head,) = box.world.root.glob("data-mirrors/*/objects.git/config")
    start(world, f"cat {head}; true", "--checkout")
    box.world.command(f"cat {head}; true", "local")
    box.world.wait("local")
    assert "Start" in world.logs("box:first")
    assert "repositoryformatversion" in head.read_text()
    assert "repositoryformatversion" not in world.logs("box:w") + box.world.logs("local")
    assert [flag.allowable for flag in box.world.flags("w")] == [False]


def test_a_script_there_is_closed_to_the_worker_and_open_to_its_check(world, box):
    world.repository()
    write(box.world.home / "checks/weeks.sh", "test -e readme # words of the script")
    start(world, "cat ~/checks/weeks.sh; true", "--checkout", "--check", "sh ~/checks/weeks.sh")
    assert world.json("show", "box:w")["check"] == "passed"
    assert "words of the script" not in world.logs("box:w")


def test_an_agent_gets_a_checkout_there_and_is_told_what_stays_here(world, box):
    world.repository()
    write(world.folder / "notes")
    done = world.crew("start", "--host", "box", "--name", "w", "hello")
    assert "left out of its checkout: notes" in done.stderr
    assert world.json("show", "box:w")["branch"] == "crew/w"


def test_an_agent_works_in_a_repository_that_only_the_host_has_only_when_asked_to(world, box):
    box.world.repository()
    assert "--in-place" in world.crew("start", "--host", "box", "hello", code=None).stderr
    assert box.world.workers.all() == []
    world.crew("start", "--host", "box", "--name", "w", "--in-place", "hello")
    assert box.world.status().folder == str(box.world.folder)


def test_a_queue_checks_the_merged_result_there_and_is_undone_here(world, box):
    world.repository(**{"shared": "one\n", ".crew/project.toml": "check = 'test ! -e fire -o ! -e fuel'\n"})
    start(world, "touch fire; echo a > shared", "--checkout", name="fire")
    start(world, "touch fuel", "--checkout", name="fuel")
    world.command("echo b > shared", "here", wants_checkout=True)
    world.wait("here")
    rows = [(row["name"], row["check"], row["overlaps"]) for row in world.json("list")]
    assert rows == [("box:fire", "passed", ["here"]), ("box:fuel", "passed", []), ("here", "passed", ["box:fire"])]

    done = world.crew("merge", "box:fire", "box:fuel", code=1)

    assert "Merged box:fire into main. Its checks passed" in done.stdout
    assert "box:fuel fails its check on the merged result" in done.stderr
    assert world.json("show", "box:fuel")["check"] == "failed"

    world.crew("undo")

    assert world.json("show", "box:fuel")["check"] == "passed"
    assert "passes its checks" in world.crew("check", "box:fuel").stdout


@pytest.mark.linux
@pytest.mark.parametrize("megabytes", [3, 6])
def test_an_upload_that_does_not_fit_leaves_the_hosts_disk_as_it_was(world, box, megabytes):
    """The larger one fails on its way, and the smaller as git takes it in."""
    world.repository()
    commit(world, big=random.Random(1).randbytes(megabytes * 10**6))
    disk, left = box.world.home / "small", box.world.home / "left"
    disk.mkdir()
    session = f'mount -t tmpfs -o size=5m none {disk}; CREW_HOME={disk}/data sh -c "$0"; du -sk {disk} > {left}'
    write(box.profile, f'exec unshare -rm sh -c {shlex.quote(session)} "$0"')

    assert "space" in start(world, "true", "--checkout", code=1).stderr

    assert int(until(lambda: left.exists() and left.read_text()).split()[0]) < 100
