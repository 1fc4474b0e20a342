"""The calls that start workers: a new spec is checked, completed, and put on record under a name of its own."""

import itertools
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from msgspec import structs

from confine import files
from confine.agents.engines import ENGINES, PERMISSION_MODES
from confine.host import client
from confine.host.calls import call
from confine.host.images import check_takes_images, with_marks
from confine.host.workers import AboutWorkers, check_message
from confine.keeper import liveness
from confine.keeper.control import Request
from confine.keeper.lifecycle.phase import Broke, Start
from confine.keeper.lifecycle.stored import Lifecycle, ending_for, first_inbox
from confine.launch import hidden_checks
from confine.model.errors import CrewError, Refused, suggest
from confine.model.events import Ended, Refusal
from confine.model.images import Image
from confine.model.shown import Worker
from confine.model.spec import MOST_COPIES, MOST_RETRIES, THIS_HOST, Spec
from confine.model.status import Status
from confine.policy.places import Places
from confine.sandbox import select
from confine.store.records import Record, Store, check_name

__all__ = ["ENGINES", "PERMISSION_MODES"]  # for clients, which offer these and may not import the agents
MOST_SOURCES = 32
_LONGEST_LINE = 128_000
"""Linux passes a program no argument of more than 128 KiB."""


class NameTaken(CrewError):
    def __init__(self, name: str) -> None:
        super().__init__(f"There is already a worker named {name}.", suggest("rm", name, "Choose another name, or run"))


class Starting(AboutWorkers):
    def preview(self, spec: Spec, *, draft: bool = False) -> None:
        """Raise what `start` would run into, and create nothing. A draft needs no task yet."""
        spec = self._placed(spec, draft=True)
        if spec.name:
            self.check_name_is_free(spec.name, spec.host)
        self.check_plan(spec)
        if not draft:
            check_request(spec)

    def start(self, spec: Spec, images: Sequence[Image] = ()) -> Worker:
        """The result says how far it got: it may be queued, still starting, refused or already over."""
        return self._start_with(self._named(self._placed(spec)), images)

    def add(self, spec: Spec) -> Worker:
        """Put a worker on record, for `resume` to start."""
        return self.put_on_record(self._named(self._placed(spec)), held=True)

    def start_copies(self, spec: Spec, count: int, images: Sequence[Image] = ()) -> list[Worker]:
        """Several tries at one task, each in a checkout, named NAME-1 and so on. If a name is taken, none starts."""
        first, *rest = copies_of(self._named(self._placed(structs.replace(spec, wants_checkout=True))), count)
        for each in (first, *rest):
            self.check_name_is_free(each.name, each.host)
        started = [self._start_with(first, images)]
        if started[0].state != "refused":  # or the rest would be, for the same reason
            started += [self._start_with(each, images) for each in rest]
        return started

    def run_in_foreground(self, spec: Spec) -> Worker:
        """Be the keeper of `spec.argv`, which gets this process's stdio."""
        with self.claim(self._named(spec), again=False) as (life, _):
            life.apply(Start())
            try:
                select.check_os()
            except Refused as error:
                life.apply(Broke(ending_for(life.record.name, error)))
            else:
                from confine.keeper.keeper import keep  # asyncio

                keep(life.record)
        return self.workers.get(life.record.name)

    @call("never")
    def put_on_record(self, spec: Spec, *, held: bool, again: bool = False) -> Worker:
        """Start it too, unless it is `held`. `again` also takes over a worker that was lost before it started."""
        with self.claim(spec, again=again) as (life, lock):
            if held:
                files.save(life.record.status_path, life.status)
            news = None if held else client.apply(life, lock, Start())
        client.await_keeper(life.record, news)
        return self.workers.get(spec.name)

    def refuse(self, spec: Spec, refusal: Refusal) -> None:
        """Put a worker of this machine on record as refused, for a person to review."""
        with self.claim(spec, again=False) as (life, _):
            life.apply(Start())
            life.apply(Broke(Ended("refused", refusal.reason, refusal=refusal)))

    def amend(self, spec: Spec) -> None:
        """Give a worker of this machine another spec. One that has begun keeps its own."""
        client.request(self.store, Request("amend", spec.name, spec=_completed(self.store, spec)))

    @call("never")
    def check_plan(self, spec: Spec) -> None:
        from confine.launch.worker_plan import preview

        preview(self.places, spec)

    @call("quick")
    def check_name_is_free(self, wanted: str, host: str | None = None) -> None:
        check_name(wanted)
        worker = self.workers.look(wanted)
        if worker and not _never_ran(self.store.record(wanted), worker):
            raise NameTaken(wanted)

    @call("once")
    def reserve_name(self, host: str | None = None) -> str:
        """A name that no worker or set of copies has, and that no other start is given."""
        self.store.create()
        files.make_private_folder(_reservation(self.places, ""))
        for number in itertools.count(len(self.store.names()) + 1):
            name = f"worker-{number}"
            with suppress(FileExistsError):
                open(_reservation(self.places, name), "x").close()
                if not any(other == name or other.startswith(f"{name}-") for other in self.store.names()):
                    break
                files.remove(_reservation(self.places, name))
        return name

    def _start_with(self, spec: Spec, images: Sequence[Image]) -> Worker:
        if not images:
            return self.put_on_record(spec, held=False)
        check_takes_images(spec.engine, images)
        name = self.put_on_record(structs.replace(spec, task=with_marks(spec.task, images)), held=True).name
        for image in images:
            self.workers.give_image(name, image)
        return self.workers.resume(name)

    def _placed(self, spec: Spec, *, draft: bool = False) -> Spec:
        spec = with_open_check(self.places, spec)
        if self.others:
            return self.others.place(spec, draft=draft)
        if spec.host not in (None, THIS_HOST):
            raise no_hosts(self.places)
        return spec

    def _named(self, spec: Spec) -> Spec:
        client.check_not_a_worker(self.places)
        check_request(spec)
        return spec if spec.name else structs.replace(spec, name=self.reserve_name(spec.host))

    @contextmanager
    def claim(self, spec: Spec, *, again: bool) -> Iterator[tuple[Lifecycle, int]]:
        """The new worker, at rest, and its lock. The first step of its life cycle stores its status."""
        client.check_not_a_worker(self.places)
        check_name(spec.name)
        record = self.store.record(spec.name)
        try:
            spec = _completed(self.store, spec)
            self.store.create()
            os.makedirs(record.folder, 0o700, exist_ok=True)
        finally:  # from here on its folder keeps the name
            files.remove(_reservation(self.places, spec.copy_of or spec.name))
        lock = record.lock()
        if lock is None:
            raise NameTaken(spec.name)
        try:
            yield _new_life(self.store, record, spec, again=again), lock
        finally:
            if not record.exists():  # as on a full disk
                files.remove(record.folder)
            os.close(lock)


