"""Keeps a connection to one host, and passes on what its watch sees. While it is lost, its workers are stale."""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress

from msgspec import structs

from confine import files
from confine.host.base import Watch
from confine.model.errors import CrewError, Unreachable
from confine.model.shown import HostChanged, Update, Worker, WorkersChanged
from confine.remote import wire
from confine.remote.peer import Peer
from confine.remote.tunnels import Tunnels
from confine.remote.untrusted import MOST_WORKERS, scrub

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 15.0
_WORK_SECONDS = 1.0


class SshWatch(Watch):
    def __init__(self, peer: Peer, listener: Callable[[Update], None]) -> None:
        self._peer = peer
        self._link = peer.link
        self._listener = listener
        self._tunnels = Tunnels(peer.places, peer.link.address)
        self._told: dict[str, Worker] = {}
        """As the host has them, by its names for them."""
        self._latest = WorkersChanged([], [], False)
        self._stale_since: float | None = None
        self._is_live = False
        self._turn = threading.Lock()
        self._stop = threading.Event()

    def refresh(self, names: list[str] | None = None) -> None:
        """Without names this does not wait, since the first frame must not."""
        if names is None and not self._is_live and not self._link.outage:
            self._listener(HostChanged(self._peer.name, "connecting"))
        elif names and self._is_live:
            with suppress(CrewError):
                self._link.ask(type(None), "refresh", names=list(map(self._peer.short, names)))
            with self._turn:  # a merge changes how work stands, and the host knows nothing of it
                self._tell(map(self._peer.short, names))

    def start(self) -> None:
        self._link.on_news = self._take
        for keep_going in (self._stay_connected, self._follow_work):
            threading.Thread(target=keep_going, daemon=True).start()

    def stop(self) -> None:
        self._stop.set()
        self._link.outage = None
        with self._turn:
            self._tunnels.keep(())

    def _stay_connected(self) -> None:
        pause = _FIRST_PAUSE
        while not self._stop.is_set():
            heard = None
            try:
                connection = self._link.connect()
                connection.send(files.encode(wire.Call("watch")))
                connection.ended.wait()
                problem, heard = connection.problem, connection.heard
            except (CrewError, OSError) as error:
                problem = CrewError.of(error)
            pause = _FIRST_PAUSE if self._is_live and isinstance(problem, Unreachable) else pause * 2
            if not self._stop.is_set():
                self._lose(problem, heard)
            pause = min(pause, _LONGEST_PAUSE)
            self._stop.wait(pause)

    def _lose(self, problem: CrewError, heard: float | None) -> None:
        with self._turn:
            self._link.outage = problem
            if self._is_live:
                self._is_live, self._stale_since = False, heard
                self._tell(self._told)
            self._listener(HostChanged(self._peer.name, "lost", problem.with_fix))

    def _take(self, body: bytes) -> None:
        news = scrub(wire.decode(body, wire.News))
        changed = {worker.name: worker for worker in news.workers.changed}
        with self._turn:
            gone = set(self._told) - set(changed) if news.is_first else set(news.workers.removed) & set(self._told)
            told = {name: worker for name, worker in self._told.items() if name not in gone} | changed
            if len(told) > MOST_WORKERS:
                raise wire.Garbled(f"it has more than {MOST_WORKERS:,} workers")
            replaced = (name for name in changed if _created(self._told, name) != _created(changed, name))
            for name in (*gone, *replaced):
                self._peer.tails.drop(name)
            for name in news.tails.keys() & told.keys():
                self._peer.tails.add(name, news.tails[name])
            self._told, self._latest = told, news.workers
            if news.is_first:
                self._is_live, self._stale_since, self._link.outage = True, None, None
            self._tell(changed, gone - set(changed))
            if news.is_first:
                self._listener(HostChanged(self._peer.name, "connected"))

    def _tell(self, names: Iterable[str], gone: Iterable[str] = ()) -> None:
        """With the turn held."""
        if not self._stop.is_set():
            self._tunnels.keep(port for worker in self._told.values() for port in worker.status.ports)
            workers = [self._present(self._told[name]) for name in names if name in self._told]
            self._listener(structs.replace(self._latest, changed=workers, removed=list(map(self._peer.full, gone))))

    def _present(self, worker: Worker) -> Worker:
        status, since = self._peer.present(worker.status), self._stale_since
        near = self._tunnels.near_ends(status.ports)
        status.own_ports = {ours: status.own_ports.get(theirs, theirs) for theirs, ours in near.items()}
        status.ports, status.is_forwarded = list(near.values()), True
        if since:
            status.stale_since, status.actions = since, []
            if status.working_since:
                status.worked, status.working_since = status.worked + max(since - status.working_since, 0), None
        return structs.replace(worker, status=status)

    def _follow_work(self) -> None:
        tried: dict[str, object] = {}
        while not self._stop.wait(_WORK_SECONDS):
            for name, worker in self._told.items():
                version = self._peer.work_version(worker.status) if self._is_live else None
                if version is not None and version != tried.get(name) and not self._stop.is_set():
                    self._peer.catch_up(worker.status)
                    tried[name] = version if self._is_live else None
                    with self._turn:
                        self._tell([name])


def _created(workers: dict[str, Worker], name: str) -> float | None:
    return workers[name].status.created if name in workers else None
