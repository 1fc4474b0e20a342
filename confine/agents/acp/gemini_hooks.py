"""Reports the user's Gemini hooks that fail. Gemini says nothing of them over ACP, so each leaves a note itself."""

import os
import shlex
import stat
from collections.abc import Iterator
from contextlib import suppress

from confine.agents.acp.settings import Json, table
from confine.agents.protocol import Emit, Signal
from confine.agents.troubles import Troubles
from confine.model import events

NOTES = "failed-hooks"
_MOST_BYTES = 2**20
_NOTING = """{{ crew_words=$( (
{command}
) 2>&1 >&3 ); crew_code=$?; }} 3>&1
printf %s "$crew_words" >&2
[ $crew_code = 0 ] || printf '%s %s (exit code %s)\\0' {event} "$crew_words" $crew_code >> {notes}
exit $crew_code"""
"""Gemini gets the hook's output and exit code as they are."""


def noting_failures(settings: Json, notes: str) -> Json:
    """`notes` is the file's path as the worker sees it."""
    for event, groups in table(settings, "hooks").items():
        for hook in (hook for group in _tables(groups) for hook in _tables(group.get("hooks"))):
            if isinstance(command := hook.get("command"), str):
                hook.setdefault("name", command)  # the user turns a hook off by its name, or else by its command
                hook["command"] = _NOTING.format(command=command, event=shlex.quote(event), notes=shlex.quote(notes))
    return settings


def _tables(value: object) -> Iterator[Json]:
    return (item for item in (value if isinstance(value, list) else []) if isinstance(item, dict))


class HookReporter:
    """Passes Gemini's events on, with the new notes before the end of each tool call and turn."""

    def __init__(self, emit: Emit, notes: str) -> None:
        self._emit, self._notes = emit, notes
        self._offset = 0
        self._troubles = Troubles()

    def emit(self, news: events.Event | Signal) -> None:
        if isinstance(news, events.ToolResult | events.TurnEnded):
            for note in filter(None, self._new_text().split("\0")):
                event, _, words = note.partition(" ")
                for notice in self._troubles.of_hook(event, "failed", words):
                    self._emit(notice)
        self._emit(news)

    def _new_text(self) -> str:
        """The worker can put anything in the file's place."""
        with suppress(OSError), open(os.open(self._notes, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                file.seek(self._offset)
                text = file.read(_MOST_BYTES)
                self._offset += len(text)
                return text.decode(errors="replace")
        return ""
