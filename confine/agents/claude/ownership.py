"""Knows how much of a worker's transcript is its own.

The user can carry a worker's conversation on with their own `claude --resume`, which appends to the same file. What
they say there is theirs. So the worker is stopped, and it later goes on in a copy of the part that came before.
"""

import glob
import os
import re
import shutil
import stat
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

from msgspec import Struct, structs

from confine import files
from confine.agents.base import Audit
from confine.agents.claude.transcript import lines_from
from confine.model import events
from confine.model.events import Event, Finding
from confine.no_links import open_plain
from confine.policy.conversations import Session, files_of
from confine.policy.places import Places

_SAID_BY_CLAUDE = ("<task-notification>", "[Request interrupted")
_PROMPTS_KEPT = 8
_SAVE_PATIENCE = 2.0
_CARRIED_ON = (
    "its conversation was opened outside crew, and what is said there is not for the worker. "
    "Send it a message, and it goes on in a copy from before that"
)
_NOT_SAVED = "The transcript is not being saved, so this conversation can't be resumed."


class _Mark(Struct, frozen=True):
    """The keeper's note, which no worker can reach."""

    size: int
    """The transcript is the worker's own up to here."""
    at: float
    """When the worker was last seen at work. Claude saves late, so its own records from before then may follow."""
    is_final: bool = False
    """The worker had ended, so nothing that follows is its own."""
    awaited: tuple[int, ...] = ()
    """Checksums of the prompts of a turn that was under way."""


class _Message(Struct):
    content: Any = None


class _Record(Struct, rename="camel"):
    type: str = ""
    timestamp: datetime | None = None
    content: Any = None
    message: _Message | None = None
    is_meta: bool = False
    is_sidechain: bool = False

    @property
    def prompt(self) -> str | None:
        """What a person typed, if this record holds that."""
        said = self.message.content if self.type == "user" and self.message else None
        said = self.content if self.type == "queue-operation" else said
        if isinstance(said, list):
            texts = [part.get("text", "") for part in said if isinstance(part, dict) and "tool_use_id" not in part]
            said = "\n".join(map(str, texts)) if texts else None
        is_typed = isinstance(said, str) and not (self.is_meta or self.is_sidechain or said.startswith(_SAID_BY_CLAUDE))
        return said if is_typed else None


class _Running(Struct, rename="camel"):
    pid: int
    session_id: str


class Ownership:
    def __init__(self, places: Places, session: Session, private: str) -> None:
        self._places, self._session = places, session
        self._path = f"{private}/own-part-of-{session.id}.json"
        self._mark = files.load(self._path, _Mark)
        self._is_at_work = self._is_always_at_work = False

    def own_part(self) -> int | None:
        """How many bytes are the worker's, if someone else has written after them or is about to. Otherwise None."""
        mark = self._mark
        if mark is None:
            return None
        is_taken = self._is_open_outside()
        if mark.is_final:
            return mark.size if is_taken or self._session.saved_bytes() > mark.size else None
        end, first_later = mark.size, None
        for line in lines_from(self._session, mark.size):
            record = files.decode(line, _Record) or _Record()
            if record.timestamp and record.timestamp.timestamp() > mark.at:
                first_later = end if first_later is None else first_later
                is_taken |= record.prompt is not None and _checksum(record.prompt) not in mark.awaited
            end += len(line)
        return (end if first_later is None else first_later) if is_taken else None

    def copy_own_part(self, size: int, new: Session, until: float | None = None) -> None:
        """The worker wrote these files, so no link is followed. With `until`, the cost so far is left out."""
        old_id, new_id = self._session.id.encode(), new.id.encode()
        with open(os.open(new.transcript, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as copy:
            for line in lines_from(self._session, 0, size):
                if until and line.startswith(b'{"type":"cost-state"'):
                    continue
                # The model's thinking is signed, so in its own words the old id stays.
                where = rb'(?<="sessionId":")' if b'"type":"assistant"' in line else b""
                copy.write(re.sub(where + old_id, new_id, line))
        side, until = self._session.side_folder, until or (self._mark.at if self._mark else 0)
        for folder, _, names in () if os.path.islink(side) else os.walk(side):
            for path in (f"{folder}/{name}" for name in names):
                found = os.lstat(path)
                if stat.S_ISREG(found.st_mode) and found.st_nlink == 1 and found.st_mtime <= until:
                    target = new.side_folder + path.removeprefix(side)
                    files.make_private_folder(os.path.dirname(target))
                    with suppress(OSError), open_plain(path) as original, open(target, "xb") as copy:
                        shutil.copyfileobj(original, copy)
                        copy.flush()
                        os.utime(target, ns=(found.st_atime_ns, found.st_mtime_ns))

    def begin(self, *, tells_turns: bool) -> None:
        """For a launch. Where crew is not told of turns, it takes the worker to be at work throughout."""
        self._is_at_work = self._is_always_at_work = not tells_turns
        self._note(_Mark(self._session.saved_bytes(), time.time()))

    def saw(self, event: events.Event) -> None:
        mark = self._mark
        if mark is None or mark.is_final or self._is_always_at_work:
            return
        if isinstance(event, events.Prompt):
            self._is_at_work = True
            self._note(structs.replace(mark, awaited=(*mark.awaited[-_PROMPTS_KEPT:], _checksum(event.text))))
        elif isinstance(event, events.TurnStarted):
            self._is_at_work = True
        elif isinstance(event, events.TurnEnded) and not self.is_lost(running=True):
            self._is_at_work = False
            self._note(_Mark(self._session.saved_bytes(), time.time()))

    def is_lost(self, *, running: bool) -> bool:
        """Looks again, and notes how far the worker's own part has come. Once it is lost, that note stays."""
        mark, size = self._mark, self._session.saved_bytes()
        if mark is None or mark.is_final:
            return running and mark is not None
        own = (mark.size if self._is_open_outside() else None) if self._is_at_work else self.own_part()
        if own is not None:
            self._note(_Mark(own, mark.at, is_final=True))
        elif not running or (self._is_at_work and size != mark.size):
            self._note(_Mark(size, time.time(), is_final=not running, awaited=mark.awaited))
        return own is not None

    def _is_open_outside(self) -> bool:
        """Each Claude says here which conversation it has open. A worker's says so in a private folder."""
        for path in glob.glob(f"{glob.escape(self._places.config)}/sessions/*.json"):
            running = files.load(path, _Running)
            if running and running.session_id.lower() == self._session.id and running.pid > 0:
                with suppress(OSError, OverflowError):
                    os.kill(running.pid, 0)
                    return True
        return False

    def _note(self, mark: _Mark) -> None:
        self._mark = mark
        with suppress(OSError):  # a full disk stops the worker by way of its journal
            files.save(self._path, mark)


def _checksum(text: str) -> int:
    return zlib.crc32(text.strip().encode(errors="replace"))


class ConversationAudit(Audit):
    """Watches a Claude worker's place in the projects folder, for what no denial would show."""

    def __init__(self, places: Places, session: Session, ownership: Ownership) -> None:
        self._ownership = ownership
        self._places = places
        self._session = session
        self._projects = _inode(places.projects)
        self._size_before = 0
        self._save_due: float | None = None

    def saw(self, event: Event) -> None:
        self._ownership.saw(event)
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
        return _CARRIED_ON if self._ownership.is_lost(running=running) else None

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
