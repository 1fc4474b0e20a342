"""Notes a removal before it begins, and finishes the removals and merges that were cut off."""

import os
from collections.abc import Callable

from confine import files
from confine.policy.places import Places
from confine.store.records import Record, Store

_REMOVAL = ".removal"


def begin_removal(places: Places, record: Record) -> None:
    """The mark in the record decides, so that a later worker of the same name is never taken for this one."""
    files.make_private_folder(os.path.dirname(pointer(places, record)))
    for path in (pointer(places, record), mark(record)):
        open(path, "wb").close()  # empty, so that it can be made on a full disk


def mark(record: Record) -> str:
    return f"{record.folder}/removing"


def pointer(places: Places, record: Record) -> str:
    return f"{places.data}/unfinished/{record.name}{_REMOVAL}"


def finish_all(places: Places, remove: Callable[[str], None]) -> None:
    """With nothing to finish, this is one look at a folder."""
    folder = f"{places.data}/unfinished"
    names = os.listdir(folder) if os.path.isdir(folder) else []
    if any(name.endswith(".landing") for name in names):
        from confine.workspace.land.transaction import finish_landings  # git

        finish_landings(places)
    for name in names:
        if name.endswith(_REMOVAL):
            record = Store(places).record(name.removesuffix(_REMOVAL))
            if os.path.exists(mark(record)) and record.exists():
                remove(record.name)
            files.remove(f"{folder}/{name}")
