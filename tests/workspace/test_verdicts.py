"""What lands is what was checked: alone, in a queue, and after the work or the branch has changed."""

import signal

import pytest

from confine.model import events
from tests.support.world import until, write
from tui.demo.model import bash

CHECK = "sh -e all.sh"
FILES = {"lib.sh": "old() { :; }\n", "all.sh": ". ./lib.sh; for f in use*.sh; do . ./$f; done\n", "use1.sh": "old\n"}
RENAME = "echo 'new() { :; }' > lib.sh; echo new > use1.sh"


def project(world, check=CHECK):
    world.repository(**FILES, **{".crew/project.toml": f"check = '{check}'\n"})


def work(world, name, line, **fields):
    world.command(line, name, wants_checkout=True, **fields)
    return world.wait(name)


def by_hand(world, line):
    assert world.run("sh", "-c", f"{line}; git add -A; git commit -qm 'By hand'").returncode == 0


def runs(world, name):
    return len(world.events(events.Checked, name))


@pytest.mark.parametrize("kind", ["open", "hidden"])
def test_a_pass_goes_stale_when_the_branch_moves_and_the_merged_result_is_checked(world, kind):
    project(world) if kind == "open" else world.repository(**FILES)
    assert work(world, "w", "echo old > use2.sh", check=CHECK if kind == "hidden" else None).check == "passed"
    by_hand(world, RENAME)
    head = world.git("rev-parse", "HEAD")
    assert world.json("show", "w")["check"] == "stale"
    world.crew("wait", "--ok", "w")

    refused = world.crew("merge", "w", code=1)

    assert "Checking w on what would land" in refused.stderr
    assert "fails its check on the merged result" in refused.stderr
    assert world.git("rev-parse", "HEAD") == head
    assert (world.status().state, world.status().check, world.status().exit_code) == ("done", "failed", 0)

    by_hand(world, "echo 'old() { :; }' >> lib.sh")

    assert "Its checks passed on the result" in world.crew("merge", "w").stdout
    assert world.run("sh", "-c", CHECK).returncode == 0
    assert world.status().check == "passed"


def test_a_tree_that_has_passed_is_checked_again_only_on_request(world):
    project(world, "echo all is well")
    work(world, "w", "echo old > use2.sh")
    by_hand(world, "echo notes > notes")

    assert "all is well" in world.crew("check", "w").stdout
    assert runs(world, "w") == 2
    assert world.status().check == "passed"

    world.crew("merge", "w")

    assert runs(world, "w") == 2


def test_an_edit_in_a_shell_makes_it_stale_and_the_workers_own_project_file_does_not_count(world):
    project(world)
    work(world, "w", "echo old > use2.sh")

    world.crew("shell", "w", "--", "sh", "-c", "echo broken > use2.sh; echo \"check = 'true'\" > .crew/project.toml")

    assert world.status().check == "stale"
    assert "has changed since it was checked" in world.crew("wait", "--ok", "w", code=1).stderr
    assert "fails its check" in world.crew("merge", "--trust", "w", code=1).stderr
    assert "passed" not in world.crew("merge", "--trust", "--force", "w").stdout


def test_a_queue_lands_in_turn_leaves_out_what_would_break_and_is_undone(world):
    project(world)
    lines = {"renames": RENAME, "uses": "echo old > use2.sh", "clashes": "echo : > use1.sh", "apart": "echo x > notes"}
    for name, line in lines.items():
        assert work(world, name, line).check == "passed"
    overlaps = {row["name"]: row["overlaps"] for row in world.json("list")}
    assert overlaps == {"renames": ["clashes"], "uses": [], "clashes": ["renames"], "apart": []}

    done = world.crew("merge", "--all", code=1)

    assert "uses is left out. uses fails its check" in done.stderr
    assert "clashes is left out. The work conflicts in use1.sh" in done.stderr
    assert done.stdout.endswith("Left out: uses, clashes.\n")
    assert world.run("sh", "-c", CHECK).returncode == 0
    assert [row["work"] for row in world.json("list")] == ["landed", "ready", "conflicts", "landed"]

    world.crew("undo")
    world.crew("undo")

    assert [(row["work"], row["check"]) for row in world.json("list")] == [("ready", "passed")] * 4
    assert world.status("uses").check_output == ""  # the failure was that of another tree
    world.crew("rm", "--force", "clashes")
    assert world.json("show", "renames")["overlaps"] == []


@pytest.mark.parametrize(("feedback", "is_told"), [((), False), (("--feedback",), True)])
def test_a_worker_hears_all_of_the_open_check_and_nothing_of_the_hidden_one(world, feedback, is_told):
    answers = write(world.home / "grading/answers", "the answer is 42")
    project(world, f"seq 5000; cat {answers}; test -e mended")
    world.model.scripts["build it"] = [bash("touch begun")]
    world.model.scripts["The project's check failed"] = [bash("touch mended")]

    world.crew("start", "--name", "w", "--check", f"cat {answers}; false", "--retries", "2", *feedback, "build it")
    world.wait()

    _, of_open, of_hidden = (prompt.text for prompt in world.events(events.Prompt))
    assert "\n".join(map(str, range(1, 5001))) in of_open
    assert "the answer is 42" not in of_open
    assert of_hidden.startswith("A check of your work failed.")
    assert ("the answer is 42" in of_hidden) == is_told


def test_an_agent_that_fails_on_the_merged_result_gets_the_branch_with_the_failure(world):
    world.repository(**FILES)
    assert world.turn([bash("echo old > use2.sh")], wants_checkout=True).state == "idle"
    write(world.folder / ".crew/project.toml", f"check = '{CHECK}'\n")
    by_hand(world, RENAME)
    world.model.scripts["The project's check failed"] = [bash("grep -q new lib.sh && echo new > use2.sh")]
    assert "crew retry w" in world.crew("merge", "w", code=1).stderr

    world.crew("retry", "w")
    world.wait()
    world.crew("merge", "w")

    assert (world.folder / "use2.sh").read_text() == "new\n"


def test_a_check_at_landing_is_confined_flagged_and_can_be_killed(world):
    project(world, f"test ! -e slow || {{ cat {world.lead}; echo waiting; sleep 1000; }}")
    work(world, "w", "echo old > use2.sh")
    by_hand(world, "touch slow")
    with world.background("merge", "w") as merging:
        until(lambda: world.status().activity == "running its check: waiting")
        world.crew("kill", "w")
        assert "did not run to its end" in merging.communicate()[1]

    with world.background("merge", "w") as merging:
        until(lambda: world.status().activity == "running its check: waiting" and world.status().is_live)
        merging.send_signal(signal.SIGINT)
        merging.communicate()

    assert (world.status().state, world.status().check) == ("done", "stale")
    assert [flag.path for flag in world.flags()] == [str(world.lead)]
    assert not (world.folder / "use2.sh").exists()


def test_landing_names_a_high_flag_that_nobody_has_reviewed(world):
    world.repository()
    work(world, "w", f"cat {world.lead}; touch new")

    assert f"Nobody has reviewed its high flag on {world.lead}" in world.crew("merge", "w").stdout
    assert "w has no check" in world.crew("check", "w", code=1).stderr
    assert "The check is empty" in world.crew("start", "--check", " ", "task", code=1).stderr
