"""The few calls that take work on this side too. Any other is sent to its host as it is.

What sends or fetches a checkout imports git's modules when it is called.
"""

import os
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait as wait_for_all
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from msgspec import structs

from confine.host.archive import Archive
from confine.host.calls import Call
from confine.host.starting import Starting
from confine.host.terminal import Terminal
from confine.host.turns import Turns
from confine.host.work import Opened, Work
from confine.host.workers import Journals, Workers, check_message, still_at_work
from confine.model.advice import Diagnosis
from confine.model.changes import Overview, Updated
from confine.model.errors import CrewError, Unreachable, suggest
from confine.model.profile_spec import BUILT_IN
from confine.model.removed import Holding
from confine.model.shown import PAGE_BYTES, Page, Worker
from confine.model.spec import Caps, Spec
from confine.model.text import in_binary_units, one_line, pack_words
from confine.model.turns import WentBack
from confine.remote import wire
from confine.remote.far.service import Service
from confine.remote.near import copies
from confine.remote.near.connection import SSH_FAILED, garbled, ssh_argv, ssh_environment
from confine.remote.near.sent import origin_of
from confine.remote.near.ssh_host import SshHost
from confine.remote.near.untrusted import MOST_WORKERS
from confine.threads import in_background

if TYPE_CHECKING:
    from confine.workspace.git.shadow import Shadow
    from confine.workspace.land.updating import Bringer
    from confine.workspace.read.review_cache import ReviewCache

_WORK_PATIENCE = 10.0
_LONGEST_WAIT = 5.0
_MOST_SKEW = 60
Arguments = ParamSpec("Arguments")
T = TypeVar("T")

OVERRIDES: dict[str, Callable[..., Any]] = {}


def carry_out(there: SshHost, entry: Call, arguments: dict[str, Any]) -> Any:
    override = OVERRIDES.get(entry.function.__qualname__)
    return override(there, **arguments) if override else there.forward(entry, arguments)


def _instead_of(
    method: Callable[Concatenate[Any, Arguments], T],
) -> Callable[[Callable[Concatenate[SshHost, Arguments], T]], None]:
    """mypy holds the override to the method's signature."""
    return lambda override: OVERRIDES.update({method.__qualname__: override})


# Looking


@_instead_of(Workers.on_record)
def _on_record(there: SshHost) -> list[Worker]:
    workers = there.call(Workers.on_record)
    if len(workers) > MOST_WORKERS:
        raise garbled(there.name, wire.Garbled(f"it has more than {MOST_WORKERS:,} workers"))
    return _with_work(there, workers)


@_instead_of(Workers.get)
def _get(there: SshHost, name: str, *, with_work: bool = True) -> Worker:
    worker = there.call(Workers.get, name)  # the host has to look in any case, to say whether there is more to fetch
    return _with_work(there, [worker])[0] if with_work else worker


@_instead_of(Workers.wait)
def _wait(there: SshHost, name: str, timeout: float | None, *, background: bool = False) -> Worker:
    """Once the host has answered, this outlasts any cut."""
    worker, patience = there.call(Workers.get, name), float("inf") if timeout is None else timeout
    deadline = time.monotonic() + patience
    while not worker.rests(background):
        left = deadline - time.monotonic()
        if left <= 0:
            raise still_at_work(worker, patience)
        try:
            worker = there.call(Service.wait, name, min(left, _LONGEST_WAIT), background)
        except Unreachable:
            if time.monotonic() > deadline:
                raise
    return _with_work(there, [worker])[0]


def _with_work(there: SshHost, workers: list[Worker]) -> list[Worker]:
    behind = [worker for worker in workers if there.work_version(worker) is not None]
    lanes = [map(there.catch_up, behind[lane::4]) for lane in range(min(len(behind), 4))]
    wait_for_all([in_background(list, lane) for lane in lanes], _WORK_PATIENCE)
    return list(map(there.with_known_work, workers))


# Journals, whose newest events a watch has often sent already


@_instead_of(Journals.size)
def _journal_size(there: SshHost, name: str) -> int:
    size = there.tails.size(there.short(name))
    if size is None:
        return there.call(Journals.size, name)
    there.follow(there.short(name))
    return size


@_instead_of(Journals.read_forward)
def _read_forward(there: SshHost, name: str, cursor: int, limit: int = PAGE_BYTES) -> Page:
    page = there.tails.forward(there.short(name), cursor) or there.call(Journals.read_forward, name, cursor, limit)
    return _checked(there, page, fits=page.start == cursor)


@_instead_of(Journals.read_backward)
def _read_backward(there: SshHost, name: str, before: int, limit: int = PAGE_BYTES) -> Page:
    page = there.tails.backward(there.short(name), before, limit)
    page = page or there.call(Journals.read_backward, name, before, limit)
    return _checked(there, page, fits=page.end <= before and (page.start < before or not before))


