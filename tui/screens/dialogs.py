"""Small modal dialogs."""

from collections.abc import Iterable
from typing import ClassVar, TypeVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.content import Content
from textual.message import Message
from textual.screen import ModalScreen
from textual.widget import Widget
from textual.widgets import Static, TextArea

from confine.model.text import clean, one_line
from tui.widgets.bars import Keys

Result = TypeVar("Result")


def text_box(text: str, id: str | None = None) -> Static:
    """Shows text as it is: never as markup, and with no control codes."""
    return Static(Content(clean(text)), id=id)


class Dialog(ModalScreen[Result | None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "back", "cancel")]

    def __init__(self, title: str) -> None:
        super().__init__()
        self._heading = title
        self._keys = Keys()

    def compose(self) -> ComposeResult:
        box = Vertical(*self.body(), self._keys, classes="dialog")
        box.border_title = Content(one_line(self._heading))
        yield box

    def body(self) -> Iterable[Widget]:
        raise NotImplementedError

    def on_descendant_focus(self) -> None:
        self._keys.update()

    def finish(self, result: Result | None) -> None:
        """Close with a result, once. Textual's `dismiss` closes whichever screen is on top, each time."""
        if self.app.screen is self:
            self.dismiss(result)

    def action_back(self) -> None:
        self.finish(None)


class Confirm(Dialog[bool]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("y", "decide(True)", "yes"), Binding("n", "decide(False)", "no")]

    def __init__(self, title: str, text: str) -> None:
        super().__init__(title)
        self._text = text

    def body(self) -> Iterable[Widget]:
        return [text_box(self._text)]

    def action_decide(self, yes: bool) -> None:
        self.finish(yes)


class Editor(TextArea):
    """Enter sends, as in Claude Code. Pasted text keeps its lines."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+j,shift+enter", "new_line", "new line")]

    class Submitted(Message):
        pass

    def __init__(self, placeholder: str, text: str = "") -> None:
        super().__init__(text, compact=True, placeholder=placeholder, highlight_cursor_line=False)
        self.cursor_location = self.document.end

    def on_key(self, event: events.Key) -> None:
        if event.key == "enter":
            event.stop().prevent_default()
            self.post_message(self.Submitted())

    def action_new_line(self) -> None:
        self.insert("\n")


class Compose(Dialog[str]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "send", "send")]

    def __init__(self, title: str, draft: str) -> None:
        super().__init__(title)
        self._draft = draft

    def body(self) -> Iterable[Widget]:
        return [Editor("/clear starts a new conversation", self._draft)]

    def action_send(self) -> None:
        self.finish(self.query_one(Editor).text.strip())

    def on_editor_submitted(self) -> None:
        self.action_send()
