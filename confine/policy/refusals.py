"""The checks made before anything is created or started. Each raises Refused."""

import os
import shlex
import stat
import sys

from confine.model.errors import RefusalCode, Refused
from confine.model.guarantees import Guarantees
from confine.model.paths import within
from confine.model.profile_spec import ProfileSpec
from confine.policy import trust
from confine.policy.conversations import Session, files_of, is_session_id
from confine.policy.needs import AgentNeeds
from confine.policy.places import Places, overlap, steps_to

_DATA_VOLUME = "/System/Volumes/Data"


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


def check_session_id(session_id: str) -> None:
    if not is_session_id(session_id):
        reason = f"The session id {session_id!r} is not a UUID."
        raise Refused("bad_session_id", reason, "Leave out --session-id, and crew will choose one.")


def check_session_is_new(places: Places, session_id: str) -> None:
    for path in files_of(places, session_id):
        raise session_in_use(session_id, path)


def session_in_use(session_id: str, path: str | None = None) -> Refused:
    reason = f"The session id {session_id} already names a conversation."
    return Refused("session_in_use", reason, "Leave out --session-id, or resume the worker that owns it.", path)


def _name_config(places: Places, path: str) -> str:
    """On macOS the variable also picks the Keychain item, so a new value alone would sign the user out."""
    fix = f"Set CLAUDE_CONFIG_DIR={path}"
    if sys.platform != "darwin":
        return fix
    old = places.env.get("CLAUDE_CONFIG_DIR", "")
    return f"{fix} and, to stay signed in, CLAUDE_SECURESTORAGE_CONFIG_DIR={shlex.quote(old)}"


def check_config(places: Places, session: Session | None = None) -> None:
    """A link would give a closed file a second name, which no rule covers."""
    if (real := os.path.realpath(places.config)) != places.config:
        reason = f"Claude's config folder {places.config} is reached through a link."
        raise Refused("config_linked", reason, _name_config(places, real), places.config)
    if places.config.startswith(f"{_DATA_VOLUME}/"):  # macOS's rules match only a firmlink's short name
        fix = _name_config(places, places.config.removeprefix(_DATA_VOLUME))
        raise Refused("config_linked", f"{places.config} is reached through a firmlink.", fix, places.config)
    folders = session.prepared_folders if session else [places.projects]
    for folder in folders:
        if os.path.islink(folder):
            raise _linked("projects_linked", folder)
    for folder in (places.config, *folders):
        if os.path.lexists(folder) and not (os.path.isdir(folder) and os.access(folder, os.R_OK | os.W_OK | os.X_OK)):
            reason = f"{folder} is not a folder that you can read and write."
            raise Refused("config_unusable", reason, f"Make it one: chmod u+rwx {folder}", folder)
    if os.path.lexists(places.history):
        history = os.lstat(places.history)
        if stat.S_ISLNK(history.st_mode) or (stat.S_ISREG(history.st_mode) and history.st_nlink > 1):
            raise _linked("history_linked", places.history)


def _linked(code: RefusalCode, path: str) -> Refused:
    reason = f"{path} is linked, so its contents have a second name that crew can't close."
    return Refused(code, reason, "Replace the link with the real thing, and remove the other name.", path)


def codex_not_allowed() -> Refused:
    reason = "Through an ACP adapter, Codex would get neither a home of its own nor a sign-in."
    return Refused("codex_not_allowed", reason, "Use --engine codex.")
