"""Starts a crew whose workers are on several machines. Each machine queues and limits its own part."""

from collections.abc import Iterator

from msgspec import structs

from confine.crews.placing import together
from confine.crews.up import bring_up
from confine.model.spec import ANY_HOST, Spec
from confine.model.status import Status
from confine.remote.joined import JoinedHost

_MEMORY_OF_A_WORKER = 2**30
"""Taken off a host's free memory for each worker placed there, since that has not begun to use any yet."""


def bring_up_everywhere(host: JoinedHost, specs: list[Spec]) -> Iterator[tuple[Status, bool]]:
    """Nothing starts unless every machine that is needed answers."""
    parts: dict[str | None, list[Spec]] = {}
    placed = _place(host, specs)
    for spec in specs:
        parts.setdefault(placed[spec.name], []).append(spec)
    for needed in filter(None, parts):
        host.other(needed).link.connect()
    for name, part in parts.items():
        if name is None:
            yield from bring_up(host.client, [host.within_reach(spec, host.local) for spec in part])
        else:
            other = host.other(name)
            yield from other.bring_up([host.within_reach(_with_full_sources(spec, name), other) for spec in part])


def _place(host: JoinedHost, specs: list[Spec]) -> dict[str, str | None]:
    """A worker that went to `any` before is looked for where it went."""
    placed = {spec.name: spec.host for spec in specs}
    if ANY_HOST not in placed.values():
        return placed
    file, free = specs[0].crew and specs[0].crew.file, None
    registers = {name: other.peer.register for name, other in host.others().items()}
    earlier = {sent.name: name for name, register in registers.items() for sent in register.all() if sent.crew == file}
    for group in together(specs):
        if group[0].host != ANY_HOST:
            continue
        chosen = next((earlier[spec.name] for spec in group if spec.name in earlier), None)
        if chosen is None:
            free = free or host.free_memory()
            chosen = max(free, key=free.__getitem__)
            free[chosen] -= _MEMORY_OF_A_WORKER * len(group)
        placed |= dict.fromkeys((spec.name for spec in group), chosen)
    return placed


def _with_full_sources(spec: Spec, host: str) -> Spec:
    """Those that it waits for are workers of the crew, on the same machine."""
    sources = [f"{host}:{source}" if source in spec.after else source for source in spec.sources]
    return structs.replace(spec, start_from=sources[0] if sources else None, also_from=tuple(sources[1:]))
