"""Reads the conversations that Codex saves in a worker's home. The worker writes there, so no link is followed."""

import os
import re
import shlex
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from confine import files
from confine.agents.base import Copying, Follower
from confine.agents.codex import turn
from confine.agents.protocol import Greeted, Signal
from confine.agents.reading import saved_lines
from confine.model import events
from confine.model.events import TEXT_LIMIT, Event
from confine.model.text import clip
from confine.model.turns import Said
from confine.no_links import entered
from confine.policy.conversations import is_session_id, new_session_id

_ID_LENGTH = 36
_SPEECH = ("UserMessage", "AgentMessage")


class Record(Struct):
    type: str = ""
    payload: dict[str, Any] = {}
    timestamp: datetime | None = None


def sizes(home: str) -> dict[str, int]:
    """The length of each thread's file, by the thread's id."""
    return {thread: size for thread, _, _, size in _files(home)}


def exists(home: str, thread: str) -> bool:
    return thread in sizes(home)


def records(home: str, thread: str, offset: int = 0) -> Iterator[tuple[Record, int]]:
    """Each with the offset at which the next begins. A last line that is still being written is left out."""
    for found, folder, name, _ in _files(home):
        if found == thread:
            for line, following in saved_lines(name, offset, folder):
                yield files.decode(line, Record) or Record(), following
            return


def messages_held(home: str, thread: str, ids: set[str]) -> frozenset[str]:
    """Those of these messages that a resumed Codex will have."""
    if not ids:
        return frozenset()
    items = (record.payload.get("item", record.payload) for record, _ in records(home, thread))
    return frozenset(ids & {str(item.get("client_id")) for item in items if isinstance(item, dict)})


def copy_until(copying: Copying, home: str, target: str) -> str | None:
    """Make a new thread of the turns that had begun by then. Codex fills its databases from the file."""
    said = copying.said
    if not exists(home, said.session_id):
        return None
    thread, name = new_session_id(), f"rollout-{time.strftime('%FT%H-%M-%S')}"
    # Codex looks into the folder that a thread names, and a fork's source is closed to it.
    old, new = (files.encode(each.folder)[1:-1] for each in (copying.source, copying.target))
    old_folder = re.compile(re.escape(old) + rb"(?![\w.-])")
    files.make_private_folder(target)
    with entered(f"{target}/sessions/{time.strftime('%Y/%m/%d')}", make_below=target) as into:
        handle = os.open(f"{name}-{thread}.jsonl", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=into)
    with open(handle, "wb") as copy:
        for line in _lines_until(said, home):
            copy.write(old_folder.sub(lambda _: new, line.replace(said.session_id.encode(), thread.encode())))
    return thread


def _lines_until(said: Said, home: str) -> Iterator[bytes]:
    for found, folder, name, _ in _files(home):
        if found == said.session_id:
            for line, _ in saved_lines(name, 0, folder):
                record = files.decode(line, Record) or Record()
                is_later = record.timestamp and record.timestamp.timestamp() + 0.001 > said.until
                if is_later and record.payload.get("type") == "task_started":
                    return
                yield line
            return


def _files(home: str) -> Iterator[tuple[str, int, str, int]]:
    """A thread's id, its folder's descriptor, its file's name and its length."""
    with suppress(OSError, RecursionError):
        for _, _, names, folder in os.fwalk(f"{home}/sessions"):
            for name in names:
                thread = name.removesuffix(".jsonl")[-_ID_LENGTH:]
                if name.endswith(".jsonl") and is_session_id(thread):
                    status = os.lstat(name, dir_fd=folder)
                    if stat.S_ISREG(status.st_mode):
                        yield thread, folder, name, status.st_size


class _Part(Struct):
    text: str = ""


class _Item(Struct):
    type: str
    id: str = ""
    content: list[_Part] = []
    command: list[str] = []
    aggregated_output: str | None = None
    status: str = ""
    changes: dict[str, dict[str, Any]] = {}
    server: str = ""
    tool: str = ""
    arguments: Any = None


class _Tokens(Struct):
    total_tokens: int = 0


class _Use(Struct):
    total_token_usage: _Tokens
    last_token_usage: _Tokens
    model_context_window: int | None = None


class _News(Struct):
    type: str = ""
    item: _Item | None = None
    info: _Use | None = None
    last_agent_message: str | None = None
    error: turn.Failure | None = None


class RolloutFollower(Follower):
    """Follows a conversation through its saved file, while a person has Codex's own interface open."""

    def __init__(self, home: str, thread: str | None) -> None:
        self._home = home
        self._thread = thread
        self._offsets = sizes(home)

    def news(self, *, running: bool) -> Iterator[Event | Signal]:
        """After /new the person talks in another thread, and the worker goes on in that one."""
        for thread, size in sorted(sizes(self._home).items()):
            if size <= self._offsets.get(thread, 0) or self._is_a_subagents(thread):
                continue
            for record, offset in records(self._home, thread, self._offsets.get(thread, 0)):
                self._offsets[thread] = offset
                if record.type == "event_msg":
                    with suppress(msgspec.ValidationError, UnicodeError):
                        yield from self._tell(thread, msgspec.convert(record.payload, _News))

    def _is_a_subagents(self, thread: str) -> bool:
        first = next((record for record, _ in records(self._home, thread)), Record())
        return not isinstance(first.payload.get("source"), str)

    def _tell(self, thread: str, news: _News) -> Iterator[Event | Signal]:
        if news.type == "task_complete":
            error = clip(news.error.message, 4000) if news.error else ""
            yield from self._end(events.TurnEnded(clip(news.last_agent_message or "", 4000), error))
        elif news.type == "turn_aborted":
            yield events.Notice("Interrupted")
            yield from self._end(events.TurnEnded(interrupted=True))
        elif news.type == "token_count" and news.info:
            use = news.info
            total, last = use.total_token_usage.total_tokens, use.last_token_usage.total_tokens
            yield turn.usage(total, last, use.model_context_window)
        elif news.type == "item_completed" and news.item:
            if news.item.type in _SPEECH:
                yield from self._begin_in(thread)
            yield from _of_item(news.item)

    def _begin_in(self, thread: str) -> Iterator[Event | Signal]:
        """Codex also counts a command typed after a ! as a turn. That finishes no work, so crew does not."""
        if thread != self._thread:
            self._thread = thread
            yield Greeted(thread)
        yield from self._begin()


def _of_item(saved: _Item) -> Iterator[Event]:
    text = clip("\n".join(part.text for part in saved.content), TEXT_LIMIT)
    if saved.type in _SPEECH:
        yield events.Prompt(text) if saved.type == "UserMessage" else events.Text(text)
        return
    changes = [
        turn.Change(path, str(change.get("unified_diff") or change.get("content", "")), {"type": change.get("type")})
        for path, change in saved.changes.items()
    ]
    item = turn.Item(
        type=saved.type[:1].lower() + saved.type[1:],
        id=saved.id,
        status=saved.status,
        command=shlex.join(saved.command),
        aggregated_output=saved.aggregated_output,
        changes=changes,
        server=saved.server,
        tool=saved.tool,
        arguments=saved.arguments,
    )
    call = turn.tool_call(item)
    if call:
        yield call
        yield turn.tool_result(item)
