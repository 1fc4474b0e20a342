"""This machine and those in hosts.toml, as one host. A call about `box:name` goes to box, and the rest stay here."""

import functools
import inspect
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from msgspec import structs

from confine.host import starting
from confine.host.base import Host, Watch
from confine.host.local import LocalHost
from confine.launch.checkout import workspace_of
from confine.model.advice import Allowance, Diagnosis, ProjectAllowance
from confine.model.errors import CrewError
from confine.model.shown import Update
from confine.model.spec import ANY_HOST, THIS_HOST, Spec
from confine.model.status import Status
from confine.policy.config import toml_file
from confine.policy.config.hosts_file import load_hosts
from confine.policy.places import Places
from confine.remote.joined_watch import JoinedWatch
from confine.remote.ssh_host import SshHost
from confine.remote.threads import each

T = TypeVar("T")


class JoinedHost(LocalHost):
    def __init__(self, places: Places | None = None) -> None:
        """A mistake in hosts.toml is reported wherever another machine is wanted, and stops nothing here."""
        super().__init__(places)
        self.local = LocalHost(self.places)
        self._others: dict[str, SshHost] | None = None
        self._silent: list[CrewError] = []
        self._turn = threading.Lock()

    def others(self) -> dict[str, SshHost]:
        with self._turn:
            if self._others is None:
                self.check_not_a_worker()
                self._others = {address.name: SshHost(self.local, address) for address in load_hosts(self.places)}
            return self._others

    def other(self, name: str) -> SshHost:
        others = self.others()
        if not others:
            raise starting.no_hosts(self.places)
        if name not in others:
            raise CrewError(f"There is no host {name!r} in {self.places.hosts_file}.", toml_file.nearest(name, others))
        return others[name]

    def holder_of(self, name: str) -> Host:
        host, colon, _ = name.partition(":")
        return self.other(host) if colon else self.local

    def host_names(self) -> list[str]:
        try:
            return list(self.others())
        except CrewError:
            return []

    def silent_hosts(self) -> list[CrewError]:
        return self._silent

    def _everywhere(self, here: Callable[[], list[T]], there: Callable[[SshHost], list[T]]) -> list[T]:
        silent: list[CrewError] = []
        try:
            asked = each(there, self.others().values())
        except CrewError as error:
            asked, silent = [], [error]
        found = here()
        for answer in asked:
            try:
                found += answer.result()
            except (CrewError, OSError) as error:
                silent.append(CrewError.of(error))
        self._silent = silent
        return found

    # Looking

    def names(self) -> list[str]:
        return self._everywhere(self.local.names, SshHost.names)

    def likely_names(self) -> list[str]:
        peers = [self.other(name).peer for name in self.host_names()]
        return [*self.local.names(), *{peer.full(sent.name) for peer in peers for sent in peer.register.all()}]

    def statuses(self) -> list[Status]:
        return sorted(self._everywhere(self.local.statuses, SshHost.statuses), key=lambda status: status.created)

    def watch(self, listener: Callable[[Update], None]) -> Watch:
        return JoinedWatch(self.local, self.others, listener)

    def doctor(self) -> Iterator[Diagnosis]:
        try:
            asked = each(lambda other: list(other.doctor()), self.others().values())
            problems = []
        except CrewError as error:
            asked, problems = [], [Diagnosis("hosts.toml", False, error.reason, error.fix)]
        yield from self.local.doctor()
        yield from problems
        for answer in asked:
            yield from answer.result()

    # Flags

    def allow(self, allowance: Allowance, *, for_project: bool = False) -> Status:
        return self.holder_of(allowance.worker).allow(allowance, for_project=for_project)

    def project_allowances(self) -> list[ProjectAllowance]:
        return self._everywhere(self.local.project_allowances, SshHost.project_allowances)

    def withdraw(self, allowance: ProjectAllowance) -> None:
        (self.local if os.path.isabs(allowance.project) else self.holder_of(allowance.project)).withdraw(allowance)

    # Starting

    def preview(self, spec: Spec, *, draft: bool = False) -> None:
        """Work on another machine is not fetched for this, so a worker that is started from is only looked for."""
        host = self.place(spec.host)
        workers = [source for source in spec.sources if self._is_worker(source, host)]
        for name in workers:
            self.status(name)
        host.preview(_with_sources(spec, [source for source in spec.sources if source not in workers]), draft=draft)

    def start(self, spec: Spec) -> Status:
        host = self.place(spec.host)
        return host.start(self.within_reach(spec, host))

    def add(self, spec: Spec) -> Status:
        host = self.place(spec.host)
        return host.add(self.within_reach(spec, host))

    def start_copies(self, spec: Spec, count: int) -> list[Status]:
        host = self.place(spec.host)
        return host.start_copies(self.within_reach(spec, host), count)

    def place(self, wanted: str | None) -> Host:
        if wanted in (None, THIS_HOST):
            return self.local
        if wanted == ANY_HOST:
            free = self.free_memory()
            wanted = max(free, key=free.__getitem__)
        assert wanted is not None
        return self.other(wanted)

    def free_memory(self) -> dict[str, int]:
        """Of each host that answers. Raises if none does."""
        if not self.others():
            raise starting.no_hosts(self.places)
        free = dict(self._everywhere(list, lambda other: [(other.peer.name, other.vitals().free_memory)]))
        if not free:
            raise CrewError(f"No host answers. {self._silent[0].reason}", self._silent[0].fix)
        return free

    def within_reach(self, spec: Spec, host: Host) -> Spec:
        """With a commit in place of each worker that it starts from and that is on another machine than `host`."""
        return _with_sources(spec, [self._reachable(source, spec, host) for source in spec.sources])

    def _reachable(self, source: str, spec: Spec, host: Host) -> str:
        holder = self.holder_of(source) if self._is_worker(source, host) else host
        if holder is host:
            return source
        folder = os.path.realpath(spec.folder)
        if isinstance(holder, SshHost):
            return holder.offer(source, folder)
        from confine.remote.sources import hand_over  # git

        record = self._store.find(source)
        checkout = record.spec().checkout
        if checkout is None:
            raise CrewError(f"{source} has no checkout yet.", f"Run: crew wait {source}")
        return hand_over(self.places, self.local.status(source), workspace_of(self.places, record), checkout, folder)

    def _is_worker(self, source: str, host: Host) -> bool:
        """One that this machine's own checkouts could not start from as it is. No name of git's has a colon."""
        if ":" in source:
            return source.partition(":")[0] in self.host_names()
        return host is not self.local and self._store.has_checkout(source)


def _with_sources(spec: Spec, sources: list[str]) -> Spec:
    return structs.replace(spec, start_from=sources[0] if sources else None, also_from=tuple(sources[1:]))


def _routed(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def route(self: JoinedHost, name: str, *arguments: Any, **options: Any) -> Any:
        try:
            return getattr(self.holder_of(name), method.__name__)(name, *arguments, **options)
        except CrewError as error:
            known = [] if ":" in name else self.likely_names()
            elsewhere = sorted(full for full in known if full.endswith(f":{name}"))
            if name in known or not elsewhere:
                raise
            raise CrewError(error.reason, f"Did you mean {' or '.join(elsewhere)}?") from None

    return route


def _is_about_a_worker(method: Callable[..., Any]) -> bool:
    return list(inspect.signature(method).parameters)[1:2] == ["name"]


# Every call whose first argument is a worker's name goes to that worker's machine.
for _name, _method in inspect.getmembers(LocalHost, inspect.isfunction):
    if _name not in vars(JoinedHost) and _name[0] != "_" and _is_about_a_worker(_method):
        setattr(JoinedHost, _name, _routed(_method))
