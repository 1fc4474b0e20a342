"""The machines in hosts.toml. A call about `box:name` goes to box, and the rest stay here."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

from msgspec import structs

from confine.host.calls import Call, Listener, OtherHosts, Part, Watch
from confine.host.host import Host
from confine.host.starting import no_hosts
from confine.model.advice import Diagnosis
from confine.model.errors import CrewError, suggest
from confine.model.spec import ANY_HOST, THIS_HOST, Spec
from confine.policy.config import toml_file
from confine.policy.config.hosts_file import load_hosts
from confine.policy.places import Places
from confine.remote.far.service import Service
from confine.remote.near import overrides
from confine.remote.near.link import by_name
from confine.remote.near.ssh_host import SshHost
from confine.remote.near.watching import JoinedWatch
from confine.threads import in_background

T = TypeVar("T")


class Hosts(OtherHosts):
    def __init__(self, places: Places) -> None:
        """A mistake in hosts.toml is reported wherever another machine is wanted, and stops nothing here."""
        self.joined = Host(places, self)
        """This machine and the others, as one."""
        self.silent = []
        self._places = places
        self._all: dict[str, SshHost] | None = None
        self._turn = threading.Lock()

    def all(self) -> dict[str, SshHost]:
        with self._turn:
            if self._all is None:
                self.joined.machine.check_not_a_worker()
                self._all = {address.name: SshHost(self._places, address) for address in load_hosts(self._places)}
            return self._all

    def find(self, name: str) -> SshHost:
        hosts = self.all()
        if not hosts:
            raise no_hosts(self._places)
        if name not in hosts:
            raise CrewError(f"There is no host {name!r} in {self._places.hosts_file}.", toml_file.nearest(name, hosts))
        return hosts[name]

    def names(self) -> list[str]:
        try:
            return list(self.all())
        except CrewError:
            return []

    def sent_workers(self) -> list[str]:
        hosts = map(self.find, self.names())
        return sorted({there.full(sent.name) for there in hosts for sent in there.register.all()})

    # Calls

    def route(self, entry: Call, part: Part, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        named = by_name(entry, arguments, options)
        here = partial(entry.function, part, **named)
        if entry.everywhere:
            return self._everywhere(here, lambda there: overrides.carry_out(there, entry, named))
        name = named.get("name", "")
        host = named["spec"].host if "spec" in named else named.get("host") or _host_of(name)
        if host is not None:
            return overrides.carry_out(self.find(host), entry, named)
        try:
            return here()
        except CrewError as error:
            namesakes = [full for full in self.sent_workers() if full.endswith(f":{name}")]
            if not namesakes or name in part.store.names():
                raise
            raise CrewError(error.reason, f"Did you mean {' or '.join(namesakes)}?") from None

    def watch(self, here: Callable[[Listener], Watch], listener: Listener) -> Watch:
        return JoinedWatch(here, self.all, listener)

    def doctor(self) -> Iterator[Diagnosis]:
        try:
            asked = self._ask_each(lambda there: list(overrides.examine(there)))
        except CrewError as error:
            return iter([Diagnosis("hosts.toml", False, error.reason, error.fix)])
        return (finding for answer in asked for finding in answer.result())

    def _ask_each(self, question: Callable[[SshHost], T]) -> list[Future[T]]:
        """All at once, so that the slowest alone decides how long it takes."""
        return [in_background(question, there) for there in self.all().values()]

    def _everywhere(self, here: Callable[[], list[T]], there: Callable[[SshHost], list[T]]) -> list[T]:
        silent: list[CrewError] = []
        try:
            asked = self._ask_each(there)
        except CrewError as error:
            asked, silent = [], [error]
        found = here()
        for answer in asked:
            try:
                found += answer.result()
            except (CrewError, OSError) as error:
                silent.append(CrewError.of(error))
        self.silent = silent
        return found

    # Where a new worker goes

    def place(self, spec: Spec, *, draft: bool = False) -> Spec:
        """A commit stands in for each source that is a worker on another machine. A draft only looks for those."""
        host = None if spec.host == THIS_HOST else spec.host
        if host == ANY_HOST:
            free = self.free_memory()
            host = max(free, key=free.__getitem__)
        if host is not None:
            self.find(host)
        sources = []
        for source in spec.sources:
            is_worker = _host_of(source) in self.names() or (host and self.joined.workers.store.has_checkout(source))
            if is_worker and draft:
                self.joined.workers.get(source, with_work=False)
            elif is_worker and _host_of(source) != host:
                sources.append(self._commit_of(source, spec.folder))
            else:
                sources.append(source)
        return structs.replace(spec.with_sources(sources), host=host)

    def free_memory(self) -> dict[str, int]:
        """Of each host that answers. Raises if none does."""
        if not self.all():
            raise no_hosts(self._places)
        free = dict(self._everywhere(list, lambda there: [(there.name, there.call(Service.vitals).free_memory)]))
        if not free:
            raise CrewError(f"No host answers. {self.silent[0].reason}", self.silent[0].fix)
        return free

    def _commit_of(self, name: str, folder: str) -> str:
        from confine.remote.near.shipping import hand_over  # git

        worker = self.joined.workers.get(name, with_work=False)
        if worker.branch is None and worker.host is None:
            raise CrewError(f"{name} has no checkout yet.", suggest("wait", name))
        workspace, checkout, *_ = self.joined.work.open(name)
        return hand_over(self._places, worker, workspace, checkout, os.path.realpath(folder))


def _host_of(name: str) -> str | None:
    """Neither a worker of this machine nor a branch has a colon in its name."""
    host, colon, _ = name.partition(":")
    return host if colon else None
