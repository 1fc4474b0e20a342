"""Keeps hidden checks, and a repository's credentials, from a worker: its own crew's checks and every other's."""

import glob
import os
from collections.abc import Iterable, Iterator

from msgspec import Struct, structs

from confine import files
from confine.locks import is_held
from confine.model.errors import CrewError, Refused
from confine.model.paths import within
from confine.model.profile_spec import ProfileSpec
from confine.model.spec import CheckFiles, Spec
from confine.policy.needs import Needs, closed
from confine.policy.places import Places
from confine.sandbox import select
from confine.store.records import Record, Store

_MIRROR = "a repository that another machine sent"
_WAIT_OR_REMOVE = "Give it a checkout, or wait until that crew has ended. On another machine, remove its workers."


class _SentAway(Struct):
    """The one field that matters here, of what this machine records about a worker on another."""

    checks: str | None = None


def crew_files(places: Places) -> dict[str, bool]:
    """Each crew file with checks that a worker on record came from, and whether that crew is still at work."""
    found: dict[str, bool] = {}
    for spec, at_work in _with_checks(places):
        if spec.crew and spec.crew.has_checks:
            found[spec.crew.file] = found.get(spec.crew.file, False) or at_work
    for path in glob.glob(f"{glob.escape(places.data)}/hosts/*/*/sent.json"):
        sent = files.load(path, _SentAway)
        if sent and sent.checks:
            found[sent.checks] = True  # asking its host could hold up a start
    return found


def scripts(places: Places) -> dict[str, bool]:
    """Each file or folder that the check of a worker on record names, and whether such a worker is still at work."""
    found: dict[str, bool] = {}
    for spec, at_work in _with_checks(places):
        for path in _scripts_of(places, spec):
            found[path] = found.get(path, False) or at_work
    return found


def files_of_check(places: Places, spec: Spec) -> CheckFiles:
    """They are found once, when the worker goes on record, so that nothing that it does can change them."""
    if spec.check_files is not None or not spec.check:
        return spec.check_files or CheckFiles()
    from confine.launch.check_files import named_by  # git

    return named_by(places, spec)


def with_check_files(places: Places, spec: Spec) -> Spec:
    try:
        return structs.replace(spec, check_files=files_of_check(places, spec)) if spec.check else spec
    except (CrewError, ValueError):  # its launch says what is wrong with the folder or the profile
        return spec


def open_to_check(places: Places, spec: Spec, needs: Needs) -> Needs:
    """A worker's needs, turned into those of its check. What only other checks name stays closed."""
    named = files_of_check(places, spec).opened
    opened = tuple(path for path in named if os.path.realpath(os.path.dirname(path)) == os.path.dirname(path))
    others = (path for path in needs.check_scripts if not any(within(path, own) or within(own, path) for own in opened))
    return structs.replace(needs, for_check=opened, check_scripts=tuple(others))


def check_none_can_read(places: Places, paths: Iterable[str]) -> None:
    """Raises Refused if a running worker can read one of these files of checks. Its sandbox can't be narrowed."""
    store = Store(places)
    for path in paths:
        readers = [name for name in sorted(store.names()) if _can_read(store.record(name), path)]
        if readers:
            kills = "; ".join(f"crew kill {name}" for name in readers)
            reason = f"The checks can't be hidden: {path} can be read by {', '.join(readers)}, already running."
            fix = f"Move it to where no worker is given it. Or try again after {kills}, and then resume."
            raise Refused("check_not_hidden", reason, fix, path)


def files_in_use(places: Places, spec: Spec) -> list[str]:
    """The crew files and the checks' scripts that must not reach this worker's checkout."""
    own = [*([spec.crew.file] if spec.crew else []), *_scripts_of(places, spec)]
    return [path for path, at_work in (crew_files(places) | scripts(places)).items() if at_work or path in own]


def keep_from(places: Places, spec: Spec, profile_spec: ProfileSpec, needs: Needs) -> Needs:
    """A worker's needs, with all that it must not see closed. Raises Refused if closing files would not be enough."""
    folder = needs.folder
    has_checks = bool(spec.check or (spec.crew and spec.crew.has_checks))
    if has_checks and not select.held(places).hides_processes:
        reason = "A check can't be hidden here: a worker could see it in the list of processes."
        raise Refused("check_not_hidden", reason, "Run it yourself once the worker is done.")
    crews, named = crew_files(places), scripts(places) | dict.fromkeys(_scripts_of(places, spec), True)
    # Until its checkout is made, the folder of a worker that another machine sent is its mirror.
    why = "it holds the history of every repository that was sent here"
    mirrors = [] if within(folder, places.mirrors) else closed(places.mirrors, why, about=_MIRROR, locked=True)
    if not (has_checks or crews or named or spec.checkout):
        return structs.replace(needs, closed=(*needs.closed, *mirrors))
    from confine.workspace.make import hiding  # git

    writable = [*profile_spec.writable, *([folder] if profile_spec.writes_folder and not spec.wants_checkout else [])]

    def can_close(path: str) -> bool:
        return not within(folder, path) and not any(within(path, place) for place in writable)

    hidden = list(hiding.files_to_hide(places, spec, folder, profile_spec))
    in_use = [*hidden[:1], *(path for path, at_work in crews.items() if at_work)]
    for path in crews.keys() - set(hidden):
        if can_close(path):
            hidden += hiding.with_backups(path)
        elif path in in_use:
            reason = f"{path} holds the hidden checks of a crew that is at work, and this worker could write there."
            raise Refused("check_not_hidden", reason, _WAIT_OR_REMOVE, path)

    closed_scripts = []
    for path, at_work in named.items():
        if can_close(path) and not any(within(given, path) for given in (*profile_spec.readable, *writable)):
            closed_scripts.append(path)
        elif at_work:
            reason = f"A hidden check that is in use names {path}, which this worker's folder or profile would open."
            raise Refused("check_not_hidden", reason, "Move it, or wait until the check's worker has ended.", path)

    stores = {hiding.object_store(places, path) for path in in_use}
    places_to_close = {path: "git stash may put a hidden check here" for path in stores if path}
    if spec.checkout:
        secret = hiding.credential_files(places, spec.checkout)
        places_to_close |= dict.fromkeys(secret, "it holds a remote's credentials")
    rules = (rule for path, why in places_to_close.items() if can_close(path) for rule in closed(path, why, about=why))
    return structs.replace(
        needs,
        closed=(*needs.closed, *rules, *mirrors),
        hidden=tuple(dict.fromkeys(hidden)),
        check_scripts=tuple(closed_scripts),
    )


def _with_checks(places: Places) -> Iterator[tuple[Spec, bool]]:
    """Each worker on record that has a check or is in a crew, and whether it is still at work."""
    store = Store(places)
    for record in map(store.record, store.names()):
        spec = files.load(record.spec_path, Spec)
        if spec and (spec.check or spec.crew):
            status = record.stored_status()
            yield spec, bool(status and status.is_live)


def _scripts_of(places: Places, spec: Spec) -> tuple[str, ...]:
    own = with_check_files(places, spec).check_files or CheckFiles()
    return *own.hidden, *(spec.crew.hidden if spec.crew else ())


def _can_read(record: Record, path: str) -> bool:
    status = record.stored_status()
    has_sandbox = status and status.is_live and (status.state != "queued" or status.retry_at)
    profile = record.profile() if has_sandbox and is_held(record.lock_path) else None
    if profile is None:
        return False
    rules = (profile.decide(path), *(rule for rule in profile.rules if within(rule.path, path)))
    return any(not rule.access.hides for rule in rules)
