"""Watches a Claude worker's place in the projects folder."""

import os
import time
from collections.abc import Iterator

from confine.agents.base import Audit
from confine.agents.claude.custody import Custody
from confine.model import events
from confine.model.events import Event, Finding
from confine.policy.places import Places
from confine.policy.session import Session, files_of

_SAVE_PATIENCE = 2.0
_CARRIED_ON = (
    "its conversation was opened outside crew, and what is said there is not for the worker. "
    "Send it a message, and it goes on in a copy from before that"
)
_NOT_SAVED = "The transcript is not being saved, so this conversation can't be resumed."


class ConversationAudit(Audit):
    def __init__(self, places: Places, session: Session, custody: Custody) -> None:
        self._custody = custody
        self._places = places
        self._session = session
        self._projects = _inode(places.projects)
        self._size_before = 0
        self._save_due: float | None = None

    def saw(self, event: Event) -> None:
        self._custody.saw(event)
        if isinstance(event, events.Prompt):
            self._size_before, self._save_due = self._session.saved_bytes(), None
        elif isinstance(event, events.TurnEnded) and event.result:
            self._save_due = time.monotonic() + _SAVE_PATIENCE

    def findings(self, *, thorough: bool, running: bool) -> Iterator[Finding]:
        if thorough:
            yield from self._misplaced()
        if self._went_unsaved(running=running):
            yield Finding(self._session.transcript, "a turn finished and its transcript did not grow", _NOT_SAVED)

    def reason_to_stop(self, *, running: bool) -> str | None:
        return _CARRIED_ON if self._custody.is_lost(running=running) else None

    def _misplaced(self) -> Iterator[Finding]:
        session, projects = self._session, self._places.projects
        now = _inode(projects)
        if now and now != self._projects:
            self._projects = now
            yield Finding(projects, "the projects folder was replaced while the worker ran; it is still closed")
        for path in (projects, session.project, session.transcript, session.side_folder):
            if os.path.islink(path):
                yield Finding(path, "a link was planted where the worker's conversation belongs; it is not followed")
        for path in files_of(self._places, session.id):
            if os.path.dirname(path) != session.project:
                yield Finding(path, "the worker's session id turned up under another project")

    def _went_unsaved(self, *, running: bool) -> bool:
        """Claude reports success even when it could not write. A running one is given a moment to do so."""
        if self._save_due is None or (running and time.monotonic() < self._save_due):
            return False
        self._save_due = None
        return self._session.saved_bytes() <= self._size_before


def _inode(path: str) -> int | None:
    try:
        return os.lstat(path).st_ino
    except OSError:
        return None
