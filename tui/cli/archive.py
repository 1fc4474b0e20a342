"""Commands that remove workers, bring them back, search and sum up them all, and free disk."""

import re
import sys
import time
from contextlib import suppress
from datetime import datetime, timedelta

import click
from msgspec import to_builtins

from confine.host import reports
from confine.model.errors import CrewError
from confine.model.removed import DAY, Holding, Kind, split_reference
from confine.model.text import one_line, parse_seconds
from tui.cli.shared import json_option, name_silent_hosts, print_json, print_table, say, warn
from tui.entry import complain, open_host
from tui.look import removed, words

_KINDS: dict[Kind, str] = {
    "workers": "workers",
    "exec": "finished exec runs",
    "archive": "removed workers",
    "mirrors": "mirrors of sent repositories",
    "copies": "copies here of its workers",
    "code": "crew's code, for keepers",
}


@click.command()
@click.argument("names", nargs=-1, required=True)
@click.option("--force", is_flag=True, help="Kill it first, and remove it although its work is not merged.")
@click.option("--purge", is_flag=True, help="Keep nothing in the archive. NAME@NUMBER deletes one that is there.")
def rm(names: tuple[str, ...], force: bool, purge: bool) -> None:
    """Remove workers and their checkouts. They stay in the archive for 30 days, and transcripts for good."""
    host = open_host()
    failed = False
    for reference in names:
        name, number = split_reference(reference)
        try:
            if number is None:
                warn(host.workers.remove(name, force=force, purge=purge))
            elif purge:
                host.archive.purge(name, number)
            else:
                raise CrewError(
                    f"{reference} is in the archive.", f"To delete it for good: crew rm --purge {reference}"
                )
        except CrewError as error:
            complain(error.reason, error.fix)
            failed = True
    sys.exit(int(failed))


@click.command()
@click.argument("name")
@click.option("--name", "new_name", metavar="NEW", help="Default: its own name, or NAME-restored if that is taken.")
@json_option
def restore(name: str, new_name: str | None, as_json: bool) -> None:
    """Bring back a removed worker. Of several with one name that is the latest, and NAME@NUMBER picks another."""
    restored = open_host().archive.restore(*split_reference(name), new_name)
    if as_json:
        print_json(reports.worker(restored.worker) | {"left_out": restored.left_out})
    else:
        say(removed.of_restore(restored))


@click.command()
@click.argument("text")
@json_option
def search(text: str, as_json: bool) -> None:
    """Find a text, in any case, in the tasks and output of all workers, removed ones too.

    The exit code is 1 if it is nowhere.
    """
    host = open_host()
    found = host.archive.search(text)
    name_silent_hosts(host)
    if as_json:
        print_json(to_builtins(found))
    elif found:
        more = "… and more, which crew logs has"
        lines = ((each.worker, line) for each in found for line in (*each.lines, *[more] * each.has_more))
        say("\n".join(f"{one_line(worker)}: {one_line(line)}" for worker, line in lines))
    sys.exit(int(not found))


def _age(context: click.Context, parameter: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    text = text.strip().lower()
    if text in ("0", "0s", "0m", "0h", "0d"):
        return 0
    seconds = parse_seconds(text[:-1] + "s" if text.endswith("d") else text)
    if seconds is None:
        raise click.BadParameter(f"{text!r} is not a time. Write 0, 90s, 30m, 2h or 7d.")
    return seconds * DAY if text.endswith("d") else seconds


def _moment(context: click.Context, parameter: click.Parameter, text: str | None) -> float | None:
    """So long ago, the last time that the clock showed this, or a date."""
    if text is None:
        return None
    now = datetime.now()
    with suppress(ValueError, OverflowError):
        if re.fullmatch(r"\d\d?:\d\d", text):
            then = datetime.combine(now, datetime.strptime(text, "%H:%M").time())
            return (then - timedelta(days=then > now)).timestamp()
        if "-" in text:
            return max(datetime.fromisoformat(text).timestamp(), 0)
    try:
        return max(now.timestamp() - (_age(context, parameter, text) or 0), 0)
    except click.BadParameter:
        raise click.BadParameter(f"{text!r} is not a time. Write 8h, 2d, 18:00 or 2025-03-01T18:00.") from None


@click.command()
@click.option(
    "--since", callback=_moment, metavar="TIME", help="Such as 8h, 2d or 18:00. Default: when you last looked."
)
@json_option
def summary(since: float | None, as_json: bool) -> None:
    """Say what finished, failed, was blocked and was spent, by crew.

    Running it without options counts as looking, and so does the dashboard, once you have left it for half an hour.
    """
    from tui.look import summary as said

    host, now, is_looking = open_host(), time.time(), since is None and not as_json
    since = host.summaries.last_looked() if since is None else since
    crews = said.by_crew(host.summaries.since(since))
    name_silent_hosts(host)
    if as_json:
        print_json({"since": reports.iso(since), "crews": [said.as_json(*crew) for crew in crews.items()]})
        return
    say(
        said.period(since) + ("." if crews else ", nothing has happened. To look further back: crew summary --since 1d")
    )
    for crew, members in crews.items():
        say("\n" + one_line(said.heading(crew, members, host.machine.paths().abbreviate)))
        rows = [
            (
                each.worker.name,
                said.KINDS[each.kind][0][2:],
                said.blocked(each)[0],
                said.spent(each),
                said.tokens(each),
                said.what(each),
            )
            for each in members
        ]
        print_table(("WORKER", "OUTCOME", "BLOCKED", "SPENT", "TOKENS", "WHAT"), rows, "")
    if is_looking and crews and not host.machine.silent_hosts():
        host.summaries.note_look(now)


@click.command()
@click.option("--older-than", callback=_age, metavar="TIME", help="Such as 7d, 12h or 0. Default: keep_days, or 30d.")
@click.option("--dry-run", is_flag=True, help="Only say what would be freed.")
@json_option
def prune(older_than: float | None, dry_run: bool, as_json: bool) -> None:
    """Say what takes up disk, here and on each host, and free what is no longer needed."""
    host = open_host()
    holdings = host.archive.prune(older_than, dry_run)
    name_silent_hosts(host)
    if as_json:
        print_json(to_builtins(holdings))
        return
    headings = ("WHAT", "COUNT", "SIZE", "TO FREE" if dry_run else "FREED")
    print_table(headings, [_row(holding) for holding in holdings if holding.count], "There are no workers.")
    total = words.size(sum(holding.freed_size for holding in holdings))
    say(f"Would free {total}." if dry_run else f"Freed {total}.")
    if runs := sum(holding.count - holding.freed_count for holding in holdings if holding.kind == "exec"):
        say(f"{'Would move' if dry_run else 'Moved'} {words.plural(runs, 'younger exec run')} to the archive.")


def _row(holding: Holding) -> tuple[str, ...]:
    what = f"{holding.host}: " * bool(holding.host) + _KINDS[holding.kind]
    freed = f"{holding.freed_count:,}, {words.size(holding.freed_size)}" if holding.freed_count else "-"
    return what, f"{holding.count:,}", words.size(holding.size), freed
