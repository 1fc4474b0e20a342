"""Starts the workers of a crew file that have not started yet, and resumes the agents whose keepers died."""

from collections.abc import Iterator

from msgspec import structs

from confine.host import client
from confine.host.host import Host
from confine.host.starting import NameTaken
from confine.keeper.control import Request
from confine.launch import hidden_checks
from confine.model.errors import CrewError, suggest
from confine.model.shown import Worker
from confine.model.spec import Crew, Spec
from confine.policy.places import Places
from confine.store import tally
from confine.store.records import Store


def check_file_is_hidden(places: Places, specs: list[Spec]) -> None:
    """Raises Refused if a worker that is already running can read the crew's checks."""
    crew = specs[0].crew
    if crew and crew.has_checks:
        hidden_checks.check_none_can_read(places, [crew.file])


def bring_up(host: Host, specs: list[Spec]) -> Iterator[tuple[Worker, bool]]:
    """Each worker, and whether this call started it. One that never got to run is tried again."""
    for spec in specs:
        worker = host.workers.look(spec.name)
        if worker and spec.crew and worker.crew != spec.crew.file:
            reason = f"There is already a worker named {spec.name}, which is not from this crew file."
            raise CrewError(reason, suggest("rm", spec.name, "Rename it in the file, or run"))
    specs = _with_scripts_hidden(host.places, specs)
    for spec in specs:
        if spec.crew and host.workers.look(spec.name):
            _pass_on_caps(host.workers.store, spec.name, spec.crew)
    for spec in specs:
        if not host.workers.look(spec.name) and tally.was_done_and_removed(host.workers.store, spec):
            yield Worker.done_and_removed(spec), False
            continue
        try:
            yield _start_unless_it_ran(host, spec), True
        except NameTaken:
            yield host.workers.wait_until(spec.name, 60, lambda worker: worker.state != "starting"), False


def _with_scripts_hidden(places: Places, specs: list[Spec]) -> list[Spec]:
    specs = [hidden_checks.with_check_files(places, spec) for spec in specs]
    scripts = tuple(dict.fromkeys(path for spec in specs if spec.check_files for path in spec.check_files.hidden))
    hidden_checks.check_none_can_read(places, scripts)
    return [structs.replace(spec, crew=spec.crew and structs.replace(spec.crew, hidden=scripts)) for spec in specs]


def _pass_on_caps(store: Store, name: str, crew: Crew) -> None:
    """The crew's caps are raised by editing its file."""
    known = store.record(name).spec().crew
    if known and known.caps != crew.caps:
        client.request(store, Request("caps", name, crew_caps=crew.caps))


def _start_unless_it_ran(host: Host, spec: Spec) -> Worker:
    """Raises NameTaken for one that is to be left alone."""
    worker = host.workers.look(spec.name)
    if worker is None:
        return host.starting.start(spec)
    stored = host.workers.store.record(spec.name).spec()
    # An agent goes on where it was. A command would start over, and may have done half its work.
    can_go_on = worker.state == "lost" and worker.converses
    if worker.state not in ("refused", "failed", "lost") or (stored.launched and not can_go_on):
        raise NameTaken(spec.name)
    if stored.checkout or stored.launched:
        return host.workers.resume(spec.name)
    return host.starting.put_on_record(spec, held=False, again=True)
