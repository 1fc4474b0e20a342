"""Records `crew demo`, running in tmux. Started by scripts/record."""

import gzip
import io
import time
from pathlib import Path

import msgspec
from PIL import Image

from scripts.screenshots import picture
from tests.support.tmux import Tmux
from tests.support.world import CREW, PROJECT, World, until
from tui.demo.playback import Frame

_EVERY = 0.25
_TOUR = [
    ("j", 3),
    ("f", 3),
    ("Escape", 0.75),
    ("k", 0.75),
    ("R", 3),
    ("M", 1.5),
    ("y", 2),
    ("Escape", 0.75),
    ("G", 0.25),
    ("k", 0.25),
    ("k", 2.5),
    ("H", 3),
]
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
        film(11)
        for key, seconds in _TOUR:
            terminal.press(key)
            film(seconds)
        terminal.press("q")
        until(lambda: not terminal.screen())
    world.close()
    return frames


def save_gif(frames: list[Frame], width: int, path: Path) -> None:
    first, *rest = (Image.open(io.BytesIO(picture(screen, width))).convert("RGB") for _, screen in frames)
    first.save(path, save_all=True, append_images=rest, duration=[1000 * seconds for seconds, _ in frames], loop=0)


if __name__ == "__main__":
    (PROJECT / "tui/demo/recording.json.gz").write_bytes(gzip.compress(msgspec.json.encode(record((80, 20))), mtime=0))
    save_gif(record((104, 26)), 104, PROJECT / "assets/demo.gif")
