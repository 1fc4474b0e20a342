"""What the commands have in common. Everything printed goes through here, and is cleaned."""

import os
import shutil
import sys
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from typing import Any, TypeVar

import click

from confine.host.host import Host
from confine.host.reports import to_json
from confine.host.workers import LONGEST_MESSAGE, check_length
from confine.model.profile_spec import is_path
from confine.model.shown import Worker
from confine.model.spec import ANY_HOST, MOST_TOKENS, Caps
from confine.model.text import clean, one_line, parse_seconds
from tui.entry import REFUSED, complain, open_host
from tui.look import outcomes, words

Command = TypeVar("Command", bound=Callable[..., Any])


def name_silent_hosts(host: Host) -> None:
    for problem in host.machine.silent_hosts():
        complain(problem.reason, problem.fix)


def say(text: str) -> None:
    click.echo(clean(text))


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        click.echo(f"warning: {one_line(warning)}", err=True)


def print_json(value: object) -> None:
    click.echo(to_json(value))


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]], empty: str) -> None:
    """On a terminal the last column is cut to fit. In a pipe nothing is."""
    if not rows:
        say(empty)
        return
    cells = [[one_line(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)][:-1]
    room = max(shutil.get_terminal_size().columns - sum(widths) - 2 * len(widths), 30) if sys.stdout.isatty() else 4096
    lines = (
        "".join(cell + " " * (width + 2 - _width(cell)) for cell, width in zip(row, widths, strict=False))
        + (row[-1] if len(row[-1]) <= room else row[-1][: room - 1] + "…")
        for row in cells
    )
    click.echo("\n".join(line.rstrip() for line in lines))


def print_facts(facts: list[tuple[str, str]]) -> None:
    """On a terminal long paths are cut in the middle. In a pipe nothing is."""
    margin = words.margin_of(facts)
    for label, value in facts:
        if label in words.PATH_FACTS and sys.stdout.isatty():
            value = words.with_paths_cut(value, max(shutil.get_terminal_size().columns - margin, 20))
        if value:
            say(label.ljust(margin) + clean(value).replace("\n", "\n" + " " * margin))


def _width(text: str) -> int:
    return len(text) if text.isascii() else sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in text)


def exit_unless_started(worker: Worker) -> None:
    if worker.state == "refused":
        complain(worker.refusals[-1].reason, worker.refusals[-1].fix)
        sys.exit(REFUSED)
    outcomes.check_started(worker)


def text_or_stdin(text: str) -> str:
    if text != "-":
        return text
    given = os.fsdecode(sys.stdin.buffer.read(4 * LONGEST_MESSAGE + 1)) if sys.stdin else ""
    check_length(given)
    return given


def absolute(path: str) -> str:
    """Leaves `..` for the OS to resolve, since it may follow a link."""
    return os.path.join(os.getcwd(), os.path.expanduser(path)).removesuffix("/.")


def profile_reference(reference: str) -> str:
    return os.path.abspath(os.path.expanduser(reference)) if is_path(reference) else reference


def _names(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    return sorted(name for name in open_host().workers.likely_names() if name.startswith(typed))


def _profiles(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    return [name for name in Host().machine.profile_names(os.getcwd()) if name.startswith(typed)]


def _hosts(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    return [name for name in (*open_host().machine.host_names(), ANY_HOST) if name.startswith(typed)]


def _seconds(context: click.Context, parameter: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    seconds = parse_seconds(text)
    if seconds is None:
        raise click.BadParameter(f"{text!r} is not a time. Write 90, 90s, 30m or 2h.")
    return seconds


def _dollars(context: click.Context, parameter: click.Parameter, amount: float | None) -> float | None:
    if amount is not None and not 0 < amount <= 1e9:
        raise click.BadParameter(f"{amount:g} is not a cost. Write dollars above zero, such as 2.50.")
    return amount


def worker_argument(*, required: bool = True) -> Callable[[Command], Command]:
    return click.argument("name", required=required, shell_complete=_names)


def profile_option(default: str | None, text: str) -> Callable[[Command], Command]:
    return click.option("--profile", default=default, metavar="NAME|FILE", shell_complete=_profiles, help=text)


def cap_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command gets them as `caps`."""

    @wraps(command)
    def with_caps(max_cost: float | None, max_time: float | None, max_tokens: int | None, **others: Any) -> None:
        command(caps=Caps(max_cost, max_time, max_tokens), **others)

    count = click.IntRange(1, MOST_TOKENS)
    tokens = click.option("--max-tokens", type=count, metavar="N", help="For an agent that reports no dollars.")
    time = click.option("--max-time", callback=_seconds, metavar="TIME", help="Stop after working this long: 30m, 2h.")
    cost = click.option("--max-cost", type=float, callback=_dollars, metavar="USD", help="Stop at this cost.")
    return cost(time(tokens(with_caps)))


workers_argument = click.argument("names", nargs=-1, shell_complete=_names)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON for scripts.")
host_option = click.option(
    "--host",
    metavar="NAME",
    shell_complete=_hosts,
    help="A machine in hosts.toml, or any: the one with most free memory.",
)
archived_option = click.option("--archived", is_flag=True, help="Of removed workers. NAME@NUMBER picks an earlier one.")