def no_hosts(places: Places) -> CrewError:
    fix = 'Write there: [hosts.NAME], and below it: ssh = "you@machine"'
    return CrewError(f"{places.hosts_file} names no host.", fix)


def copies_of(spec: Spec, count: int) -> list[Spec]:
    if not 1 <= count <= MOST_COPIES:
        raise CrewError(f"There can't be {count} copies.", f"Ask for 1 to {MOST_COPIES}.")
    if spec.session_id:
        raise CrewError("Copies can't share a session id.", "Leave it out.")
    check_name(f"{spec.name}-{count}")
    copy = structs.replace(spec, wants_checkout=True, in_place_by_default=False, copy_of=spec.name)
    return [structs.replace(copy, name=f"{spec.name}-{number}") for number in range(1, count + 1)]


def with_checkout_chosen(places: Places, spec: Spec, checkout: bool | None) -> Spec:
    """With the choice between a checkout and the folder itself made. `checkout` is None if the user has made none."""
    if spec.sources or checkout is not None:
        return with_open_check(places, structs.replace(spec, wants_checkout=bool(spec.sources or checkout)))
    wanted = gets_checkout_by_default(places, spec)
    return with_open_check(places, structs.replace(spec, wants_checkout=wanted, in_place_by_default=not wanted))


def with_open_check(places: Places, spec: Spec) -> Spec:
    """One that another machine sent has it already."""
    if not spec.awaits_checkout or spec.ticket or spec.open_check:
        return spec
    from confine.workspace.git.repository import Repository
    from confine.workspace.make import project

    try:
        return structs.replace(spec, open_check=project.check_line(Repository(places, spec.folder)))
    except (CrewError, ValueError):  # its launch says what is wrong with the folder or the file
        return spec


