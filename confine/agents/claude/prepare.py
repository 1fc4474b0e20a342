"""Makes the folders and private copies that Claude needs."""

import os
import shutil
import time
from typing import Any

from confine import files
from confine.agents.claude.transcript import has_conversation
from confine.model.errors import Refused
from confine.model.paths import within
from confine.model.profile import Profile
from confine.policy.places import Places
from confine.policy.session import Session

_ABOUT_OTHER_PROJECTS = ("projects", "githubRepoPaths")


def make_session_folders(places: Places, session: Session) -> list[str]:
    """Returns the folders that had to be made, so that a refusal can take them back."""
    missing = [folder for folder in (places.config, *session.prepared_folders) if not os.path.isdir(folder)]
    try:
        files.make_private_folder(session.project)
    except OSError as error:
        files.remove_empty(missing)
        reason = f"Can't make {error.filename}: {error.strerror}."
        raise Refused("config_unusable", reason, "Check its permissions and the free space.", error.filename) from None
    return missing


def set_empty_transcript_aside(session: Session, private: str) -> None:
    """One that was cut off before its first message can be neither resumed nor started again."""
    path = session.transcript
    if os.path.isfile(path) and not os.path.islink(path) and not has_conversation(session):
        shutil.move(path, f"{private}/empty-{time.time_ns()}.jsonl")


def make_private_state(places: Places, profile: Profile, folder: str) -> None:
    """An earlier launch could write in these places, so nothing here follows a link that is found there."""
    _replace(_private_path(places, profile, places.claude_json), _claude_json(places, folder))
    # A fresh marker keeps Claude from sweeping the projects folder, which it could not list.
    _replace(_private_path(places, profile, f"{places.config}/.last-cleanup"), time.strftime("%FT%TZ", time.gmtime()))


def _private_path(places: Places, profile: Profile, path: str) -> str:
    real = profile.decide(path).real_path(path)
    assert not within(real, places.config) and real != path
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
