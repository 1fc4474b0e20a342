"""Makes the folders and private copies that Claude needs."""

import glob
import os
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress

from confine import files
from confine.agents.claude.transcript import has_conversation
from confine.model.errors import Refused
from confine.model.paths import parents, within
from confine.model.profile import Profile
from confine.policy.places import Places
from confine.policy.session import Session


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


def make_private_state(places: Places, profile: Profile, account: object, named: Iterable[str]) -> None:
    """An earlier launch could write in these places, so nothing here follows a link that is found there."""
    _replace(_private_path(places, profile, places.claude_json), account)
    _mirror_folders(places, profile, named)
    # A fresh marker keeps Claude from sweeping the projects folder, which it could not list.
    _replace(_private_path(places, profile, f"{places.config}/.last-cleanup"), time.strftime("%FT%TZ", time.gmtime()))


def put_in_config(places: Places, profile: Profile, path: str, content: object) -> None:
    """Gives the worker its own version of a file: bytes as they are, and anything else as JSON."""
    private = _cleared(places, profile, path)
    with open(os.open(private, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(content if isinstance(content, bytes) else files.encode(content))


def link_in_config(places: Places, profile: Profile, path: str) -> None:
    """For a file that lies behind a link: the folder around it is then the worker's own, where a hook can log."""
    os.symlink(os.path.realpath(path), _cleared(places, profile, path))


def _cleared(places: Places, profile: Profile, path: str) -> str:
    """Where the worker's own file belongs, with plain folders on the way and nothing in its place."""
    for folder in reversed(parents(path)):
        if folder != places.config and within(folder, places.config):
            private = _private_path(places, profile, folder)
            if os.path.islink(private) or not os.path.isdir(private):
                files.remove(private)
                os.mkdir(private, 0o700)
    private = _private_path(places, profile, path)
    files.remove(private)
    return private


def _mirror_folders(places: Places, profile: Profile, named: Iterable[str]) -> None:
    """A hook that writes to a folder of its own expects to find it. The worker's is empty."""
    wanted = {parent for path in named for parent in parents(path)}
    for pattern in ("*", "hooks/*", "plugins/data"):
        wanted.update(glob.glob(f"{glob.escape(places.config)}/{pattern}"))
    for folder in sorted(wanted):
        rule = profile.decide(folder)
        if rule.path == places.config != folder and os.path.isdir(folder):
            private = rule.real_path(folder)
            if os.path.realpath(private) == private:
                with suppress(OSError):  # the worker has put something else there
                    os.mkdir(private, 0o700)


def _private_path(places: Places, profile: Profile, path: str) -> str:
    real = profile.decide(path).real_path(path)
    assert not within(real, places.config) and real != path
    return real


def _replace(path: str, value: object) -> None:
    files.remove(path)
    files.save(path, value)
