"""Numbers and states in words, the same in tables and on the dashboard."""

import re
import time
from collections.abc import Iterable

from msgspec import structs

from confine.model import checks, events
from confine.model.changes import Size, name_some
from confine.model.forge import PullStatus
from confine.model.profile import Access, Profile
from confine.model.shown import Worker
from confine.model.spec import Caps
from confine.model.status import THROTTLED, Contact
from confine.model.text import plain_line
from confine.model.turns import Turn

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


def clock(moment: float, *, seconds: bool = True) -> str:
    then = time.localtime(moment)
    return time.strftime("%H:%M" + ":%S" * seconds if then[:3] == time.localtime()[:3] else "%b %d %H:%M", then)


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


def change_of(turn: Turn) -> str:
    if turn.size is None:
        return "cut off" if turn.outcome else "under way"
    return extent(turn.size) if turn.size.files else "-"


def no_change(turn: Turn) -> str:
    """Why there is no patch to show."""
    if turn.dropped:
        return "Its checkpoint has made room for newer ones."
    return "No file changed." if turn.end else "That turn has not ended."


def prompt_of(turn: Turn) -> str:
    return f"(no longer kept) {turn.title}" if turn.dropped else turn.title


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def in_the_middle(path: str, width: int) -> str:
    """A path cut to fit. Its start says where it is, and its end what."""
    if len(path) <= width:
        return path
    start = (width - 1) // 3
    return f"{path[:start]}…{path[len(path) - (width - 1 - start) :]}"


def with_paths_cut(text: str, width: int) -> str:
    return "\n".join(in_the_middle(line, width) if line.startswith(("/", "~")) else line for line in text.split("\n"))


def margin_of(facts: list[tuple[str, str]]) -> int:
    return max([10, *(len(label) + 1 for label, _ in facts)])


def file_to_accept(fix: str) -> str:
    """The file that an error's fix says to accept, if it says so."""
    return fix.partition("crew accept ")[2]


def plan_limits(workers: Iterable[Worker]) -> dict[str, list[events.PlanLimit]]:
    """The windows of each subscription, which the workers of one engine on one machine share."""
    latest: dict[str, dict[str, events.PlanLimit]] = {}
    reported = [(window, worker) for worker in workers for window in worker.plan_limits]
    for window, worker in sorted(reported, key=lambda pair: pair[0].seen_at):
        latest.setdefault(f"{worker.host}:" * bool(worker.host) + worker.engine, {})[window.name] = window
    now = time.time()
    current = {plan: [one for one in found.values() if (one.resets_at or now) >= now] for plan, found in latest.items()}
    return {plan: windows for plan, windows in current.items() if windows}


def plan_limit(window: events.PlanLimit) -> str:
    resets = f", resets {clock(window.resets_at, seconds=False)}" if window.resets_at else ""
    return f"{window.name} {window.used:.0%} used{resets}"


def asking(ask: events.Ask, folder: str) -> str:
    """What tells one request from another comes first, since a narrow column shows only that."""
    if ask.questions:
        return ask.summary
    return f"{'a plan' if ask.plan else ask.tool}: {ask.summary.removeprefix(folder + '/')}"


def doing(worker: Worker) -> str:
    """The one line that says most about a worker now."""
    if worker.stale_since:
        return f"was {worker.state.replace('_', ' ')}: {doing(structs.replace(worker, stale_since=None))}"
    if worker.asks:
        return asking(worker.asks[0], worker.folder)
    if worker.retry_at and worker.state == "queued":
        return f"retries at {clock(worker.retry_at)}: {THROTTLED}"
    if worker.background and worker.is_live:
        return f"{len(worker.background)} in the background: {', '.join(worker.background)}"
    if worker.is_silent:
        return f"silent for {worker.silent_seconds // 60:.0f}m: {worker.activity}".removesuffix(": ")
    if worker.is_asking:
        return f"asks: {plain_line(worker.question)}"
    if worker.state == "failed" and (setup := re.match("The set-up line exited with code [^:]*: (.*)", worker.detail)):
        return f"set-up failed: {setup[1]}"
    if worker.work == "conflicts" and not worker.is_busy:
        return "conflicts with your branch"
    if worker.to_mend and not worker.is_busy:
        return "its work was refused when it was to land"
    if worker.rivals and not worker.is_busy and worker.check != "failed":
        return f"conflicts with {name_some(worker.rivals, 3)}"
    if worker.check == "stale" and worker.state == "done":
        return "its check has not run on what would land now"
    if worker.check in ("passed", "failed") and worker.state == "done":
        return f"check {worker.check}: {checks.last_line(worker.check_output)}".removesuffix(": ")
    todo = worker.todo
    progress = f"{todo.done}/{todo.total} " if todo and (worker.is_busy or todo.done < todo.total) else ""
    if todo and todo.current and worker.state == "working" and worker.check != "running":
        return f"{progress}{plain_line(todo.current)} · {worker.activity}".removesuffix(" · ")
    task = plain_line(worker.task) if worker.converses else worker.task
    return worker.detail or progress + (worker.activity or plain_line(worker.result) or task)


def pull_request(worker: Worker) -> str:
    """Its number, and the most pressing of what is known. A `?` says that this may be out of date."""
    pull = worker.pull_request
    if pull is None:
        return ""
    if pull.is_open:
        ci = {"pending": "CI…", "passed": "CI✓", "failed": "CI✗", None: ""}[pull.ci]
        reviews = (
            "changes" * (pull.review == "changes_requested"),
            plural(pull.comments, "comment") * bool(pull.comments),
            "conflicts" * pull.conflicts,
            "approved" * (pull.review == "approved"),
        )
        known = ("draft" * (pull.state == "draft"), ci, next(filter(None, reviews), ""))
        return f"#{pull.number}{'?' * bool(pull.problem)} {' '.join(filter(None, known)) or 'open'}"
    return f"#{pull.number} {pull.state}"


