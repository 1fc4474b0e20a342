"""Starts a crew whose workers are on several machines. Each machine queues and limits its own part."""

from collections.abc import Iterator

from msgspec import structs

from confine.crews.crew_file import together
from confine.crews.up import bring_up
from confine.host.host import Host
from confine.model.shown import Worker
from confine.model.spec import ANY_HOST, Spec
from confine.policy.places import Places
from confine.remote.far.service import Service
from confine.remote.near.hosts import Hosts
from confine.remote.near.ordering import ordering
from confine.remote.near.ssh_host import SshHost

_MEMORY_OF_A_WORKER = 2**30
"""Taken off a host's free memory for each worker placed there, since that has not begun to use any yet."""


def bring_up_everywhere(places: Places, specs: list[Spec]) -> Iterator[tuple[Worker, bool]]:
    """Nothing starts unless every machine that is needed answers."""
    hosts = Hosts(places)
    parts: dict[str | None, list[Spec]] = {}
    placed = _place(hosts, specs)
    for spec in specs:
        parts.setdefault(placed[spec.name], []).append(structs.replace(spec, host=placed[spec.name]))
    for needed in filter(None, parts):
        hosts.find(needed).link.connect()
    for name, part in parts.items():
        if name is None:
            yield from bring_up(Host(places), list(map(hosts.place, part)))
        else:
            yield from _bring_up_on(hosts.find(name), [hosts.place(_with_full_sources(spec)) for spec in part])


def _bring_up_on(there: SshHost, specs: list[Spec]) -> list[tuple[Worker, bool]]:
    with ordering(there, specs) as orders:
        results = there.call(Service.bring_up, orders)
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
