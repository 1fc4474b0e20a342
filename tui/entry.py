"""How the program begins and ends, for a command or the dashboard. The dashboard opens sooner without click."""

import gc
import os
import sys
from collections.abc import Callable

from confine.host.host import Host
from confine.model.errors import CrewError, Refused
from confine.model.text import one_line

REFUSED = 125


def run(program: Callable[[], object]) -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        Host().machine.guard_this_process()
        program()
    except BrokenPipeError:
        os._exit(1)
    except (CrewError, OSError) as error:
        problem = CrewError.of(error)
        complain(problem.reason, problem.fix)
        sys.exit(REFUSED if isinstance(error, Refused) else 1)


def complain(reason: str, fix: str) -> None:
    """A reason may end in a colon, and then quote the lines of a program, such as a hook."""
    cause, quotes, quoted = reason.partition(":\n")
    lines = "".join(f"\n  | {one_line(line)}" for line in quoted.split("\n"))
    print(f"crew: {one_line(cause)}{quotes and ':' + lines}\nfix: {one_line(fix)}", file=sys.stderr)


def finish_interrupted() -> None:
    try:
        Host().workers.finish_interrupted()
    except (CrewError, OSError) as error:  # said, but no reason to refuse this command
        problem = CrewError.of(error)
        complain(problem.reason, problem.fix)


def open_host() -> Host:
    """This machine, joined with those in hosts.toml if there is such a file."""
    host = Host()
    if not os.path.lexists(host.places.hosts_file):
        return host
    from confine.remote.near.hosts import Hosts

    return Hosts(host.places).joined


def prepare_terminal() -> None:
    """Call before importing Textual."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise CrewError("The dashboard needs a terminal.", "In a script, use: crew list --json")
    os.environ.setdefault("TEXTUAL_FPS", "200")  # a key waits for the next frame, and no change means no frame


def open_dashboard() -> None:
    finish_interrupted()
    prepare_terminal()
    gc.disable()  # imports make no garbage, and what is frozen is never walked again
    from tui.app import CrewApp

    gc.freeze()
    gc.enable()
    app = CrewApp(open_host())
    app.run()
    sys.exit(app.return_code)
