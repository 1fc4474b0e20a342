"""Adds to statuses how each checkout's work stands. git runs only where a worker or the user has changed something."""

import copy
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial

from confine import files
from confine.launch.checkout import workspace_of
from confine.model.errors import CrewError
from confine.model.spec import Checkout, Spec
from confine.model.status import Status
from confine.store.records import Store
from confine.workspace import summary


def add_work(store: Store, statuses: list[Status], *, refresh: bool = True) -> None:
    """Without `refresh`, each gets what was last known."""
    versions: dict[tuple[str, ...], str] = {}
    behind: dict[str, list[tuple[Status, Checkout]]] = {}
    for status in statuses:
        if status.branch is None:
            continue
        record = store.record(status.name)
        known = summary.read_summary(record.private)
        status.work, status.size = (known.state, known.size) if known else ("none", None)
        status.work_id = known.work_id if known else ""
        if known and not refresh and status.repository:
            continue
        if known and known.git_folders not in versions:
            versions[known.git_folders] = summary.refs_version(known.git_folders)
        is_current = known and known.version == versions[known.git_folders] and not summary.is_stale(record.private)
        if is_current and status.repository:
            continue
        spec = files.load(record.spec_path, Spec)
        if spec and spec.checkout:
            status.repository = spec.checkout.repository
            if refresh and not is_current and not status.is_busy:
                behind.setdefault(spec.checkout.repository, []).append((status, spec.checkout))
    for group in behind.values():
        _refresh(store, group)


class WorkFollower:
    """Keeps what is known of each checkout current. One that can't be read is left until something changes again."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._tried: dict[str, object] = {}

    def catch_up(self, statuses: list[Status], is_cancelled: Callable[[], bool]) -> list[str]:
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
                add_work(self._store, [copy.copy(status)])
                moved.append(status.name)
        return moved


def _refresh(store: Store, group: list[tuple[Status, Checkout]]) -> None:
    """For checkouts of one repository."""
    from concurrent.futures import ThreadPoolExecutor  # these two would slow every listing

    from confine.workspace.git.shadow import find_repository

    def refresh(status: Status, checkout: Checkout) -> None:
        record = store.record(status.name)
        workspace = workspace_of(store.places, record)
        with suppress(CrewError, OSError):  # `crew diff` says what is wrong
            if status.state == "lost":  # its keeper had no chance to
                workspace.disarm(checkout)
            status.work = workspace.state(checkout, repository)
            known = summary.read_summary(record.private)
            status.size, status.work_id = (known.size, known.work_id) if known else (None, "")

    with suppress(CrewError), ThreadPoolExecutor(4) as pool:
        repository = find_repository(store.places, group[0][1])
        for done in [pool.submit(partial(refresh, *pair)) for pair in group]:
            done.result()
