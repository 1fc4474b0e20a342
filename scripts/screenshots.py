"""Takes the manual's screenshots from `crew demo`, running in tmux. Started by scripts/screenshots."""

import io
import subprocess
import sys
import time
from collections.abc import Iterator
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


def tour(terminal: Tmux, theme: str = "") -> Iterator[str]:
    """Goes through the screens, and names each while it shows."""
    for pattern in (r"fix-cart +✓ passed +ready", r"snoop +○ idle", r"discounts .* conflicts", "◆ needs you"):
        terminal.sees(pattern)
    if theme:
        choose(terminal, "Change the theme", theme)
    terminal.press("j", "j", "j")
    terminal.sees("Went back to turn 1")
    terminal.press("g")
    time.sleep(5)  # until the alerts have gone
    terminal.press("m", "Good. Now do the same in @pr")
    yield "conversation"
    terminal.press("C-u")
    leave(terminal)
    for keys, name in ((["R"], "receipt"), (["M"], "merge"), (["w"], "summary"), (["?"], "help"), (["a"], "answer")):
        terminal.press(*keys)
        yield name
        leave(terminal)
    for keys, name in ((["g", "j"], "dashboard"), (["2"], "details"), (["3"], "profile")):
        terminal.press(*keys)
        yield name
    terminal.press("1")
    for keys, name in ((["f"], "flags"), (["T"], "tiles"), (["n"], "new-worker"), (["j", "j", "H"], "rewind")):
        terminal.press(*keys)
        yield name
        leave(terminal)
    terminal.press("R")
    terminal.sees("your branch")
    terminal.press("t")
    yield "conflict"
    terminal.press("v", "v", "v", "/", "discounted(sum", "Enter")
    leave(terminal)
    terminal.press("c", "Should shipping count before the discount?", "Enter")
    terminal.sees("1 to send")
    yield "review"


def main(folder: Path, size: tuple[int, int], theme: str) -> None:
    """In a folder that has pictures already, only those are taken again."""
    wanted = {path.stem for path in folder.glob("*.png")}
    folder.mkdir(parents=True, exist_ok=True)
    world = World()
    with Tmux(world, CREW, "demo", size=size) as terminal:
        for name in tour(terminal, theme):
            if name in wanted or not wanted:
                save(terminal, folder / f"{name}.png")
        terminal.press("q")
        until(lambda: not terminal.screen())
    world.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]), (int(sys.argv[2]), int(sys.argv[3])), sys.argv[4])
