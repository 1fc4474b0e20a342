"""Lets a checkout start from the work of a worker on another machine than its own."""

from confine.model.errors import CrewError, Refused
from confine.model.spec import Checkout
from confine.model.status import Status
from confine.policy.places import Places
from confine.workspace.git import objects
from confine.workspace.git.repository import Repository
from confine.workspace.make.checkout import plan_checkout
from confine.workspace.workspace import Workspace


def hand_over(places: Places, status: Status, workspace: Workspace, checkout: Checkout, folder: str) -> str:
    """Returns a commit of its work, which the repository at `folder` then has, under no name. Raises Refused."""
    if status.is_busy:
        reason = f"{status.name} is still {status.state}, and a worker can wait only for one on its own machine."
        raise Refused("checkout_failed", reason, f"Start both on one machine, or first run: crew wait {status.name}")
    try:
        start = workspace.offer(checkout, plan_checkout(places, folder, ""))
        assert start.holder is not None
        repository, shadow = Repository(places, folder), start.holder
        objects.send(shadow.git, repository.git, [start.commit], repository.tips(), shadow.site.shadow, "--strict")
    except CrewError as error:
        raise Refused("checkout_failed", error.reason, error.fix) from None
    return start.commit
