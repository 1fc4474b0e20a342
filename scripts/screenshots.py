"""Takes the README's screenshots from `crew demo`, running in tmux. Started by scripts/screenshots."""

import io
import subprocess
import sys
import time
from pathlib import Path

from rich.console import Console
from rich.text import Text

from tests.support.tmux import Tmux
from tests.support.world import CREW, World, until


def save(terminal: Tmux, path: Path) -> None:
    time.sleep(1)
    console = Console(record=True, width=len(terminal.screen().splitlines()[0]) + 1, file=io.StringIO())
    console.print(Text.from_ansi(terminal.screen(colours=True).rstrip("\n")), no_wrap=True, crop=True)
    drawing = console.export_svg(title="crew demo").replace("Fira Code, monospace", "DejaVu Sans Mono")
    # rsvg drops leading spaces unless told not to, and this size makes the font's cells as wide as Rich's.
    drawing = drawing.replace("<text ", '<text xml:space="preserve" ').replace("font-size: 20px", "font-size: 20.27px")
    subprocess.run(["rsvg-convert", "--zoom=0.8", "-o", path], input=drawing.encode(), check=True)


def main(folder: Path, size: tuple[int, int]) -> None:
    world = World()
    with Tmux(world, CREW, "demo", size=size) as terminal:
        terminal.sees(r"fix-cart +○ idle")
        terminal.sees(r"snoop +○ idle")
        terminal.sees("◆ needs you")
        time.sleep(5)  # until the alerts have gone
        save(terminal, folder / "conversation.png")
        terminal.press("j")
        save(terminal, folder / "dashboard.png")
        terminal.press("f")
        save(terminal, folder / "flags.png")
        terminal.press("q")
        until(lambda: not terminal.screen())
    world.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]), (int(sys.argv[2]), int(sys.argv[3])))
