"""Numbers and states in words, the same in tables and on the dashboard."""

import re
import time

from msgspec import structs

from confine.model import events
from confine.model.changes import Size
from confine.model.contacts import Contact
from confine.model.profile import Access, Profile
from confine.model.status import Status

ACCESS: dict[str, str] = {
    Access.READ: "read-only",
    Access.WRITE: "writable",
    Access.PRIVATE: "private",
    Access.OWN: "own only",
    Access.CLOSED: "closed",
    Access.COPY: "own copy",
}


def duration(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def age(since: float) -> str:
    seconds = max(time.time() - since, 0)
    units = ((86400, "d"), (3600, "h"), (60, "m"))
    return next((f"{seconds // size:.0f}{unit}" for size, unit in units if seconds >= size), f"{int(seconds)}s")


def money(dollars: float) -> str:
    return f"${dollars:.2f}"


def size(amount: float) -> str:
    for unit in ("B", "kB", "MB"):
        if amount < 1000:
            return f"{amount:.0f} {unit}"
        amount /= 1000
    return f"{amount:.1f} GB"


def clock(moment: float) -> str:
    then = time.localtime(moment)
    return time.strftime("%H:%M:%S" if then[:3] == time.localtime()[:3] else "%b %d %H:%M", then)


def short_clock(moment: float) -> str:
    then = time.localtime(moment)
    return time.strftime("%H:%M" if then[:3] == time.localtime()[:3] else "%b %d", then)


def count(number: int) -> str:
    """In at most four characters."""
    if number < 10_000:
        return str(number)
    return f"{number // 1000}k" if number < 1_000_000 else f"{number // 1_000_000}M"


def extent(change: Size) -> str:
    return f"{plural(change.files, 'file')}, +{change.added:,} -{change.removed:,}"


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _mode(bits: int | None) -> str:
    return "gone" if bits is None else f"{bits:04o}"


def asking(ask: events.Ask, folder: str) -> str:
    """What tells one request from another comes first, since a narrow column shows only that."""
    if ask.questions:
        return ask.summary
    return f"{'a plan' if ask.plan else ask.tool}: {ask.summary.removeprefix(folder + '/')}"


def doing(status: Status) -> str:
    """The one line that says most about a worker now."""
    if status.stale_since:
        return f"was {status.state.replace('_', ' ')}: {doing(structs.replace(status, stale_since=None))}"
    if status.asks:
        return asking(status.asks[0], status.folder)
    if status.retry_at and status.state == "queued":
        cause = (status.detail or status.activity).partition("; tries again")[0]
        return f"retries at {clock(status.retry_at)}: {cause}".removesuffix(": ")
    if status.background and status.is_live:
        return f"{len(status.background)} in the background: {', '.join(status.background)}"
    if status.check in ("passed", "failed") and status.state == "done":
        return f"check {status.check}: {_verdict(status.check_output)}".removesuffix(": ")
    return status.detail or status.activity or status.result.strip().partition("\n")[0] or status.task


def _verdict(check_output: str) -> str:
    """A test runner's last line, which says more than the exit code that follows it."""
    return re.sub(r"\nexit code \d+$", "", check_output.strip()).rpartition("\n")[2]


def flag_count(status: Status) -> str:
    """A zero is never shown for a worker whose attempts could not be seen."""
    return f"{status.flags or ''}?" if status.monitor_problems else str(status.flags)


def network_of(profile: Profile) -> str:
    if profile.hosts is None:
        return "its own servers, the public internet" + "".join(f", {host}" for host in profile.local_hosts)
    return "only " + ", ".join(profile.hosts) if profile.hosts else "no hosts"


def spent(status: Status) -> str:
    """Some agents report tokens, and no dollars."""
    return f"{status.tokens:,} tokens" if status.tokens and not status.cost_usd else money(status.cost_usd)


def facts(status: Status, profile: Profile | None, modes: dict[str, int] | None) -> list[tuple[str, str]]:
    """Everything worth knowing about a worker, as labelled lines. `modes` are those of its prepared folders."""
    context = f"{status.context_used:,} of {status.context_window:,} tokens" if status.context_window else None
    cost_cap = money(status.caps.cost_usd) if status.caps.cost_usd else None
    time_cap = duration(status.caps.seconds) if status.caps.seconds else None
    lines = [
        ("name", status.name),
        ("stale", f"{status.host} was last heard at {clock(status.stale_since)}" if status.stale_since else None),
        ("state", status.state + (f": {status.detail}" if status.detail else "")),
        *(("asks", _asked(ask)) for ask in status.asks),
        *(("running", f"in the background: {task}") for task in status.background),
        ("waiting", f"{plural(status.waiting, 'message')} that the model has not had" if status.waiting else None),
        ("task", status.task),
        ("engine", status.engine),
        ("session", status.session_id),
        *(("earlier", session_id) for session_id in status.earlier_session_ids),
        ("folder", status.folder),
        ("branch", status.branch),
        ("from", ", ".join(status.sources)),
        (
            "work",
            status.work and status.work + (f": {extent(status.size)}" if status.size and status.size.files else ""),
        ),
        *(("serves", server) for server in servers(status)),
        *(
            ("prepared", folder if modes is None else f"{_mode(modes.get(folder))} {folder}")
            for folder in status.prepared_folders
        ),
        ("profile", status.profile),
        ("sandbox", status.sandbox),
        ("network", network_of(profile) if profile else None),
        ("reached", "\n".join(map(_contact, status.contacted))),
        ("nesting", "allowed" if profile and profile.nested_sandboxes else None),
        ("lead", status.lead),
        ("crew", status.crew),
        ("used", f"{spent(status)}, {duration(status.seconds)}"),
        ("caps", ", ".join(filter(None, (cost_cap, time_cap)))),
        ("retries", f"{status.retried} of {status.retries} used" if status.retries else None),
        ("retry at", clock(status.retry_at) if status.retry_at else None),
        ("finished", clock(status.finished) if status.finished else None),
        ("context", context),
        ("flags", flag_count(status)),
        *(("warning", warning) for warning in status.warnings),
        *(("monitor", problem) for problem in status.monitor_problems),
        ("check", status.check and f"{status.check}\n{status.check_output}".strip()),
    ]
    return [(label, value) for label, value in lines if value]


def servers(status: Status) -> list[str]:
    """Where each of a worker's servers is reached, with the port that the worker knows it by."""
    places = status.urls or [f"port {port} on {status.host}" for port in status.ports]
    inside = (status.own_ports.get(port, port) for port in status.ports)
    return [
        place + f" (its own port {own})" * (own != port)
        for place, port, own in zip(places, status.ports, inside, strict=True)
    ]


def host_of(contact: Contact) -> str:
    return contact.host if contact.port in (0, 80, 443) else f"{contact.host} port {contact.port}"


def _contact(contact: Contact) -> str:
    return f"{host_of(contact)}, {plural(contact.count, 'connection')}"


def wanted(flag: events.Flag) -> str:
    """What a worker tried to do."""
    if flag.source == "watcher":
        return flag.about or flag.reason
    return f"{verb(flag)} {flag.about or flag.reason}"


def verb(flag: events.Flag) -> str:
    return {"read": "read", "connect": "connect to", "nest": "start", "mkdir": "create"}.get(flag.operation, "write")


def _asked(ask: events.Ask) -> str:
    if ask.questions:
        return "\n".join(f"{question.text} ({' / '.join(question.options)})" for question in ask.questions)
    return f"{'a plan:' if ask.plan else ask.tool} {ask.summary}"


def note(event: events.Event) -> str | None:
    """One line for an event that is about the worker, not from it."""
    match event:
        case events.Launched():
            return f"{'resumed' if event.resumed else 'started'} at {clock(event.time)} under profile {event.profile}"
        case events.Notice(text):
            return text
        case events.Asked(ask):
            return f"asks: {_asked(ask)}"
        case events.Answered():
            return f"answer: {event.outcome}"
        case events.Flagged(flag):
            return f"flag: {flag.path}: {flag.reason}"
        case events.TurnEnded() if event.error and not event.fatal:
            return event.error
        case events.Ended():
            fix = f" Fix: {event.refusal.fix}" if event.refusal else ""
            return event.state + (f": {event.detail}{fix}" if event.detail else "")
    return None
