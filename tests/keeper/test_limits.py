"""Limits on memory, processes and time, and what a worker takes of the machine."""

import shlex
import sys
import time

import pytest

from confine.launch.resources import Scope
from confine.model.errors import Refused
from confine.model.profile_spec import ProfileSpec
from confine.model.spec import Caps
from confine.policy.config.profile_files import load_profile
from tests.support.world import CREW, pause_then, until, write


def holding(megabytes, seconds):
    return shlex.join(
        [sys._base_executable, "-c", f"import time; held = b'x' * {megabytes} * 2**20; time.sleep({seconds})"]
    )


def test_a_worker_over_a_limit_is_stopped_and_says_so_and_one_under_it_is_not(world):
    world.profile("small", 'max_memory = "100M"\nmax_processes = 20')
    lines = {
        "hog": f"{holding(60, 100)} & {holding(60, 100)}",
        "swarm": "for n in $(seq 30); do (sleep 100 &); done; sleep 100",
        "modest": f"for n in 1 2 3; do sleep 1 & done; {holding(30, 1)}",
    }
    for name, line in lines.items():
        world.command(line, name, profile="small")
    hog, swarm, modest = map(world.wait, lines)
    assert (hog.state, swarm.state, modest.state) == ("killed", "killed", "done")
    assert "100 MiB of profile small's max_memory" in hog.detail and "20 processes" in swarm.detail
    until(lambda: not world.leftovers())


@pytest.mark.linux
@pytest.mark.bubblewrap
def test_by_default_a_worker_gets_two_thirds_of_the_memory(world):
    """The machine is made small as a container's is, by what its cgroup says."""
    start = f"{CREW} start --engine command --name"
    script = f"""mount -t tmpfs none /sys/fs/cgroup; echo {300 * 2**20} > /sys/fs/cgroup/memory.max
        {start} hog {shlex.quote(holding(210, 100))}; {start} modest {shlex.quote(holding(100, 1))}"""

    world.run("unshare", "-rm", "sh", "-c", script)

    assert "more than 200 MiB, two thirds of the memory" in world.wait("hog").detail
    assert world.wait("modest").state == "done"


def test_time_asleep_is_not_working_time(world):
    world.command(pause_then("true"), caps=Caps(seconds=5.5))
    until((world.folder / "ready").exists)
    keeper = world.keeper()
    keeper.suspend()
    time.sleep(6)
    keeper.resume()

    world.go()

    assert world.status().state == "done"


@pytest.mark.linux
def test_a_check_is_held_to_the_limits_too(world):
    world.profile("small", 'max_memory = "100M"')
    world.command("true", profile="small", check=holding(150, 100))
    status = world.wait()
    assert status.check == "failed" and "max_memory" in status.check_output


def test_use_shows_cpu_memory_and_private_disk(world):
    world.command(f"head -c 5000000 /dev/urandom > $TMPDIR/big; {holding(50, 100)} & while :; do :; done")
    use = until(lambda: (use := world.json("show", "w")["use"])["memory"] > 50 * 2**20 and use["cpu"] > 0 and use)
    assert use["processes"] >= 2 and 5_000_000 <= use["disk"] < 10_000_000
    world.workers.kill("w")
    after = world.json("show", "w")["use"]
    assert after["memory"] == 0 and after["disk"] >= 5_000_000


@pytest.mark.linux
def test_systemd_is_asked_for_a_scope_and_measuring_holds_the_limit_if_it_gives_none(world):
    world.env["XDG_RUNTIME_DIR"] = str(write(world.root / "runtime/systemd/private").parents[1])
    write(world.bin / "busctl", f'#!/bin/sh\necho "$@" > {world.root}/asked; exit 1').chmod(0o755)
    world.profile("small", 'max_memory = "64M"\nmax_processes = 10')
    world.command(holding(100, 100), profile="small")
    assert "max_memory" in world.wait().detail
    asked = (world.root / "asked").read_text()
    assert "StartTransientUnit" in asked and f"MemoryMax t {80 * 2**20} MemorySwapMax t 0 TasksMax t 320" in asked


@pytest.mark.fast
def test_what_the_kernel_did_in_a_scope_is_put_in_words(tmp_path):
    scope = Scope(str(tmp_path), ProfileSpec("small", max_memory=2**30, max_processes=5))
    write(tmp_path / "memory.events", "max 7\noom_kill 0\n")
    write(tmp_path / "pids.events", "max 0\n")
    assert scope.overrun() is None
    write(tmp_path / "pids.events", "max 1\n")
    assert "5 processes" in scope.overrun()
    write(tmp_path / "memory.events", "max 7\noom_kill 1\n")
    assert "1 GiB" in scope.overrun()


@pytest.mark.fast
def test_sizes_are_read_as_people_write_them_and_nothing_is_guessed(world):
    def read(line):
        world.profile("p", line)
        return load_profile(world.places, "p", str(world.folder))

    assert {read(f'max_memory = "{size}"').max_memory for size in ("1.5G", "1.5 GB", "1536MiB")} == {3 * 2**29}
    for line in ("max_memory = 4096", 'max_memory = "1,5G"', 'max_memory = "1K"', "max_processes = 2.5"):
        with pytest.raises(Refused, match=line.split()[0]):
            read(line)
