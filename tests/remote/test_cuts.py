"""The connection is cut at seeded random points. Nothing is lost, and nothing is doubled."""

import itertools
import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from confine.model import events
from confine.model.errors import CrewError, Unreachable
from confine.model.shown import HostChanged
from confine.model.spec import Spec
from confine.remote.near.hosts import Hosts
from tests.support.pilot import dashboard
from tests.support.world import until
from tui.demo.model import bash

HANDSHAKE = 4500


def cut_at_random(box, seed, most):
    chance = random.Random(seed)
    box.budgets = (chance.randrange(HANDSHAKE // 2, HANDSHAKE + most) for _ in itertools.count())
    box.cut()


def test_every_message_arrives_once(world, box):
    host = Hosts(world.places).joined
    host.starting.start(Spec(name="w", folder=str(world.folder), task="message 0", host="box"))
    cut_at_random(box, 1, 4000)
    for number in range(1, 7):
        host.workers.send("box:w", f"message {number}")
    box.budgets, box.delay = iter(()), 0.5
    host.workers.get("box:w")
    with ThreadPoolExecutor() as pool:  # between the deed and its answer, for certain
        receipts = len(os.listdir(box.world.data / "receipts"))
        sending = pool.submit(host.workers.send, "box:w", "message 7")
        until(lambda: len(os.listdir(box.world.data / "receipts")) > receipts)
        box.delay = 0
        box.cut()
        sending.result()
    until(lambda: box.world.status().waiting == 0)
    assert [prompt.text for prompt in box.world.events(events.Prompt)] == [f"message {n}" for n in range(8)]
    assert box.cuts >= 3


def test_a_request_that_stays_cut_off_says_that_it_may_have_been_carried_out(world, box, monkeypatch):
    monkeypatch.setattr("confine.remote.near.link.PATIENCE", 0.5)
    world.repository()
    host = Hosts(world.places).joined
    host.workers.all()
    box.delay = 0.4
    spec = Spec(name="w", folder=str(world.folder), task="touch new", engine="command", wants_checkout=True, host="box")
    with ThreadPoolExecutor() as pool:
        starting = pool.submit(host.starting.start, spec)
        until((box.world.data / "workers/w").exists)
        box.go_down()
        with pytest.raises(CrewError, match="It may have carried this out"):
            starting.result()
    with pytest.raises(Unreachable) as caught:
        host.workers.kill("box:w")
    assert "carried" not in caught.value.reason
    box.is_up, box.delay = True, 0
    host.workers.wait("box:w", 60)
    host.work.land("box:w")
    assert (world.folder / "new").exists()


def test_a_host_that_falls_silent_is_lost(world, box, monkeypatch):
    host, updates = Hosts(world.places).joined, []
    watch = host.workers.watch(updates.append)
    watch.start()
    until(lambda: HostChanged("box", "connected") in updates)
    monkeypatch.setattr("confine.remote.near.connection.SILENCE", 2)
    box.delay = 3600
    until(lambda: any("nothing came for 2 s" in repr(update) for update in updates))
    watch.stop()


def test_a_checkout_goes_there_and_back_through_cuts(world, box):
    world.repository(large=random.Random(1).randbytes(4_000_000))
    host = Hosts(world.places).joined
    host.workers.all()
    cut_at_random(box, 2, 3_500_000)
    task = "tr a b < large > other"
    host.starting.start(
        Spec(name="w", folder=str(world.folder), task=task, engine="command", wants_checkout=True, host="box")
    )
    there = box.cuts
    host.workers.wait("box:w", 60)
    host.work.land("box:w")
    assert (world.folder / "other").read_bytes() == (world.folder / "large").read_bytes().replace(b"a", b"b")
    assert 0 < there < box.cuts


def test_output_goes_on_from_its_cursor(world, box):
    box.world.command('for n in $(seq 60); do seq -f "$n %g" 500; sleep 0.08; done')
    host = Hosts(world.places).joined
    host.workers.all()
    watch = host.workers.watch(lambda update: None)
    watch.start()
    cut_at_random(box, 3, 100_000)
    seen, cursor = [], 0

    def has_read_it_all():
        nonlocal cursor
        try:
            host.journals.size("box:w")
            page = host.journals.read_forward("box:w", cursor, 50_000)
        except Unreachable:
            return False
        seen.extend(event for _, event in page.entries)
        cursor = page.end
        return any(isinstance(event, events.Ended) for event in seen)

    until(has_read_it_all)
    watch.stop()
    text = "".join(event.text for event in seen if isinstance(event, events.Output))
    assert text == "".join(f"{n} {m}\n" for n in range(1, 61) for m in range(1, 501)) and box.cuts >= 2


async def test_the_dashboard_starts_there_and_shows_lost_rows_as_stale(world, box):
    world.repository()
    box.world.command("true", "gone")
    async with dashboard(world, host=Hosts(world.places).joined) as screen:
        await screen.sees("box:gone")
        await screen.press("n")
        await screen.sees("Host +local", "It can start")
        box.world.model.scripts["talk"] = [bash(f"cat {box.world.lead}"), bash("sleep 100")]
        await screen.type("talk")
        screen.app.screen.query_one("#host").value = "box"
        await screen.press("enter")
        await screen.sees("box:talk .*working +⚑ 1")
        await screen.press("f")
        await screen.sees(r"Blocked attempts \(1\)")

        box.go_down()
        await screen.sees("box down", "box:talk")
        await screen.press("escape")
        await screen.sees(r"box:talk +stale \d+s.*was working", "box does not answer", "2 stale")
        await screen.press("x")
        await screen.sees("goes on without it")
        box.world.workers.remove("gone")
        box.world.workers.interrupt("talk")
        box.world.model.scripts["again"] = [bash("echo changed > readme"), "While you were away."]
        box.world.workers.send("talk", "again")
        box.is_up = True
        await screen.sees("box:talk .*idle.*ready", "While you were away")
        await screen.loses("box:gone|stale|box down")
        await screen.press("R")
        await screen.sees("changed")
