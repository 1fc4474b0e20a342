"""The `crew` command. What is slow to import is imported by the commands that need it."""

import click

from confine import __version__
from tui import entry
from tui.cli import archive, crews, inspect, setup, steer, turns, visit, work


@click.group(invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="crew", message="%(prog)s %(version)s")
@click.pass_context
def crew(context: click.Context) -> None:
    """Run coding agents in a sandbox that keeps them out of your Claude conversations.

    With no command, opens the dashboard. To look around without an account, run: crew demo
    """
    if context.invoked_subcommand is None:
        entry.open_dashboard()
    entry.finish_interrupted()


for module in (steer, turns, visit, inspect, crews, work, archive, setup):
    for command in vars(module).values():
        if isinstance(command, click.Command):
            crew.add_command(command)


def main() -> None:
    entry.run(lambda: crew(prog_name="crew"))
