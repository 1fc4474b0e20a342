"""Commands that only look."""

import os
import sys
import time
from collections.abc import Callable, Iterator

import click
from msgspec import structs, to_builtins

from confine.host import reports
from confine.host.host import Host
from confine.model import events
from confine.model.errors import CrewError, Unreachable
from confine.model.paths import within
from confine.model.removed import split_reference
from confine.model.shown import Worker
from confine.model.spec import Spec
from confine.model.text import clean, one_line
from tui.cli.shared import (
    absolute,
    archived_option,
    json_option,
    name_silent_hosts,
    print_facts,
    print_json,
    print_table,
    profile_option,
    profile_reference,
    say,
    worker_argument,
)
from tui.entry import complain, open_host
from tui.look import cells, removed, words

_COLUMNS: dict[str, Callable[[Worker], str]] = {
    "NAME": lambda worker: worker.name,
    "STATE": lambda worker: cells.state(worker)[0].lstrip("◆●◐○…✓✗⊘?■◇◉~ "),
    "WORK": words.work_word,
    "CHANGE": lambda worker: cells.change(worker)[0],
    "ENGINE": lambda worker: worker.engine,
    "FLAGS": lambda worker: words.flag_count(worker) + f" ({worker.high_flags} high)" * bool(worker.high_flags),
    "COST": lambda worker: cells.cost(worker)[0],
    "TOKENS": lambda worker: cells.tokens(worker)[0],
    "TIME": lambda worker: cells.worked(worker)[0],
    "PR": words.pull_request,
    "ACTIVITY": words.doing,
}


@click.command("list")
@click.option("--archived", is_flag=True, help="List the removed ones.")
@json_option
def list_(archived: bool, as_json: bool) -> None:
    """List the workers."""
    host = open_host()
    if archived:
        _list_removed(host, as_json)
        return
    workers = host.workers.all()
    name_silent_hosts(host)
    if as_json:
        print_json([reports.worker(worker) for worker in workers])
        return
    empty = "No workers here." if host.machine.silent_hosts() else "No workers yet. Start one with: crew start PROMPT"
    columns = {title: [cell(worker) for worker in workers] for title, cell in _COLUMNS.items()}
    columns = {title: texts for title, texts in columns.items() if any(texts) or title == "ACTIVITY"}
    print_table(list(columns), list(zip(*columns.values(), strict=True)), empty)


def _list_removed(host: Host, as_json: bool) -> None:
    found = host.archive.all()
    name_silent_hosts(host)
    if as_json:
        print_json([reports.removed(each) for each in found])
        return
    titles = ("STATE", "ENGINE", "FLAGS", "COST", "WORK")
    rows = [
        (each.reference, words.clock(each.time), *(_COLUMNS[title](each.worker) for title in titles), each.worker.task)
        for each in found
    ]
    print_table(("NAME", "REMOVED", *titles, "TASK"), rows, "The archive is empty.")


@click.command()
@worker_argument()
@archived_option
@click.option("--rules", "with_rules", is_flag=True, help="Also list every rule of its profile.")
@json_option
def show(name: str, archived: bool, with_rules: bool, as_json: bool) -> None:
    """Show a worker's session and folders, and what it can change, read and reach."""
    host = open_host()
    kept = host.archive.get(*split_reference(name)) if archived else None
    if kept:
        worker, profile, review = kept.removed.worker, kept.profile, kept.review
    else:
        host.pull_requests.poll(name)
        worker, profile, review = host.workers.get(name), host.workers.profile(name), host.flags.of(name)
    rules = profile.rules if profile else ()
    if as_json:
        listed = [{"path": rule.path, "access": rule.access.value, "reason": rule.reason} for rule in rules]
        more = {"rules": listed, "hosts": profile and profile.hosts, "contacted": to_builtins(worker.contacted)}
        more["withheld"] = reports.withheld(review)
        if kept:
            more |= {"receipt": to_builtins(kept.receipt), "left_out": kept.left_out}
            print_json(reports.removed(kept.removed, whole=True) | more)
        else:
            print_json(reports.worker(worker, whole=True) | more | {"use": structs.asdict(host.workers.use(name))})
        return
    from tui.look import access

    machine = host.machine.paths(worker.host)
    withheld = (
        f"#{flag.id} {machine.abbreviate(flag.path)}, from {flag.process}" for flag in review.flags if flag.withheld
    )
    facts = [
        *words.facts(worker),
        *(removed.facts(kept) if kept else ()),
        ("withheld", "\n".join(map(one_line, withheld))),
    ]
    print_facts(facts)
    say("")
    if profile is None:
        say("It has not run, so it has no rules yet.")
    elif with_rules:
        rows = [(words.ACCESS[rule.access], machine.abbreviate(rule.path), rule.reason) for rule in rules]
        print_table(("ACCESS", "PATH", "REASON"), rows, "")
    else:
        hint = f"crew show {name}{' --archived' * archived} --rules lists all {len(rules)}"
        print_facts([*access.in_brief(worker, profile, review.flags, machine), ("rules", hint)])


