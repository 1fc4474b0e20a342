"""Opens a worker's timeline, and refuses a launch that would change the user's folder with no way back."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from confine import files
from confine.locks import turn
from confine.model.errors import CrewError, Refused, suggest
from confine.model.spec import Checkout, Spec
from confine.model.status import Status
from confine.model.turns import Said, Turn
from confine.policy import guards
from confine.policy.given import checkouts
from confine.policy.places import Places
from confine.store.records import Record

if TYPE_CHECKING:
    from confine.workspace.checkpoints.store import Store
    from confine.workspace.checkpoints.timeline import Timeline

WITHOUT = "To go on with no way back, use a profile that has: checkpoints = false"


def are_kept(spec: Spec) -> bool:
    """Not under `crew exec`, which has no turns, nor in a folder that the worker can only read."""
    profile = spec.profile_spec
    return bool(profile and profile.checkpoints and not spec.argv and (spec.checkout or profile.writes_folder))


def turns_of(record: Record) -> list[Turn]:
    return files.load(record.turns_path, list[Turn]) or []


def said_so_far(status: Status | None) -> Said | None:
    if status is None or status.session_id is None:
        return None
    return Said(status.session_id, time.time(), status.tokens - status.earlier_tokens)


@contextmanager
def timeline_of(record: Record, folder: str | None = None) -> Iterator["Timeline"]:
    """Those who use it take turns. `folder` is the real one of a worker in place that has not been launched yet."""
    from confine.workspace.checkpoints.store import Store  # git, which a listing does without
    from confine.workspace.checkpoints.timeline import Timeline

    def check_exists() -> None:
        if not record.exists():
            raise CrewError(f"{record.name} has just been removed.", "Run: crew list")

    with turn(f"{record.checkpoints}.lock", check_exists):
        spec = record.spec()
        store = Store.open(record.places, record.checkpoints) if os.path.exists(record.turns_path) else None
        if store is None:
            files.remove(record.turns_path)
            store = (
                _for_checkout(record, spec)
                if spec.checkout
                else _in_place(record.places, record.checkpoints, folder or spec.folder)
            )
        elif spec.checkout and store.folder != (top := checkouts.folder_of(record.places, record.name)):
            store.borrow(_lent(record, spec.checkout))  # it has come back from the archive under another name
            store.move(top)
        yield Timeline(record.name, store, record.turns_path, in_place=spec.checkout is None)


def prepare(record: Record, folder: str, *, attached: bool) -> None:
    """Before a sandbox is made. Raises Refused. A checkout's first checkpoint comes later, while its agent starts."""
    spec = record.spec()
    if not spec.launched:  # they would be those of an earlier try, which may have had another folder
        files.remove(record.turns_path)
    if spec.checkout is None and spec.folder != folder and os.path.exists(record.turns_path):
        with timeline_of(record) as timeline:
            timeline.store.move(folder)
    if os.path.exists(record.turns_path) or not are_kept(spec) or (spec.checkout and not attached):
        return
    try:
        with timeline_of(record, folder) as timeline:
            timeline.start(said_so_far(record.stored_status() if spec.launched else None))
    except (CrewError, OSError) as error:
        files.remove(record.checkpoints)
        if spec.checkout is None:
            raise _refusal(error, folder) from None


def check_fits(places: Places, folder: str) -> None:
    """Raises the refusal that a worker in place would meet in a folder that is too large. Reads no file."""
    import tempfile

    with tempfile.TemporaryDirectory(prefix="crew-") as scratch:
        try:
            _in_place(places, f"{scratch}/checkpoints", folder).check_size()
        except (CrewError, OSError) as error:
            raise _refusal(error, folder) from None


def _refusal(error: CrewError | OSError, folder: str) -> Refused:
    problem = CrewError.of(error)
    return Refused("checkpoint_failed", problem.reason, f"{problem.fix} {WITHOUT}", folder)


def check_is_whole(record: Record) -> None:
    """Raises Refused after a rewind or a fork that was cut off."""
    name, turns = record.name, turns_of(record)
    if record.spec().is_half_forked:
        fix = suggest("rm --force", name, "Fork again, after")
        raise Refused("checkpoint_failed", f"The fork that was to make {name} was cut off.", fix)
    if turns and turns[-1].kind == "rewind" and not turns[-1].end:
        fix = suggest("rewind", name, "Finish it", str(turns[-1].to))
        raise Refused("checkpoint_failed", f"A rewind of {name} was cut off.", fix)


def _for_checkout(record: Record, spec: Spec) -> "Store":
    from confine.workspace.checkpoints.store import TOP, Store
    from confine.workspace.git.blobs import hash_of

    assert spec.checkout is not None
    places, base = record.places, spec.checkout.base
    top = checkouts.folder_of(places, record.name)
    store = Store.create(places, record.checkpoints, top, hash_of(base))
    parts = {TOP: ("", spec.checkout)} | _submodules(spec.checkout)
    store.notes.git_folders = {path: (f"{top}/.git{below}",) * 2 for path, (below, _) in parts.items()}
    store.notes.shared = [inner.base for _, inner in parts.values() if len(inner.base) == len(base)]
    store.borrow(_lent(record, spec.checkout))
    return store


def _lent(record: Record, checkout: Checkout) -> list[str]:
    lent = checkouts.alternates_folder(record.places, record.name)
    return [f"{lent}/objects", *(f"{lent}{below}/objects" for below, _ in _submodules(checkout).values())]


def _submodules(checkout: Checkout, above: str = "", outer: str = "") -> dict[str, tuple[str, Checkout]]:
    """At any depth, by path. Each comes with the way from the top's git folder to its own."""
    found: dict[str, tuple[str, Checkout]] = {}
    for inner in checkout.submodules:
        path, below = above + inner.path, f"{outer}/modules/{inner.name}"
        found |= {path: (below, inner.checkout)} | _submodules(inner.checkout, f"{path}/", below)
    return found


def _in_place(places: Places, path: str, folder: str) -> "Store":
    """Where the repository is gets settled now, before the worker could point anywhere else."""
    from confine.policy.git import ask_git
    from confine.workspace.checkpoints.store import TOP, Store

    repository = guards.find_repository(places, folder)
    is_its_own = repository and (repository.top == folder or any(guards.git_folder_rules(places, folder, repository)))
    if repository is None or not is_its_own:
        return Store.create(places, path, folder, "sha1")
    is_sha256 = ask_git(places, folder, "rev-parse", "--show-object-format") == b"sha256\n"
    store = Store.create(places, path, folder, "sha256" if is_sha256 else "sha1")
    store.notes.subfolder = f"{folder}/".removeprefix(f"{repository.top}/")
    store.notes.is_reftable = os.path.isdir(f"{repository.common}/reftable")
    if guards.belongs_to(places, folder, repository) or repository.common == f"{folder}/.git":
        store.notes.git_folders = {TOP: (repository.git_folder, repository.common)}
    return store
