"""What a new worker's spec becomes before it goes on record: where it works, whom it waits for, and its copies."""

import itertools
import os

from msgspec import structs

from confine.keeper import liveness
from confine.launch.plan import load_shape
from confine.model.errors import CrewError
from confine.model.spec import MOST_COPIES, MOST_RETRIES, THIS_HOST, Spec
from confine.policy.places import Places
from confine.store.records import Store, check_name

LONGEST_MESSAGE = 100_000
MOST_SOURCES = 32


def check_message(text: str) -> None:
    if not text.strip() or "\0" in text:
        raise CrewError("The task or message is empty, or holds a NUL.", "Say in plain text what the worker should do.")
    if len(text) > LONGEST_MESSAGE:
        raise CrewError(f"The text is longer than {LONGEST_MESSAGE:,} characters.", "Put it in a file, and name that.")


def check_numbers(spec: Spec) -> None:
    if not 0 <= spec.retries <= MOST_RETRIES:
        raise CrewError(f"A worker can't have {spec.retries} retries.", f"Give it from 0 to {MOST_RETRIES}.")
    if spec.retries and not spec.check:
        raise CrewError("Retries follow a failed check, and there is no check.", "Give it one, or no retries.")
    if len(spec.sources) > MOST_SOURCES:
        raise CrewError(f"A checkout can start from at most {MOST_SOURCES} things.", "Merge them in two steps.")


def check_is_for_here(places: Places, spec: Spec) -> None:
    if spec.host not in (None, THIS_HOST):
        raise no_hosts(places)


def no_hosts(places: Places) -> CrewError:
    return CrewError(
        f"{places.hosts_file} names no host.", 'Write there: [hosts.NAME], and below it: ssh = "you@machine"'
    )


def placed(places: Places, spec: Spec, checkout: bool | None) -> Spec:
    """With the choice between a checkout and the folder itself made. `checkout` is None if the user has made none."""
    if spec.sources or checkout is not None:
        return structs.replace(spec, wants_checkout=bool(spec.sources or checkout))
    wanted = gets_checkout_by_default(places, spec)
    return structs.replace(spec, wants_checkout=wanted, in_place_by_default=not wanted)


def gets_checkout_by_default(places: Places, spec: Spec) -> bool:
    """In place, an agent can wipe uncommitted work and stashes. One that only reads can't, and is better for them."""
    if spec.argv or spec.engine == "command":
        return False
    from confine.workspace.make import project  # git

    if not project.suits_a_checkout(places, spec.folder):
        return False
    try:
        return (spec.shape or load_shape(places, spec.profile, os.path.realpath(spec.folder))).writes_folder
    except CrewError:  # its launch says what is wrong with the profile
        return True


def with_warnings(places: Places, spec: Spec) -> Spec:
    """One that another machine sent has them already. One with `--from` is not expected to have the user's files."""
    if not spec.awaits_checkout or spec.ticket or spec.sources:
        return spec
    from confine.workspace.make import project  # git

    try:
        warnings = tuple(project.left_out(places, spec.folder, spec.crew.file if spec.crew else None))
    except (CrewError, ValueError):  # its launch says what is wrong with the folder
        return spec
    return structs.replace(spec, warnings=warnings)


def waiting_for_sources(store: Store, spec: Spec) -> Spec:
    """It waits for each worker that it starts from and that is still at work. The rest are taken as they are."""

    def is_at_work(name: str) -> bool:
        status = liveness.status_of(store.record(name)) if name != spec.name and store.has_checkout(name) else None
        return bool(status and (status.is_busy or status.has_work_in_hand or status.attached))

    awaited = [name for name in spec.sources if name not in spec.after and is_at_work(name)]
    return structs.replace(spec, after=(*spec.after, *awaited))


def copies_of(spec: Spec, count: int) -> list[Spec]:
    if not 1 <= count <= MOST_COPIES:
        raise CrewError(f"There can't be {count} copies.", f"Ask for 1 to {MOST_COPIES}.")
    if spec.session_id:
        raise CrewError("Copies can't share a session id.", "Leave it out.")
    check_name(f"{spec.name}-{count}")
    copy = structs.replace(spec, wants_checkout=True, in_place_by_default=False, copy_of=spec.name)
    return [structs.replace(copy, name=f"{spec.name}-{number}") for number in range(1, count + 1)]


def fresh_name_for_copies(store: Store) -> str:
    names = store.names()
    taken = {*names, *(name.rpartition("-")[0] for name in names)}
    return next(name for number in itertools.count(len(names) + 1) if (name := f"worker-{number}") not in taken)