def _checked(there: SshHost, page: Page, *, fits: bool) -> Page:
    """Or a reader would go round for ever."""
    if not fits:
        raise garbled(there.name, wire.Garbled("a page is not the one that was asked for"))
    return page


# Starting and steering. Profiles are read and trusted on this side.


@_instead_of(Starting.check_plan)
def _check_plan(there: SshHost, spec: Spec) -> None:
    from confine.remote.near.ordering import draft_order

    there.call(Service.check_plan, draft_order(there, spec))


@_instead_of(Starting.put_on_record)
def _put_on_record(there: SshHost, spec: Spec, *, held: bool, again: bool = False) -> Worker:
    from confine.remote.near.ordering import ordering

    with ordering(there, [spec]) as (order,):
        worker = there.call(Service.start, spec.name, order, held)
    there.register.retire_all(spec.name, but=order.spec.ticket)
    return worker


@_instead_of(Workers.resume)
def _resume(
    there: SshHost, name: str, message: str | None = None, *, profile: str | None = None, caps: Caps | None = None
) -> Worker:
    order = None
    if profile:
        from confine.remote.near.ordering import plain_order

        folder = there.call(Workers.get, name).repository or there.places.home
        order = plain_order(there.places, Spec(folder=folder, profile=profile))
    worker = there.call(Service.resume, name, message, caps, order)
    if order and (sent := there.register.of(worker)):
        there.register.add(structs.replace(sent, profile_spec=order.profile_spec or BUILT_IN[order.spec.profile]))
    return worker


@_instead_of(Workers.send)
def _send(there: SshHost, name: str, text: str) -> Worker:
    check_message(text)  # one that is far too long would end the connection
    return there.call(Workers.send, name, text)


@_instead_of(Workers.remove)
def _remove(there: SshHost, name: str, *, force: bool = False, purge: bool = False) -> list[str]:
    """Only this machine knows whether the work has landed."""
    worker = there.call(Workers.get, name, with_work=not force)
    if not force and worker.repository and not worker.is_live and there.call(Service.has_checkout, name):
        sent, checkout = there.sent_with_checkout(worker)
        there.fetch(sent)
        there.checkout_of(sent).check_can_remove(checkout)
        warnings = there.call(Service.remove_landed, name, there.checkout_of(sent).fetched_id, purge)
    else:
        warnings = there.call(Workers.remove, name, force=force, purge=purge)
    if purge and (purged := there.register.of(worker)):
        there.register.forget(purged)
    there.register.retire_all(there.short(name))
    with suppress(CrewError, OSError):
        copies.expire(there)
    return warnings


# The archive


@_instead_of(Archive.read_forward)
def _read_archived(there: SshHost, name: str, number: int, cursor: int) -> Page:
    page = there.call(Archive.read_forward, name, number, cursor)
    return _checked(there, page, fits=page.start == cursor)


@_instead_of(Archive.purge)
def _purge(there: SshHost, name: str, number: int) -> None:
    ticket = there.call(Archive.get, name, number).removed.worker.ticket
    there.call(Archive.purge, name, number)
    copies.drop(there, ticket)


@_instead_of(Archive.prune)
def _prune(there: SshHost, older_than: float | None, dry_run: bool) -> list[Holding]:
    return [*there.call(Archive.prune, older_than, dry_run), copies.prune(there, older_than, dry_run=dry_run)]


@_instead_of(Archive.forget_removed)
def _forget_removed(there: SshHost, crew_file: str) -> list[None]:
    there.call(Service.forget_removed, origin_of(there.places, crew_file))
    return []


@_instead_of(Turns.fork_there)
def _fork(there: SshHost, name: str, turn: int | None, new_name: str, ticket: str | None = None) -> WentBack:
    from confine.remote.near.ordering import recording_fork

    with recording_fork(there, there.call(Workers.get, name), new_name) as ticket:
        went = there.call(Turns.fork_there, name, turn, new_name, ticket)
    there.register.retire_all(new_name, but=ticket)
    return went


# Work is fetched, and then read and landed here


@_instead_of(Work.open)
def _open(there: SshHost, name: str) -> Opened:
    sent, checkout = there.sent_with_checkout(there.call(Workers.get, name))
    elsewhere = tuple(map(one_line, there.fetch(sent)))
    return Opened(there.checkout_of(sent), checkout, sent.task, elsewhere)


