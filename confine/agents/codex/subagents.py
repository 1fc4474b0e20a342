"""Codex's subagents. Each is a thread of its own, and may work on after the turn that started it."""

from collections.abc import Callable
from functools import partial

import msgspec
from msgspec import Struct, structs

from confine.agents.codex.turn import Turn
from confine.agents.protocol import Emit, Signal
from confine.agents.reading import Json, table
from confine.model import events
from confine.model.text import one_line

_MOST_THREADS = 1000
_MOST_NAMED = 20


class _Activity(Struct, rename="camel"):
    kind: str
    agent_thread_id: str
    agent_path: str = ""


class Subagents:
    def __init__(self, emit: Emit, stop: Callable[[str, Turn], None]) -> None:
        self.running: dict[str, Turn] = {}
        """By thread."""
        self._emit, self._stop = emit, stop
        self._names: dict[str, str] = {}
        self._tokens: dict[str, int] = {}

    @property
    def tasks(self) -> tuple[str, ...]:
        return tuple(map(self._name, list(self.running)[:_MOST_NAMED]))

    def note(self, item: Json) -> None:
        """What one thread says of another. A new subagent counts as running before its own first word."""
        activity = msgspec.convert(item, _Activity)
        thread = activity.agent_thread_id
        if activity.kind == "started" and thread not in self._names and len(self._names) < _MOST_THREADS:
            self._names[thread] = one_line(activity.agent_path.rpartition("/")[2], 100)
            self._emit(events.Notice(f"Codex started {self._name(thread)}"))
            if thread not in self._tokens:
                self._begin(thread)
        elif activity.kind in ("completed", "interrupted") and thread in self.running and not self.running[thread].id:
            del self.running[thread]

    def hear(self, thread: str, method: str, params: Json, *, are_wanted: bool) -> None:
        if method == "turn/started":
            self._begin(thread)
        turn = self.running.get(thread)
        if turn is None or method == "item/agentMessage/delta":  # its words come whole, so that speakers don't mix
            return
        ending = turn.hear(method, params)
        if ending or method == "thread/closed" or table(params, "status").get("type") == "notLoaded":
            del self.running[thread]
        if ending and ending.error:
            self._emit(events.Notice(f"Codex's {self._name(thread)} failed: {one_line(ending.error, 600)}", "warning"))
        if method == "turn/started" and not are_wanted:
            self._stop(thread, turn)

    def stop(self) -> None:
        for thread, turn in self.running.items():
            self._stop(thread, turn)

    def _name(self, thread: str) -> str:
        return f"subagent {self._names.get(thread, '')}".strip()

    def _begin(self, thread: str) -> None:
        if thread not in self.running and (thread in self._tokens or len(self._tokens) < _MOST_THREADS):
            self._tokens.setdefault(thread, 0)
            self.running[thread] = Turn(partial(self._pass_on, thread), None)

    def _pass_on(self, thread: str, news: events.Event | Signal) -> None:
        match news:
            case events.Text() | events.Thinking() | events.ToolCall():
                self._emit(structs.replace(news, parent=one_line(thread, 100)))
            case events.Usage(context_used=int(last), session_tokens=int(total)):
                # Its first total may hold what was counted before: in an earlier launch, or for the thread it copies.
                before, self._tokens[thread] = self._tokens[thread] or total - last, total
                self._emit(events.Usage(subagent_tokens=max(total - before, 0)))
            case events.ToolResult() | events.Notice(level="warning") | events.Usage():
                self._emit(news)
