"""Commands that start, steer and end workers."""

import os
import shlex
import sys
from typing import Any

import click

from confine.host import reports
from confine.host.choices import ENGINES, PERMISSION_MODES
from confine.host.local import LocalHost
from confine.model.errors import CrewError
from confine.model.events import Answer
from confine.model.spec import Caps, Spec
from tui.cli.shared import (
    Command,
    absolute,
    cap_options,
    complain,
    exit_unless_started,
    json_option,
    print_json,
    profile_option,
    profile_reference,
    say,
    warn,
    worker_argument,
)
from tui.look import outcomes


def _launch_options(command: Command) -> Command:
    folder = click.Path(readable=False)  # whether it will do is a refusal, not a usage error
    for option in (
        click.option("--session-id", metavar="UUID", help="The id of the new conversation. Default: a fresh one."),
        profile_option("default", "default, strict, read-only, or one of your own."),
        click.option("--engine", type=click.Choice(ENGINES), default="claude", show_default=True),
        click.option("--folder", type=folder, default=".", help="Where it works. Default: here."),
        click.option("--name", default="", help="Default: worker-N."),
    ):
        command = option(command)
    return command


def _spec(folder: str, profile: str, **fields: Any) -> Spec:
    return Spec(folder=absolute(folder), profile=profile_reference(profile), **fields)


def _text(text: str) -> str:
    return os.fsdecode(sys.stdin.buffer.read()) if text == "-" else text


@click.command()
@_launch_options
@click.option("--agent", metavar="CMD", help="The command of an ACP agent.")
@click.option("--model", help="Claude's model.")
@click.option(
    "--permission-mode", type=click.Choice(PERMISSION_MODES), metavar="MODE", help="manual makes it ask first."
)
@click.option("--checkout", "wants_checkout", is_flag=True, help="Give it its own git checkout and branch.")
@click.option("--from", "start_from", metavar="REF", help="Start its checkout from a branch, tag, commit or worker.")
@click.option("--check", metavar="CMD", help="A command that it never sees, run on its result.")
@cap_options
@json_option
@click.argument("prompt")
def start(prompt: str, max_cost: float | None, max_time: float | None, as_json: bool, **fields: Any) -> None:
    """Start a worker in the background.

    For the command engine, PROMPT is a shell line. A PROMPT of - is read from stdin.
    """
    if fields["agent"] and fields["engine"] not in ("acp", "codex"):
        raise click.UsageError("--agent goes with --engine acp.")
    if fields["start_from"] == "":
        raise click.UsageError("--from is empty.")
    fields["wants_checkout"] |= fields["start_from"] is not None
    status = LocalHost().start(_spec(task=_text(prompt), caps=Caps(max_cost, max_time), **fields))
    exit_unless_started(status)
    warn(status)
    if as_json:
        print_json(reports.worker(status))
    else:
        session = f", session {status.session_id}" if status.session_id else ""
        say(outcomes.delay(status) or f"Started {status.name}{session}")


@click.command("exec", context_settings={"allow_interspersed_args": False})
@_launch_options
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def exec_(command: tuple[str, ...], **fields: Any) -> None:
    """Run a command in the foreground, confined as a worker is."""
    status = LocalHost().run_in_foreground(_spec(task=shlex.join(command), argv=command, **fields))
    if status.exit_code is None and status.state in ("refused", "failed"):
        exit_unless_started(status)
    sys.stderr.flush()
    os._exit(137 if status.exit_code is None else status.exit_code)  # tearing Python down would only add time


@click.command()
@worker_argument()
@click.argument("text")
def send(name: str, text: str) -> None:
    """Send a follow-up. A worker that has ended is resumed with it."""
    status = LocalHost().send(name, _text(text))
    exit_unless_started(status)
    delay = outcomes.delay(status)
    if delay:
        say(delay)


@click.command()
@worker_argument()
def interrupt(name: str) -> None:
    """Stop a worker's turn, and leave it idle."""
    LocalHost().interrupt(name)


def _answer(name: str, allow: bool, texts: tuple[str, ...], *, to_question: bool | None) -> None:
    host = LocalHost()
    asks = host.status(name).asks
    if not asks:
        raise CrewError(f"{name} is not waiting for an answer.", f"Run: crew show {name}")
    ask = asks[0]
    if to_question is not None and len(texts) != len(ask.questions):
        fix = f"Run: crew answer {name}{' TEXT' * len(ask.questions)}" if ask.questions else f"Run: crew approve {name}"
        raise CrewError(f"{name} asks: {ask.tool} {ask.summary}", fix)
    host.answer(name, ask.id, Answer(allow, texts))
    say(f"{'Answered' if to_question else 'Approved' if allow else 'Denied'}: {ask.tool} {ask.summary}")


@click.command()
@worker_argument()
def approve(name: str) -> None:
    """Approve a worker's oldest permission request."""
    _answer(name, True, (), to_question=False)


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


@click.command()
@worker_argument()
@click.option("--timeout", type=click.FloatRange(0), metavar="SECONDS", help="Give up, with exit code 1.")
@click.option("--ok", is_flag=True, help="Exit 1 unless its work is finished and any check passed.")
def wait(name: str, timeout: float | None, ok: bool) -> None:
    """Wait until a worker is idle, needs input or has ended.

    Prints its state. With --ok, it also waits for the agent's background tasks.
    """
    status = LocalHost().wait(name, timeout, background=ok)
    say(status.state)
    if ok:
        outcomes.check_succeeded(status)


@click.command()
@worker_argument()
def kill(name: str) -> None:
    """End a worker and all its processes. Nothing is deleted."""
    say(f"{name}: {LocalHost().kill(name).state}")


@click.command()
@worker_argument()
@profile_option(None, "Default: the profile it had.")
@cap_options
@click.argument("text", required=False)
def resume(name: str, text: str | None, profile: str | None, max_cost: float | None, max_time: float | None) -> None:
    """Start a worker again, in the same conversation."""
    status = LocalHost().resume(
        name,
        _text(text) if text else None,
        profile=profile_reference(profile) if profile else None,
        caps=Caps(max_cost, max_time),
    )
    exit_unless_started(status)
    warn(status)
    say(outcomes.delay(status) or f"Resumed {name}")


@click.command()
@worker_argument()
@click.argument("flag", type=int)
def allow(name: str, flag: int) -> None:
    """Allow a flag's path or host, and resume the worker.

    FLAG is its number in `crew flags`.
    """
    host = LocalHost()
    allowance = host.propose_allowance(name, flag)
    status = host.allow(allowance)
    exit_unless_started(status)
    delay = outcomes.delay(status)
    say(f"{name} may now {allowance}.\n{delay}" if delay else f"{name} may now {allowance}, and is resumed.")


@click.command()
@click.argument("names", nargs=-1, required=True)
@click.option("--force", is_flag=True, help="Kill it first, and discard work that is not merged.")
def rm(names: tuple[str, ...], force: bool) -> None:
    """Forget workers and delete their checkouts. Transcripts stay."""
    host = LocalHost()
    failed = False
    for name in names:
        try:
            host.remove(name, force=force)
        except CrewError as error:
            complain(error.reason, error.fix)
            failed = True
    sys.exit(int(failed))