@_instead_of(Work.make_checkable)
def _make_checkable(there: SshHost, name: str, tree: str) -> None:
    from confine.remote.near import ordering, shipping

    sent, checkout = there.sent_with_checkout(there.call(Workers.get, name))
    ordering.check_history(there.places, checkout.repository, sent.checks)
    with there.checkout_of(sent).shadow(checkout) as shadow:
        commit = shadow.git.commit(tree, [shadow.target()], "To be checked")
        shipping.push(there.link, shadow, [commit], named=False)


@_instead_of(Work.review_cache)
def _review_cache(there: SshHost, name: str, *, anew: bool = False) -> "ReviewCache":
    if anew or name not in there.last_opened:
        there.sent_with_checkout(there.call(Workers.get, name))
    return there.checkout_of(there.last_opened[name]).review_cache()


@_instead_of(Work.known_overview)
def _known_overview(there: SshHost, name: str) -> Overview | None:
    worker = there.call(Workers.get, name)
    sent, _ = there.sent_with_checkout(worker)
    is_current = not worker.is_busy and there.work_version(worker) is None
    return there.checkout_of(sent).review_cache().current() if is_current else None


@_instead_of(Work.merge_branch_in)
def _merge_branch_in(there: SshHost, name: str, bring: "Bringer | None" = None, *, verify: bool = True) -> Updated:
    from confine.remote.near import ordering, shipping
    from confine.workspace.land import updating

    def run(shadow: "Shadow", commits: list[str], line: str) -> tuple[int, str]:
        shipping.push(there.link, shadow, commits, named=False)
        return there.call(Service.run_git, name, line)

    sent, checkout = there.sent_with_checkout(there.call(Workers.get, name))
    ordering.check_history(there.places, checkout.repository, sent.checks)
    there.fetch(sent)
    if there.checkout_of(sent).take_back_there(checkout, run):
        there.fetch(sent)
    return there.checkout_of(sent).update_there(checkout, run, bring or updating.update, verify=verify)


# Going into a worker runs crew there, on a connection of its own


@_instead_of(Terminal.attach)
def _attach(there: SshHost, name: str, *, interrupt: bool) -> Worker:
    code = _on_terminal(there, ["attach", "--quiet", *(["--interrupt"] if interrupt else []), there.short(name)])
    if code == SSH_FAILED:
        raise CrewError(f"The connection to {there.name} was lost. {name} goes on.", suggest("attach", name))
    if code > 0 and os.isatty(1):
        raise CrewError(f"{name} could not be opened.", suggest("show", name))
    return there.call(Workers.get, name)


@_instead_of(Terminal.shell)
def _shell(there: SshHost, name: str, command: Sequence[str]) -> int:
    from confine.host.pty import is_at_terminal

    there.call(Workers.get, name)  # what is wrong with the host or the name is said better than ssh would
    # The user's log-in shell there reads this line, and csh or fish would read quotes otherwise than sh does.
    words = ["shell", there.short(name), *(["--packed", pack_words(command)] if command else [])]
    if is_at_terminal():
        return _on_terminal(there, words)
    argv = ssh_argv(there.places, there.link.address, words)
    return subprocess.run(argv, env=ssh_environment(there.places)).returncode


def _on_terminal(there: SshHost, words: list[str]) -> int:
    """On a pty of its own, so that the person's terminal is put right however the connection ends."""
    import asyncio

    from confine.host.pty import Pty

    pty, argv = Pty(), ssh_argv(there.places, there.link.address, words, terminal=True)
    process = subprocess.Popen(argv, env=ssh_environment(there.places), preexec_fn=lambda: os.login_tty(pty.theirs))
    asyncio.run(pty.relay(has_job_control=True))
    try:
        return process.wait(5)
    except subprocess.TimeoutExpired:
        process.kill()
        return SSH_FAILED


def examine(there: SshHost) -> Iterator[Diagnosis]:
    """Its part of `crew doctor`."""
    check = there.full("ssh")
    try:
        there.call(Service.vitals)  # the first is slowed by connecting, and by an import
        started = time.monotonic()
        vitals, trip = there.call(Service.vitals), time.monotonic() - started
        free = in_binary_units(vitals.free_memory)
        yield Diagnosis(check, True, f"crew {vitals.version}, {trip * 1000:.0f} ms away, {free} of memory free")
        skew = abs(vitals.time - time.time())
        if skew > _MOST_SKEW:
            fix = "Set both clocks by NTP, or the times of its workers are shown wrong."
            yield Diagnosis(there.full("clock"), False, f"{skew:.0f} s off this machine's", fix)
        for finding in there.call(Service.doctor)[:50]:
            advice = finding.fix and f"On {there.name}: {one_line(finding.fix)}"
            yield structs.replace(finding, check=there.full(one_line(finding.check, 20)), fix=advice)
    except CrewError as error:
        yield Diagnosis(check, False, error.reason, error.fix)