def _about_pull_request(pull: PullStatus) -> str:
    standing = (
        pull.state,
        pull.ci and f"CI {pull.ci}",
        pull.review and {"required": "needs a review"}.get(pull.review, pull.review.replace("_", " ")),
        pull.comments and plural(pull.comments, "open comment"),
        pull.conflicts and "conflicts with its base",
        pull.checked and f"as of {clock(pull.checked)}",
    )
    return "\n".join(filter(None, (pull.url, ", ".join(str(part) for part in standing if part), pull.problem)))


def flag_count(worker: Worker) -> str:
    """A zero is never shown for a worker whose attempts could not be seen."""
    return f"{worker.flags or ''}?" if worker.monitor_problems else str(worker.flags)


def network_of(profile: Profile) -> str:
    if profile.hosts is None:
        return "its own servers, the public internet" + "".join(f", {host}" for host in profile.local_hosts)
    return "only " + ", ".join(profile.hosts) if profile.hosts else "no hosts"


def spent(worker: Worker) -> str:
    """Some agents report tokens, and no dollars."""
    return f"{worker.tokens:,} tokens" if worker.tokens and not worker.cost_usd else money(worker.cost_usd)


def limits(caps: Caps) -> list[str]:
    return [
        *([money(caps.cost_usd)] if caps.cost_usd else []),
        *([duration(caps.seconds)] if caps.seconds else []),
        *([plural(caps.tokens, "token")] if caps.tokens else []),
    ]


PATH_FACTS = ("folder", "prepared", "crew", "can change", "can read", "can't read", "was refused")
"""The labels under which a line may be one long path."""


def facts(worker: Worker, others: Iterable[Worker] = ()) -> list[tuple[str, str]]:
    """Everything worth knowing about a worker, as labelled lines. `others` may know more of its subscription."""
    context = f"{worker.context_used:,} of {worker.context_window:,} tokens" if worker.context_window else None
    sharing = (other for other in others if (other.host, other.engine) == (worker.host, worker.engine))
    windows = [window for found in plan_limits([worker, *sharing]).values() for window in found if worker.plan_limits]
    purpose = "made for its conversation; any other in there is closed to it"
    todo, size = worker.todo, worker.size
    lines = [
        ("name", worker.name),
        ("stale", f"{worker.host} was last heard at {clock(worker.stale_since)}" if worker.stale_since else None),
        ("state", worker.state.replace("_", " ") + (f": {worker.detail}" if worker.detail else "")),
        *(("asks", _asked(ask)) for ask in worker.asks),
        ("asks", worker.question if worker.is_asking else None),
        ("silent", duration(worker.silent_seconds) if worker.is_silent else None),
        *(("running", f"in the background: {task}") for task in worker.background),
        ("waiting", f"{plural(worker.waiting, 'message')} that the model has not had" if worker.waiting else None),
        ("engine", worker.engine),
        ("session", worker.session_id),
        *(("earlier", session_id) for session_id in worker.earlier_session_ids),
        ("folder", worker.folder),
        ("prepared", "\n".join([*worker.prepared_folders, purpose]) if worker.prepared_folders else None),
        ("profile", worker.profile + f" (sandbox: {worker.sandbox})" * bool(worker.sandbox)),
        ("task", worker.task),
        ("to do", todo and f"{todo.done} of {todo.total} done" + f", now: {todo.current}" * bool(todo.current)),
        ("branch", worker.branch),
        ("from", ", ".join(worker.sources)),
        ("work", ": ".join(filter(None, (work_word(worker), extent(size) if size and size.files else "")))),
        ("overlaps", ", ".join(worker.overlaps)),
        ("PR", _about_pull_request(worker.pull_request) if worker.pull_request else None),
        *(("serves", server) for server in servers(worker)),
        ("reached", "\n".join(map(_contact, worker.contacted))),
        ("lead", worker.lead),
        ("crew", worker.crew),
        ("used", f"{spent(worker)}, {duration(worker.seconds)}"),
        ("plan", "\n".join(map(plan_limit, windows))),
        ("caps", ", ".join(limits(worker.caps))),
        ("retries", f"{worker.retried} of {worker.retries} used" if worker.retries else None),
        ("retry at", clock(worker.retry_at) if worker.retry_at else None),
        ("finished", clock(worker.finished) if worker.finished else None),
        ("context", context),
        ("flags", flag_count(worker)),
        *(("warning", warning) for warning in (*worker.warnings, *worker.monitor_problems)),
        ("check", worker.check and f"{worker.check}\n{worker.check_output}".strip()),
    ]
    return [(label, value) for label, value in lines if value]


def work_word(worker: Worker) -> str:
    """`ready` only if nothing is known against it. What was known before a turn that is under way may not hold."""
    if worker.work in (None, "none") or worker.is_busy:
        return ""
    against = {
        "failing": worker.check == "failed",
        "refused": worker.to_mend,
        "unfinished": worker.unfinished,
        "overlaps": worker.rivals,
        "unchecked": worker.check in ("stale", "pending"),
    }
    return next((word for word, holds in against.items() if holds and worker.work == "ready"), worker.work)


def servers(worker: Worker) -> list[str]:
    """Where each of a worker's servers is reached, with the port that the worker knows it by."""
    places = worker.urls or [f"port {port} on {worker.host}" for port in worker.ports]
    inside = (worker.own_ports.get(port, port) for port in worker.ports)
    return [
        place + f" (its own port {own})" * (own != port)
        for place, port, own in zip(places, worker.ports, inside, strict=True)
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
