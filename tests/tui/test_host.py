"""What a host gives a client."""

import msgspec

from confine.host.host import Host
from confine.model import events
from confine.model.shown import ProjectsChanged, WorkersChanged
from tests.support.world import until
from tui.board import Board


def test_its_values_survive_encoding(world):
    world.repository()
    world.command(f"echo new | tee file; cat {world.lead}; touch ~/outside", wants_checkout=True)
    world.wait()
    host, updates = Host(world.places), []
    watch = host.workers.watch(updates.append)
    watch.start()
    until(lambda: {type(update) for update in updates} == {WorkersChanged, ProjectsChanged})
    watch.stop()
    profile = host.workers.profile("w")
    values = [
        host.workers.get("w"),
        host.journals.read_forward("w", 0),
        host.flags.of("w"),
        host.work.changes("w"),
        profile,
        host.machine.paths(),
    ]
    values += [host.machine.explain(profile, "file", str(world.folder)), *updates]
    for value in values:
        encoded = msgspec.json.encode(value)
        assert msgspec.json.decode(encoded, type=type(value)) == value


def test_the_journal_reads_the_same_both_ways(world):
    world.command("for n in 1 2 3 4 5; do echo $n; sleep 0.05; done")
    world.wait()
    host = Host(world.places)
    backward, cursor = [], host.journals.size("w") + 1000
    while cursor:
        page = host.journals.read_backward("w", cursor, 50)
        backward, cursor = page.entries + backward, page.start
    assert backward == host.journals.read_forward("w", 0).entries
    assert "".join(event.text for _, event in backward if isinstance(event, events.Output)) == "1\n2\n3\n4\n5\n"


def test_a_watch_tells_only_what_changed(world):
    world.command(f"cat {world.lead}")
    world.wait()
    host, updates = Host(world.places), []
    watch = host.workers.watch(updates.append)
    watch.refresh()
    watch.refresh()
    host.flags.mark_reviewed("w", [flag.id for flag in world.flags()])
    watch.refresh(["w"])
    host.workers.remove("w")
    watch.refresh()
    told = [([worker.unreviewed for worker in update.changed], update.removed) for update in updates]
    assert told == [([1], []), ([], []), ([0], []), ([], ["w"])]
    assert host.journals.read_forward("w", 0).entries == [] and host.workers.profile("w") is None


def test_a_watch_that_fails_says_so_and_comes_back(world):
    world.command("true")
    world.wait()
    board, workers = Board(Host(world.places)), world.data / "workers"
    board.follow(lambda change: None)
    workers.rename(world.data / "aside")
    workers.symlink_to("workers")
    try:
        until(lambda: any("Can't follow the workers" in problem for problem in board.problems))
    finally:
        workers.unlink()
        (world.data / "aside").rename(workers)
    world.command("true", "later")
    until(lambda: set(board.workers) == {"w", "later"} and not board.problems)
    board.stop()
