"""Dialogs for what a worker is waiting on."""

from collections.abc import Iterable
from itertools import zip_longest
from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.content import Content
from textual.widget import Widget
from textual.widgets import Input, Static

from confine.model.events import Answer, Ask
from confine.model.text import clean
from tui.screens.dialogs import Compose, Dialog, text_box


class Approval(Dialog[Answer]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "decide(True)", "allow"),
        Binding("n", "decide(False)", "deny"),
        Binding("A", "always", "always allow"),
        Binding("r", "reply", "deny, and say why"),
    ]

    def __init__(self, worker: str, ask: Ask) -> None:
        super().__init__(f"{worker} has a plan" if ask.plan else f"{worker} wants to use {ask.tool}")
        self._ask = ask

    def body(self) -> Iterable[Widget]:
        yield VerticalScroll(text_box(self._ask.plan or self._ask.detail or self._ask.summary))
        if self._ask.always:
            yield text_box(f"A allows from now on: {self._ask.always}", "options")

    def on_mount(self) -> None:
        self.query_one(VerticalScroll).focus()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "always" or bool(self._ask.always)

    def action_always(self) -> None:
        self.finish(Answer(True, always=True))

    def action_reply(self) -> None:
        def written(reason: str | None) -> None:
            if reason:
                self.finish(Answer(False, (reason,)))

        self.app.push_screen(Compose("Deny, and say why", "", "What should it do instead?"), written)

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
        options = []
        for number, (option, description) in enumerate(zip_longest(question.options, question.descriptions), 1):
            options.append(f"  {number}  {option}")
            if description and description != option:
                options.append(f"     {description}")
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
