"""The real dashboard in a pty, over real keepers and their journals."""

import os
import random
import shutil
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from msgspec import structs

from confine import files
from confine.model import events
from confine.store import journal
from tests.benchmarks.measure import (
    Terminal,
    compare,
    cpu_percent,
    cpu_seconds,
    megabytes,
    p99,
    peak_megabytes,
    result,
    timed,
)
from tests.support.checkouts import work
from tests.support.world import CREW, World, pause_then, until, write

PYTHON = os.path.realpath(sys.executable)
BARE_APP = """
from textual.app import App
from textual.widgets import Static
class Bare(App):
    def compose(self):
        yield Static("painted")
Bare().run()
"""
TALKER = """
import os, sys, time
print("waiting", flush=True)
count = 0
while True:
    os.close(os.open("go", os.O_RDONLY))
    started, earlier = time.time(), count
    while not os.path.exists("hush"):
        due = earlier + int((time.time() - started) * 100_000 / 64)
        print("".join(f"compiling module {n} of the project\\n" for n in range(count, due)), end="", flush=True)
        count = due
        time.sleep(0.05)
"""


def start_many(world, count, line):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: world.command(line, f"w{number}"), range(count)))
    return world.workers.all()


def fill_projects(world):
    for number in range(20_000):
        write(world.projects / f"-project-{number % 200}/{number}.jsonl")


def time_first_frame(world, command, text):
    started = time.perf_counter()
    with Terminal(world, *command) as terminal:
        terminal.wait_for(text)
        return time.perf_counter() - started


def cpu_to_first_frame(world, command, text):
    """Other work on the machine disturbs this less than the clock."""
    with Terminal(world, *command) as terminal:
        terminal.wait_for(text)
        return cpu_seconds([terminal.process])


def first_frame(world):
    fill_projects(world)
    start_many(world, 64, "seq -f 'line %g' 5000; sleep 1000")
    bare = (sys.executable, write(world.root / "bare.py", BARE_APP))
    measures = (
        ("64 workers and 20,000 files, beside a bare app", time_first_frame, 1.25),
        ("the same in CPU time", cpu_to_first_frame, None),
    )
    for what, measure, target in measures:
        ours, theirs = partial(measure, world, [CREW], "line 5000"), partial(measure, world, bare, "painted")
        yield compare(what, ours, theirs, target, 31)


def many_records(world):
    def on_record(world, count):
        world.command("seq -f 'line %g' 5000")
        first = world.wait()
        for number in range(1, count):
            shutil.copytree(world.record().folder, (record := world.workers.store.record(f"w{number}")).folder)
            files.save(record.status_path, structs.replace(first, name=record.name, created=first.created + number))

    few = World()
    on_record(world, 640)
    on_record(few, 64)
    yield compare(
        "crew list, 640 beside 64",
        lambda: timed(lambda: world.crew("list")),
        lambda: timed(lambda: few.crew("list")),
        2,
        11,
    )
    yield compare(
        "first frame, 640 beside 64",
        lambda: time_first_frame(world, [CREW], "line 5000"),
        lambda: time_first_frame(few, [CREW], "line 5000"),
        2,
        7,
    )
    few.close()


def under_load(world):
    def walk(terminal, presses):
        chance, at, times = random.Random(1), 0, []
        for number in range(presses):
            step = 1 if number // 50 % 2 == 0 else -1
            at += step
            times.append(terminal.key_to_paint("j" if step > 0 else "k", statuses[at].session_id))
            terminal.drain(chance.uniform(0.03, 0.09))
        return times

    def lines():
        ends = (
            journal.read_backward(path := world.record(s.name).journal, journal.line_start(path, journal.size(path)))[0]
            for s in statuses
        )
        return sum(int(entries[-1][1].text.split("\n")[-2].split()[2]) for entries in ends)

    fill_projects(world)
    os.mkfifo(world.folder / "go")
    statuses = start_many(world, 64, f"exec {PYTHON} -S {write(world.folder / 'talk.py', TALKER)}")
    with Terminal(world, CREW) as terminal:
        terminal.wait_for("waiting")
        terminal.drain(3)
        busy, silent, rates = [], [], []
        for _ in range(5):  # in turns, so that a change in the machine's speed falls on both
            with open(world.folder / "go", "w"):
                terminal.drain(2)
            before, started = lines(), time.monotonic()
            busy += walk(terminal, 100)
            rates.append((lines() - before) / (time.monotonic() - started))
            hush = write(world.folder / "hush")
            terminal.drain(2)
            hush.unlink()
            silent += walk(terminal, 100)
        detail = f"p50 {statistics.median(busy) * 1000:.0f} ms at {statistics.mean(rates):,.0f} lines/s"
        yield result("key to paint, p99", p99(busy), " ms", 100, detail)
        detail = f"silent: p99 {p99(silent):.0f} ms, p50 {statistics.median(silent) * 1000:.0f} ms"
        yield result("beside the p99 when they are silent", p99(busy) / p99(silent), "x", 1.5, detail)
        yield result("memory", megabytes(terminal.process), " MB", 80, f"after {lines():,} lines")


