"""Commands that answer what a worker asks."""

import click

from confine.model.errors import CrewError
from confine.model.events import Answer
from tui.cli.shared import open_host, say, worker_argument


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
