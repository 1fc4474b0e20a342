"""Commands that start, steer and end workers."""

import os
import sys
from typing import Any

import click

from confine.agents.command_lines import ENGINES, PERMISSION_MODES
from confine.model.errors import CrewError
from confine.model.events import Answer
from confine.model.spec import Caps, Spec
from tui.cli.shared import (
    Command,
    absolute,
    cap_options,
    client,
    complain,
    exit_unless_started,
    json_option,
    print_json,
    profile_option,
    profile_reference,
    say,
    worker_argument,
)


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
@click.option("--check", metavar="CMD", help="A command that it never sees, run on its result.")
@cap_options
@json_option
@click.argument("prompt")
def start(prompt: str, max_cost: float | None, max_time: float | None, as_json: bool, **fields: Any) -> None:
    """Start a worker in the background.

    For the command engine, PROMPT is a shell line. A PROMPT of - is read from stdin.
    """
    from confine.host import reports

    if fields["agent"] and fields["engine"] not in ("acp", "codex"):
        raise click.UsageError("--agent goes with --engine acp.")
    status = client().start(_spec(task=_text(prompt), caps=Caps(max_cost, max_time), **fields))
    exit_unless_started(status)
    if as_json:
        print_json(reports.worker(status))
    else:
        say(f"Started {status.name}" + (f", session {status.session_id}" if status.session_id else ""))


@click.command("exec", context_settings={"allow_interspersed_args": False})
@_launch_options
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def exec_(command: tuple[str, ...], **fields: Any) -> None:
    """Run a command in the foreground, confined as a worker is."""
    import shlex

    status = client().run_in_foreground(_spec(task=shlex.join(command), argv=command, **fields))
    if status.exit_code is None:
        exit_unless_started(status)
    sys.stderr.flush()
    os._exit(137 if status.exit_code is None else status.exit_code)  # tearing Python down would only add time


@click.command()
@worker_argument()
@click.argument("text")
def send(name: str, text: str) -> None:
    """Send a follow-up. A worker that has ended is resumed with it."""
    exit_unless_started(client().send(name, _text(text)))


@click.command()
@worker_argument()
def interrupt(name: str) -> None:
    """Stop a worker's turn, and leave it idle."""
    client().interrupt(name)


def _answer(name: str, allow: bool, texts: tuple[str, ...], *, to_question: bool | None) -> None:
    crew = client()
    asks = crew.status(name).asks
    if not asks:
        raise CrewError(f"{name} is not waiting for an answer.", f"Run: crew show {name}")
    ask = asks[0]
    if to_question is not None and len(texts) != len(ask.questions):
        fix = f"Run: crew answer {name}{' TEXT' * len(ask.questions)}" if ask.questions else f"Run: crew approve {name}"
        raise CrewError(f"{name} asks: {ask.tool} {ask.summary}", fix)
    crew.answer(name, ask.id, Answer(allow, texts))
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
def wait(name: str, timeout: float | None) -> None:
    """Wait until a worker is idle, needs input or has ended.

    Prints its state.
    """
    say(client().wait(name, timeout).state)


@click.command()
@worker_argument()
def kill(name: str) -> None:
    """End a worker and all its processes. Nothing is deleted."""
    say(f"{name}: {client().kill(name).state}")


@click.command()
@worker_argument()
@profile_option(None, "Default: the profile it had.")
@cap_options
@click.argument("text", required=False)
def resume(name: str, text: str | None, profile: str | None, max_cost: float | None, max_time: float | None) -> None:
    """Start a worker again, in the same conversation."""
    crew = client()
    caps = crew.store.find(name).spec().caps
    changes: dict[str, Any] = {"caps": Caps(max_cost or caps.cost_usd, max_time or caps.seconds)}
    if profile:
        changes |= {"profile": profile_reference(profile), "shape": None}
    exit_unless_started(crew.resume(name, _text(text) if text else None, **changes))
    say(f"Resumed {name}")


@click.command()
@worker_argument()
@click.argument("flag", type=int)
def allow(name: str, flag: int) -> None:
    """Allow a flag's path or host, and resume the worker.

    FLAG is its number in `crew flags`.
    """
    from confine.host import allowance

    crew = client()
    record = crew.store.find(name)
    found = next((row for row in record.flags() if row.id == flag), None)
    if found is None:
        raise CrewError(f"{name} has no flag {flag}.", f"Run: crew flags {name}")
    proposal = allowance.propose(crew.places, record, found)
    exit_unless_started(allowance.grant(crew, proposal))
    say(f"{name} may now {proposal}, and is resumed.")


@click.command()
@click.argument("names", nargs=-1, required=True)
@click.option("--force", is_flag=True, help="Kill it first, and discard work that is not merged.")
def rm(names: tuple[str, ...], force: bool) -> None:
    """Forget workers and delete their checkouts. Transcripts stay."""
    crew, failed = client(), False
    for name in names:
        try:
            crew.remove(name, force=force)
        except CrewError as error:
            complain(error.reason, error.fix)
            failed = True
    sys.exit(int(failed))
