"""Commands that start workers, steer them, answer them and end them."""

import os
import shlex
import sys
from typing import Any

import click

from confine.host import images, reports, starting
from confine.host.host import Host
from confine.host.starting import ENGINES, PERMISSION_MODES
from confine.model.errors import CrewError
from confine.model.events import Answer
from confine.model.spec import MOST_COPIES, MOST_RETRIES, Caps, Spec
from tui.cli.shared import (
    Command,
    absolute,
    cap_options,
    exit_unless_started,
    host_option,
    json_option,
    print_json,
    profile_option,
    profile_reference,
    say,
    text_or_stdin,
    warn,
    worker_argument,
)
from tui.entry import open_host
from tui.look import outcomes, words


def _launch_options(command: Command) -> Command:
    folder = click.Path(readable=False)  # whether it will do is a refusal, not a usage error
    for option in (
        click.option("--session-id", metavar="UUID", help="The id of the new conversation. Default: a fresh one."),
        profile_option("default", "default, strict, read-only, or one of your own."),
        click.option("--engine", type=click.Choice(ENGINES), default="claude", help="The agent. Default: claude."),
        click.option("--folder", type=folder, default=".", help="Where it works. Default: here."),
        click.option("--name", default="", help="Default: worker-N."),
    ):
        command = option(command)
    return command


_image_option = click.option(
    "--image", "image_paths", type=click.Path(readable=False), multiple=True, help="An image to go with it."
)


def _spec(folder: str, profile: str, **fields: Any) -> Spec:
    return Spec(folder=absolute(folder), profile=profile_reference(profile), **fields)


@click.command()
@_launch_options
@click.option("--agent", metavar="CMD", help="The command of an ACP agent.")
@click.option("--model", help="The model. For opencode: PROVIDER/MODEL.")
@click.option(
    "--permission-mode",
    type=click.Choice(PERMISSION_MODES),
    metavar="MODE",
    help=f"manual asks first; plan shows a plan first. One of: {', '.join(PERMISSION_MODES)}. Default: the first.",
)
@click.option(
    "--checkout/--in-place",
    default=None,
    help="Give it its own git checkout, or let it change the folder itself. An agent in a repository gets a checkout.",
)
@click.option(
    "--from",
    "sources",
    metavar="REF",
    multiple=True,
    help="Start its checkout from a branch, tag, commit or worker. Repeat it to start from their merge.",
)
@click.option("--check", metavar="CMD", help="A command that it never sees, run on its result.")
@click.option("--feedback", is_flag=True, help="Tell it the end of that command's output when it fails.")
@click.option("--retries", type=click.IntRange(0, MOST_RETRIES), default=0, help="Tries again after a failed check.")
@click.option("--copies", type=click.IntRange(1, MOST_COPIES), help="Several tries at once, named NAME-1 and so on.")
@click.option("--issue", type=click.IntRange(1, 2**31 - 1), metavar="NUMBER", help="Take the task from a GitHub issue.")
@_image_option
@host_option
@cap_options
@json_option
@click.argument("prompt", required=False)
def start(
    prompt: str | None,
    issue: int | None,
    sources: tuple[str, ...],
    checkout: bool | None,
    copies: int | None,
    image_paths: tuple[str, ...],
    as_json: bool,
    **fields: Any,
) -> None:
    """Start a worker in the background.

    For the command engine, PROMPT is a shell line. A PROMPT of - is read from stdin. With --issue, PROMPT is
    optional, and is added to the issue's text.
    """
    if prompt is None and issue is None:
        raise click.UsageError("Missing argument 'PROMPT'. Give it, or --issue NUMBER.")
    if fields["agent"] and fields["engine"] != "acp":
        raise click.UsageError("--agent goes with --engine acp.")
    if "" in sources:
        raise click.UsageError("--from is empty.")
    if fields["feedback"] and not fields["check"]:
        raise click.UsageError("--feedback goes with --check.")
    if checkout is False and (sources or copies):
        raise click.UsageError("--from and --copies need a checkout, so they don't go with --in-place.")
    host, spec = open_host(), _spec(task=text_or_stdin(prompt or ""), **fields)
    spec = host.pull_requests.from_issue(spec, issue) if issue else spec
    spec = starting.with_checkout_chosen(host.places, spec.with_sources(sources), True if copies else checkout)
    if spec.retries and not spec.has_check:
        raise click.UsageError("--retries goes with --check, or with a check in .crew/project.toml.")
    given = images.load(host.places, list(map(absolute, image_paths)))
    workers = host.starting.start_copies(spec, copies, given) if copies else [host.starting.start(spec, given)]
    for worker in workers:
        exit_unless_started(worker)
        if not as_json:
            session = f", session {worker.session_id}" if worker.session_id else ""
            say(outcomes.delay(worker) or f"Started {worker.name}{session}")
    warn(workers[0].warnings)
    if as_json:
        print_json(list(map(reports.worker, workers)) if copies else reports.worker(workers[0]))


@click.command("exec", context_settings={"allow_interspersed_args": False})
@_launch_options
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def exec_(command: tuple[str, ...], **fields: Any) -> None:
    """Run a command in the foreground, confined as a worker is."""
    worker = Host().starting.run_in_foreground(_spec(task=shlex.join(command), argv=command, **fields))
    if worker.exit_code is None and worker.state in ("refused", "failed"):
        exit_unless_started(worker)
    sys.stderr.flush()
    os._exit(137 if worker.exit_code is None else worker.exit_code)  # tearing Python down would only add time


