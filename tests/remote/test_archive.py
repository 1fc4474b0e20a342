"""A host keeps the archive of its workers, and this machine what it needs to land their work once they are back."""

from confine import files
from confine.model.spec import Spec
from confine.remote.near.hosts import Hosts


def test_a_removed_worker_of_a_host_is_read_restored_landed_and_pruned(world, box):
    world.repository(**{".gitignore": "*.csv\n", ".crew/project.toml": 'teardown = "echo torn down"\n'})
    host = Hosts(world.places).joined

    def start(line):
        spec = Spec(name="w", folder=str(world.folder), engine="command", task=line, host="box", wants_checkout=True)
        host.starting.start(spec)
        host.workers.wait("box:w", 120)

    def freed(older_than):
        return {row.kind: row.freed_count for row in host.archive.prune(older_than, False) if row.freed_count}

    start("echo first > a; echo kept > r.csv; cat ~/.claude/history.jsonl")
    host.workers.remove("box:w", force=True)
    start("true")

    assert [each.reference for each in host.archive.all()] == ["box:w@1"]
    assert "torn down" in world.crew("logs", "--archived", "box:w@1").stdout
    assert "+first" in host.archive.changes("box:w", None).untracked
    assert [flag.worker for review in host.archive.flags() for flag in review.flags] == ["box:w@1"]
    assert [each.worker for each in host.archive.search("torn down")] == ["box:w@1"]
    assert freed(None) == {}

    assert host.archive.restore("box:w", None).worker.name == "box:w-restored"
    host.work.land("box:w-restored")
    assert (world.folder / "a").read_text() == "first\n"
    assert (box.world.root / "data-checkouts/w-restored/r.csv").read_text() == "kept\n"

    host.workers.remove("box:w-restored")
    assert freed(0) == {"archive": 1, "copies": 1}
    files.remove(box.world.record("w").folder)  # the host loses it
    assert freed(None) == {}
    assert freed(0) == {"mirrors": 1, "copies": 1}
    assert not list(world.data.glob("hosts/box/**/sent.json"))
    start("test -e a")
    assert host.workers.get("box:w").state == "done"
