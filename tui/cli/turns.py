"""Commands that list a worker's turns, and go back to one."""

import click

from confine.host import reports
from tui.cli.shared import exit_unless_started, json_option, print_json, print_table, say, worker_argument
from tui.entry import open_host
from tui.look import outcomes, words

_TURN = click.IntRange(0, 2**31 - 1)


@click.command()
@worker_argument()
@json_option
def turns(name: str, as_json: bool) -> None:
    """List a worker's turns, from 0, which is the start."""
    listed = open_host().turns.of(name)
    if as_json:
        print_json(list(map(reports.turn, listed)))
        return
    rows = [(str(one.number), words.clock(one.began), words.change_of(one), words.prompt_of(one)) for one in listed]
    print_table(("TURN", "TIME", "CHANGE", "PROMPT"), rows, "")


@click.command()
@worker_argument()
@click.argument("turn", type=_TURN, metavar="TURN")
def rewind(name: str, turn: int) -> None:
    """Take a worker back to the end of a turn.

    Its files, commits and conversation go back together. In place, what you changed between turns stays.
    """
    say(outcomes.of_rewind(name, open_host().turns.rewind(name, turn)))


@click.command()
@worker_argument()
@click.argument("turn", type=_TURN, required=False, metavar="[TURN]")
@click.option("--name", "new_name", default="", help="Default: worker-N.")
@json_option
def fork(name: str, turn: int | None, new_name: str, as_json: bool) -> None:
    """Start a new worker from the end of a turn.

    It gets a checkout of its own, and the conversation up to there. Without TURN, the last that has ended.
    """
    worker, went = open_host().turns.fork(name, turn, new_name)
    exit_unless_started(worker)
    if as_json:
        print_json(reports.worker(worker))
    else:
        say(outcomes.of_fork(name, worker, went))
