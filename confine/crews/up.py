"""Starts the workers of a crew file that have not started yet."""

from collections.abc import Iterator

from confine.host.claims import NameTaken
from confine.host.client import Client
from confine.model.errors import CrewError
from confine.model.spec import Spec
from confine.model.status import Status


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
