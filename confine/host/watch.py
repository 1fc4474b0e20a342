"""Watches this machine's workers and conversations through their files, with a thread for each."""

import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress

from msgspec import structs

from confine import files
from confine.flags import projects
from confine.flags.file_changes import FolderChanges
from confine.flags.projects import Projects
from confine.host import removal, views
from confine.host.calls import Listener, Watch
from confine.keeper import control
from confine.model.errors import CrewError
from confine.model.shown import ProjectsChanged, Review, WatchFailed, Worker, WorkersChanged
from confine.store.records import Record, Store
from confine.workspace import tracking
from confine.workspace.summary import read_summary, summary_path

_RETRY_SECONDS = 2
_WORK_SECONDS = 1.5


def read_mark(record: Record) -> str:
    """Holds when the worker had finished, as a person last saw it."""
    return f"{record.folder}/read"


class LocalWatch(Watch):
    def __init__(self, store: Store, listener: Listener) -> None:
        self._store = store
        self._listener = listener
        self._workers: dict[str, Worker] = {}
        self._versions: dict[str, tuple[int, ...]] = {}
        self._unlanded_paths: dict[str, str] = {}
        """For each worker, the file that changes when another one's work may have come to conflict with its own."""
        self._projects: Projects | None = None
        self._spent = 0.0
        self._turn = threading.Lock()
        """Held from reading to telling, so that an older status never follows a newer one."""
        self._stop = threading.Event()
        self._threads: list[threading.Thread] = []
        self._record_changes = FolderChanges(store.workers, self._stop, step=0.03, rescan=3, poll=0.2)
        self._project_changes = FolderChanges(store.places.projects, self._stop, step=0.25, rescan=60, poll=3)

    def start(self) -> None:
        followers = ((self._follow_records, True), (self._follow_work, True), (self._follow_projects, False))
        for follow, of_workers in followers:
            thread = threading.Thread(target=self._keep_going, args=(follow, of_workers), daemon=True)
            self._threads.append(thread)
            thread.start()

    def stop(self) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join(5)

    def refresh(self, names: list[str] | None = None) -> None:
        with self._turn:
            changed, removed = [], []
            workers, versions = dict(self._workers), dict(self._versions)  # kept only if the listener is told
            for name in {*self._store.names(), *self._workers} if names is None else names:
                before = self._workers.get(name)
                version = self._version(name)
                # A keeper's death changes no file, so a look at everything also asks after each live worker.
                may_have_died = names is None and before and before.is_live
                if before and version == self._versions[name] and not may_have_died:
                    continue
                after = self._read(name)
                if after:
                    workers[name], versions[name] = after, version
                    if after != before:
                        changed.append(after)
                elif before:
                    del workers[name], versions[name]
                    removed.append(name)
            if names is None or removed:
                self._spent = removal.spent_by_removed(self._store.places, list(workers.values()))
            self._listener(WorkersChanged(changed, removed, self._record_changes.polling, self._spent))
            self._workers, self._versions = workers, versions

    def _keep_going(self, follow: Callable[[], None], of_workers: bool) -> None:
        while not self._stop.is_set():
            try:
                follow()
            except Exception as error:  # or the dashboard would go on showing old states as true
                subject = "workers" if of_workers else "conversations"
                self._listener(WatchFailed(of_workers, f"Can't follow the {subject}: {error}"))
                self._stop.wait(_RETRY_SECONDS)

    def _version(self, name: str) -> tuple[int, ...]:
        record = self._store.record(name)
        version = []
        paths = (record.status_path, record.reviewed_path, record.run_path, read_mark(record))
        of_work = summary_path(record.private), tracking.path_of(record.private)
        for path in (*paths, *of_work, self._unlanded_paths.get(name, "")):
            with suppress(OSError):
                found = os.stat(path)
                version += [found.st_ino, found.st_mtime_ns, found.st_size]
        return tuple(version)

    def _read(self, name: str) -> Worker | None:
        record = self._store.record(name)
        try:
            worker = views.look(record)
        except OSError:  # removed while it was being read
            return None
        if worker is None:
            return None
        if worker.branch and (known := read_summary(record.private)):
            self._unlanded_paths[name] = known.unlanded_path
        unreviewed = Review(record.flags(), record.reviewed()).unreviewed if worker.flags else []
        high = sum(flag.severity == "high" for flag in unreviewed)
        unread = worker.finished is not None and files.load(read_mark(record), float) != worker.finished
        return structs.replace(worker, unreviewed=len(unreviewed), unreviewed_high=high, unread=unread)

    def _follow_work(self) -> None:
        """The user's branch moves without any of crew's files changing."""
        follower = views.WorkFollower(self._store)
        while not self._stop.wait(_WORK_SECONDS):
            moved = follower.catch_up(list(self._workers.values()), self._stop.is_set)
            if moved:
                self.refresh(moved)

    def _follow_records(self) -> None:
        for paths in self._record_changes:
            if paths is None:
                self.refresh()
            else:
                self.refresh(list(_tops(path for path in paths if not path.endswith(".jsonl"))))

    def _follow_projects(self) -> None:
        for paths in self._project_changes:
            before = self._projects
            after = projects.scan(self._store.places.projects, before, paths and _tops(paths))
            known = before.by_project if before else {}
            changed = {name: found for name, found in after.by_project.items() if found != known.get(name)}
            removed = [name for name in known if name not in after.by_project]
            with self._turn:
                self._listener(ProjectsChanged(changed, removed, self._project_changes.polling, after.problem))
                workers = list(self._workers.values())
            if before:
                self._ask_for_audits(workers, before, after)
            self._projects = after

    def _ask_for_audits(self, workers: list[Worker], before: Projects, after: Projects) -> None:
        for worker in workers:
            if worker.is_live and worker.session_id and worker.prepared_folders:
                own_project = os.path.basename(worker.prepared_folders[-1])
                if projects.needs_audit(before, after, worker.session_id, own_project):
                    with suppress(CrewError, OSError):
                        control.ask(self._store.find(worker.name).socket, control.Request("audit", worker.name))


def _tops(paths: Iterable[str]) -> set[str]:
    return {path.partition(os.sep)[0] for path in paths}
