"""Turns an order from another machine into a spec with this machine's paths."""

import os

from msgspec import structs

from confine import files
from confine.host import starting
from confine.launch.plan import check_machine
from confine.launch.worker_plan import make_plan, preview
from confine.model.errors import Refused
from confine.model.paths import within
from confine.model.profile_spec import ProfileSpec
from confine.model.spec import Spec
from confine.policy.places import Places
from confine.remote.far.receipts import short_lived
from confine.remote.wire import Order
from confine.store import allowances
from confine.store.records import Record


def settle(places: Places, order: Order) -> Spec:
    """A checkout's mirror must be there."""
    spec = _spec_here(places, order, _start_folder(places, order))
    if spec.in_place_by_default and starting.gets_checkout_by_default(places, spec):
        reason = f"{spec.folder} is a repository there, and you have no clone of it here to make a checkout from."
        fix = "Start in your own clone. Or let it change that folder itself: --in-place, or checkout = false."
        raise Refused("checkout_failed", reason, fix, spec.folder)
    folder = Record(places, spec.name).sent_files(spec)
    if folder and order.copied_files:
        import tarfile

        path = short_lived(places, "transfers", order.copied_files)
        files.make_private_folder(folder)
        try:
            with tarfile.open(path) as archive:
                archive.extraction_filter = lambda member, path: member
                archive.extractall(folder)
        except OSError:
            files.remove(folder)
            raise
        finally:
            files.remove(path)
    return spec


def drop_unused_files(places: Places, spec: Spec) -> None:
    """The worker was not put on record, or was there already."""
    record = Record(places, spec.name)
    folder, stored = record.sent_files(spec), files.load(record.spec_path, Spec)
    if folder and not (stored and stored.ticket == spec.ticket):
        files.remove(folder)


def draft(places: Places, order: Order) -> Spec:
    """Nothing has been sent yet, so an empty folder stands in for a mirror."""
    if order.place is None:
        return _spec_here(places, order, _path_here(places, order, order.spec.folder))
    folder = f"{places.mirrors}/empty"
    files.make_private_folder(folder)
    return _spec_here(places, order, folder)


def check_plan(places: Places, order: Order) -> None:
    if order.place is None:
        preview(places, settle(places, order))
    else:
        check_machine(places, make_plan(places, draft(places, order)))


def profile_spec_here(places: Places, order: Order, folder: str) -> ProfileSpec:
    profile_spec = order.profile_spec
    assert profile_spec is not None

    def opened(paths: tuple[str, ...]) -> tuple[str, ...]:
        found = tuple(os.path.realpath(_path_here(places, order, path)) for path in paths)
        for path in found:
            if not os.path.exists(path) and not within(path, places.config):
                reason = f"Profile {profile_spec.name} opens {path}, which does not exist."
                raise Refused("profile_invalid", reason, "Make it there, or take it out of the profile.", path)
        return found

    closed = tuple(dict.fromkeys(found for path in profile_spec.closed for found in _candidates(places, order, path)))
    moved = structs.replace(
        profile_spec, writable=opened(profile_spec.writable), readable=opened(profile_spec.readable), closed=closed
    )
    return allowances.widen(places, moved, folder)


def crew_file_here(places: Places, origin: str) -> str:
    return f"{places.data}/crews/{origin}"


def _spec_here(places: Places, order: Order, folder: str) -> Spec:
    spec, crew = order.spec, order.spec.crew
    if crew:  # its file is not here, and no file that is here may be taken for it
        crew = structs.replace(crew, file=crew_file_here(places, crew.file), has_checks=False)
    profile_spec = profile_spec_here(places, order, folder) if order.profile_spec else None
    return structs.replace(
        spec,
        folder=folder,
        crew=crew,
        profile_spec=profile_spec,
        profile=profile_spec.name if profile_spec else spec.profile,
    )


def _start_folder(places: Places, order: Order) -> str:
    if order.place:
        from confine.remote.far.mirror import Mirror  # git

        folder = os.path.normpath(f"{Mirror(places, order.place).top}/{order.subfolder}")
        os.makedirs(folder, exist_ok=True)
        return folder
    folder = _path_here(places, order, order.spec.folder)
    if not os.path.isdir(folder):
        fix = "Give it a checkout, to send your repository there. Or name a folder that exists there."
        raise Refused("folder_unresolved", f"There is no folder {folder}.", fix, folder)
    return folder


def _path_here(places: Places, order: Order, path: str) -> str:
    candidates = _candidates(places, order, path)
    return next(filter(os.path.exists, candidates), candidates[0])


def _candidates(places: Places, order: Order, path: str) -> list[str]:
    """A path in the sender's home means the same in this one, or else itself."""
    is_in_home = order.home != "/" and within(path, order.home)
    return [places.home + path.removeprefix(order.home), path] if is_in_home else [path]
