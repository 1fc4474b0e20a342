"""Keeps hidden checks, and a repository's credentials, from a worker: its own crew's checks and every other's."""

import glob

from msgspec import Struct

from confine import files
from confine.model.errors import Refused
from confine.model.paths import within
from confine.model.profile import Rule
from confine.model.shape import Shape
from confine.model.spec import Spec
from confine.policy import checkouts
from confine.policy.closing import closed
from confine.policy.places import Places
from confine.sandbox import select
from confine.store.records import Store

_WAIT_OR_REMOVE = "Use --checkout, or wait until that crew has ended. On another machine, remove its workers."


class Kept(Struct, frozen=True):
    files: tuple[str, ...]
    """Those that hold checks."""
    rules: tuple[Rule, ...]
    """Other places to close."""


class _SentAway(Struct):
    """Of what this machine records about a worker on another."""

    checks: str | None = None


def crew_files(places: Places) -> dict[str, bool]:
    """Each crew file with checks that a worker on record came from, and whether that crew is still at work."""
    store = Store(places)
    found: dict[str, bool] = {}
    for record in map(store.record, store.names()):
        spec = files.load(record.spec_path, Spec)
        if spec and spec.crew and spec.crew.has_checks:
            status = record.stored_status()
            found[spec.crew.file] = found.get(spec.crew.file, False) or bool(status and status.is_live)
    for path in glob.glob(f"{glob.escape(places.data)}/hosts/*/*/sent.json"):
        sent = files.load(path, _SentAway)
        if sent and sent.checks:
            found[sent.checks] = True  # asking its host could hold up a start
    return found


def files_in_use(places: Places, spec: Spec) -> list[str]:
    """The crew files that must not reach this worker's checkout."""
    own = spec.crew.file if spec.crew else None
    return [path for path, at_work in crew_files(places).items() if at_work or path == own]


def keep_from(places: Places, spec: Spec, folder: str, shape: Shape) -> Kept:
    """Raises Refused if closing files would not be enough."""
    has_checks = bool(spec.check or (spec.crew and spec.crew.has_checks))
    if has_checks and not select.held(places).hides_processes:
        reason = "A check can't be hidden here: a worker could see it in the list of processes."
        raise Refused("check_not_hidden", reason, "Run it yourself once the worker is done.")
    crews = crew_files(places)
    if not (has_checks or crews or spec.checkout):
        return Kept((), ())
    from confine.workspace import hiding  # git

    writable = [*shape.writable, *([folder] if shape.writes_folder and not spec.wants_checkout else [])]

    def can_close(path: str) -> bool:
        return not within(folder, path) and not any(within(path, place) for place in writable)

    hidden = list(hiding.files_to_hide(places, spec, folder, shape))
    in_use = [*hidden[:1], *(path for path, at_work in crews.items() if at_work)]
    for path in crews.keys() - set(hidden):
        if can_close(path):
            hidden += hiding.with_backups(path)
        elif path in in_use:
            reason = f"{path} holds the hidden checks of a crew that is at work, and this worker could write there."
            raise Refused("check_not_hidden", reason, _WAIT_OR_REMOVE, path)

    borrowed = spec.checkout.objects if spec.checkout and not checkouts.top_of(places, folder) else None
    stores = {hiding.object_store(places, path) for path in in_use} - {borrowed}
    places_to_close = {path: "git stash may put a hidden check here" for path in stores if path}
    if spec.checkout:
        secret = hiding.credential_files(places, spec.checkout)
        places_to_close |= dict.fromkeys(secret, "it holds a remote's credentials")
    rules = (rule for path, why in places_to_close.items() if can_close(path) for rule in closed(path, why, about=why))
    return Kept(tuple(dict.fromkeys(hidden)), tuple(rules))
