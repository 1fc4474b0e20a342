"""Which files may widen a worker's rights: those in the user's own profile folder, and those the user accepted."""

import os

from confine import files
from confine.model.errors import CrewError
from confine.model.paths import within
from confine.policy.places import Places, steps_to


def accept(places: Places, path: str, content: bytes) -> None:
    files.make_private_folder(places.data)
    files.append_line(f"{places.data}/accepted", _fingerprint(path, content))


def is_accepted(places: Places, path: str, content: bytes) -> bool:
    return _accepted(places, path)[-1:] == [_fingerprint(path, content)]


def workers_could_edit(places: Places, path: str, folders: list[str]) -> bool:
    """`folders` are the start folders of the workers that are about to use the file."""
    spellings = (os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path)), os.path.realpath(path))
    writable = (*folders, places.checkouts, *files.read_lines(f"{places.data}/writable"))
    return any(within(spelling, root) for spelling in spellings for root in writable)


def check_is_users_own(places: Places, path: str, content: bytes) -> None:
    """For a file of the user's that names programs for crew to run. No later worker can change it."""
    steps, exposed = steps_to(path), exposed_places(places)
    if any(within(step, place) for step in steps for place in exposed) and not is_accepted(places, path, content):
        reason = f"{path} is in a place that a worker could write to, and has not been accepted as it is now."
        raise CrewError(reason, f"Read it, then run: crew accept {path}")
    note_in_use(places, steps[-1])


def was_ever_accepted(places: Places, path: str) -> bool:
    return bool(_accepted(places, path))


def note_writable(places: Places, paths: list[str]) -> None:
    """Remember where workers could write. This outlives the workers, as their edits do."""
    known = set(files.read_lines(f"{places.data}/writable"))
    for path in paths:
        if path not in known and not within(path, places.checkouts) and not within(path, places.config):
            files.append_line(f"{places.data}/writable", path)


def note_repository(places: Places, path: str) -> None:
    """Remember a repository that has had a checkout, since a worker's files get there by a merge."""
    if path not in files.read_lines(f"{places.data}/repositories"):
        files.append_line(f"{places.data}/repositories", path)


def note_in_use(places: Places, path: str) -> None:
    """Remember a profile or crew file, so that it is read-only to every later worker whose folder holds it."""
    if os.path.isdir(places.data) and path not in files_in_use(places):
        files.append_line(f"{places.data}/in-use", path)


def files_in_use(places: Places) -> list[str]:
    return files.read_lines(f"{places.data}/in-use")


def inherit(scratch: Places, places: Places) -> None:
    """Make a scratch data folder as wary of programs as the real one is."""
    files.make_private_folder(scratch.data)
    for path in exposed_places(places):
        files.append_line(f"{scratch.data}/repositories", path)


def exposed_places(places: Places) -> list[str]:
    """Every place that may hold something that a worker wrote."""
    exposed = [places.projects]
    for data in {places.data, os.path.realpath(places.usual_data)}:
        exposed += [f"{data}/private", f"{data}/archive", f"{data}-checkouts"]
        exposed += files.read_lines(f"{data}/writable") + files.read_lines(f"{data}/repositories")
    return exposed


def _accepted(places: Places, path: str) -> list[str]:
    return [line for line in files.read_lines(f"{places.data}/accepted") if line.partition(" ")[2] == path]


def _fingerprint(path: str, content: bytes) -> str:
    import hashlib  # OpenSSL takes long to load

    return f"{hashlib.sha256(content).hexdigest()} {path}"
