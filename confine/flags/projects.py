"""Which conversations are in the projects folder. It looks at names and sizes, and never opens a transcript."""

import os
from contextlib import suppress
from typing import NamedTuple

from confine.model.shown import Conversation


class Projects(NamedTuple):
    by_project: dict[str, list[Conversation]]
    identity: int | None = None
    problem: str | None = None


def scan(root: str, earlier: Projects | None = None, changed: set[str] | None = None) -> Projects:
    """With `changed`, only those projects are listed again."""
    try:
        names, identity = os.listdir(root), os.stat(root).st_ino
    except FileNotFoundError:
        return Projects({})
    except OSError as error:
        return Projects({}, None, f"the projects folder can't be read: {error.strerror}")
    known = {} if earlier is None or changed is None else earlier.by_project
    stale = changed or set()
    found = {name: known[name] if name in known and name not in stale else _list(root, name) for name in names}
    return Projects(found, identity)


def _list(root: str, project: str) -> list[Conversation]:
    folder, found = os.path.join(root, project), []
    if os.path.islink(folder):
        return [Conversation(project, "", 0, 0, True)]
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith(".jsonl") or entry.is_symlink():
                with suppress(OSError):
                    status = entry.stat(follow_symlinks=False)
                    found.append(Conversation(project, entry.name, status.st_size, status.st_mtime, entry.is_symlink()))
    return found


def subagent_count(root: str, conversation: Conversation) -> int:
    try:
        names = os.listdir(os.path.join(root, conversation.project, conversation.session_id, "subagents"))
    except OSError:
        return 0
    return sum(name.endswith(".jsonl") for name in names)


def needs_audit(before: Projects, after: Projects, session_id: str, own_project: str) -> bool:
    """Whether something changed that the keeper of this session should look at and flag."""
    if after.identity != before.identity:
        return True
    for project, conversations in after.by_project.items():
        if conversations is not before.by_project.get(project):
            for conversation in conversations:
                if conversation.file.startswith(session_id) and (conversation.is_link or project != own_project):
                    return True
    return False
