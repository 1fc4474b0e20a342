"""A crew goes on as if its finished workers had not been removed."""

import pytest

from confine.keeper.limits import Limits
from tests.support.world import until, write

COMMANDS = '[defaults]\nengine = "command"\n'


def test_removing_finished_workers_fails_no_successor_and_reruns_no_task(world):
    world.repository()
    go = world.bin / "go"
    workers = {
        "merged": "task = 'echo once >> a'",
        "discarded": "task = 'echo other > b'",
        "slow": f"task = 'until [ -e {go} ]; do sleep 0.02; done'",
        "last": "task = 'cat a b > c'\nfrom = ['merged', 'discarded']\nafter = 'slow'",
    }
    text = f"{COMMANDS}checkout = true\n" + "".join(f"[workers.{name}]\n{keys}\n" for name, keys in workers.items())
    file = write(world.home / "crew.toml", text.replace("[defaults]", f"[defaults]\nfolder = '{world.folder}'"))
    world.crew("up", file)
    for name in ("merged", "discarded"):
        world.wait(name)
    world.host.work.land("merged")
    world.workers.remove("merged")
    world.workers.remove("discarded", force=True, purge=True)
    world.host.archive.prune(0, False)

    go.touch()

    assert world.wait("last").state == "done"
    assert "merged: already done (and removed" in world.crew("up", file).stdout
    assert [worker.name for worker in world.workers.all()] == ["slow", "last"]
    world.host.work.land("last")
    assert (world.folder / "c").read_text() == "once\nother\n"
    world.crew("up", "--again", file)
    assert world.wait("merged").state == "done"


def test_removal_gives_back_nothing_of_the_crews_cap_and_a_restore_counts_once(world):
    workers = "[workers.a]\ntask = 'sleep 0.3'\n[workers.b]\ntask = 'sleep 60'\nafter = 'a'\n"
    write(world.folder / "crew.toml", f"max_time = 1\n{COMMANDS}{workers}")
    world.crew("up")
    until(lambda: world.status("b").capped)

    def spent():
        limits = Limits(world.workers.store, world.record("b").spec(), world.status("b"))
        return limits._capped()[1][2].seconds

    total = pytest.approx(world.status("a").seconds + world.status("b").seconds)
    assert spent() == total
    world.workers.remove("a")
    assert spent() == total
    world.host.archive.restore("a", None, "renamed")
    assert spent() == total
    world.workers.remove("renamed", purge=True)
    world.workers.remove("b", purge=True)
    for options in (["--dry-run"], []):
        assert "crew's time cap of 1 s is used up" in world.crew("up", *options, code=1).stderr
    assert world.workers.all() == []


def test_a_rewound_worker_hands_nothing_on_until_it_has_passed_again(world):
    world.repository()
    text = f"{COMMANDS}checkout = true\n[workers.a]\ntask = 'echo A > a'\ncheck = 'test -e a'\n"
    write(world.folder / "crew.toml", text)
    world.crew("up")
    world.wait("a")
    world.host.turns.rewind("a", 0)
    write(world.folder / "crew.toml", f"{text}[workers.b]\ntask = 'cp a b'\nfrom = 'a'")

    world.crew("up")

    assert world.status("a").check == "stale"
    assert "which is not finished" in world.wait("b").detail
    world.host.turns.rewind("a", 1)
    world.crew("up")
    assert "which has not been checked" in world.wait("b").detail
    world.crew("check", "a")
    until(lambda: world.status("b").state == "done")