def gets_checkout_by_default(places: Places, spec: Spec) -> bool:
    """In place, an agent can wipe uncommitted work and stashes. One that only reads can't, and is better for them."""
    from confine.launch.plan import load_profile_spec

    if spec.argv or spec.engine == "command":
        return False
    from confine.workspace.make import suitability  # git

    if not suitability.suits_a_checkout(places, spec.folder):
        return False
    try:
        return (
            spec.profile_spec or load_profile_spec(places, spec.profile, os.path.realpath(spec.folder))
        ).writes_folder
    except CrewError:  # its launch says what is wrong with the profile
        return True


def with_warnings(places: Places, spec: Spec) -> Spec:
    """One that another machine sent has them already. One with `--from` is not expected to have the user's files."""
    if not spec.awaits_checkout or spec.ticket or spec.sources:
        return spec
    from confine.workspace.make import suitability  # git

    try:
        warnings = tuple(suitability.left_out(places, spec.folder, spec.crew.file if spec.crew else None))
    except (CrewError, ValueError):  # its launch says what is wrong with the folder
        return spec
    return structs.replace(spec, warnings=warnings)


def check_request(spec: Spec) -> None:
    if not spec.argv:
        check_message(spec.task)
    if spec.check is not None and not spec.check.strip():
        raise CrewError("The check is empty, so any work would pass it.", "Give a command, or leave the check out.")
    for line in (spec.check, spec.agent, spec.task if spec.engine == "command" and not spec.argv else None):
        if len(os.fsencode(line or "")) > _LONGEST_LINE:
            raise CrewError(
                f"A shell line is longer than {_LONGEST_LINE:,} bytes.", "Put it in a script, and run that."
            )
    if not 0 <= spec.retries <= MOST_RETRIES:
        raise CrewError(f"A worker can't have {spec.retries} retries.", f"Give it from 0 to {MOST_RETRIES}.")
    if spec.retries and not spec.has_check:
        raise CrewError("Retries follow a failed check, and there is no check.", "Give it one, or no retries.")
    if len(spec.sources) > MOST_SOURCES:
        raise CrewError(f"A checkout can start from at most {MOST_SOURCES} things.", "Merge them in two steps.")


def _completed(store: Store, spec: Spec) -> Spec:
    """With whom it waits for, what its checkout will lack, and the files that its check names."""

    def is_at_work(name: str) -> bool:
        status = liveness.status_of(store.record(name)) if name != spec.name and store.has_checkout(name) else None
        return bool(status and (status.is_busy or status.has_work_in_hand or status.attached))

    check_request(spec)
    awaited = [name for name in spec.sources if name not in spec.after and is_at_work(name)]
    spec = with_warnings(store.places, structs.replace(spec, after=(*spec.after, *awaited)))
    spec = hidden_checks.with_check_files(store.places, spec)
    hidden_checks.check_none_can_read(store.places, spec.check_files.hidden if spec.check_files else ())
    return spec


def _new_life(store: Store, record: Record, spec: Spec, *, again: bool) -> Lifecycle:
    """With the lock held. It takes the place of an earlier worker of this name only if that never ran."""
    earlier = liveness.settle(record)
    if earlier and not _never_ran(record, earlier, lost_too=again):
        raise NameTaken(spec.name)
    status = Status.of(spec, "queued", earlier.created if earlier else time.time())
    status.held, status.detail = True, "waits to be started"
    if earlier:
        status.refusals = earlier.refusals
        kept = [message for message in record.inbox() or () if again and not message.is_task]
        files.save(record.inbox_path, (*first_inbox(spec), *kept))
        store.release_sessions(spec.name)
    else:
        files.remove(record.inbox_path)  # from a removal that was cut off
    files.save(record.spec_path, spec)
    return Lifecycle(record, status, spec)


def _never_ran(record: Record, status: Status, *, lost_too: bool = False) -> bool:
    """Whether its name may be used again. A lost worker's task was accepted, so only the same task may replace it."""
    if status.state not in ("refused", "failed") and not (lost_too and status.state == "lost"):
        return False
    spec = record.spec()
    return not spec.launched and not spec.checkout


def _reservation(places: Places, name: str) -> str:
    return f"{places.data}/reserved/{name}"
