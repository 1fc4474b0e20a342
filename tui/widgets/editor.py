"""Where a person writes to a worker. Textual's text area is slow to import, so no first frame imports this."""

import heapq
import re
from collections.abc import Callable
from typing import ClassVar

from textual import events
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.message import Message
from textual.widgets import TextArea

from confine.model.shown import SlashCommand
from confine.model.text import clean, one_line
from tui.asking import ask_then
from tui.drafts import message_to, refused_by
from tui.widgets.toned import drafts_of

_MOST_OFFERS = 8


class Editor(TextArea):
    """Enter sends, as in Claude Code. Pasted text keeps its lines. Its lower edge offers what Tab completes."""

    DEFAULT_CSS = """
    Editor {
        height: auto;
        min-height: 3;
        max-height: 35vh;
        background: transparent;
        border: round $foreground 25%;
        border-title-color: $foreground;
        border-subtitle-color: $foreground;
        border-subtitle-align: left;
        scrollbar-size-vertical: 1;
        &:focus { border: round $primary; }
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+j,shift+enter", "new_line", "new line")]

    class Submitted(Message):
        pass

    def __init__(self, placeholder: str, text: str = "", *, draft: str = "") -> None:
        """What is typed is kept under the key `draft`, until `sent` is called, and then shows in place of `text`."""
        self.commands: list[SlashCommand] = []
        self.takes_images = False
        self.earlier: list[str] = []
        """For the arrows to recall, before what this dashboard has sent."""
        self._list_files: Callable[[], list[str]] | None = None
        self._files: list[str] = []
        self._offers: list[str] = []
        self._chosen = 0
        self._recalled: list[str] = []
        self._place = 0
        self._draft, self._given, self._kept = draft, text, ""
        super().__init__(text, placeholder=placeholder, highlight_cursor_line=False)

    def on_mount(self) -> None:
        self._kept = drafts_of(self).get(self._draft)
        self._put(self._kept or self.text)

    def _keep(self, text: str) -> None:
        if self._draft and text != self._kept:
            self._kept = text
            drafts_of(self).keep(self._draft, text)

    def _put(self, text: str) -> None:
        self.text = text
        self.cursor_location = self.document.end

    def start_from(self, text: str) -> None:
        """For a text that comes late. What has been typed stays."""
        self._given = text
        self.text = self.text or text

    def sent(self) -> str:
        """The text, which is then no draft any more."""
        text = self.text.strip()
        if self._recalled:  # an earlier message is sent in place of the draft
            drafts_of(self).set_aside(self._recalled[-1])
        drafts_of(self).sent(text)
        self._keep("")
        self._recalled = []
        self._put(self._given)
        return text

    def on_text_area_changed(self) -> None:
        if self._recalled and self.text == self._recalled[self._place]:
            return
        if self._recalled:  # a recalled text is being edited, and the arrows must still find the draft
            drafts_of(self).set_aside(self._recalled[-1])
            self._recalled = []
        self._keep("" if self.text == self._given else self.text)

    def on_key(self, event: events.Key) -> None:
        step = {"up": -1, "down": 1}.get(event.key, 0)
        if event.key == "enter":
            self.post_message(self.Submitted())
        elif event.key == "tab" and self._offers:
            row, column = self.cursor_location
            self.replace(self._offers[self._chosen], (row, column - len(self._word)), (row, column))
        elif step and len(self._offers) > 1 and not self._recalled:
            self._chosen = (self._chosen + step) % len(self._offers)
            self._show_offers()
        elif not (step and self._recall(step)):
            return
        event.stop().prevent_default()

    def on_paste(self, event: events.Paste) -> None:
        """It runs before the text area's own, which inserts the text."""
        event.text = drafts_of(self).drop(event.text) if self.takes_images else event.text

    def action_new_line(self) -> None:
        self.insert("\n")

    def _recall(self, step: int) -> bool:
        at_edge = self.navigator.is_first_wrapped_line if step < 0 else self.navigator.is_last_wrapped_line
        if not self._recalled:
            if not at_edge(self.cursor_location) or step > 0:
                return False
            older = dict.fromkeys(reversed([*self.earlier, *drafts_of(self).history]))
            self._recalled = [*(clean(text) for text in reversed(older) if text and text != self.text), self.text]
            self._place = len(self._recalled) - 1
        elif not at_edge(self.cursor_location) and self.cursor_location != self.document.end:
            return False
        self._place = max(0, min(self._place + step, len(self._recalled) - 1))
        self._put(self._recalled[self._place])
        if self._place == len(self._recalled) - 1:
            self._recalled = []
        return True

    # Completing

    def offer_files(self, list_files: Callable[[], list[str]]) -> None:
        """It is called, in the background, at the first `@`."""
        self._list_files, self._files = list_files, []

    def offer_commands(self, commands: list[SlashCommand]) -> None:
        self.commands = commands
        self.update_suggestion()

    def _take_files(self, names: list[str]) -> None:
        self._files = names
        self.update_suggestion()

    @property
    def _word(self) -> str:
        """The slash command or mention that ends at the cursor."""
        row, column = self.cursor_location
        before = self.document[row][max(column - 300, 0) : column]
        found = re.search(r"(?<!\S)@\S*$", before) or (row == 0 and re.fullmatch(r"/\S*", before))
        return found[0] if found else ""

    def on_text_area_selection_changed(self) -> None:
        self.update_suggestion()

    def update_suggestion(self) -> None:
        word = self._word
        if word.startswith("@") and self._list_files:
            ask_then(self, self._list_files, self._take_files)
            self._list_files = None
        offers = [f"/{each.name} " for each in self.commands if word and f"/{each.name}".startswith(word)]
        offers = _mentions(word[1:], self._files) if word.startswith("@") else offers
        offers = [offer for offer in offers if offer.isprintable()][:_MOST_OFFERS]
        if offers != self._offers:
            self._offers, self._chosen = offers, 0
        self._show_offers()

    def _show_offers(self) -> None:
        offer, others = "".join(self._offers[self._chosen :][:1]), self._offers[self._chosen + 1 :]
        about = [f"{each.hint} {each.description}".strip() for each in self.commands if offer == f"/{each.name} "]
        rest = one_line(" ".join(others or about), 200)
        self.border_subtitle = Content.assemble(("Tab ", "dim"), (offer, "bold"), (f" {rest}", "dim")) if offer else ""
        self.suggestion = offer[len(self._word) :] if offer.startswith(self._word) else ""


