"""Where Claude Code saves conversations, and the checks that keep every one but a worker's own closed.

Many files add rules to a profile. None of them is trusted with this: `check_closed` judges the finished profile before
each launch, and needs nothing from them.
"""

import os
import re
import shlex
import stat
import sys

from msgspec import Struct

from confine.model.errors import RefusalCode, Refused
from confine.model.paths import within
from confine.model.profile import Access, Profile, Rule
from confine.policy.host_layout import aliases
from confine.policy.places import Places

LONGEST_CERTAIN_PATH = 199
"""From 200 characters on, Claude Code may shorten and hash the name, and its versions disagree on how."""

_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_DATA_VOLUME = "/System/Volumes/Data"


def is_session_id(text: str) -> bool:
    return _ID.fullmatch(text) is not None


def new_session_id() -> str:
    import uuid

    return str(uuid.uuid4())


def project_name(folder: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "-", folder)


def files_of(places: Places, session_id: str) -> list[str]:
    """Every transcript or side folder that bears this id, in any project."""
    try:
        projects = os.listdir(places.projects)
    except OSError:
        return []
    names = [spelling + suffix for spelling in {session_id, session_id.upper()} for suffix in (".jsonl", "")]
    paths = (os.path.join(places.projects, project, name) for project in projects for name in names)
    return [path for path in paths if os.path.lexists(path)]


class Session(Struct, frozen=True):
    """One worker's conversation and its real place."""

    id: str
    project: str

    @classmethod
    def of(cls, places: Places, folder: str, session_id: str) -> "Session":
        return cls(session_id, os.path.join(places.projects, project_name(folder)))

    @property
    def transcript(self) -> str:
        return os.path.join(self.project, self.id + ".jsonl")

    @property
    def side_folder(self) -> str:
        """Holds subagents' transcripts and large tool results."""
        return os.path.join(self.project, self.id)

    @property
    def prepared_folders(self) -> list[str]:
        return [os.path.dirname(self.project), self.project]

    def saved_bytes(self) -> int:
        try:
            return os.lstat(self.transcript).st_size
        except OSError:
            return 0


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


def check_closed(places: Places, profile: Profile, resumed: str | None = None) -> None:
    """Raises Refused unless the profile closes the projects folder and the prompt history, under each of their names.

    The one exception is the worker's own conversation. That is `resumed`, which it had before, or one that is new.
    """
    closed = [Rule(path, Access.CLOSED, "", locked=True) for path in (places.projects, places.history)]
    tops = [rule.path for rule in (*closed, *aliases(closed, profile))]
    for top in tops:
        if not _stays_closed(profile, top):
            raise _left_open(top, profile.decide(top))
    if places.projects not in profile.conversation_folders:  # the back ends' care for links goes by this
        raise _left_open(places.projects, profile.decide(places.projects))
    for rule in profile.rules:
        path = os.path.normpath(rule.path)
        if any(within(path, top) for top in tops) and not (_hides(rule) or _is_own(places, rule, resumed)):
            raise _left_open(path, rule)
        backing = rule.backing and os.path.normpath(rule.backing)
        if backing and (not within(backing, places.data) or any(_overlap(backing, top) for top in tops)):
            raise _left_open(backing, rule)


def _stays_closed(profile: Profile, path: str) -> bool:
    """Inside a writable folder, the mount that closes a place falls off when the user's Claude replaces that place."""
    rule = profile.decide(path)
    if rule.path != path or not _hides(rule):
        return False
    while rule.access.hides and not rule.is_home and rule.path != "/":
        rule = profile.enclosing(rule)
    return rule.access is not Access.WRITE


def _hides(rule: Rule) -> bool:
    """A private place needs a backing here, since the gate takes one that has none for the real place."""
    return rule.is_closed_by_name if rule.backing is None else rule.access is Access.PRIVATE


def _is_own(places: Places, rule: Rule, resumed: str | None) -> bool:
    project, name = os.path.split(rule.path)
    session = Session(name.removesuffix(".jsonl"), project)
    is_in_a_project = os.path.dirname(project) == places.projects and os.path.normpath(project) == project
    is_exact = rule.access is Access.WRITE and rule.by_name and not rule.prefix
    is_new = not (os.path.lexists(session.transcript) or os.path.lexists(session.side_folder))
    return is_in_a_project and is_exact and is_session_id(session.id) and (session.id == resumed or is_new)


def _overlap(one: str, other: str) -> bool:
    return within(one, other) or within(other, one)


def _left_open(path: str, rule: Rule) -> Refused:
    reason = f"The worker's rules would leave your conversations open at {path} ({rule.reason})."
    fix = "Take that path out of your profile or settings. If neither names it, report this as a hole in crew."
    return Refused("self_test_failed", reason, fix, path)


def _name_config(places: Places, path: str) -> str:
    """On macOS the variable also picks the Keychain item, so a new value alone would sign the user out."""
    fix = f"Set CLAUDE_CONFIG_DIR={path}"
    if sys.platform != "darwin":
        return fix
    old = places.env.get("CLAUDE_CONFIG_DIR", "")
    return f"{fix} and, to stay signed in, CLAUDE_SECURESTORAGE_CONFIG_DIR={shlex.quote(old)}"


def _linked(code: RefusalCode, path: str) -> Refused:
    reason = f"{path} is linked, so its contents have a second name that crew can't close."
    return Refused(code, reason, "Replace the link with the real thing, and remove the other name.", path)
