"""The checks made before anything is created or started. Each raises Refused."""

import os

from confine.model.errors import Refused
from confine.model.guarantees import Guarantees
from confine.model.paths import within
from confine.model.profile_spec import ProfileSpec
from confine.policy import trust
from confine.policy.needs import AgentNeeds
from confine.policy.places import Places, overlap, steps_to


def resolve_folder(places: Places, folder: str) -> str:
    """The real path of a start folder that a worker may have."""
    try:
        real = os.path.realpath(folder, strict=True)
        os.stat(f"{real}/.")
    except (OSError, ValueError) as error:
        reason = f"The start folder {folder} does not resolve: {getattr(error, 'strerror', error)}."
        raise Refused("folder_unresolved", reason, "Name a folder that exists, or make it first.", folder) from None
    in_a_checkout = within(real, places.checkouts) and not f"{real}/.".startswith(f"{places.checkouts}/.")
    if overlap(real, places.data) or (overlap(real, places.checkouts) and not in_a_checkout):
        reason = f"The start folder {real} overlaps crew's data folder {places.data}."
        raise Refused("folder_overlaps_data", reason, "Start in a project's own folder, or move CREW_HOME.", real)
    if overlap(real, places.config):
        reason = f"The start folder {real} overlaps Claude's config folder {places.config}."
        raise Refused("folder_overlaps_config", reason, "Start in a project's own folder.", real)
    return real


def check_not_swapped(places: Places, folder: str) -> None:
    """A worker that put a link in the way would choose where this one can write."""
    *links, real = steps_to(folder)
    for link in links:
        if trust.workers_could_edit(places, os.path.dirname(link), []):
            reason = f"{link} has become a link, which a worker could have made, so the start folder leads to {real}."
            raise Refused("folder_unresolved", reason, f"Put the folder back, or start a new worker in {real}.", folder)


def check_guarantees(held: Guarantees, profile_spec: ProfileSpec, agent: AgentNeeds) -> None:
    """What a back end can't hold is refused, and never quietly left out."""
    other_way = "or see what a stronger back end needs here: crew doctor"
    if profile_spec.nested_sandboxes and not held.nests:
        reason = f"Profile {profile_spec.name} asks for nested sandboxes, and this machine's sandbox can't allow them."
        raise Refused("guarantee_missing", reason, f"Take nested_sandboxes out of it, {other_way}")
    if agent.nests and not held.nests:
        reason = "The agent's settings turn on its own sandbox, which can't start inside this machine's."
        raise Refused("guarantee_missing", reason, f"{agent.nests}, {other_way}")


def codex_not_allowed() -> Refused:
    reason = "Through an ACP adapter, Codex would get neither a home of its own nor a sign-in."
    return Refused("codex_not_allowed", reason, "Use --engine codex.")
