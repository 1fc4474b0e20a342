"""Folds events into blocks."""

from collections.abc import Callable, Iterable

from confine.model import events
from confine.model.page import Entry
from tui.conversation.blocks import (
    LONGEST_LINE,
    LONGEST_MARKDOWN,
    Block,
    Call,
    Note,
    Printed,
    Prose,
    flag_mark,
    flag_text,
)
from tui.look import words
from tui.look.tones import STATES, Tone

_LINES_PER_BLOCK = 24
_PARAGRAPHS_UP_TO = 1000
_LEVELS: dict[str, Tone] = {"info": "dim", "warning": "warn", "error": "bad"}


class Fold:
    def __init__(
        self, entries: Iterable[Entry], folder: str = "", is_expanded: Callable[[str], bool] = lambda _: False
    ) -> None:
        self.blocks: list[Block] = []
        self.calls: dict[str, Call] = {}
        self._folder = folder
        self._follows_check = False
        self._is_expanded = is_expanded
        self.extend(entries)

    def extend(self, entries: Iterable[Entry]) -> None:
        for offset, event in entries:
            self._add(offset, event)
            self._follows_check = isinstance(event, events.Checked)

    def _add(self, offset: int, event: events.Event) -> None:
        key = (offset, 0)
        match event:
            case events.Output(text):
                self._print(offset, text)
            case events.Text():
                self._say(offset, event)
            case events.Prompt(text):
                self.blocks.append(Note(key, ("❯ ", "accent"), text, "strong", gap=True))
            case events.ToolCall():
                self.calls[event.id] = call = Call(key, event, self._folder, self._is_expanded(event.id))
                self.blocks.append(call)
            case events.ToolResult():
                if event.id in self.calls:
                    self.calls[event.id].finish(event)
            case events.Flagged(flag) if flag.call in self.calls:
                self.calls[flag.call].flags.append(flag)
                self.calls[flag.call].forget()
            case events.Flagged(flag):
                mark, tone = flag_mark(flag)
                self.blocks.append(Note(key, (f"{mark} ", tone), *flag_text(flag)))
            case events.Checked(passed, output):
                label = "✓ check passed " if passed else "✗ check failed "
                self.blocks.append(Note(key, (label, "good" if passed else "bad"), output, gap=True))
            case _:
                self._note(offset, event)

    def _note(self, offset: int, event: events.Event) -> None:
        if isinstance(event, events.TurnEnded | events.Ended | events.Launched):
            for call in self.calls.values():
                if call.result is None and not call.abandoned:
                    call.abandoned = True
                    call.forget()
        if (text := words.note(event)) is None:
            return
        if isinstance(event, events.Ended) and event.state == "done" and self._follows_check:
            return  # "done" would read as a success, whatever the verdict above it
        mark, tone = "·", _LEVELS[event.level if isinstance(event, events.Notice) else "info"]
        if isinstance(event, events.Ended):
            mark, tone = STATES[event.state][0][0], STATES[event.state][1]
        elif isinstance(event, events.Asked):
            mark, tone = "◆", "warn"
        elif isinstance(event, events.TurnEnded):
            mark, tone = "✗", "bad"
        self.blocks.append(Note((offset, 0), (f"{mark} ", tone), text, tone))

    def _print(self, offset: int, text: str) -> None:
        last = self.blocks[-1] if self.blocks else None
        if isinstance(last, Printed) and not last.text.endswith("\n"):
            rest_of_line, newline, text = text.partition("\n")
            earlier, divider, line = last.text.rpartition("\n")
            line += rest_of_line
            line = line[line.rfind("\r", 0, -1) + 1 :][: LONGEST_LINE + 1]
            last.text = earlier + divider + line + newline
            last.forget()
        lines = text.split("\n")
        for number in range(0, len(lines), _LINES_PER_BLOCK):
            ending = "\n" if number + _LINES_PER_BLOCK < len(lines) else ""
            if part := "\n".join(lines[number : number + _LINES_PER_BLOCK]) + ending:
                self.blocks.append(Printed((offset, number), part))

    def _say(self, offset: int, event: events.Text) -> None:
        last = self.blocks[-1] if self.blocks else None
        # A growing block is drawn again with each piece, so a long answer is cut between its paragraphs.
        if event.continues and isinstance(last, Prose) and len(last.text) < 2 * LONGEST_MARKDOWN:
            at_a_break = last.text.endswith("\n\n") and last.text.count("```") % 2 == 0
            if len(last.text) < _PARAGRAPHS_UP_TO or not at_a_break:
                last.text += event.text
                last.forget()
                return
        self.blocks.append(Prose((offset, 0), event.text, nested=event.parent is not None))


def line_count(entries: Iterable[Entry]) -> int:
    """Roughly how many lines these events add, without drawing them."""
    count = 0
    for _, event in entries:
        if isinstance(event, events.Output | events.Text):
            count += event.text.count("\n") + (isinstance(event, events.Text) and not event.continues)
        else:
            count += isinstance(event, events.Prompt | events.ToolCall) or words.note(event) is not None
    return count
