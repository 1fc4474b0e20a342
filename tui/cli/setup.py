"""Commands for getting started and for setting up."""

import os
import sys
from collections.abc import Iterator

import click
from msgspec import to_builtins

from confine.host.host import Host
from confine.model import guarantees
from confine.model.advice import Diagnosis
from confine.model.errors import CrewError, Refused
from confine.model.text import one_line
from tui.cli.shared import json_option, print_json, print_table, profile_reference, say
from tui.entry import open_host, prepare_terminal


@click.command()
def demo() -> None:
    """Try the dashboard on a scripted crew, with no account."""
    prepare_terminal()
    try:
        Host().machine.check_can_start()
    except CrewError as problem:  # the demo has a home of its own, and can do without Claude
        if isinstance(problem, Refused) and problem.code in ("sandbox_unavailable", "unsupported_os"):
            from tui.demo.playback import Playback

            playback = Playback(problem)
            playback.run()
            sys.exit(playback.return_code)
    from tui.demo.stage import run_demo

    sys.exit(run_demo())


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Try all that workers need, and say what to fix."""
    findings = []
    host = open_host()
    width = 15 + max((len(name) + 1 for name in host.machine.host_names()), default=0)
    for finding in _examine(host):
        findings.append(finding)
        if not as_json:
            say(f"{'ok' if finding.ok else 'FAIL':<6}{finding.check:<{width}}{one_line(finding.detail)}")
            if finding.fix:
                say(f"{'':<{width + 6}}fix: {finding.fix}")
    if as_json:
        print_json(to_builtins(findings))
    else:
        say("")
        headings, *rows = guarantees.table()
        print_table(headings, rows, "")
    sys.exit(0 if all(finding.ok for finding in findings) else 1)


def _examine(host: Host) -> Iterator[Diagnosis]:
    from tui.demo.trial import try_a_turn  # an HTTP server

    passed = set()
    for finding in host.machine.doctor():
        passed |= {finding.check} if finding.ok else set()
        yield finding
    try:
        if command := host.summaries.notify_command():
            yield Diagnosis("notify", True, f"{command[0]} gets each event; see {host.places.data}/notify.log")
    except CrewError as error:
        yield Diagnosis("notify", False, error.reason, error.fix)
    if {"gate", "claude"} <= passed:
        yield try_a_turn(host.places)


@click.command()
@click.argument("file", type=click.Path(readable=False))
def accept(file: str) -> None:
    """Trust a profile, a crew file, .crew/project.toml, hosts.toml or config.toml as it is now.

    Until then, one that came with a repository, or that a worker could have edited, widens nothing.
    """
    from confine.crews.accept import accept as accept_file

    path, grants = accept_file(Host().places, profile_reference(file), os.getcwd())
    say("\n  ".join([f"Accepted {path}", *map(one_line, grants)]))


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the completion script for a shell."""
    from click.shell_completion import shell_complete

    shell_complete(click.get_current_context().find_root().command, {}, "crew", "_CREW_COMPLETE", f"{shell}_source")


@click.command(hidden=True)
def serve() -> None:
    """Answer the crew of another machine, on stdio."""
    if sys.stdin.isatty():
        raise CrewError(
            "crew serve is run by another machine's crew, over ssh.", "Name this machine in its hosts.toml."
        )
    from confine.remote.far.server import serve as answer

    answer(Host())
    os._exit(0)  # the watch's threads need no farewell
