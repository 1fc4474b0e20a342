"""Commands for the work in checkouts."""

import click
from msgspec import to_builtins

from confine.model.changes import Landing
from tui.cli.shared import json_option, open_host, print_json, say, worker_argument
from tui.look import outcomes


@click.command()
@worker_argument()
@click.option("--stat", is_flag=True, help="List the files, with their line counts.")
@json_option
def diff(name: str, stat: bool, as_json: bool) -> None:
    """Show what merging a worker's checkout would bring."""
    changes = open_host().work.changes(name, with_patches=not stat)
    if as_json:
        print_json(to_builtins(changes))
        return
    parts = changes.summary() if stat else changes.sections()
    say("\n\n".join(f"# {title}\n{text}" for title, text in parts) or "No changes.")


@click.command()
@worker_argument()
@click.option("--squash", is_flag=True, help="Make it one commit.")
@click.option("--message", "-m", metavar="TEXT", help="The message of the merge commit, or of the one commit.")
@click.option("--trust", is_flag=True, help="Accept changes to files that your git or Claude will run.")
@click.option("--force", is_flag=True, help="Merge although its turn was cut off, or its check has not passed.")
def merge(name: str, squash: bool, message: str | None, trust: bool, force: bool) -> None:
    """Bring a worker's work to your current branch."""
    if message is not None and not message.strip():
        raise click.UsageError("--message is empty.")
    say(
        outcomes.sentence(
            open_host().work.land(name, Landing(force=force, squash=squash, message=message, trust=trust))
        )
    )


@click.command()
@worker_argument()
def update(name: str) -> None:
    """Bring your current branch into a worker's checkout. A conflict goes to the worker."""
    say(outcomes.sentence(open_host().work.update(name)))


@click.command()
@worker_argument()
@click.argument("branch_name", metavar="[BRANCH]", required=False)
def branch(name: str, branch_name: str | None) -> None:
    """Put a worker's work on a local branch (default: crew/NAME), and leave your files alone."""
    say(outcomes.sentence(open_host().work.branch(name, branch_name)))


@click.command()
@worker_argument()
@click.option("--force", is_flag=True, help="Open it although its turn was cut off, or its check has not passed.")
def pr(name: str, force: bool) -> None:
    """Push a worker's work as crew/NAME, and open a pull request with gh."""
    say(outcomes.sentence(open_host().work.pull_request(name, force=force)))
