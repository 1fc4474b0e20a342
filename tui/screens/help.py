"""The keys of the view underneath, taken from its own bindings."""

from collections.abc import Iterable
from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.content import Content
from textual.widget import Widget
from textual.widgets import Static

from tui.look.tones import STATES
from tui.screens.dialogs import Dialog


class Help(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,question_mark,q", "back", "close")]

    def __init__(self, bindings: list[Binding]) -> None:
        super().__init__("Keys")
        self._listed = bindings

    def body(self) -> Iterable[Widget]:
        lines = [("↑ ↓ j k", "Move or scroll. Also g, G, PgUp, PgDn and the mouse")]
        lines += [(self.app.get_key_display(binding), binding.tooltip) for binding in self._listed]
        lines.append(("^p", "Command palette: every action, every worker, and themes"))
        keys = Content("\n").join(Content.assemble((f"{key:<9}", "$text-primary"), text) for key, text in lines)
        legend = "  ".join(label for label, _ in STATES.values()) + "  ⚑ high flag  ▫ low flag  ⚐ reviewed  • unread"
        return [VerticalScroll(Static(keys), Static(Content(f"\n{legend}")))]
