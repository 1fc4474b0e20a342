"""The `crew` command. What is slow to import is imported by the commands that need it."""

import gc
import os
import sys

import click

from confine import __version__
from confine.host.host import Host
from confine.model.errors import CrewError, Refused
from tui.cli import archive, crews, inspect, setup, steer, turns, visit, work
from tui.cli.shared import REFUSED, complain, open_host


@click.group(invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="crew", message="%(prog)s %(version)s")
@click.pass_context
def crew(context: click.Context) -> None:
    """Run coding agents in a sandbox that keeps them out of your Claude conversations.

    With no command, opens the dashboard. To look around without an account, run: crew demo
    """
    try:
        Host().workers.finish_interrupted()
    except (CrewError, OSError) as error:  # said, but no reason to refuse this command
        problem = CrewError.of(error)
        complain(problem.reason, problem.fix)
    if context.invoked_subcommand is None:
        setup.prepare_terminal()
        gc.disable()  # imports make no garbage, and what is frozen is never walked again
        from tui.app import CrewApp

        gc.freeze()
        gc.enable()
        app = CrewApp(open_host())
        app.run()
        sys.exit(app.return_code)


for module in (steer, turns, visit, inspect, crews, work, archive, setup):
    for command in vars(module).values():
        if isinstance(command, click.Command):
            crew.add_command(command)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        Host().machine.guard_this_process()
        crew(prog_name="crew")
    except BrokenPipeError:
        os._exit(1)
    except (CrewError, OSError) as error:
        problem = CrewError.of(error)
        complain(problem.reason, problem.fix)
        sys.exit(REFUSED if isinstance(error, Refused) else 1)
