"""Commands for getting started and for setting up."""

import gc
import os
import sys

import click

from confine.model.errors import CrewError
from confine.model.text import one_line
from confine.policy.places import Places
from tui.cli.shared import json_option, print_json, profile_reference, say


def prepare_terminal() -> None:
    """Call before importing Textual."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise CrewError("The dashboard needs a terminal.", "In a script, use: crew list --json")
    os.environ.setdefault("TEXTUAL_FPS", "200")  # a key waits for the next frame, and no change means no frame
    gc.set_threshold(30_000)  # each drawn line makes dozens of short-lived objects, and a full collection takes 50 ms


@click.command()
def demo() -> None:
    """Try the dashboard on a scripted crew, with no account."""
    prepare_terminal()
    from tui.demo.show import run_demo

    run_demo()


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Try all that workers need, and say what to fix."""
    from msgspec import to_builtins

    from confine.host.doctor import examine

    findings = []
    for finding in examine(Places.from_env()):
        findings.append(finding)
        if not as_json:
            say(f"{'ok' if finding.ok else 'FAIL':<6}{finding.check:<15}{one_line(finding.detail)}")
            if finding.fix:
                say(f"{'':<21}fix: {finding.fix}")
    if as_json:
        print_json(to_builtins(findings))
    sys.exit(0 if all(finding.ok for finding in findings) else 1)


@click.command()
@click.argument("file", type=click.Path(readable=False))
def accept(file: str) -> None:
    """Trust a profile or a crew file as it is now.

    Until then, one that came with a repository, or that a worker could have edited, widens nothing.
    """
    from confine.crews.crew_file import read_crew
    from confine.policy import profile_files, toml_file, trust

    places = Places.from_env()
    path = profile_files.locate(places, profile_reference(file), os.getcwd())
    content = toml_file.read_bytes(path)
    if "workers" in toml_file.parse(path, content).values:
        specs = read_crew(places, path := os.path.realpath(path), content)
        grants = [f"{spec.name} works in {spec.folder} under profile {spec.profile}" for spec in specs]
    else:
        shape = profile_files.read_shape(places, path, content)
        lists = {"writable": shape.writable, "readable": shape.readable, "closed": shape.closed, "host": shape.hosts}
        lists |= {"passes": shape.pass_env, "sets": tuple(f"{name}={value}" for name, value in shape.env.items())}
        grants = [f"{label} {entry}" for label, entries in lists.items() for entry in entries]
        grants += ["nested sandboxes"] if shape.nested_sandboxes else []
    trust.accept(places, path, content)
    say("\n  ".join([f"Accepted {path}", *map(one_line, grants)]))


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the completion script for a shell."""
    from click.shell_completion import shell_complete

    shell_complete(click.get_current_context().find_root().command, {}, "crew", "_CREW_COMPLETE", f"{shell}_source")
