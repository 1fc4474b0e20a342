"""What the dashboard knows about a host's workers, kept current by a watch. It has no widgets."""

from collections.abc import Callable
from concurrent.futures import wait

from msgspec import Struct

from confine import files
from confine.host.calls import Watch
from confine.host.host import Host
from confine.model import actions, news
from confine.model.errors import CrewError
from confine.model.shown import (
    Conversation,
    HostChanged,
    Machine,
    Page,
    ProjectsChanged,
    Update,
    WatchFailed,
    Worker,
    WorkersChanged,
    spent_today,
)
from confine.threads import in_background
from tui import drafts

_FIRST_PATIENCE = 2.0
_FIRST_PAGE_BYTES = 16 * 1024
_STOP_PATIENCE = 5.0
_PREFERENCES = ("theme", "grouping", "put-off", drafts.PREFERENCE)


class Alert(Struct, frozen=True):
    """What can't wait for the person: a question, or a high flag."""

    text: str
    key: str


class Change(Struct):
    urgent: bool = False
    """It can't wait for the next tick of the clock."""
    alerts: list[Alert] = []
    endings: list[str] = []


class Board:
    """Its dictionaries are replaced whole and never changed in place, so that any thread may read them."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self.machine = Machine("/", "")
        self.preferences: dict[str, str | None] = {}
        """As they were at the start."""
        self.last_looked = 0.0
        self.first_pages: dict[str, Page] = {}
        """The end of the top row's journal, read ahead so that its output is in the first frame."""
        self.workers: dict[str, Worker] = {}
        self.projects: dict[str, list[Conversation]] | None = None
        """None until the host has looked."""
        self.projects_problem: str | None = None
        self.other_hosts: list[str] = []
        self.hosts: dict[str, HostChanged] = {}
        """How the connection to each of those stands."""
        self._workers_problem: str | None = "The host has not answered yet."
        self.put_off: dict[str, str] = {}
        """For each worker that is put off, how it stood then."""
        self._spent_by_removed = 0.0
        self._polling: dict[type[Update], bool] = {}
        self._on_change: Callable[[Change], object] = lambda change: None
        self._watch: Watch | None = None
        self._is_stopped = False
        # A host that answers in good time has its workers in the first frame. One that does not, can't hold it up.
        self._opening = in_background(self._open)
        if wait([self._opening], _FIRST_PATIENCE).done:
            self._opening.result()

    def _open(self) -> None:
        self.machine = self.host.machine.paths()
        self.preferences = {key: self.host.machine.preference(key) for key in _PREFERENCES}
        self.put_off = files.decode((self.preferences["put-off"] or "").encode(), dict[str, str]) or {}
        self.last_looked = self.host.summaries.last_looked()
        self.other_hosts = self.host.machine.host_names()
        self._watch = self.host.pull_requests.following(self.host.workers.watch(self._take))
        self._watch.refresh()
        oldest = min(self.everyone, key=lambda worker: (bool(worker.lead), worker.created, worker.name), default=None)
        if oldest:
            size = self.host.journals.size(oldest.name)
            self.first_pages = {oldest.name: self.host.journals.read_backward(oldest.name, size, _FIRST_PAGE_BYTES)}

    @property
    def everyone(self) -> list[Worker]:
        return list(self.workers.values())

    @property
    def problems(self) -> list[str]:
        """Each monitor that is not working."""
        found = {problem for worker in self.everyone if worker.is_live for problem in worker.monitor_problems}
        return [*sorted(found), *filter(None, (self._workers_problem, self.projects_problem))]

    @property
    def spent_today(self) -> float:
        return self._spent_by_removed + sum(spent_today(worker) for worker in self.everyone if worker.cost_usd)

    def is_put_off(self, worker: Worker) -> bool:
        return worker.name in self.put_off and self.put_off[worker.name] == _standing(worker)

    def toggle_put_off(self, worker: Worker) -> str:
        """Returns the preference's new value."""
        others = {name: then for name, then in self.put_off.items() if name != worker.name and name in self.workers}
        self.put_off = others if self.is_put_off(worker) else others | {worker.name: _standing(worker)}
        return files.encode(self.put_off).decode()

    def copies_of(self, worker: Worker) -> list[Worker]:
        """Every try at this worker's task, itself among them."""
        key = worker.copy_of, worker.repository
        found = [each for each in self.workers.values() if (each.copy_of, each.repository) == key]
        return sorted(found, key=lambda worker: worker.created) if worker.copy_of else []

    @property
    def is_polling(self) -> bool:
        return any(self._polling.values())

    def follow(self, on_change: Callable[[Change], object]) -> None:
        """`on_change` is called from other threads."""
        self._on_change = on_change
        in_background(self._start)

    def _start(self) -> None:
        try:
            self._opening.result()
            if self._watch and not self._is_stopped:
                self._watch.start()
        except (CrewError, OSError) as error:
            self._take(WatchFailed(True, CrewError.of(error).with_fix))

    def refresh(self, *names: str) -> None:
        """Take in what has just been done to these workers, without waiting for the watch to notice. It blocks."""
        if self._watch:
            self._watch.refresh(list(names))

    def stop(self, *last_calls: Callable[[], object]) -> None:
        self._is_stopped = True
        calls = [*last_calls, self._watch.stop] if self._watch else last_calls
        wait([in_background(call) for call in calls], _STOP_PATIENCE)

    def _take(self, update: Update) -> None:
        if isinstance(update, WatchFailed):
            self._on_change(self._take_failure(update))
            return
        if isinstance(update, HostChanged):
            self.hosts = self.hosts | {update.host: update}
            self._on_change(Change(urgent=True))
            return
        self._polling = self._polling | {type(update): update.polling}
        if isinstance(update, WorkersChanged):
            self._on_change(self._take_workers(update))
        else:
            self._on_change(self._take_projects(update))

    def _take_failure(self, update: WatchFailed) -> Change:
        if update.of_workers:
            self._workers_problem = update.problem
        else:
            self.projects_problem = update.problem
        return Change(urgent=True)

    def _take_workers(self, update: WorkersChanged) -> Change:
        self._workers_problem, self._spent_by_removed = None, update.spent_by_removed
        change = Change(urgent=bool(update.removed))
        workers = {name: worker for name, worker in self.workers.items() if name not in update.removed}
        for after in update.changed:
            before = workers.get(after.name)
            workers[after.name] = after
            change.urgent |= before is None or _headline(before) != _headline(after)
            if before or not after.host or after.unreviewed_high:  # another machine's come after the first frame
                change.alerts += _alerts(before, after)
            if before and after.unread and after.finished != before.finished:
                change.endings.append(f"{after.name} {news.sentence(after)}")
        self.workers = workers
        return change

    def _take_projects(self, update: ProjectsChanged) -> Change:
        is_first = self.projects is None
        if is_first or update.changed or update.removed:
            kept = {name: found for name, found in (self.projects or {}).items() if name not in update.removed}
            self.projects = kept | update.changed
        self.projects_problem = update.problem
        return Change(urgent=is_first)


def _standing(worker: Worker) -> str:
    """Changes when a worker has news."""
    pull = worker.pull_request
    feedback = pull and (pull.ci == "failed", pull.review, pull.comments)
    asks = [ask.id for ask in worker.asks]
    return repr((worker.created, worker.runs, worker.finished, worker.newest_high_flag, asks, feedback))


def _headline(worker: Worker) -> object:
    flags = worker.flags, worker.newest_flag, worker.unreviewed
    work = worker.work, worker.check, worker.overlaps, worker.size, worker.ports, worker.unread, worker.pull_request
    return worker.state, worker.session_id, worker.asks, actions.available(worker), worker.background, flags, work


def _alerts(old: Worker | None, new: Worker) -> list[Alert]:
    alerts = []
    if new.asks and new.asks[-1] not in (old.asks if old else ()):
        alerts.append(Alert(f"{new.name} needs your answer", "a"))
    if new.newest_high_flag > (old.newest_high_flag if old else 0):
        alerts.append(Alert(f"{new.name} was blocked", "f"))
    return alerts
