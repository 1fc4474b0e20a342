"""Commands for the work in checkouts."""

import os
import sys

import click
from msgspec import structs, to_builtins

from confine.model.changes import Landing, LeftOut
from confine.model.forge import Proposal
from confine.model.removed import split_reference
from confine.model.shown import Worker, with_work_for
from confine.model.text import one_line
from tui.cli.shared import (
    archived_option,
    json_option,
    name_silent_hosts,
    print_json,
    say,
    text_or_stdin,
    worker_argument,
    workers_argument,
)
from tui.entry import complain, open_host
from tui.look import outcomes

no_verify_option = click.option("--no-verify", is_flag=True, help="Skip your git hooks.")


@click.command()
@worker_argument()
@click.option("--stat", is_flag=True, help="List the files, with their line counts.")
@archived_option
@json_option
def diff(name: str, stat: bool, archived: bool, as_json: bool) -> None:
    """Show what merging a worker's checkout would bring."""
    host = open_host()
    changes = (
        host.archive.changes(*split_reference(name)) if archived else host.work.changes(name, with_patches=not stat)
    )
    if as_json:
        print_json(to_builtins(changes))
        return
    parts = changes.summary() if stat else changes.sections()
    say("\n\n".join(f"# {title}\n{text}" for title, text in parts) or "No changes.")


@click.command()
@worker_argument()
def check(name: str) -> None:
    """Run a worker's checks again, on what would land."""
    worker = open_host().work.check(name, _Progress())
    if worker.check_output:
        say(worker.check_output)
    say(outcomes.of_check(worker))
    sys.exit(int(worker.check == "failed"))


@click.command()
@workers_argument
@click.option("--all", "everyone", is_flag=True, help="Every worker with work for this repository, oldest first.")
@click.option("--squash", is_flag=True, help="Make it one commit.")
@click.option("--message", "-m", metavar="TEXT", help="The message of the merge commit, or of the one commit.")
@click.option("--trust", is_flag=True, help="Accept changes to files that your own tools will run.")
@click.option("--force", is_flag=True, help="Merge although its turn was cut off, and without its checks.")
@no_verify_option
def merge(names: tuple[str, ...], everyone: bool, message: str | None, no_verify: bool, **how: bool) -> None:
    """Bring workers' work to your current branch, each once its checks pass on the result.

    Of several, one that can't land is left out, and the exit code is then 1.
    """
    if bool(names) == everyone:
        raise click.UsageError("Name workers, or give --all.")
    if message is not None and not message.strip():
        raise click.UsageError("--message is empty.")
    if message is not None and len(names) != 1:
        raise click.UsageError("--message goes with one worker.")
    host, landing = open_host(), structs.replace(Landing(message=message, verify=not no_verify), **how)
    if len(names) == 1:
        say(outcomes.sentence(host.work.land(names[0], landing, _Progress())))
        return
    if everyone:
        here = host.machine.repository_at(os.getcwd())
        workers = with_work_for(here.top if here else None, host.workers.all())
        names = tuple(worker.name for worker in workers if worker.lands_with_all)
        name_silent_hosts(host)
        if passed_over := outcomes.of_passed_over(workers):
            say(passed_over)
    left_out = []
    for result in host.work.land_each(dict.fromkeys(names), landing, _Progress()):
        if isinstance(result, LeftOut):
            left_out.append(result.worker)
            complain(f"{result.worker} is left out. {result.reason}", result.fix)
        else:
            say(outcomes.sentence(result))
    if left_out or not names:
        say(f"Left out: {', '.join(left_out)}." if names else "No worker has work to merge here.")
    sys.exit(int(bool(left_out)))


@click.command()
@no_verify_option
def undo(no_verify: bool) -> None:
    """Take back the last landing in this work tree.

    Your uncommitted edits stay. If it has been pushed or built on, a new commit reverts it.
    """
    say(outcomes.sentence(open_host().work.undo(os.getcwd(), verify=not no_verify)))


@click.command()
@worker_argument()
@no_verify_option
def update(name: str, no_verify: bool) -> None:
    """Bring your current branch into a worker's checkout. A conflict goes to the worker."""
    say(outcomes.sentence(open_host().work.update(name, verify=not no_verify)))


@click.command()
@worker_argument()
@click.argument("branch_name", metavar="[BRANCH]", required=False)
@no_verify_option
def branch(name: str, branch_name: str | None, no_verify: bool) -> None:
    """Put a worker's work on a local branch (default: crew/NAME), and leave your files alone."""
    say(outcomes.sentence(open_host().work.branch(name, branch_name, verify=not no_verify)))


@click.command()
@worker_argument()
@click.option("--force", is_flag=True, help="Open it although its turn was cut off, or its check failed.")
@click.option("--draft", is_flag=True, help="Open it as a draft, or make it one.")
@click.option("--title", metavar="TEXT", help="Default: from its issue, its one commit or its task.")
@click.option("--body", metavar="TEXT", help="Default: from its task, commits and answer. - reads it from stdin.")
@click.option("--feedback", is_flag=True, help="Push nothing: send its failed CI runs and open comments to the worker.")
@no_verify_option
def pr(
    name: str, force: bool, draft: bool, title: str | None, body: str | None, feedback: bool, no_verify: bool
) -> None:
    """Push a worker's work as crew/NAME, and open or update its pull request with gh.

    Commits that others have added to that branch are brought into the checkout first.
    """
    asked = Proposal(title, body and text_or_stdin(body), draft)
    if feedback and (force or no_verify or asked != Proposal()):
        raise click.UsageError("--feedback goes with no other option.")
    pulls = open_host().pull_requests
    result = pulls.send_feedback(name) if feedback else pulls.propose(name, asked, force=force, verify=not no_verify)
    say(outcomes.sentence(result))


class _Progress:
    """Says on stderr whose checks run, and at a terminal what they last printed."""

    def __init__(self) -> None:
        self._said: tuple[str, int] | None = None
        self._activity = ""

    def __call__(self, worker: Worker) -> None:
        if self._said != (worker.name, worker.runs):
            self._said = worker.name, worker.runs
            click.echo(f"Checking {worker.name}{' on what would land' * bool(worker.branch)}…", err=True)
        if worker.activity != self._activity and sys.stderr.isatty():
            self._activity = worker.activity
            click.echo(f"  {one_line(worker.activity)}", err=True)
