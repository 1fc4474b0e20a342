"""What the whole crew is doing, in one list."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from confine.model import events
from tui.asking import ask_then
from tui.conversation.blocks import flag_mark, flag_text
from tui.look import words
from tui.look.tones import Span, Tone
from tui.messages import READ_PATIENCE, HoldKeys
from tui.screens.base import Desk, Listing
from tui.widgets.table import Column, Table

_MOST_ROWS = 2000
_MOST_WORKERS = 100
_TAIL = 32 * 1024


class Happening(NamedTuple):
    time: float
    worker: str
    offset: int
    text: str
    tone: Tone


class ActivityView(Listing[Happening]):
    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self._happenings: list[Happening] = []
        self._read_to: dict[str, int] = {}
        self._has_read: Callable[[], bool] = lambda: True

    def make_table(self) -> Table[Happening]:
        columns: list[Column[Happening]] = [
            Column("TIME", 8, lambda row: (words.clock(row.time), "dim")),
            Column("WORKER", 12, lambda row: (row.worker, "strong")),
            Column("WHAT", 0, lambda row: (row.text, row.tone)),
        ]
        return Table(columns, lambda row: (row.worker, row.offset), "Nothing has happened yet.")

    def update_body(self) -> None:
        if self._has_read():
            in_reach = (worker for worker in self.board.everyone if not worker.stale_since)
            recent = sorted(in_reach, key=lambda worker: (worker.is_live, worker.created))[-_MOST_WORKERS:]
            self._has_read = ask_then(
                self, lambda: [row for each in recent for row in self._read(each.name)], self._add
            )
        super().update_body()

    def on_mount(self) -> None:
        self.update_body()
        self.post_message(HoldKeys(self._has_read, READ_PATIENCE))

    def _add(self, fresh: list[Happening]) -> None:
        if not fresh:
            return
        following = not self.table.rows or self.table.current is self.table.rows[-1]
        self._happenings = sorted(self._happenings + fresh)[-_MOST_ROWS:]
        super().update_body()
        if following and self.table.rows and self.table.current is not self.table.rows[-1]:
            self.table.action_move(_MOST_ROWS)

    def rows(self) -> tuple[str, Sequence[Happening]]:
        return "The whole crew", self._happenings

    def _read(self, name: str) -> list[Happening]:
        """Of a flood, only the end."""
        start = self._read_to.get(name, 0)
        size = self.host.journals.size(name)
        if size == start:
            return []
        if 0 < size - start <= _TAIL:
            page = self.host.journals.read_forward(name, start, 4 * _TAIL)
        else:
            page = self.host.journals.read_backward(name, size, _TAIL)
        self._read_to[name] = page.end
        lines = ((offset, event, _line(event)) for offset, event in page.entries)
        return [Happening(event.time, name, offset, line[0][:1000], line[1]) for offset, event, line in lines if line]

    def facts(self, row: Happening) -> list[tuple[str, str]]:
        return [("what", row.text), ("enter", f"goes to this place in {row.worker}'s output")]

    def on_table_chosen(self) -> None:
        if row := self.table.current:
            self.leave_for(row.worker, row.offset)


def _line(event: events.Event) -> Span | None:
    match event:
        case events.Prompt(text):
            return f"❯ {text}", "strong"
        case events.ToolCall():
            return f"▸ {event.tool} {event.summary}", "plain"
        case events.Output(text) if text.strip():
            return text.rstrip().rpartition("\n")[2], "plain"
        case events.TurnEnded(result) if result:
            return f"✓ {result}", "good"
        case events.Checked(passed):
            return ("✓ check passed", "good") if passed else ("✗ check failed", "bad")
        case events.Flagged(flag):
            return f"{flag_mark(flag)[0]} {flag.reason}: {flag.path}", flag_text(flag)[1]
    note = words.note(event)
    return (note, "warn" if isinstance(event, events.Asked) else "dim") if note else None
