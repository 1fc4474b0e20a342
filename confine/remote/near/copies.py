"""Frees this machine's copies of workers that their host no longer has, on record or in its archive."""

import os
import time
from functools import partial

from confine import files
from confine.host import pruning
from confine.model.removed import Holding
from confine.remote.far.service import Service
from confine.remote.near.ssh_host import SshHost
from confine.workspace import summary


def prune(there: SshHost, older_than: float | None, *, dry_run: bool) -> Holding:
    """A copy may hold the last of a worker's unmerged work. It then stays as long as the archive would keep that."""
    age = pruning.longest_age(there.places, older_than)
    in_use, retired = there.register.folders(), there.register.retired_folders()
    known, items = there.call(Service.tickets), []
    for folder in (*in_use, *retired):
        work = summary.read_summary(folder)
        has_work = work is not None and work.state in ("ready", "conflicts")
        is_spare = folder in retired or _age(folder) >= (age if has_work else min(age, pruning.GRACE))
        is_lost = _ticket_of(folder) not in known
        items.append(pruning.Item((folder,), partial(files.remove, folder) if is_lost and is_spare else None))
    return pruning.free("copies", items, dry_run=dry_run)


def expire(there: SshHost) -> None:
    """After a removal. The host is asked only if a copy is old enough for its worker to have left the archive."""
    age = pruning.longest_age(there.places, None)
    old = [folder for folder in there.register.retired_folders() if _age(folder) >= age]
    known = there.call(Service.tickets) if old else set()
    for folder in old:
        if _ticket_of(folder) not in known:
            files.remove(folder)


def drop(there: SshHost, ticket: str | None) -> None:
    for folder in there.register.retired_folders():
        if _ticket_of(folder) == ticket:
            files.remove(folder)


def _age(folder: str) -> float:
    return time.time() - os.path.getmtime(folder)


def _ticket_of(folder: str) -> str:
    return os.path.basename(folder).rpartition(".")[2]
