"""Starts the workers of a crew file that have not started yet, and resumes the agents whose keepers died."""

from collections.abc import Iterator
from contextlib import suppress

from msgspec import structs

from confine.agents import registry
from confine.host.claims import NameTaken, name_taken
from confine.host.client import Client
from confine.keeper.control import Request
from confine.launch import hidden_checks
from confine.model.errors import CrewError
from confine.model.spec import Crew, Spec
from confine.model.status import Status
from confine.policy.places import Places


def check_file_is_hidden(places: Places, specs: list[Spec]) -> None:
    """Raises Refused if a worker that is already running can read the crew's checks."""
    crew = specs[0].crew
    if crew and crew.has_checks:
        hidden_checks.check_none_can_read(places, [crew.file])


def bring_up(client: Client, specs: list[Spec]) -> Iterator[tuple[Status, bool]]:
    """Each worker's status, and whether this call started it. One that never got to run is tried again."""
    for spec in specs:
        status = client.look(spec.name)
        if status and spec.crew and status.crew != spec.crew.file:
            reason = f"There is already a worker named {spec.name}, which is not from this crew file."
            raise CrewError(reason, f"Rename it in the file, or run: crew rm {spec.name}")
    specs = _with_scripts_hidden(client.places, specs)
    for spec in specs:
        if spec.crew and client.look(spec.name):
            _pass_on_caps(client, spec.name, spec.crew)
    for spec in specs:
        try:
            yield _start_unless_it_ran(client, spec), True
        except NameTaken:
            yield client.wait(spec.name, 60, lambda status: status.state != "starting"), False


def _with_scripts_hidden(places: Places, specs: list[Spec]) -> list[Spec]:
    specs = [hidden_checks.with_check_files(places, spec) for spec in specs]
    scripts = tuple(dict.fromkeys(path for spec in specs if spec.check_files for path in spec.check_files.hidden))
    hidden_checks.check_none_can_read(places, scripts)
    return [structs.replace(spec, crew=spec.crew and structs.replace(spec.crew, hidden=scripts)) for spec in specs]


def _pass_on_caps(client: Client, name: str, crew: Crew) -> None:
    """The crew's caps are raised by editing its file."""
    known = client.store.record(name).spec().crew
    if known and known.caps != crew.caps:
        with suppress(CrewError):  # an earlier crew's keeper goes on with the old ones
            client.request(Request("caps", name, crew_caps=crew.caps))


def _start_unless_it_ran(client: Client, spec: Spec) -> Status:
    """Raises NameTaken for one that is to be left alone."""
    status = client.look(spec.name)
    if status is None:
        return client.start(spec)
    stored = client.store.record(spec.name).spec()
    # An agent goes on where it was. A command would start over, and may have done half its work.
    can_go_on = status.state == "lost" and registry.converses(stored.engine, foreground=False)
    if status.state not in ("refused", "failed", "lost") or (stored.launched and not can_go_on):
        raise name_taken(spec.name)
    return client.resume(spec.name) if stored.checkout or stored.launched else client.start(spec, again=True)
