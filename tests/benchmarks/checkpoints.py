"""What checkpoints cost in time and on disk."""

import itertools
import os
import time
from pathlib import Path

from confine import files
from confine.launch import checkpoints as of_worker
from tests.benchmarks.measure import compare, result, timed
from tests.support.checkouts import sh, work
from tests.support.world import until, write


def checkpoint(world):
    for number in range(50_000):
        write(world.folder / f"d{number // 1000}/e{number // 20 % 50}/f{number}", f"{number}\n" * 200)
    sh(world, "git init -qb main; git config gc.auto 0")
    world.repository()
    world.git("gc", "-q")
    os.sync()
    folder, numbers = work(world, "sleep 1; git status"), itertools.count()

    def end_of_turn():
        with of_worker.timeline_of(world.record()) as timeline:
            timeline.begin("", None)
        write(folder / "d7/e7/f7140", f"{next(numbers)}\n")

        def take():
            with of_worker.timeline_of(world.record()) as timeline:
                timeline.end("", "succeeded", None)

        return timed(take)

    def status():
        return timed(lambda: world.git("status", cwd=folder))

    yield compare("a checkpoint after a small change in 50,000 files, beside git status", end_of_turn, status, 2, 21)

    def first():
        files.remove(world.record().turns_path)
        with of_worker.timeline_of(world.record()) as timeline:
            return timed(lambda: timeline.start(None))

    yield compare("the first checkpoint of that checkout, likewise", first, status, None, 3)

    world.profile("bare", "checkpoints = false")
    for name, profile in (("with", "default"), ("without", "bare")):
        world.turn(["Done."], name, wants_checkout=True, profile=profile)

    def until_asked(name):
        time.sleep(2)  # for the end of the last turn to be dealt with
        asked = []
        world.model.on_request = lambda request: asked.append(time.perf_counter())
        started = time.perf_counter()
        world.workers.send(name, "More")
        seconds = until(lambda: asked)[0] - started
        world.wait(name)
        return seconds

    what = "from a message to Claude's call of the model there, beside no checkpoints"
    yield compare(what, lambda: until_asked("with"), lambda: until_asked("without"), None, 11)


def versions(world):
    world.repository()
    noise = "{ head -c 16 /dev/zero; head -c 5000000 /dev/urandom; } > data"
    for name, line in (("edited", f"test -e data || {noise}; date +%N >> data"), ("rewritten", noise)):
        work(world, line, name)
        for _ in range(9):
            world.workers.resume(name)
            world.wait(name)
        kept = (path for part in ("git", "checkpoints") for path in Path(world.record(name).private, part).rglob("*"))
        size = sum(path.lstat().st_blocks for path in kept) * 512 / 1e6
        yield result(f"on disk for ten turns in which a file of 5 MB is {name}", size, " MB", None)


BENCHMARKS = [checkpoint, versions]