def million_lines(world):
    world.command(pause_then('for n in $(seq 100); do seq -f "batch $n line %g" 10000; sleep 0.1; done'))
    with Terminal(world, CREW) as terminal:
        terminal.wait_for("started at")
        write(world.folder / "go")
        terminal.wait_for("batch 100 line 10000")
        yield result("memory after 1M lines from the selected worker", megabytes(terminal.process), " MB", 80)


def flag_latency(world):
    start_many(world, 63, "sleep 1000")
    os.mkfifo(pipe := world.folder / "paths")
    status = world.command('while read path; do cat "$path" 2>/dev/null; done < paths', "snoop")
    with Terminal(world, CREW) as terminal, open(pipe, "w", buffering=1) as paths:
        terminal.drain(3)
        terminal.key_to_paint("G", status.session_id)
        times = []
        for number in range(150):
            terminal.drain(0.05 + number % 7 / 100)
            name = f"attempt-{number}."
            times.append(terminal.line_to_paint(paths, world.projects / name, name))
    yield result(
        "blocked attempt to flag on screen, p99",
        p99(times),
        " ms",
        200,
        f"p50 {statistics.median(times) * 1000:.0f} ms",
    )


def big_journal(world):
    lines = {
        "first": "true",
        "empty": "true",
        "between": "true",
        "big": "seq -f 'a line of a long build log, %.0f' 2900000",
    }
    ids = {name: world.command(line, name).session_id for name, line in lines.items()}
    world.wait("big")
    assert journal.size(world.record("big").journal) > 100e6 and world.events(events.Output, "empty") == []
    with Terminal(world, CREW) as terminal:
        terminal.drain(3)

        def opening(before, name):
            terminal.key_to_paint(before, ids["between"])
            terminal.drain(0.1)
            seconds = terminal.key_to_paint("j" if name == "big" else "k", ids[name])
            terminal.drain(0.1)
            return seconds

        terminal.key_to_paint("j", ids["empty"])
        yield compare("opening 100 MB, beside empty", lambda: opening("j", "big"), lambda: opening("k", "empty"), 2, 25)


def review(world):
    """Each opening is the first in a new dashboard, so nothing is in its memory yet."""
    changes = {
        "small": "seq -f 'first_%g = 1' 20 > f0.py",
        "many": "seq -f 'first_%g = 1' 20 > f0.py; for n in $(seq 9999); do echo \"value = $n\" > f$n.py; done",
        "large": "seq -f 'first_%.0f = \"a line of a generated file\"' 1150000 > f0.py",
    }
    world.repository()
    for name, line in changes.items():
        work(world, line, name)
    assert world.status("many").size.files == 10_000
    assert os.path.getsize(f"{world.status('large').folder}/f0.py") > 50e6

    @contextmanager
    def selecting(name):
        with Terminal(world, CREW) as terminal:
            terminal.wait_for("overlaps")
            terminal.key_to_paint("j" * list(changes).index(name) + "2", "engine")
            terminal.drain(1)
            yield terminal

    def opening(name):
        with selecting(name) as terminal:
            return terminal.key_to_paint("R", "first_20")

    for name, what, last in (("many", "10,000 files", "10,000/10,000"), ("large", "a 50 MB file", "first_1150000")):
        yield compare(f"opening {what}, beside 20 lines", partial(opening, name), partial(opening, "small"), 2, 9)
        with selecting(name) as terminal:
            terminal.key_to_paint("R", "first_20")
            terminal.key_to_paint("G" if name == "many" else "\rG", last)
            terminal.drain(15)  # it reads the checkout again meanwhile
            yield result(f"peak memory with {what}, read to the end", peak_megabytes(terminal.process), " MB", 100)


def idle(world):
    fill_projects(world)
    for number in range(64):
        world.start("hello", f"w{number}")
    until(lambda: {status.state for status in world.workers.all()} == {"idle"}, 300)
    keeper = world.keeper("w0")
    with Terminal(world, CREW) as terminal:
        terminal.drain(10)
        yield result(
            "dashboard CPU, 64 idle Claude workers",
            cpu_percent([terminal.process], lambda: terminal.drain(60)),
            "%",
            1.5,
        )
    yield result("an idle keeper with its gate, CPU", cpu_percent([keeper], lambda: time.sleep(20)), "%", None)


BENCHMARKS = [first_frame, many_records, under_load, million_lines, flag_latency, big_journal, review, idle]
