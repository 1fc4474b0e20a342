"""What a checkout costs, and what it costs to know where many of them stand."""

import itertools
import os
import sys
import time

from confine import files
from tests.benchmarks.measure import compare, peak_with_children, result, timed
from tests.support.checkouts import Job, commit, sh, work
from tests.support.world import CREW, write


def checkout(world):
    for number in range(50_000):
        write(world.folder / f"d{number // 1000}/e{number // 20 % 50}/f{number}", f"{number}\n" * 200)
    sh(world, "git init -qb main; git config gc.auto 0")
    world.repository()
    world.git("gc", "-q")
    names = (f"w{number}" for number in itertools.count())

    def settled(action):
        os.sync()  # or each side pays for writing the other's files
        return timed(action)

    def worktree():
        return settled(lambda: world.git("worktree", "add", "-q", world.home / "trees" / next(names)))

    def ours():
        return settled(lambda: Job(world, name=next(names)))

    def whole():
        return settled(lambda: world.crew("start", "--name", next(names), "--checkout", "--engine", "command", "true"))

    yield compare("a checkout of 50,000 files, beside git worktree add", ours, worktree, 1.3, 5)
    yield compare("the whole of crew start --checkout, likewise", whole, worktree, None, 5)
    folder = work(world, "sleep 1; git status; echo x >> readme")
    diff, status = (lambda: world.crew("diff", "--stat", "w")), (lambda: world.git("status", cwd=folder))
    yield compare("crew diff --stat there, beside git status", lambda: timed(diff), lambda: timed(status), None, 7)


def many_checkouts(world):
    world.repository()
    plain = world.env | {"CREW_HOME": str(world.root / "plain")}
    own = world.env
    for number in range(64):
        world.env = own
        work(world, f"echo x > f{number}", f"w{number}")
        world.env = plain
        world.command("true", f"w{number}")
        world.wait(f"w{number}")

    def listing(env, before="true"):
        world.env = env
        sh(world, before)
        return timed(lambda: world.json("list"))

    what = "crew list with 64 checkouts, beside 64 workers without"
    yield compare(what, lambda: listing(own), lambda: listing(plain), 1.3, 11)
    commit(world, "echo x > moved")
    move = "echo x >> moved; git commit -qam Move"
    yield compare("the first list after main has moved", lambda: listing(own, move), lambda: listing(plain), None, 5)
    world.env = own


def binaries(world):
    """Half is committed, in one file, and half is untracked. `text=auto` is what makes git load a file whole."""
    world.repository(**{".gitattributes": "* text=auto\n"})
    job = work(world, "echo 'print(1234)' > main.py")
    noise = "data() { head -c 16 /dev/zero; head -c $1 /dev/urandom; }"
    committed = "data 500M > a.bin; git -c core.compression=0 add a.bin; git commit -qm Data"
    sh(world, f"{noise}; {committed}; data 400M > b.bin; for n in $(seq 124); do data 1M > c$n.bin; done", cwd=job)
    review = "from confine.host.host import Host; Host().work.overview('w', fresh=True)"
    commands = {
        "crew diff with 1 GB of binaries, the first time": (CREW, "diff", "w"),
        "crew diff --stat, likewise": (CREW, "diff", "--stat", "w"),
        "laying out the review, likewise": (sys.executable, "-c", review),
    }
    for what, command in commands.items():
        files.remove(f"{world.record().private}/git/review")
        started = time.perf_counter()
        peak = peak_with_children(command, world.env)
        yield result(what, peak, " MB", 150, f"crew and its git together; {time.perf_counter() - started:.0f} s")
    assert "print(1234)" in world.crew("diff", "w").stdout


BENCHMARKS = [checkout, many_checkouts, binaries]
