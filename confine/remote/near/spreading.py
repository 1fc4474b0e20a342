"""Starts a crew whose workers are on several machines. Each machine queues and limits its own part."""

from collections.abc import Iterator

from msgspec import structs

from confine.crews import up
from confine.crews.crew_file import together
from confine.host.host import Host
from confine.model.shown import Move, Worker
from confine.model.spec import ANY_HOST, Spec
from confine.policy.places import Places
from confine.remote.far.service import Service
from confine.remote.near.hosts import Hosts
from confine.remote.near.ordering import draft_order, ordering
from confine.remote.near.sent import origin_of
from confine.remote.near.ssh_host import SshHost

_MEMORY_OF_A_WORKER = 2**30
"""Taken off a host's free memory for each worker placed there, since that has not begun to use any yet."""


class Spread:
    """As the functions of `crews.up`, for all machines."""

    def __init__(self, places: Places, file: str, specs: list[Spec]) -> None:
        self._places, self._file, self._hosts = places, file, Hosts(places)
        self._parts: dict[str | None, list[Spec]] = {None: []}
        placed = _place(self._hosts, specs)
        for spec in specs:
            here = structs.replace(spec, host=placed[spec.name])
            self._parts.setdefault(here.host, []).append(_with_full_sources(here) if here.host else here)

    def plan(self, *, again: bool) -> list[Move]:
        """Raises unless every machine that is needed answers."""
        hosts, moves = self._hosts, []
        for name, part in self._parts.items():
            if name is None:
                moves += up.plan(Host(self._places), self._file, part, again=again, try_out=self._try_here)
            else:
                moves += self._plan_on(hosts.find(name), part, again=again)
        return moves

    def bring_up(self) -> Iterator[tuple[Worker, Move]]:
        for name, part in self._parts.items():
            specs = list(map(self._hosts.place, part))
            if name is None:
                yield from up.bring_up(Host(self._places), self._file, specs)
            else:
                yield from _bring_up_on(self._hosts.find(name), self._file, specs)

    def _try_here(self, spec: Spec) -> None:
        Host(self._places).starting.check_plan(self._hosts.place(spec, draft=True))

    def _plan_on(self, there: SshHost, specs: list[Spec], *, again: bool) -> list[Move]:
        orders = []
        for spec in specs:
            others = [source for source in spec.sources if not source.startswith(there.full(""))]
            order = draft_order(there, self._hosts.place(spec.with_sources(others), draft=True))
            as_sent = order.spec.with_sources([name.removeprefix(there.full("")) for name in spec.sources])
            orders.append(structs.replace(order, spec=as_sent))
        moves = there.call(Service.plan_up, origin_of(self._places, self._file), orders, again)
        return [structs.replace(move, name=there.full(move.name)) for move in moves]


def _bring_up_on(there: SshHost, file: str, specs: list[Spec]) -> list[tuple[Worker, Move]]:
    with ordering(there, specs) as orders:
        results = there.call(Service.bring_up, origin_of(there.places, file), orders)
    asked_for = {there.full(spec.name) for spec in specs}
    unused = {order.spec.ticket for order in orders} - {worker.ticket for worker, _ in results}
    for sent in there.register.all():
        if sent.ticket in unused:
            there.register.forget(sent)
    for worker, _ in results:
        if worker.name in asked_for:
            there.register.retire_all(there.short(worker.name), but=worker.ticket)
    return results


def _place(hosts: Hosts, specs: list[Spec]) -> dict[str, str | None]:
    """A worker that went to `any` before is looked for where it went."""
    placed = {spec.name: spec.host for spec in specs}
    if ANY_HOST not in placed.values():
        return placed
    file, free = specs[0].crew and specs[0].crew.file, None
    registers = {name: there.register for name, there in hosts.all().items()}
    earlier = {sent.name: name for name, register in registers.items() for sent in register.all() if sent.crew == file}
    for group in together(specs):
        if group[0].host != ANY_HOST:
            continue
        chosen = next((earlier[spec.name] for spec in group if spec.name in earlier), None)
        if chosen is None:
            free = free or hosts.free_memory()
            chosen = max(free, key=free.__getitem__)
            free[chosen] -= _MEMORY_OF_A_WORKER * len(group)
        placed |= dict.fromkeys((spec.name for spec in group), chosen)
    return placed


def _with_full_sources(spec: Spec) -> Spec:
    """Those that it waits for are workers of the crew, on the same machine."""
    return spec.with_sources([f"{spec.host}:{source}" if source in spec.after else source for source in spec.sources])