@click.command()
@worker_argument()
@_image_option
@click.argument("text")
def send(name: str, text: str, image_paths: tuple[str, ...]) -> None:
    """Send a follow-up. A worker that has ended is resumed with it."""
    host = open_host()
    given = images.load(host.places, list(map(absolute, image_paths)))
    worker = host.workers.send_with(name, text_or_stdin(text), given)
    exit_unless_started(worker)
    delay = outcomes.delay(worker)
    if delay:
        say(delay)


@click.command()
@worker_argument()
def interrupt(name: str) -> None:
    """Stop a worker's turn, and leave it idle."""
    open_host().workers.interrupt(name)


@click.command()
@worker_argument()
def retry(name: str) -> None:
    """Send a failed check, a conflict or a hook's refusal back to its worker.

    It gets the whole output of the project's check. Of a hidden one it hears only that it failed, unless it was started
    with --feedback.
    """
    worker = open_host().work.send_back(name)
    exit_unless_started(worker)
    say(outcomes.delay(worker) or f"{name} is trying again.")


@click.command()
@worker_argument()
@cap_options
def cap(name: str, caps: Caps) -> None:
    """Change a worker's caps, even while it runs."""
    if caps == Caps():
        raise click.UsageError("Give --max-cost, --max-time or --max-tokens.")
    say(f"{name} stops at {' or '.join(words.limits(open_host().workers.set_caps(name, caps).caps))}.")


@click.command()
@worker_argument()
@click.option("--timeout", type=click.FloatRange(0), metavar="SECONDS", help="Give up, with exit code 1.")
@click.option("--ok", is_flag=True, help="Exit 1 unless its work is finished and any check passed.")
def wait(name: str, timeout: float | None, ok: bool) -> None:
    """Wait until a worker is idle, needs input or has ended.

    Prints its state. With --ok, it also waits for the agent's background tasks.
    """
    worker = open_host().workers.wait(name, timeout, background=ok)
    say(worker.state)
    if ok:
        outcomes.check_succeeded(worker)


@click.command()
@worker_argument()
def kill(name: str) -> None:
    """End a worker and all its processes. Nothing is deleted."""
    say(f"{name}: {open_host().workers.kill(name).state}")


@click.command()
@worker_argument()
@profile_option(None, "Default: the profile it had.")
@cap_options
@click.argument("text", required=False)
def resume(name: str, text: str | None, profile: str | None, caps: Caps) -> None:
    """Start a worker again, in the same conversation."""
    worker = open_host().workers.resume(
        name,
        text_or_stdin(text) if text else None,
        profile=profile_reference(profile) if profile else None,
        caps=caps,
    )
    exit_unless_started(worker)
    warn(worker.warnings)
    say(outcomes.delay(worker) or f"Resumed {name}")


@click.command()
@worker_argument()
@click.argument("flag", type=int)
@click.option("--project", is_flag=True, help="Also for new workers in this project, under the same profile.")
def allow(name: str, flag: int, project: bool) -> None:
    """Allow a flag's path or host, and resume the worker.

    FLAG is its number in `crew flags`, or among what `crew show` lists as withheld.
    """
    host = open_host()
    allowance = host.flags.propose_allowance(name, flag)
    if allowance.warning:
        say(allowance.warning)
        if sys.stdin.isatty() and sys.stdout.isatty():
            click.confirm(f"Let {name} {allowance}?", abort=True)
    worker = host.flags.allow(name, allowance, for_project=project)
    exit_unless_started(worker)
    delay = outcomes.delay(worker)
    then = f".\n{delay}" if delay else "." if allowance.is_live else ", and is resumed."
    say(f"{name} may now {allowance}{then}")


def _answer(name: str, allow: bool, texts: tuple[str, ...], *, to_question: bool | None, always: bool = False) -> None:
    host = open_host()
    ask = host.workers.checked("answer", name).asks[0]
    if to_question is not None and len(texts) != len(ask.questions):
        fix = f"Run: crew answer {name}{' TEXT' * len(ask.questions)}" if ask.questions else f"Run: crew approve {name}"
        raise CrewError(f"{name} asks: {ask.tool} {ask.summary}", fix)
    if always and not ask.always:
        raise CrewError(f"{name} can't be allowed this for good: {ask.tool} {ask.summary}", f"Run: crew approve {name}")
    host.workers.answer(name, ask.id, Answer(allow, texts, always))
    say(f"{'Answered' if to_question else 'Approved' if allow else 'Denied'}: {ask.tool} {ask.summary}")
    if always:
        say(f"From now on: {ask.always}")


@click.command()
@worker_argument()
@click.option("--always", is_flag=True, help="Also approve the like from now on, for this worker.")
def approve(name: str, always: bool) -> None:
    """Approve a worker's oldest permission request."""
    _answer(name, True, (), to_question=False, always=always)


@click.command()
@worker_argument()
@click.argument("reason", default="")
def deny(name: str, reason: str) -> None:
    """Deny a worker's oldest request or question."""
    _answer(name, False, (reason,) if reason else (), to_question=None)


@click.command()
@worker_argument()
@click.argument("replies", nargs=-1, required=True)
def answer(name: str, replies: tuple[str, ...]) -> None:
    """Answer a worker's questions, with one reply for each."""
    _answer(name, True, replies, to_question=True)