def _mentions(typed: str, names: list[str]) -> list[str]:
    """Paths that start so come first, then files whose own name does, then any that holds it."""
    wanted = typed.casefold()

    def rank(name: str) -> int:
        path = name.casefold()
        return 0 if path.startswith(wanted) else 1 if f"/{wanted}" in path else 2

    found = heapq.nsmallest(
        _MOST_OFFERS, (name for name in names if wanted in name.casefold() and name != typed), key=rank
    )
    exact = [typed] if typed in names and not typed.endswith("/") else []
    return [f'@"{name}" ' if " " in name else f"@{name}{' ' * (not name.endswith('/'))}" for name in (*exact, *found)]


class ReplyBox(Editor):
    """Stays open under the output, for one worker, until the person leaves it."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "screen.send_reply", "send"),
        Binding("up", "cursor_up", "earlier"),
        Binding("pageup", "screen.page_output(-1)", "scroll"),
        Binding("pagedown", "screen.page_output(1)", show=False),
        Binding("escape", "screen.close_reply", "keep for later"),
    ]

    def __init__(self, worker: str) -> None:
        super().__init__("@ names a file, / a command", draft=message_to(worker))
        self.worker_name, self.takes_images = worker, True
        self.border_title = Content(f"To {worker}")

    def take_back(self) -> None:
        """A message that was turned down goes before whatever has been typed since."""
        drafts, key = drafts_of(self), refused_by(self.worker_name)
        if self.is_mounted and (refused := drafts.get(key)):
            self._put(f"{refused}\n{self.text}".strip())
            self._keep(self.text)
            drafts.keep(key, "")
