"""A change laid out for review says what git says, whichever stretch of it is read."""

import pytest

from confine.model.changes import Marks, Size, Spot
from confine.model.errors import CrewError
from confine.workspace.read import reviewing
from confine.workspace.read.review_cache import ReviewCache
from tests.support.checkouts import Job, commit

pytestmark = pytest.mark.fast


class Reading:
    def __init__(self, job, since=None):
        with job.workspace.read(job.checkout) as work:
            self.overview = reviewing.since(work, since) if since else reviewing.look_again(work)
            self.cache = ReviewCache(work.shadow.paths.shadow)
        self.version = self.overview.version
        self.files = self.cache.files(self.version, 0, 100)

    def lines(self, path, start=0, count=10**6):
        number = [file.path for file in self.files].index(path)
        return self.cache.lines(self.version, Spot(number, start), count)

    def text(self, path):
        return "\n".join(line.text for line in self.lines(path))


def test_every_line_has_its_true_numbers_wherever_reading_starts(world):
    before = [f"line {number}" for number in range(30_000)]
    world.repository(long="\n".join(before) + "\n")
    job = Job(world, r"sed -i -e '/77$/d' -e '/13$/s/$/ changed\nand more/' long")
    after = (job.folder / "long").read_text().splitlines()
    reading = Reading(job)
    lines = reading.lines("long")
    assert all(before[line.old - 1] == line.text for line in lines if line.old)
    assert all(after[line.new - 1] == line.text for line in lines if line.new)
    assert len(lines) == reading.files[0].lines and reading.overview.size == Size(1, 600, 600)
    for start in (1, 2500, len(lines) - 3):
        assert reading.lines("long", start, 50) == lines[start : start + 50]
    found = reading.cache.search(reading.version, "LINE 29913 CH", Spot(0, 0))
    assert lines[found.line].text == "line 29913 changed"
    assert reading.cache.search(reading.version, "absent", found) is None


def test_odd_files_are_listed_and_nothing_in_them_hides(world):
    world.repository(moved="a\nb\nc\nd\n", tool="x\n", turns="file\n", gone="bye\n")
    job = Job(
        world,
        r"""git mv moved there; chmod +x tool; rm turns gone; ln -s /etc turns; touch empty
        printf 'diff --git a/x b/x\n@@ -1 +1 @@\n\033[2J' > "$(printf 'odd\n\377')"
        printf 'echo hi\n\0\nrm -rf x\n' > script; head -c 3000 /dev/zero > image.png
        head -c 200000 /dev/zero | tr '\0' x > wide; printf '\nafter\n' >> wide""",
    )
    reading = Reading(job)
    assert [(file.how, file.path) for file in reading.files] == [
        ("A", "empty"), ("D", "gone"), ("A", "image.png"), ("A", r"odd\n\xff"), ("A", "script"), ("R", "there"),
        ("M", "tool"), ("T", "turns"), ("A", "wide"),
    ]  # fmt: skip
    said = {
        "empty": "An empty file", "image.png": "A binary file", r"odd\n\xff": r"\x1b[2J", "script": "rm -rf x",
        "there": "rename from moved", "tool": "It is now executable.", "turns": "/etc", "wide": "NOT SHOWN\nafter",
    }  # fmt: skip
    for path, words in said.items():
        assert words in reading.text(path)


def test_conflicts_and_what_will_be_run_come_first(world):
    world.repository(a="one\n", z="one\n")
    job = Job(world, "echo two > a; echo theirs > z; echo {} > .mcp.json")
    commit(world, "echo mine > z")
    reading = Reading(job)
    listed = [(file.group, file.path) for file in reading.files]
    assert listed == [("conflict", "z"), ("guarded", ".mcp.json"), ("changed", "a"), ("changed", "z")]
    assert "<<<<<<< your branch\nmine\n=======\ntheirs\n>>>>>>> the worker" in reading.text("z")
    assert reading.overview.size == Size(3, 3, 2)


def test_what_changed_since_leaves_out_the_rest_and_the_users_own_commits(world):
    world.repository()
    job = Job(world, "echo one > a; echo one > b")
    first = Reading(job)
    first.cache.save_marks(Marks(commented_on=first.version))
    commit(world, "echo mine > mine")
    job.sh("echo two >> b")
    later = Reading(job, since=first.version)
    assert [(file.path, file.added) for file in later.files] == [("b", 1)]


def test_work_that_changed_after_it_was_read_is_not_merged(world):
    world.repository()
    job = Job(world, "echo {} > .mcp.json")
    read = Reading(job).version
    job.sh("echo '{\"unread\": 1}' > .mcp.json")
    assert "changed since you read it" in job.refusal(trust=True, reviewed=read)
    with pytest.raises(CrewError, match="has changed"):
        Reading(job).cache.files(read, 0, 1)
    assert "Merged" in job.land(trust=True, reviewed=Reading(job).version)
