"""What the dashboard knows about the workers, kept current from their files by two threads. It has no widgets."""

import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from confine.host.client import Client
from confine.model.errors import CrewError
from confine.model.status import Status
from confine.watch import projects
from confine.watch.file_changes import FolderChanges


@dataclass(frozen=True)
class Worker:
    status: Status
    unreviewed: int

    @property
    def name(self) -> str:
        return self.status.name

    @property
    def headline(self) -> object:
        """What can't wait for the next tick of the clock."""
        status = self.status
        return status.state, status.session_id, status.flags, status.newest_flag, status.asks, self.unreviewed


@dataclass
class Change:
    urgent: bool = False
    alerts: list[str] = field(default_factory=list)


class Board:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.workers: dict[str, Worker] = {}
        """Replaced whole and never changed in place, so that any thread may read it."""
        self.projects: projects.Projects | None = None
        self._stop = threading.Event()
        self._lock = threading.Lock()
        self._threads: list[threading.Thread] = []
        self._versions: dict[str, tuple[int, ...]] = {}
        self._record_changes = FolderChanges(client.store.workers, self._stop, step=0.03, rescan=3, poll=0.2)
        self._project_changes = FolderChanges(client.places.projects, self._stop, step=0.25, rescan=60, poll=3)
        self.reload(client.store.names())

    @property
    def problems(self) -> list[str]:
        """Each monitor that is not working."""
        live = (worker.status for worker in self.workers.values() if worker.status.is_live)
        found = {problem for status in live for problem in status.monitor_problems}
        return sorted(found) + ([self.projects.problem] if self.projects and self.projects.problem else [])

    @property
    def is_polling(self) -> bool:
        return self._record_changes.polling or self._project_changes.polling

    def follow(self, on_change: Callable[[Change], object]) -> None:
        """`on_change` is called from other threads."""
        for work in (self._follow_records, self._follow_projects):
            self._threads.append(thread := threading.Thread(target=work, args=(on_change,), daemon=True))
            thread.start()

    def stop(self) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join(5)

    def reload(self, names: Iterable[str], *, force: bool = False) -> Change:
        with self._lock:
            change, workers = Change(), dict(self.workers)
            for name in names:
                before, version = workers.get(name), self._version(name)
                if before and version == self._versions.get(name) and not (force and before.status.is_live):
                    continue
                self._versions[name] = version
                if after := self._read(name):
                    workers[name] = after
                    change.alerts += _alerts(before, after)
                else:
                    workers.pop(name, None)
                change.urgent |= (before and before.headline) != (after and after.headline)
            self.workers = workers
            return change

    def _version(self, name: str) -> tuple[int, ...]:
        record, version = self.client.store.record(name), []
        for path in (record.status_path, record.reviewed_path):
            with suppress(OSError):
                status = os.stat(path)
                version += [status.st_ino, status.st_mtime_ns, status.st_size]
        return tuple(version)

    def _read(self, name: str) -> Worker | None:
        record = self.client.store.record(name)
        try:
            status = record.status()
        except OSError:  # removed while it was being read
            return None
        if status and status.flags and (reviewed := record.reviewed()):
            return Worker(status, sum(not flag.routine and flag.id not in reviewed for flag in record.flags()))
        return Worker(status, status.flags) if status else None

    def _follow_records(self, on_change: Callable[[Change], object]) -> None:
        for paths in self._record_changes:
            if paths is None:  # a keeper's death changes no file, so a full look also tries each live worker's lock
                on_change(self.reload({*self.client.store.names(), *self.workers}, force=True))
            else:
                on_change(self.reload(_tops(path for path in paths if not path.endswith(".jsonl"))))

    def _follow_projects(self, on_change: Callable[[Change], object]) -> None:
        for paths in self._project_changes:
            before = self.projects
            self.projects = after = projects.scan(self.client.places.projects, before, paths and _tops(paths))
            on_change(Change(urgent=before is None))
            for status in (worker.status for worker in self.workers.values()):
                if before and status.is_live and status.session_id and status.prepared_folders:
                    own = os.path.basename(status.prepared_folders[-1])
                    if projects.needs_audit(before, after, status.session_id, own):
                        with suppress(CrewError, OSError):
                            self.client.audit(status.name)


def _tops(paths: Iterable[str]) -> set[str]:
    return {path.partition(os.sep)[0] for path in paths}


def _alerts(before: Worker | None, after: Worker) -> list[str]:
    old, new, alerts = before.status if before else None, after.status, []
    if new.asks and new.asks[-1] not in (old.asks if old else ()):
        alerts.append(f"{new.name} needs your answer: press a")
    if new.newest_flag > (old.newest_flag if old else 0):
        alerts.append(f"{new.name} was blocked: press f")
    return alerts
