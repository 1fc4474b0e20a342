"""Loads the command, quickly and quietly."""

import _signal  # type: ignore[import-not-found]
import gc
import os
import sys


def main() -> None:
    # A Ctrl+C among the imports would print a traceback, and collecting there would find no garbage.
    handler = _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    gc.disable()
    if sys.argv[1:] or "_CREW_COMPLETE" in os.environ:  # a shell asks for completions with no argument
        from tui.cli import main as program
    else:
        from tui import entry

        def program() -> None:
            entry.run(entry.open_dashboard)

    gc.freeze()
    gc.set_threshold(8_000)  # later imports and drawn lines make many objects; any higher, and garbage piles up
    gc.enable()
    try:
        _signal.signal(_signal.SIGINT, handler)
        program()
    except KeyboardInterrupt:
        raise SystemExit(1) from None


if __name__ == "__main__":
    main()
