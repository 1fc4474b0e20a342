"""Loads the command, quickly and quietly."""

import _signal  # type: ignore[import-not-found]
import gc


def main() -> None:
    # A Ctrl+C among the imports would print a traceback, and collecting there would find no garbage.
    handler = _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    gc.disable()
    from tui import cli

    gc.freeze()
    gc.enable()
    try:
        _signal.signal(_signal.SIGINT, handler)
        cli.main()
    except KeyboardInterrupt:
        raise SystemExit(1) from None


if __name__ == "__main__":
    main()
