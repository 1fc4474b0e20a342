"""Commands for whole crews and their checkouts."""

import os
import sys

import click

from confine.host.host import Host
from tui.cli.shared import (
    REFUSED,
    complain,
    open_host,
    profile_option,
    profile_reference,
    say,
    warn,
)
from tui.look import words


@click.command()
@click.argument("file", type=click.Path(readable=False), default="crew.toml")
@click.option("--dry-run", is_flag=True, help="Check the file and list its workers, starting none.")
@click.option("--again", is_flag=True, help="Forget its removed workers: redo their tasks, and drop their cost.")
def up(file: str, dry_run: bool, again: bool) -> None:
    """Start the crew in FILE (default: crew.toml)."""
    from confine.crews.crew_file import load_crew
    from confine.crews.up import bring_up, check_file_is_hidden

    host = Host()
    specs = load_crew(host.places, file)
    if dry_run:
        for spec in specs:
            after = f", after {', '.join(spec.after)}" if spec.after else ""
            after += f", from {', '.join(spec.sources)}" if spec.sources else ""
            after += f", retries {spec.retries}" if spec.retries else ""
            after += f", on {spec.host}" if spec.host else ""
            place = f"a checkout of {spec.folder}" if spec.wants_checkout else spec.folder
            say(f"{spec.name}: {spec.engine} in {place}, profile {spec.profile}{after}\n  {spec.task.strip()}")
        return
    check_file_is_hidden(host.places, specs)
    if again and specs[0].crew:
        open_host().archive.forget_removed(specs[0].crew.file)
    refused = False
    warnings: dict[str, None] = {}
    if any(spec.host or ":" in source for spec in specs for source in ("", *spec.sources)):
        from confine.remote.near.spreading import bring_up_everywhere

        results = bring_up_everywhere(host.places, specs)
    else:
        results = bring_up(host, specs)
    for worker, fresh in results:
        if worker.state == "refused":
            complain(f"{worker.name}: {worker.refusals[-1].reason}", worker.refusals[-1].fix)
            refused = True
        else:
            why = f" ({words.doing(worker)})" if worker.state in ("queued", "failed") else ""
            why += " (and removed; to do it anew: crew up --again)" * worker.is_removed
            say(f"{worker.name}: {'' if fresh else 'already '}{worker.state}{why}")
            warnings |= dict.fromkeys(worker.warnings if fresh else ())
    warn(warnings)
    sys.exit(REFUSED if refused else 0)


@click.command()
@profile_option("default", "The profile of every worker that the lead starts.")
def mcp(profile: str) -> None:
    """Serve tools for a lead over MCP, on stdio."""
    host = Host()
    host.machine.check_not_a_worker()
    from confine.crews.lead_tools import serve

    lead = host.places.env.get("CLAUDE_CODE_SESSION_ID") or "unknown"
    serve(host, os.getcwd(), profile_reference(profile), lead)
