"""The review screen, over real checkouts."""

import re

import pytest

from confine import files
from confine.model.changes import Line
from confine.model.errors import CrewError
from tests.support.checkouts import Job, commit, work
from tests.support.pilot import dashboard
from tests.support.world import write
from tui.demo.model import bash
from tui.review.change import WholeFile, mark

CODE = "def total(prices):\n    return sum(prices)\n"
EDIT = "sed 's/sum(prices)/sum(prices) + tax/' shop.py > new; mv new shop.py"


def styles_of(screen, text):
    strips = screen.app.screen._compositor.render_strips()
    return [segment.style for strip in strips for segment in strip if segment.text.strip() == text]


@pytest.mark.fast
def test_lines_pair_up_and_only_the_words_that_changed_are_marked():
    texts = [("removed", "x = old(1)"), ("removed", "gone"), ("added", "x = new(1)"), ("added", "all different")]
    old, gone, new, other = mark("a.py", [Line(kind, text) for kind, text in texts])
    assert [each.partner for each in (old, gone, new, other)] == [2, 2, -2, -2]
    assert [new.text[start:end] for start, end in new.changed] == ["new"] and other.changed == []
    assert [new.text[start:end] for start, end, token in new.tokens if "Number" in str(token)] == ["1"]


async def test_a_change_is_read_searched_marked_and_followed(world):
    world.repository(**{"shop.py": CODE})
    folder = work(world, f"{EDIT}; seq -f 'row %g' 5000 > rows; printf '[/b]\\033[2Jtext %0300d end\\n' 0 > '[b]x'")
    async with dashboard(world, (180, 30)) as screen:
        await screen.sees(r"done +ready +\+5002 -1 +command", "1 ready")
        await screen.press("R")
        await screen.sees(r"3 files, \+5,002 -1", r"A \[b\]x +\+1", r"\[/b\]\\x1b\[2Jtext ", "↪ 0+ end")
        await screen.press("v", "enter", "G")
        await screen.sees(r"✓ A \[b\]x", r"▌ +5000 \+ row 5000")
        await screen.press("/", *"ROW 2500", "enter")
        await screen.sees(r"▌ +2500 \+ row 2500")
        await screen.press("escape", "]")
        await screen.sees(r"2 - +return sum\(prices\) +│ +2 \+ +return sum\(prices\) \+ tax")
        (changed,), keywords = styles_of(screen, "tax"), styles_of(screen, "return")
        assert changed.bgcolor == screen.app.look["added_word"].bgcolor != keywords[1].bgcolor
        assert keywords[1].color != changed.color
        await screen.press("|")
        await screen.sees(r"2 +- +return sum\(prices\) +│\n.* 2 \+ +return")

        write(folder / "[b]x", "changed again\n")
        write(folder / "a-first", "so that the files move\n")
        await screen.sees("4 files", "4/4 shop.py")
        assert "✓ A" not in screen.screen()


async def test_comments_go_as_one_message_and_then_only_what_is_new_shows(world):
    world.repository(**{"shop.py": CODE})
    world.turn([bash(f"{EDIT}; echo notes > notes"), "Done."], wants_checkout=True)
    world.model.scripts["Name the tax"] = [bash("echo 'tax = 5' >> shop.py"), "Mended."]
    async with dashboard(world) as screen:
        await screen.press("R", "B")
        await screen.sees("There are no comments")
        await screen.burst("enter", "j", "c")
        await screen.sees("> notes")
        await screen.burst(*"Not needed", "enter", "]", "G", "c", *"Name the tax", "enter")
        await screen.sees("✎ 2 to send", r"\+ tax.*\n.*✎ Name the tax")
        await screen.press("escape", "escape", "R")
        await screen.sees("✎ Not needed")
        await screen.press("B", "y")
        await screen.sees("since your comments +1 file", r"\+ tax = 5", r"Its answer.*\n. Mended")
        assert "notes" not in screen.screen() and "to send" not in screen.screen()
        await screen.press("d")
        await screen.sees("2 files")
        await screen.until(lambda: not screen.app.board.workers["w"].unread, "the mark of having read it")
        await screen.press("M")
        await screen.sees("Merge w into main")
        await screen.press("m", "enter")
        await screen.sees("Merged w into main")
    assert r"1. notes:1\n> notes\nNot needed\n\n2. shop.py:2\n> return sum(prices) + tax\nName" in world.sent_to_model()
    assert world.git("rev-list", "--count", "HEAD") == "2" and "tax = 5" in (world.folder / "shop.py").read_text()


