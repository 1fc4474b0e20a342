"""Removed workers in the dashboard."""

from tests.support.pilot import dashboard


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
