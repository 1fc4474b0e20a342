"""Removed workers in the dashboard."""

import pytest
from msgspec import structs

from tests.support.pilot import dashboard
from tests.tui.test_day import on_record


async def test_a_removed_worker_is_found_restored_and_deleted(world):
    for name in ("one", "two"):
        world.command(f"echo [b]last words of {name}", name)
        world.wait(name)
        world.workers.remove(name)
    async with dashboard(world) as board:
        await board.press("Z")
        await board.sees(r"Removed workers \(2\)", "one@1", r"output +\[b\]last words of two")

        await board.press("D")
        await board.sees("Delete two@1 for good")
        await board.press("y")
        await board.sees(r"Removed workers \(1\)")
        await board.press("s")

        await board.loses("Removed workers")
        await board.sees("one +.*done", "last words of one")
    assert [worker.name for worker in world.workers.all()] == ["one"]
    assert world.host.archive.all() == []


@pytest.mark.fast
async def test_removed_work_that_failed_its_check_is_not_called_ready(world):
    on_record(world, "w", check="failed")
    world.workers.remove("w")
    host, (removed,) = world.host, world.host.archive.all()
    host.archive.all = lambda: [structs.replace(removed, worker=structs.replace(removed.worker, work="ready"))]
    async with dashboard(world, host=host) as board:
        await board.press("Z")
        await board.sees("w@1 +failing")