@click.command()
@worker_argument(required=False)
@click.option("--all", "routine", is_flag=True, help="Include routine probes.")
@archived_option
@json_option
def flags(name: str | None, routine: bool, archived: bool, as_json: bool) -> None:
    """List blocked attempts."""
    host, workers = open_host(), []
    if archived:
        reviews = [host.archive.get(*split_reference(name)).review] if name else host.archive.flags()
    else:
        workers = [host.workers.get(name)] if name else host.workers.all()
        reviews = [host.flags.of(worker.name) for worker in workers]
    name_silent_hosts(host)
    blind = [worker for worker in workers if worker.monitor_problems]
    for worker in blind:
        complain(f"{worker.name}: {'; '.join(worker.monitor_problems)}.", "Run: crew doctor")
    if as_json:
        print_json(reports.flags(reviews, routine=routine))
        return
    rows = [
        (words.clock(f.time), f.worker, str(f.id), f.severity, f.process, str(f.count), f.path, _explained(f))
        for f, _ in reports.all_flags(reviews, routine=routine)
    ]
    headings = ("TIME", "WORKER", "#", "RANK", "PROCESS", "COUNT", "PATH", "REASON")
    print_table(headings, rows, "The monitor is unavailable." if blind else "No blocked attempts.")


def _explained(flag: events.Flag) -> str:
    about = f"{flag.about}: " if flag.severity == "high" and flag.about != flag.reason else ""
    return ("(withheld) " if flag.withheld else "(routine) " * flag.routine) + about + flag.reason


@click.command()
@json_option
def refusals(as_json: bool) -> None:
    """List why workers were refused."""
    host = open_host()
    if as_json:
        print_json(reports.refusals(host))
        name_silent_hosts(host)
        return
    blocks = [
        f"{words.clock(r.time)}  {r.worker}  {r.code}\n  {one_line(r.reason)}\n  fix: {one_line(r.fix)}"
        for r in reports.all_refusals(host.workers.all())
    ]
    say("\n".join(blocks) or "No refusals.")
    name_silent_hosts(host)


@click.command()
@worker_argument()
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the worker ends.")
@archived_option
def logs(name: str, follow: bool, archived: bool) -> None:
    """Print a worker's output."""
    host, mid_line = open_host(), False
    for batch in _archived_batches(host, name) if archived else _batches(host, name, follow=follow):
        for event in batch:
            text = clean(_log_text(event))
            flows = isinstance(event, events.Output) or (isinstance(event, events.Text) and event.continues)
            if text:
                sys.stdout.write(text if flows or not mid_line else "\n" + text)
                mid_line = not text.endswith("\n")
        sys.stdout.flush()
    if mid_line:
        click.echo()


def _archived_batches(host: Host, reference: str) -> Iterator[list[events.Event]]:
    found, cursor = host.archive.get(*split_reference(reference)).removed, 0
    while (page := host.archive.read_forward(found.worker.name, found.number, cursor)).end != cursor:
        yield [event for _, event in page.entries]
        cursor = page.end


def _batches(host: Host, name: str, *, follow: bool) -> Iterator[list[events.Event]]:
    """Once another machine has answered, following it outlasts any cut."""
    cursor, more_may_come = 0, False
    while True:
        try:
            is_live = host.workers.get(name).is_live  # asked before reading, so that the last lines are read
            page = host.journals.read_forward(name, cursor)
            while page.end != cursor:
                yield [event for _, event in page.entries]
                cursor = page.end
                page = host.journals.read_forward(name, cursor)
            more_may_come = is_live and follow
        except Unreachable as error:
            if not (follow and (more_may_come or cursor)):
                raise
            complain(error.reason, "crew keeps trying, and goes on from where it was.")
            more_may_come = True
        if not more_may_come:
            return
        time.sleep(0.1)


def _log_text(event: events.Event) -> str:
    match event:
        case events.Output(text) | events.Text(text):
            return text
        case events.Prompt(text):
            return f"> {text}\n"
        case events.ToolCall():
            return f"* {event.tool} {one_line(event.summary)}\n"
        case events.ToolResult() if event.diff or event.text:
            return "".join(f"  {line}\n" for line in (event.diff or event.text).splitlines())
        case events.Checked():
            return f"[check {'passed' if event.passed else 'failed'}]\n{event.output}\n"
    note = words.note(event)
    return f"[{one_line(note)}]\n" if note else ""


@click.command()
@click.argument("path", type=click.Path(readable=False))
@click.option("--worker", "name", metavar="NAME", help="Ask of the profile that this worker was launched with.")
@click.option("--folder", type=click.Path(readable=False), default=".", help="The start folder. Default: here.")
@profile_option("default", "The profile to ask of.")
@json_option
def explain(path: str, name: str | None, folder: str, profile: str, as_json: bool) -> None:
    """Show the rule that decides a path, or a HOST:PORT."""
    host, start, elsewhere = open_host(), os.getcwd(), None
    if name:
        worker, rules = host.workers.get(name), host.workers.profile(name)
        if elsewhere := worker.host:
            start, home, its_home = worker.folder, host.machine.paths().home, host.machine.paths(elsewhere).home
            if within(path, home) and not within(path, its_home):  # the shell here has expanded the ~
                path = its_home + path.removeprefix(home)
    else:
        rules = host.machine.profile_for(Spec(name="new", folder=absolute(folder), profile=profile_reference(profile)))
    if rules is None:
        raise CrewError(f"{name} has not run, so it has no rules yet.", "Leave out --worker.")
    found = host.machine.explain(rules, path, start, elsewhere)
    if as_json:
        print_json(to_builtins(found))
        return
    say(f"{one_line(found.path)} is {words.ACCESS.get(found.access, found.access)} under profile {found.profile}")
    say(f"  rule: {found.rule}\n  why:  {found.reason}" + (f"\n  fix:  {found.fix}" if found.fix else ""))
