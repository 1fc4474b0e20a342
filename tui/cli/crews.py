"""Commands for whole crews and their checkouts."""

import os
import sys
from collections.abc import Iterable

import click

from confine.host.host import Host
from confine.model.shown import Move, Worker
from confine.model.spec import Spec
from tui.cli.shared import profile_option, profile_reference, say, warn
from tui.entry import REFUSED, complain, open_host
from tui.look import words


@click.command()
@click.argument("file", type=click.Path(readable=False), default="crew.toml")
@click.option("--dry-run", is_flag=True, help="Find what would be refused, and list the workers. Start none.")
@click.option("--again", is_flag=True, help="Forget its removed workers: redo their tasks, and drop their cost.")
def up(file: str, dry_run: bool, again: bool) -> None:
    """Start the crew in FILE (default: crew.toml), or apply edits to those of it that have not run."""
    from confine.crews import up as crews
    from confine.crews.crew_file import load_crew

    host, file = Host(), os.path.realpath(file)
    specs = load_crew(host.places, file)
    crews.check_file_is_hidden(host.places, specs)
    if any(spec.host or ":" in source for spec in specs for source in ("", *spec.sources)):
        from confine.remote.near.spreading import Spread

        spread = Spread(host.places, file, specs)
        moves, results = spread.plan(again=again), spread.bring_up()
    else:
        moves, results = crews.plan(host, file, specs, again=again), crews.bring_up(host, file, specs)
    if dry_run:
        _describe(specs, moves)
        _exit_if_refused(moves)
        return
    if any(move.refusal for move in moves):
        crews.record_refusals(host, specs, moves)
        _exit_if_refused(moves)
    if again:
        open_host().archive.forget_removed(file)
    _report(results)


def _describe(specs: list[Spec], moves: list[Move]) -> None:
    for spec in specs:
        after = f", after {', '.join(spec.after)}" if spec.after else ""
        after += f", from {', '.join(spec.sources)}" if spec.sources else ""
        after += f", retries {spec.retries}" if spec.retries else ""
        after += f", on {spec.host}" if spec.host else ""
        place = f"a checkout of {spec.folder}" if spec.wants_checkout else spec.folder
        say(f"{spec.name}: {spec.engine} in {place}, profile {spec.profile}{after}\n  {spec.task.strip()}")
    for action, what in {"amend": "get the edits", "leave": "be left alone", "drop": "be removed"}.items():
        if names := [move.name for move in moves if move.action == action]:
            say(f"Would {what}: {', '.join(names)}")
    warn(_unapplied(move.name, move) for move in moves if move.unapplied)


def _exit_if_refused(moves: list[Move]) -> None:
    refusals = {move.name: move.refusal for move in moves if move.refusal}
    for name, refusal in refusals.items():
        complain(f"{name}: {refusal.reason}", refusal.fix)
    if refusals:
        say("Nothing was started.")
        sys.exit(REFUSED)


def _report(results: Iterable[tuple[Worker, Move]]) -> None:
    refused = False
    warnings: dict[str, None] = {}
    for worker, move in results:
        if worker.state == "refused":
            complain(f"{worker.name}: {worker.refusals[-1].reason}", worker.refusals[-1].fix)
            refused = True
        elif move.action == "drop":
            say(f"{worker.name}: removed, since the file no longer has it")
        else:
            why = f" ({words.doing(worker)})" if worker.state in ("queued", "failed") else ""
            why += " (and removed; to do it anew: crew up --again)" * worker.is_removed
            how = {"amend": "edited, ", "leave": "already "}.get(move.action, "")
            say(f"{worker.name}: {how}{worker.state}{why}")
            warnings |= dict.fromkeys(worker.warnings if move.action == "start" else ())
        warnings |= dict.fromkeys([_unapplied(worker.name, move)] if move.unapplied else ())
    warn(warnings)
    sys.exit(REFUSED if refused else 0)


def _unapplied(name: str, move: Move) -> str:
    fix = "To run it anew, remove it and run crew up --again. For a cap, use crew cap."
    return f"{name} has begun, so this is not applied from the file: {', '.join(move.unapplied)}. {fix}"


@click.command()
@profile_option("default", "The profile of every worker that the lead starts.")
def mcp(profile: str) -> None:
    """Serve tools for a lead over MCP, on stdio."""
    host = Host()
    host.machine.check_not_a_worker()
    from confine.crews.lead_tools import serve

    lead = host.places.env.get("CLAUDE_CODE_SESSION_ID") or "unknown"
    serve(host, os.getcwd(), profile_reference(profile), lead)
