"""Reading a worker's work and bringing it home, when the worker's state allows."""

from confine.agents import registry
from confine.keeper.plan import workspace_of
from confine.model.changes import Changes, Landing
from confine.model.errors import CrewError
from confine.model.spec import Checkout
from confine.model.status import Status
from confine.policy.places import Places
from confine.store.records import Record


def read_changes(places: Places, record: Record) -> Changes:
    return workspace_of(places, record).changes(_checkout(record))


def merge(places: Places, record: Record, status: Status, *, force: bool = False, trust: bool = False) -> str:
    """Returns what happened, in words."""
    checkout = _checkout(record)
    warning = _check_ready(status, force=force)
    return workspace_of(places, record).land(checkout, Landing(trust=trust)) + warning


def remove_checkout(places: Places, record: Record, *, force: bool) -> None:
    """Also clears one whose making was cut off."""
    workspace, checkout = workspace_of(places, record), record.spec().checkout
    if checkout and not force:
        workspace.check_can_remove(checkout)
    workspace.remove(checkout)


def _check_ready(status: Status, *, force: bool) -> str:
    """Raises unless the work may land. Returns what the person should know all the same."""
    name = status.name
    if status.is_busy:
        raise CrewError(f"{name} is still {status.state}.", f"Wait for it: crew wait {name}")
    if status.check in ("failed", "pending") and not force:
        raise CrewError(f"{name} has not passed its check.", f"To merge anyway: crew merge --force {name}")
    if status.unfinished is None:
        return ""
    if force or not registry.converses(status.engine, foreground=status.foreground):
        return f" Note that {status.unfinished}."
    fix = f"Let it finish (crew show {name}), or merge anyway: crew merge --force {name}"
    raise CrewError(f"{name}'s work is not finished: {status.unfinished}.", fix)


def _checkout(record: Record) -> Checkout:
    spec = record.spec()
    if spec.checkout is None:
        raise CrewError(f"{record.name} has no checkout of its own.", f"It works in {spec.folder}: use git there.")
    return spec.checkout
