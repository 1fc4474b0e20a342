"""Makes the folders and private copies that a launch needs."""

import os
import shutil
import time
from contextlib import suppress
from typing import Any

from confine import files
from confine.model.errors import Refused
from confine.model.paths import within
from confine.model.profile import Profile
from confine.policy import agent_state
from confine.policy.places import Places
from confine.policy.session import Session

_ABOUT_OTHER_PROJECTS = ("projects", "githubRepoPaths")


def make_session_folders(places: Places, session: Session) -> list[str]:
    """Returns the folders that had to be made, so that a refusal can take them back."""
    missing = [folder for folder in (places.config, *session.prepared_folders) if not os.path.isdir(folder)]
    try:
        files.make_private_folder(session.project)
    except OSError as error:
        take_back(missing)
        reason = f"Can't make {error.filename}: {error.strerror}."
        raise Refused("config_unusable", reason, "Check its permissions and the free space.", error.filename) from None
    return missing


def take_back(folders: list[str]) -> None:
    for folder in reversed(folders):
        with suppress(OSError):  # another worker is using it by now
            os.rmdir(folder)


def make_private_places(places: Places, profile: Profile, folder: str, private: str, agent: tuple[str, ...]) -> None:
    """An earlier launch could write in these places, so nothing here follows a link that is found there."""
    for state in agent_state.own_folders(agent):
        _copy_agent_state(f"{places.home}/{state.path}", agent_state.backing(private, state), state.copied)
    for rule in profile.rules:
        if rule.backing and rule.path != places.claude_json:
            if os.path.islink(rule.backing) or os.path.isfile(rule.backing):
                files.remove(rule.backing)
            files.make_private_folder(rule.backing)
    if profile.session_id:
        _replace(_private_path(profile, places.claude_json), _claude_json(places, folder))
        # A fresh marker keeps Claude from sweeping the projects folder, which it could not list.
        _replace(_private_path(profile, f"{places.config}/.last-cleanup"), time.strftime("%FT%TZ", time.gmtime()))


def _private_path(profile: Profile, path: str) -> str:
    real = profile.decide(path).real_path(path)
    assert not within(real, profile.config) and real != path
    return real


def _replace(path: str, value: object) -> None:
    files.remove(path)
    files.save(path, value)


def _claude_json(places: Places, folder: str) -> dict[str, Any]:
    """The lead's account and settings, and of its projects only this folder's choices."""
    real = files.load(places.claude_json, dict[str, Any]) or {}
    copy = {key: value for key, value in real.items() if key not in _ABOUT_OTHER_PROJECTS}
    projects = real.get("projects")
    if isinstance(projects, dict) and isinstance(own := projects.get(folder), dict):
        kept = ("allowedTools", "mcp", "enabledMcp", "disabledMcp", "has")
        copy["projects"] = {folder: {key: value for key, value in own.items() if key.startswith(kept)}}
    return copy


def _copy_agent_state(source: str, target: str, names: tuple[str, ...]) -> None:
    if os.path.lexists(target):
        return
    files.make_private_folder(target)
    for name in names:
        if os.path.isdir(path := f"{source}/{name}"):
            shutil.copytree(path, f"{target}/{name}", symlinks=True)
        elif os.path.isfile(path):
            shutil.copy2(path, f"{target}/{name}")
