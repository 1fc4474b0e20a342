"""Follows the workers of other machines."""

import socket
import subprocess
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial

from msgspec import structs

from confine.host.calls import Listener, Watch
from confine.model.errors import CrewError, Unreachable
from confine.model.shown import HostChanged, Update, Worker, WorkersChanged
from confine.policy.config.hosts_file import Address
from confine.policy.places import Places
from confine.remote import wire
from confine.remote.far.feed import Feed
from confine.remote.near.connection import ssh_environment, tunnel_argv
from confine.remote.near.ssh_host import SshHost
from confine.remote.near.untrusted import MOST_WORKERS, scrub

_MOST_PORTS = 64
_MOST_CONNECTIONS = 32
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 15.0
_WORK_SECONDS = 1.0


class Tunnels:
    """Each connection gets an `ssh -W` of its own. With `-L`, the forwardings in the user's config would start too."""

    def __init__(self, places: Places, address: Address) -> None:
        self._places = places
        self._address = address
        self._listeners: dict[int, socket.socket] = {}
        """By the port on the host."""
        self._room = threading.Semaphore(_MOST_CONNECTIONS)

    def keep(self, ports: Iterable[int]) -> None:
        """Lead to these ports of the host, and to no others."""
        wanted = sorted({port for port in ports if 0 < port < 2**16})[:_MOST_PORTS]
        for port in self._listeners.keys() - set(wanted):
            with self._listeners.pop(port) as listener, suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)  # which wakes its thread
        for port in wanted:
            if port not in self._listeners:
                self._listeners[port] = listener = socket.create_server(("127.0.0.1", 0))
                threading.Thread(target=self._accept, args=(listener, port), daemon=True).start()

    def near_ends(self, ports: Iterable[int]) -> dict[int, int]:
        """For each of the host's ports that is kept, this machine's."""
        return {port: self._listeners[port].getsockname()[1] for port in ports if port in self._listeners}

    def _accept(self, listener: socket.socket, port: int) -> None:
        with suppress(OSError):
            while True:
                connection, _ = listener.accept()
                self._room.acquire()
                threading.Thread(target=self._carry, args=(connection, port), daemon=True).start()

    def _carry(self, connection: socket.socket, port: int) -> None:
        with connection, suppress(CrewError, OSError):
            subprocess.run(
                tunnel_argv(self._places, self._address, port),
                stdin=connection.fileno(),
                stdout=connection.fileno(),
                stderr=subprocess.DEVNULL,
                env=ssh_environment(self._places),
                cwd="/",
                start_new_session=True,
            )
        self._room.release()


class SshWatch(Watch):
    """Keeps a connection to one host. While that is lost, its workers are stale."""

    def __init__(self, there: SshHost, listener: Listener) -> None:
        self._there = there
        self._link = there.link
        self._listener = listener
        self._tunnels = Tunnels(there.places, there.link.address)
        self._told: dict[str, Worker] = {}
        """As the host has them, by its names for them."""
        self._overlaps: dict[str, tuple[str, ...]] = {}
        self._latest = WorkersChanged([], [], False)
        self._stale_since: float | None = None
        self._is_live = False
        self._turn = threading.Lock()
        self._stop = threading.Event()

    def refresh(self, names: list[str] | None = None) -> None:
        """Without names this does not wait, since the first frame must not."""
        if names is None and not self._is_live and not self._link.outage:
            self._listener(HostChanged(self._there.name, "connecting"))
        elif names and self._is_live:
            with suppress(CrewError):
                self._link.call(Feed.refresh, list(map(self._there.short, names)))
            with self._turn:  # a merge changes how work stands, and the host knows nothing of it
                self._tell(map(self._there.short, names))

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
                self._link.mention(Feed.watch)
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
            self._listener(HostChanged(self._there.name, "lost", problem.with_fix))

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
                self._there.tails.drop(name)
            for name in news.tails.keys() & told.keys():
                self._there.tails.add(name, news.tails[name])
            self._told, self._latest = told, news.workers
            if news.is_first:
                self._is_live, self._stale_since, self._link.outage = True, None, None
            self._tell(changed, gone - set(changed))
            if news.is_first:
                self._listener(HostChanged(self._there.name, "connected"))

    def _tell(self, names: Iterable[str], gone: Iterable[str] = ()) -> None:
        """With the turn held."""
        if not self._stop.is_set():
            self._tunnels.keep(port for worker in self._told.values() for port in worker.ports)
            workers = [self._present(self._told[name]) for name in names if name in self._told]
            self._listener(structs.replace(self._latest, changed=workers, removed=list(map(self._there.full, gone))))

    def _present(self, told: Worker) -> Worker:
        worker, since = self._there.present(told), self._stale_since
        self._overlaps[told.name] = worker.overlaps
        near = self._tunnels.near_ends(worker.ports)
        own_ports = {ours: worker.own_ports.get(theirs, theirs) for theirs, ours in near.items()}
        worker = structs.replace(
            worker, ports=list(near.values()), own_ports=own_ports, is_forwarded=True, stale_since=since
        )
        if since and worker.working_since:  # its clock stops on the screen
            return structs.replace(worker, worked=worker.worked_by(since), working_since=None)
        return worker

    def _follow_work(self) -> None:
        tried: dict[str, object] = {}
        while not self._stop.wait(_WORK_SECONDS):
            for name, worker in self._told.items():
                version = self._there.work_version(worker) if self._is_live else None
                if version is not None and version != tried.get(name) and not self._stop.is_set():
                    self._there.catch_up(worker)
                    tried[name] = version if self._is_live else None
                    with self._turn:
                        self._tell([name])
                elif self._overlaps.get(name, ()) != self._there.present(worker).overlaps:
                    with self._turn:  # another worker's work has changed
                        self._tell([name])


def _created(workers: dict[str, Worker], name: str) -> float | None:
    return workers[name].created if name in workers else None


class JoinedWatch(Watch):
    """The watches of all machines, passed to one listener."""

    def __init__(
        self, here: Callable[[Listener], Watch], others: Callable[[], Mapping[str, SshHost]], listener: Listener
    ) -> None:
        self._listener = listener
        self._turn = threading.Lock()
        self._latest: dict[str, WorkersChanged] = {}
        self._watches = {"": here(partial(self._take, ""))}
        try:
            self._watches |= {name: SshWatch(there, partial(self._take, name)) for name, there in others().items()}
        except CrewError as error:
            listener(HostChanged("hosts.toml", "lost", error.with_fix))

    def refresh(self, names: list[str] | None = None) -> None:
        for host, watch in self._watches.items():
            own = names and [name for name in names if name.rpartition(":")[0] == host]
            if names is None or own:
                watch.refresh(own)

    def start(self) -> None:
        for watch in self._watches.values():
            watch.start()

    def stop(self) -> None:
        for watch in reversed(self._watches.values()):
            watch.stop()

    def _take(self, host: str, update: Update) -> None:
        with self._turn:
            if isinstance(update, WorkersChanged):
                self._latest[host] = update
                polling = any(latest.polling for latest in self._latest.values())
                spent = sum(latest.spent_by_removed for latest in self._latest.values())
                update = structs.replace(update, polling=polling, spent_by_removed=spent)
            self._listener(update)
