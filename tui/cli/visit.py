"""Commands that go into a worker."""

import os
import sys

import click

from confine.model.text import unpack_words
from tui.cli.shared import exit_unless_started, say, worker_argument
from tui.entry import open_host


@click.command()
@worker_argument()
@click.option("--interrupt", is_flag=True, help="Don't ask before stopping a turn that is under way.")
@click.option("--quiet", is_flag=True, hidden=True)  # a client on another machine says how it ended
def attach(name: str, interrupt: bool, quiet: bool) -> None:
    """Open the agent's own interface on a worker's conversation.

    It runs in the worker's sandbox. When you leave it, the worker is crew's again.
    """
    host = open_host()
    worker = host.terminal.check_can_attach(name)
    if worker.has_work_in_hand and not interrupt and sys.stdin.isatty() and sys.stdout.isatty():
        interrupt = click.confirm(f"{name} is at work. Interrupt it?", abort=True)
    worker = host.terminal.attach(name, interrupt=interrupt)
    if quiet or not os.isatty(1):  # the terminal may have hung up
        os._exit(0)
    exit_unless_started(worker)
    say(f"{name} is crew's again: {worker.state}")


@click.command()
@worker_argument()
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
@click.option("--packed", default="", hidden=True)  # the command, from a client on another machine
def shell(name: str, command: tuple[str, ...], packed: str) -> None:
    """Open a shell in a worker's folder, confined by its profile.

    To run a command there instead, give it after --. The exit code is the command's.
    """
    code = open_host().terminal.shell(name, command or unpack_words(packed))
    sys.stderr.flush()
    os._exit(code)  # the gate's threads need no farewell


@click.command()
@worker_argument()
@click.option("--stop", is_flag=True, help="Stop it.")
@click.option("--output", is_flag=True, help="Print the end of its output.")
def run(name: str, stop: bool, output: bool) -> None:
    """Start the project's run line in a worker's folder, confined.

    The line is `run` in .crew/project.toml. It goes on in the background, with a free port in $PORT.
    """
    host = open_host()
    if stop:
        host.dev_servers.stop(name)
    if output:
        say(host.dev_servers.output(name).rstrip("\n"))
    if not stop and not output:
        host.dev_servers.start(name)
        say(f"Started the run line. For its ports: crew show {name}")
