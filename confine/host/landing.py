"""Reading a worker's work and bringing it home, when the worker's state allows."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from confine.agents import registry
from confine.launch import hidden_checks
from confine.launch.checkout import workspace_of
from confine.model.changes import Changes, Landing, Overview, Repository, name_some
from confine.model.errors import CrewError
from confine.model.spec import Checkout
from confine.model.status import Status
from confine.policy.places import Places
from confine.store.records import Record

if TYPE_CHECKING:
    from confine.workspace.land.updating import Updated


def read_changes(places: Places, record: Record, *, with_patches: bool = True) -> Changes:
    return workspace_of(places, record).changes(_checkout(record), with_patches=with_patches)


def read_overview(places: Places, record: Record, since: str | None) -> Overview:
    from confine.workspace.read import reviewing  # git

    with workspace_of(places, record).read(_checkout(record)) as work:
        return reviewing.since(work, since) if since else reviewing.look_again(work)


def repository_at(places: Places, folder: str) -> Repository | None:
    """The repository that a worker in this folder would get a checkout of."""
    from confine.workspace.git import repository  # git
    from confine.workspace.make import project

    try:
        if not project.suits_a_checkout(places, folder):
            return None
        found = repository.Repository(places, folder)
        heads = [ref.removeprefix("refs/heads/") for ref in found.refs() if ref.startswith("refs/heads/")]
        return Repository(found.top, found.branch(), heads)
    except CrewError:  # so the form offers a checkout, and shows why there can be none
        return Repository(folder, None, [])
    except ValueError:
        return None


def merge(places: Places, record: Record, status: Status, how: Landing) -> str:
    """Returns what happened, in words."""
    checkout = _checkout(record)
    warning = check_ready(status, force=how.force)
    with offering_to_send(status):
        return workspace_of(places, record).land(checkout, how) + warning


def branch(places: Places, record: Record, status: Status, name: str | None) -> str:
    checkout = _checkout(record)
    warning = check_ready(status, force=True)
    name = checkout.branch if name is None else name
    with offering_to_send(status):
        workspace_of(places, record).branch(checkout, name)
    return f"{record.name}'s work is on the branch {name}.{warning}"


def pull_request(places: Places, record: Record, status: Status, *, force: bool) -> str:
    checkout = _checkout(record)
    check_ready(status, force=force, command="pr")
    with offering_to_send(status):
        return workspace_of(places, record).pull_request(checkout, record.spec().task)


def update(places: Places, record: Record, status: Status, send: Callable[[str], object]) -> str:
    """`send` gives the worker a message."""
    from confine.launch.side_sandbox import run_line  # asyncio and the sandbox

    checkout = _checkout(record)
    check_can_update(status)
    in_use = hidden_checks.files_in_use(places, record.spec())
    with offering_to_send(status):
        updated = workspace_of(places, record).update(checkout, partial(run_line, places, record), in_use)
    return after_update(status, updated, send)


def check_can_update(status: Status) -> None:
    check_ready(status, force=True)
    if status.asks:
        raise CrewError(f"{status.name} is waiting for an answer.", f"Run: crew show {status.name}")


def after_update(status: Status, updated: "Updated", send: Callable[[str], object]) -> str:
    """Hands any conflict to the worker."""
    name = status.name
    if not updated.was_behind:
        return f"{name} already has all of {updated.branch}."
    if not updated.conflicts:
        return f"Brought {updated.branch} into {name}'s checkout."
    conflict = f"{updated.branch} conflicts with {name}'s work in {name_some(updated.conflicts)}."
    if "send" not in status.actions:
        raise CrewError(conflict, f"A command takes no messages: resolve it in {status.folder}, and commit.")
    send(
        f"I began to merge {updated.branch} into your branch, and these files conflict: "
        f"{name_some(updated.conflicts, 200)}. Resolve them so that both changes keep their purpose, "
        "check that the result works, and commit the merge."
    )
    return f"{conflict} {name} has been asked to resolve that."


@contextmanager
def offering_to_send(status: Status) -> Iterator[None]:
    """What a person would have to mend in the checkout, a worker that takes messages can be asked to."""
    from confine.workspace.read.work import NeedsMending  # large, and a worker with no checkout needs none of it

    try:
        yield
    except NeedsMending as error:
        if not registry.converses(status.engine, foreground=status.foreground):
            raise
        fix = f"Have the worker mend it: crew send {status.name} {shlex.quote(error.request)}"
        raise CrewError(error.reason, fix) from None


def check_ready(status: Status, *, force: bool, command: str = "merge") -> str:
    """Raises unless the work may land. Returns what the person should know all the same."""
    name = status.name
    if status.is_busy:
        raise CrewError(f"{name} is still {status.state}.", f"Wait for it: crew wait {name}")
    if status.check in ("failed", "pending") and not force:
        raise CrewError(f"{name} has not passed its check.", f"To go on anyway: crew {command} --force {name}")
    if status.unfinished is None:
        return ""
    if force or not registry.converses(status.engine, foreground=status.foreground):
        return f" Note that {status.unfinished}."
    fix = f"Let it finish (crew show {name}), or go on anyway: crew {command} --force {name}"
    raise CrewError(f"{name}'s work is not finished: {status.unfinished}.", fix)


def _checkout(record: Record) -> Checkout:
    spec = record.spec()
    if spec.checkout is None:
        raise CrewError(f"{record.name} has no checkout of its own.", f"It works in {spec.folder}: use git there.")
    return spec.checkout
