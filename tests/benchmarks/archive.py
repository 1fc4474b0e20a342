"""What many records cost, removed or not, and what a removal costs."""

import os
import random
import resource
import shutil
import subprocess
import time

from msgspec import structs

from confine import files
from confine.model import events
from confine.store import archive, disk, plain_text
from tests.benchmarks.measure import compare, cpu_percent, result, timed
from tests.support.checkouts import sh, work
from tests.support.world import CREW, World, until, write


def _cpu_time(world, *command):
    """Each of these commands has one thread. It prints into a pipe, since grep stops early if its output is unread."""

    def run():
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run(command, env=world.env, stdout=subprocess.PIPE, check=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    return run


def _archive_copies(world, count, journal=lambda number: b""):
    """Of one real removal."""
    world.command("echo hello", "model")
    world.wait("model")
    world.workers.remove("model")
    (model,) = archive.entries(world.places, "model")
    for number in range(count):
        record = structs.replace(model, name=f"old{number}").record
        shutil.copytree(model.record.folder, record.folder, symlinks=True)
        with open(record.journal, "ab") as file:
            file.write(journal(number))
        plain_text.catch_up(record)


def many_archived(world):
    empty = World()
    try:
        for each in (world, empty):
            each.command("true")
            each.wait()
        _archive_copies(world, 10_000)
        ours, without = (_cpu_time(each, CREW, "list") for each in (world, empty))
        yield compare("CPU time of crew list with 10,000 archived workers, beside none", ours, without, 1.1, 21)
        yield compare(
            "crew list --archived, beside crew list", _cpu_time(world, CREW, "list", "--archived"), ours, None, 5
        )
    finally:
        empty.close()


def search(world):
    choose = random.Random(1)
    words = ["".join(choose.choices("etaoinshrdlcumwfgyp", k=choose.randint(2, 9))) for _ in range(5000)]
    lines = [" ".join(choose.choices(words, k=12)).capitalize() + "\n" for _ in range(20_000)]
    pieces = [files.encode(events.Output("".join(choose.choices(lines, k=50)))) + b"\n" for _ in range(500)]

    def journal(number):
        rare = files.encode(events.Output("Connection refused by the cart\n")) + b"\n"
        return b"".join(choose.choices(pieces, k=130)) + rare * (number % 100 == 0)

    _archive_copies(world, 2000, journal)
    texts = [plain_text.path_of(entry.record) for entry in archive.entries(world.places)]
    about = f"CPU time of crew search in {sum(map(os.path.getsize, texts)) / 1e9:.1f} GB from 2,000 removed workers"
    assert len(world.json("search", "Connection refused")) == 20
    ours = _cpu_time(world, CREW, "search", "Connection refused")
    yield compare(
        f"{about}, beside grep -Fi", ours, _cpu_time(world, "grep", "-Fi", "Connection refused", *texts), 2, 7
    )
    yield compare("beside grep -F", ours, _cpu_time(world, "grep", "-F", "Connection refused", *texts), 2, 7)


def crew_cap(world):
    def keeper_of_a_crew(name):
        text = f"max_time = '9h'\n[workers.{name}]\nengine = 'command'\ntask = 'sleep 600'\n"
        world.crew("up", write(world.folder / f"{name}.toml", text))
        until(lambda: world.status(name).state == "working")
        time.sleep(3)
        used = cpu_percent([world.keeper(name)], lambda: time.sleep(15))
        world.workers.kill(name)
        return used

    alone = keeper_of_a_crew("first")
    model, crew_file = world.record("first"), str(world.folder / "second.toml")
    for number in range(2000):
        record = world.workers.store.record(f"w{number}")
        shutil.copytree(model.folder, record.folder, symlinks=True)
        status = structs.replace(model.stored_status(), name=record.name, created=number, crew=crew_file, worked=1)
        files.save(record.status_path, status)
    crowded = keeper_of_a_crew("second")
    what = "a keeper's CPU under a crew's cap with 2,000 of the crew on record, beside none"
    yield result(what, crowded / alone, "x", 1.5, f"{crowded:.2f}% beside {alone:.2f}% of a core")


def removal(world):
    for number in range(10_000):
        write(world.folder / f"d{number // 100}/f{number}", f"{number}\n" * 2000)
    sh(world, "git init -qb main; git config gc.auto 0")
    world.repository()
    world.git("gc", "-q")
    sizes = {}

    def remove(*options):
        sizes["live"] = disk.size_of(str(work(world, "echo x >> readme")))
        return timed(lambda: world.crew("rm", "--force", *options, "w"))

    yield compare(
        "crew rm of a checkout of 10,000 files, beside rm --purge", remove, lambda: remove("--purge"), None, 3
    )
    entry = archive.entries(world.places)[0]
    kept = disk.size_of(entry.folder, entry.checkout)
    yield result(
        "its size in the archive, beside the checkout's", kept / sizes["live"], "x", None, f"{kept / 1e6:.1f} MB"
    )


BENCHMARKS = [many_archived, search, crew_cap, removal]
