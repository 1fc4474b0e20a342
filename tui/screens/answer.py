"""Dialogs for what a worker is waiting on."""

from collections.abc import Iterable
from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.content import Content
from textual.widget import Widget
from textual.widgets import Input, Static

from confine.model.events import Answer, Ask
from confine.model.text import clean
from tui.screens.dialogs import Dialog, text_box


class Approval(Dialog[Answer]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "decide(True)", "allow"),
        Binding("n", "decide(False)", "deny"),
    ]

    def __init__(self, worker: str, ask: Ask) -> None:
        super().__init__(f"{worker} wants to use {ask.tool}")
        self._ask = ask

    def body(self) -> Iterable[Widget]:
        return [VerticalScroll(text_box(self._ask.detail or self._ask.summary))]

    def action_decide(self, allow: bool) -> None:
        self.finish(Answer(allow))


class Questions(Dialog[Answer]):
    """One question at a time. A reply is the numbers of options, or the person's own words."""

    AUTO_FOCUS = "Input"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+n", "decline", "decline")]

    def __init__(self, worker: str, ask: Ask) -> None:
        super().__init__(f"{worker} asks")
        self._questions = ask.questions
        self._replies: list[str] = []

    def body(self) -> Iterable[Widget]:
        box = Input(placeholder="A number, or your own words, then Enter", compact=True)
        return [VerticalScroll(text_box(self._question(), "question")), box]

    def _question(self) -> str:
        question = self._questions[len(self._replies)]
        options = [f"  {number}  {option}" for number, option in enumerate(question.options, 1)]
        return "\n".join([question.text + " (several may be chosen)" * question.several, "", *options, ""])

    def on_input_submitted(self, event: Input.Submitted) -> None:
        options = {str(number): text for number, text in enumerate(self._questions[len(self._replies)].options, 1)}
        numbers = event.value.replace(",", " ").split()
        if not numbers:
            return
        chosen = all(number in options for number in numbers)
        self._replies.append(", ".join(options[number] for number in numbers) if chosen else event.value.strip())
        if len(self._replies) == len(self._questions):
            self.finish(Answer(True, tuple(self._replies)))
        else:
            event.input.clear()
            self.query_one("#question", Static).update(Content(clean(self._question())))

    def action_decline(self) -> None:
        self.finish(Answer(False))
