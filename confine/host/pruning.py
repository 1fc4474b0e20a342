"""Says what takes up disk on this machine, and frees what is no longer needed."""

import glob
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from msgspec import Struct

from confine import files
from confine.host.workers import Workers
from confine.keeper import liveness
from confine.locks import turn
from confine.model.errors import CrewError
from confine.model.paths import within
from confine.model.removed import DAY, Holding, Kind
from confine.model.spec import Spec
from confine.policy.given import checkouts
from confine.policy.places import Places
from confine.store import archive, disk
from confine.store.records import Store

GRACE = 3600
"""What nothing needs is left for so long, since a start that is under way has no worker on record yet."""


class Item(Struct, frozen=True):
    folders: tuple[str, ...]
    free: Callable[[], object] | None
    """None for what is still needed."""


def longest_age(places: Places, older_than: float | None) -> float:
    from confine.policy.config.settings_file import load_settings  # tomllib

    return load_settings(places).keep_days * DAY if older_than is None else older_than


def prune(workers: Workers, older_than: float | None, *, dry_run: bool) -> list[Holding]:
    places, store, now = workers.places, workers.store, time.time()
    age = longest_age(places, older_than)
    on_record: list[Item] = []
    runs: list[Item] = []
    younger_runs = []
    for status in liveness.statuses(store):
        record, name = store.record(status.name), status.name
        folders = (
            record.folder,
            record.private,
            f"{places.checkouts}/{name}",
            checkouts.alternates_folder(places, name),
        )
        if not status.foreground or status.is_live:
            on_record.append(Item(folders, None))
        elif (status.finished or status.created) <= now - age:
            runs.append(Item(folders, partial(workers.remove, name, purge=True)))
        else:
            runs.append(Item(folders, None))
            younger_runs.append(name)
    entries = list(filter(archive.Entry.exists, archive.entries(places)))
    expired = {entry.key for entry in entries if entry.time <= now - age}
    removed = [Item((one.folder, one.checkout), one.delete if one.key in expired else None) for one in entries]
    kinds: dict[Kind, Iterable[Item]] = {
        "workers": on_record,
        "exec": runs,
        "archive": removed,
        "mirrors": _mirrors(store, expired, now - min(age, GRACE)),
        "code": [Item((folder,), None) for folder in glob.glob(f"{glob.escape(places.data)}/code/*/")],
    }
    holdings = [free(kind, items, dry_run=dry_run) for kind, items in kinds.items()]
    if not dry_run:
        archive.clear_away(places)
        for entry in archive.entries(places):
            if entry.time <= now - min(age, GRACE) and not entry.exists():  # a removal was killed before it began
                entry.remove_if_empty()
        for name in younger_runs:  # out of the list and rid of their caches. Their output and flags stay
            with suppress(CrewError):
                workers.remove(name)
    return holdings


def free(kind: Kind, items: Iterable[Item], *, dry_run: bool) -> Holding:
    """One that refuses to go, such as a run with work that is not merged, stays and is not counted as freed."""
    sizes, freed = [], []
    for item in items:
        sizes.append(disk.size_of(*item.folders))
        if item.free:
            with suppress(CrewError):
                if not dry_run:
                    item.free()
                freed.append(sizes[-1])
    return Holding(kind, len(sizes), sum(sizes), len(freed), sum(freed))


def _mirrors(store: Store, expired: set[str], before: float) -> Iterable[Item]:
    """The machine that sent one sends it again when it is needed."""
    places = store.places
    names = [name for name in os.listdir(places.mirrors) if name != "empty"] if os.path.isdir(places.mirrors) else []
    kept = [entry.record for entry in archive.entries(places) if entry.key not in expired] if names else []
    specs = [files.load(record.spec_path, Spec) for record in (*map(store.record, store.names()), *kept)]
    in_use = {spec.source_folder for spec in specs if spec}
    for mirror in (f"{places.mirrors}/{name}" for name in names):
        written = (f"{mirror}/objects.git/info/exclude", mirror)  # the first, at each start
        is_old = max(os.path.getmtime(path) for path in written if os.path.exists(path)) <= before
        is_needed = not is_old or any(within(folder, mirror) for folder in in_use)
        yield Item((mirror,), None if is_needed else partial(_delete_mirror, mirror))


def _delete_mirror(mirror: str) -> None:
    """It leaves its place in one step, so that no half-deleted history is ever built on."""
    leaving = mirror if mirror.endswith(".leaving") else f"{mirror}.leaving"
    if leaving != mirror:
        files.remove(leaving)
        with turn(f"{mirror}/lock"):
            os.rename(mirror, leaving)
    files.remove(leaving)
