"""How Claude Code names a conversation's files."""

import os
import re

from msgspec import Struct

from confine.policy.places import Places

LONGEST_CERTAIN_PATH = 199
"""From 200 characters on, Claude Code may shorten and hash the name, and its versions disagree on how."""

_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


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
