"""Starts the workers of a crew file that have not started yet."""

from collections.abc import Iterator

from confine.host.claims import NameTaken
from confine.host.client import Client
from confine.model.errors import CrewError
from confine.model.profile import Access
from confine.model.spec import Spec
from confine.model.status import Status


def readers_of_checks(client: Client, specs: list[Spec]) -> list[str]:
    """The workers whose sandboxes were made before this crew's checks were known, and can read them."""
    crew = specs[0].crew
    if crew is None or not crew.has_checks:
        return []
    running = (status.name for status in client.statuses() if status.is_live and status.state != "queued")
    profiles = {name: client.store.record(name).profile() for name in running}
    readable = (Access.READ, Access.WRITE, Access.COPY)
    return [name for name, profile in profiles.items() if profile and profile.decide(crew.file).access in readable]


def bring_up(client: Client, specs: list[Spec]) -> Iterator[tuple[Status, bool]]:
    """Each worker's status, and whether this call started it. One that never got to run is tried again."""
    for spec in specs:
        status = client.look(spec.name)
        if status and spec.crew and status.crew != spec.crew.file:
            reason = f"There is already a worker named {spec.name}, which is not from this crew file."
            raise CrewError(reason, f"Rename it in the file, or run: crew rm {spec.name}")
    for spec in specs:
        try:
            yield client.start_unless_it_ran(spec), True
        except NameTaken:
            yield client.wait(spec.name, 60, lambda status: status.state != "starting"), False
