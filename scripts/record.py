"""Records `crew demo`, running in tmux. Started by scripts/record."""

import gzip
import time

import msgspec

from tests.support.tmux import Tmux
from tests.support.world import CREW, PROJECT, World, until
from tui.demo.playback import Frame

_EVERY = 0.25
_TOUR = [("j", 3), ("f", 4), ("Escape", 1)]
"""Each key, and the seconds for which its screen shows."""


def record(size: tuple[int, int]) -> list[Frame]:
    frames: list[Frame] = []

    def film(seconds: float) -> None:
        for _ in range(round(seconds / _EVERY)):
            screen = terminal.screen(colours=True).rstrip("\n")
            shown = frames.pop()[0] if frames and frames[-1][1] == screen else 0
            frames.append((shown + _EVERY, screen))
            time.sleep(_EVERY)

    world = World()
    with Tmux(world, CREW, "demo", size=size) as terminal:
        terminal.sees("fix-cart")
        film(12)
        for key, seconds in _TOUR:
            terminal.press(key)
            film(seconds)
        terminal.press("q")
        until(lambda: not terminal.screen())
    world.close()
    return frames


if __name__ == "__main__":
    (PROJECT / "tui/demo/recording.json.gz").write_bytes(gzip.compress(msgspec.json.encode(record((80, 20))), mtime=0))
