"""Turns stored statuses into what a client is shown. git runs only where a worker or the user has changed something."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial

from msgspec import structs

from confine import files
from confine.agents import engines
from confine.keeper import liveness
from confine.launch.checkout import workspace_of
from confine.model import checks
from confine.model.errors import CrewError
from confine.model.shown import Worker
from confine.model.spec import Checkout, Spec
from confine.model.status import Status
from confine.store import side_processes
from confine.store.records import Record, Store
from confine.workspace import summary, tracking


def look(record: Record) -> Worker | None:
    """With its work as that was last known, so it is cheap enough for every worker. None if there is no such worker."""
    status = liveness.status_of(record)
    return shown(record, status) if status else None


def shown(record: Record, status: Status) -> Worker:
    fields = structs.asdict(status)
    fields["converses"] = engines.converses(status.engine, foreground=status.foreground)
    fields["attaches"] = engines.attaches(status.engine, foreground=status.foreground)
    if serving := side_processes.serving(record):
        ports = list(dict.fromkeys((*serving.ports, *status.ports)))
        fields |= {"serving": True, "ports": ports, "own_ports": status.own_ports | serving.own_ports}
    if status.branch is None:
        return Worker(**fields)
    known = summary.read_summary(record.private)
    worker = with_pull_request(Worker(**fields, work="none"), record.private)
    return with_summary(worker, known, record.private) if known else worker


def with_pull_request(worker: Worker, private: str) -> Worker:
    tracked = tracking.read(private)
    return structs.replace(worker, pull_request=tracked.status) if tracked else worker


def with_summary(worker: Worker, known: summary.Summary, private: str) -> Worker:
    """With its work, and with the verdict that holds for what would land now."""
    if worker.pull_request and tracking.has_merged(private, known.work_id):  # the user's branch may lack it for now
        known = structs.replace(known, state="landed")
    verdict, output = worker.check, worker.check_output
    if worker.checks and verdict in ("passed", "failed", "stale"):
        last = worker.checks[-1]
        is_as_checked = known.state == "landed" or (known.state == "none" and known.own_tree in ("", last.own_tree))
        tree = last.tree if is_as_checked else known.tree
        verdict = checks.verdict_for(worker.checks, tree, known.own_tree)
        if checks.run_on(worker.checks, tree) not in (None, last):  # only the last run's is kept
            output = ""
    return structs.replace(
        worker,
        work=known.state,
        size=known.size,
        work_id=worker.work_id or known.work_id,
        tree=known.tree,
        own_tree=known.own_tree,
        overlaps=summary.overlaps(private, known),
        to_mend=known.to_mend,
        only_undoes=known.only_undoes,
        check=verdict,
        check_output=output,
    )


def refresh_work(store: Store, statuses: Sequence[Status]) -> None:
    """Bring what is known of these workers' checkouts up to date."""
    refs_version = cache(summary.refs_version)
    behind: dict[str, list[tuple[Status, Checkout]]] = {}
    for status in statuses:
        if status.branch is None or status.is_busy:
            continue
        record = store.record(status.name)
        known = summary.read_summary(record.private)
        is_current = known and known.version == refs_version(known.git_folders) and not summary.is_stale(record.private)
        if not is_current and (checkout := _checkout_of(record)):
            behind.setdefault(checkout.repository, []).append((status, checkout))
    for group in behind.values():
        _refresh(store, group)


class WorkFollower:
    """Keeps what is known of each checkout current. One that can't be read is left until something changes again."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._tried: dict[str, object] = {}

    def catch_up(self, statuses: Sequence[Status], is_cancelled: Callable[[], bool]) -> list[str]:
        """Returns the workers whose work may stand differently now."""
        refs_version, moved = cache(summary.refs_version), []
        for status in statuses:
            if status.branch is None or status.is_busy or is_cancelled():
                continue
            private = self._store.record(status.name).private
            known = summary.read_summary(private)
            version = known, known and refs_version(known.git_folders), summary.is_stale(private)
            if self._tried.get(status.name) != version:
                self._tried[status.name] = version
                refresh_work(self._store, [status])
                moved.append(status.name)
        return moved


def _checkout_of(record: Record) -> Checkout | None:
    spec = files.load(record.spec_path, Spec)
    return spec.checkout if spec else None


def _refresh(store: Store, group: list[tuple[Status, Checkout]]) -> None:
    """For checkouts of one repository."""
    from concurrent.futures import ThreadPoolExecutor  # these two would slow every listing

    from confine.workspace.git.shadow import find_repository

    def refresh(status: Status, checkout: Checkout) -> None:
        workspace = workspace_of(store.places, store.record(status.name))
        with suppress(CrewError, OSError):  # `crew diff` says what is wrong
            if status.state == "lost":  # its keeper had no chance to
                workspace.disarm(checkout)
            workspace.state(checkout, repository)

    with suppress(CrewError), ThreadPoolExecutor(4) as pool:
        repository = find_repository(store.places, group[0][1])
        for done in [pool.submit(partial(refresh, *pair)) for pair in group]:
            done.result()
