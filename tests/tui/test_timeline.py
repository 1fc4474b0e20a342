"""The timeline of one worker, with its keys for a rewind and a fork."""

from tests.support.checkouts import work
from tests.support.pilot import dashboard


async def test_a_turn_is_read_forked_and_gone_back_to(world):
    world.repository()
    folder = work(world, r"wc -l < readme >> readme; printf '[b]\033[2J\n' > odd")
    world.workers.resume("w")
    world.wait()
    async with dashboard(world) as board:
        await board.sees("done")
        await board.press("H")
        await board.sees(r"Turns of w \(3\)", r"\+2\b.*\n", "z rewind", "n new from here")
        await board.press("down")
        await board.sees(r"\+\[b\]\\x1b\[2J")
        await board.press("z")
        await board.sees("Rewind w to turn 1")
        await board.press("y")
        await board.sees("To take this back", r"\(back to turn 1\)")
        assert (folder / "readme").read_text() == "hello\n1\n"
        await board.press("up", "n", *"copy", "enter")
        await board.sees("Forked copy from turn 2 of w")
        await board.loses("Turns of w")
    assert (folder.with_name("copy") / "readme").read_text() == "hello\n1\n2\n"
