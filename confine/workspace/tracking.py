"""What crew knows of a worker's pull request. Listing many workers reads this, and asks the forge nothing."""

import glob
import os

from msgspec import Struct

from confine import files
from confine.model.forge import PullStatus
from confine.policy.places import Places

_FILE = "pull_request.json"


class Tracked(Struct, frozen=True, kw_only=True):
    status: PullStatus
    host: str
    repository: str
    """As `owner/name`."""
    node: str = ""
    """The forge's own id for it."""
    pushed: str = ""
    """The commit that crew last pushed."""
    work_ids: tuple[str, ...] = ()
    """Of the work that this commit holds, before and after the checkout is put on it."""
    carried: str = ""
    """The last pushed commit that is known to have reached the pull request. A push after its merge does not."""
    merged: tuple[str, ...] = ()
    """The commits whose work the forge has merged, by this pull request or an earlier one."""
    due: float = 0.0
    """When to ask again."""
    pause: float = 0.0


def path_of(private: str) -> str:
    return f"{private}/{_FILE}"


def read(private: str) -> Tracked | None:
    return files.load(path_of(private), Tracked)


def has_merged(private: str, work_id: str) -> bool:
    """Whether the forge has merged all of this work."""
    tracked = read(private)
    return tracked is not None and tracked.pushed in tracked.merged and work_id in tracked.work_ids


def folders(places: Places) -> dict[str, str]:
    """The private folder of each worker that has a pull request, by the worker's name. Other machines' are included."""
    data, found = glob.escape(places.data), {}
    for private in map(os.path.dirname, glob.glob(f"{data}/private/*/{_FILE}")):
        found[os.path.basename(private)] = private
    for private in map(os.path.dirname, glob.glob(f"{data}/hosts/*/*/{_FILE}")):
        host, name_and_ticket = private.split("/")[-2:]
        found[f"{host}:{name_and_ticket.rpartition('.')[0]}"] = private
    return found
