"""Which workers of a crew have to share a machine. Nothing of crew's runs between machines while you are away."""

from confine.model.errors import CrewError
from confine.model.spec import Caps, Spec


def together(specs: list[Spec]) -> list[list[Spec]]:
    """Those that wait for each other; or all, if they share a cap."""
    crew = specs[0].crew
    if crew and crew.caps != Caps():
        return [specs]
    groups: list[list[Spec]] = []
    for spec in specs:  # each comes after those that it waits for
        linked = [group for group in groups if any(other.name in spec.after for other in group)]
        groups = [group for group in groups if group not in linked]
        groups.append([*(other for group in linked for other in group), spec])
    return groups


def check_placing(specs: list[Spec], path: str) -> None:
    hosts = {spec.name: spec.host for spec in specs}
    for spec in specs:
        for name in spec.after:
            if hosts[name] != spec.host:
                reason = f"{path}: {spec.name} waits for {name}, which has another host."
                fix = f"Give both the same host. Or once {name} is done, use crew start --from, which crosses machines."
                raise CrewError(reason, fix)
    crew = specs[0].crew
    if crew and crew.caps != Caps() and len(set(hosts.values())) > 1:
        reason = f"{path}: the crew has a cap, which no machine could hold for workers on another."
        raise CrewError(reason, "Move max_cost and max_time under [defaults], or give all workers the same host.")