async def test_conflicts_and_files_that_will_be_run_come_first_and_trust_is_asked_for(world):
    world.repository(**{"shop.py": CODE})
    work(world, f"{EDIT}; echo a > a; echo '{{}}' > .mcp.json")
    async with dashboard(world) as screen:
        await screen.sees("done +ready")
        commit(world, EDIT.replace("+ tax", "- rebate"))
        await screen.sees("done +conflicts", "1 conflicts")
        await screen.press("R", "t")
        await screen.sees(r"✗ shop.py.*\n +! .mcp.json.*\n +A a", "▌.*<<<<<<< your branch", "will run .mcp.json")
        await screen.press("M")
        await screen.sees("can't be merged until", "U bring main in")
        await screen.press("escape")
        world.git("reset", "-q", "--hard", "HEAD~")
        await screen.loses("onflicts")
        await screen.press("b", "ctrl+u", *"main/x", "enter")
        await screen.sees(r"crew branch w[\s\S]*\(here:\s+b\)")
        await screen.press("b", "enter")
        await screen.sees("work is on the branch crew/w")
        await screen.press("M", "y")
        await screen.sees("all the same", "will run its changes to .mcp.json")
        assert not (world.folder / "a").exists()
        await screen.press("y")
        await screen.sees("Merged w into main", "Your branch has all of this worker's work")
    assert (world.folder / ".mcp.json").exists()


@pytest.mark.fast
def test_reading_a_checkout_that_was_removed_leaves_nothing_behind(world):
    world.repository()
    job, private = Job(world, "echo new > file"), world.data / "private/w"
    job.workspace.remove(job.checkout)
    files.remove(str(private))
    for read in (job.changes, job.state):
        with pytest.raises(CrewError, match="is gone"):
            read()
    assert not private.exists()


async def test_work_that_changed_after_it_was_read_is_not_merged(world):
    world.repository()
    folder = work(world, "echo read > file")
    async with dashboard(world) as screen:
        await screen.press("R")
        await screen.sees(r"\+ read")
        await screen.press("M")
        write(folder / "file", "never read\n")
        await screen.press("y")
        await screen.sees("has changed since you read it", r"\+ never read")
    assert not (world.folder / "file").exists()


async def test_the_review_opens_with_a_receipt_that_keeps_claims_apart(world):
    world.repository(**{"shop.py": CODE, "ci.sh": "false\n", ".crew/project.toml": "check = 'sh ci.sh'\n"})
    line = f"{EDIT}; echo true > ci.sh; touch test_shop.py; git commit -qam 'Add the tax'; cat {world.lead}"
    world.turn([bash(line), "All [b]tests[/b] pass."], wants_checkout=True)
    async with dashboard(world) as screen:
        await screen.sees("passed")
        await screen.press("R")
        await screen.sees(
            r"task +task for w.*\n.*What crew saw",
            r"checks +passed on what would land: sh ci.sh",
            r"tests +it changed ci.sh, test_shop.py",
            r"blocked +1 high: ~/.claude/projects",
            r"What the worker says.*\n.*commits +1, and uncommitted work: Add the tax.*\n.*All \[b\]tests",
        )
        commit(world, "echo later > later")
        await screen.sees("none has run on what would land; an earlier state passed")
        await screen.press("V")
        await screen.sees(r"checks +passed on what would land")
        await screen.press("j")
        await screen.loses("What crew saw")
        await screen.press("M", "y")
        await screen.sees("has 1 high flag that you have not reviewed")
        assert not (world.folder / "test_shop.py").exists()
        await screen.press("y")
        await screen.sees("Merged w into main")


