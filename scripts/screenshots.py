"""Takes the manual's screenshots from `crew demo`, running in tmux. Started by scripts/screenshots."""

import io
import subprocess
import sys
import time
from pathlib import Path

from rich.console import Console
from rich.text import Text

from tests.support.tmux import Tmux
from tests.support.world import CREW, World, until


def picture(screen: str, width: int) -> bytes:
    """A PNG of a screen with its colours."""
    console = Console(record=True, width=width, file=io.StringIO())
    console.print(Text.from_ansi(screen), no_wrap=True, crop=True)
    drawing = console.export_svg(title="crew demo").replace("Fira Code, monospace", "DejaVu Sans Mono")
    # rsvg drops leading spaces unless told not to, and this size makes the font's cells as wide as Rich's.
    drawing = drawing.replace("<text ", '<text xml:space="preserve" ').replace("font-size: 20px", "font-size: 20.27px")
    return subprocess.check_output(["rsvg-convert", "--zoom=0.8"], input=drawing.encode())


def save(terminal: Tmux, path: Path) -> None:
    time.sleep(1.5)
    width = int(terminal("display", "-p", "#{pane_width}"))
    path.write_bytes(picture(terminal.screen(colours=True).rstrip("\n"), width))


def choose(terminal: Tmux, *entries: str) -> None:
    """From the palette."""
    terminal.press("C-p")
    for entry in entries:
        time.sleep(1)
        terminal.press(entry)
        time.sleep(1)
        terminal.press("Enter")


def leave(terminal: Tmux) -> None:
    terminal.press("Escape")
    time.sleep(0.5)  # or the next key would be read as Alt and that key


def main(folder: Path, size: tuple[int, int], theme: str) -> None:
    world = World()
    with Tmux(world, CREW, "demo", size=size) as terminal:
        for pattern in (r"fix-cart +○ idle +ready", r"snoop +○ idle", r"discounts +○ idle.* conflicts", "◆ needs you"):
            terminal.sees(pattern)
        if theme:
            choose(terminal, "Change the theme", theme)
        time.sleep(5)  # until the alerts have gone
        save(terminal, folder / "conversation.png")
        terminal.press("j")
        save(terminal, folder / "dashboard.png")
        for key, name in (("f", "flags"), ("T", "tiles"), ("n", "new-worker")):
            terminal.press(key)
            save(terminal, folder / f"{name}.png")
            leave(terminal)
        terminal.press("j", "j", "R")
        terminal.sees("your branch")
        save(terminal, folder / "conflict.png")
        terminal.press("v", "v", "v", "/", "discounted(sum", "Enter", "c", "Should shipping count before the discount?")
        terminal.press("Enter")
        terminal.sees("1 to send")
        save(terminal, folder / "review.png")
        terminal.press("q")
        until(lambda: not terminal.screen())
    world.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]), (int(sys.argv[2]), int(sys.argv[3])), sys.argv[4])