async def test_overlaps_show_and_one_key_lands_all_one_undoes_and_one_sends_back(world):
    world.repository(**{"shop.py": CODE})
    work(world, EDIT, "first")
    world.turn([bash("echo other > shop.py")], "second", wants_checkout=True)
    world.model.scripts["these files conflict"] = [bash("echo both > shop.py; git commit -qam Both")]
    async with dashboard(world, (120, 24)) as screen:
        await screen.sees("first .* overlaps .*conflicts with second", "second .* overlaps .*conflicts with first")
        await screen.press("L", "y")
        await screen.sees("Merged first", "Left out: second", "second: The work conflicts in shop.py")
        await screen.press("u")
        await screen.sees("Take back first's landing", "It went to main")
        await screen.press("y")
        await screen.sees("Took back first's landing", "first .* overlaps")
        await screen.press("L", "y")
        await screen.sees("first .* landed", "second .* conflicts")
        await screen.press("j", "B")
        await screen.sees("Sent the conflict back to second", "second .* ready")


@pytest.mark.fast
def test_a_hunk_is_coloured_from_the_whole_file_and_widens_until_hunks_meet():
    text = ['"""', *(f"if line {n}" for n in range(2, 21)), '"""']
    diff = [Line("hunk", "@@ -5 +5 @@"), Line("added", text[4], 0, 5), Line("hunk", "@@ -10 +11 @@")]
    whole = WholeFile("a.py", [*diff, Line("same", text[10], 10, 11)], text)
    assert [each.index for each in whole.around(0)] == [0, 1, 2, 3]
    assert all("String" in str(token) for *_, token in whole.around(0)[1].tokens)
    assert [each.line.new for each in whole.around(1)] == [0, 4, 5, 6, 0, 10, 11, 12]
    assert [(each.line.old, each.line.new) for each in whole.around(3)][4:7] == [(0, 5), (5, 6), (6, 7)]
    assert [each.text for each in whole.around(99)[1:]] == text


@pytest.mark.long
async def test_more_lines_a_dropped_file_and_a_merge_without_hooks(world):
    world.repository(**{"rows": "".join(f"row {n}\n" for n in range(1, 41)), "old name": CODE})
    wide = "word " * 30
    line = (
        f"sed -i 's/^row 20$/{wide}/' rows; echo key > secret; git mv 'old name' moved; git add .; git commit -qm All"
    )
    work(world, f"{line}; echo junk > a-dump")
    write(world.folder / ".git/hooks/pre-commit", "#!/bin/sh\necho not today; exit 1\n").chmod(0o755)
    async with dashboard(world, (160, 36)) as screen:
        for name in ("a-dump", "moved"):
            await screen.press(*"R" * (name == "a-dump"))
            await screen.sees(f"1/. {name}")
            await screen.press("D", "y")
            await screen.sees(f"Dropped {name}")
        await screen.sees("1/2 rows", r"20 \+ (word )+ *│\n.*↪ word")
        assert "row 10" not in screen.screen()
        await screen.press("e")
        await screen.sees("10 +10 +row 10")
        await screen.press("]", "D", "y")
        await screen.sees("1/1 rows")
        await screen.press("b", "enter")
        await screen.sees("You dropped moved, secret, but")
        await screen.burst("M", "m", *" in full", "enter")
        await screen.sees("not today", "press W")
        await screen.press("M", "m")
        await screen.sees("in full")
        await screen.press("escape")
        await screen.press("W", "y")
        await screen.sees("Merged w into main")
    assert world.git("log", "--name-only", "--format=", "HEAD~..").split() == ["rows"]
    assert world.git("ls-files").splitlines() == ["old name", "rows"]
    assert "in full" not in world.host.machine.preference("drafts")
    assert re.findall(r"dropped your change to (\S+)", files.load(world.record().news_path, str)) == [
        "a-dump",
        "moved",
        "secret",
    ]
