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
from tui.screens.dialogs import Dialog, text_box
from tui.widgets.editor import Editor
from tui.widgets.pager import Said
from tui.widgets.toned import drafts_of

_DIFF_STYLES = {"+": "$text-success", "-": "$text-error"}


def _request(ask: Ask) -> Content:
    """All that a yes would allow. Some agents' detail is only a reason, or a patch without its path."""
    text = ask.detail if ask.summary in ask.detail else f"{ask.summary}\n\n{ask.detail}"
    styles = _DIFF_STYLES if ask.tool == "Edit" else {}
    lines = clean(text).strip("\n").split("\n")
    return Content("\n").join(Content.assemble((line, styles.get(line[:1], ""))) for line in lines)


class Approval(Dialog[Answer]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "decide(True)", "allow"),
        Binding("n", "decide(False)", "deny"),
        Binding("Y", "always", "always allow"),
        Binding("m", "reply", "deny, and say why"),
        Binding("enter", "send", "send"),
    ]

    def __init__(self, worker: str, ask: Ask) -> None:
        super().__init__(f"{worker} has a plan" if ask.plan else f"{worker} wants to use {ask.tool}")
        self._ask = ask
        self._editor = Editor("What should it do instead?", draft=f"reason for {worker}")
        self._editor.display = False

    def body(self) -> Iterable[Widget]:
        yield VerticalScroll(Said(self._ask.plan) if self._ask.plan else Static(_request(self._ask)))
        if self._ask.always:
            yield text_box(f"Y allows from now on: {self._ask.always}", "options")
        yield self._editor

    def on_mount(self) -> None:
        self.query_one(VerticalScroll).focus()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "send":
            return self._editor.has_focus
        return action != "always" or bool(self._ask.always)

    def action_always(self) -> None:
        self.finish(Answer(True, always=True))

    def action_reply(self) -> None:
        self._editor.display = True
        self.set_focus(self._editor)

    def on_editor_submitted(self) -> None:
        self.action_send()

    def action_send(self) -> None:
        if reason := self._editor.sent():
            self.finish(Answer(False, (reason,)))

    def action_decide(self, allow: bool) -> None:
        self.finish(Answer(allow))


class Plan(Approval):
    """Takes the whole screen."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "decide(True)", "approve"),
        Binding("m", "reply", "revise"),
        Binding("n", "decide(False)", "reject"),
        Binding("Y", "always", "approve, and allow"),
    ]


class Questions(Dialog[Answer]):
    """One question at a time. A reply is the numbers of options, or the person's own words."""

    AUTO_FOCUS = "Input"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+n", "decline", "decline")]

    def __init__(self, worker: str, ask: Ask) -> None:
        super().__init__(f"{worker} asks")
        self._questions = ask.questions
        self._drafts = [f"answer to {worker}: {question.text}" for question in ask.questions]
        self._replies: list[str] = []
        self._doubted = ""
        """A reply that looked like a slip. It is taken if it is given again."""

    def body(self) -> Iterable[Widget]:
        draft = drafts_of(self).get(self._drafts[0])
        box = Input(draft, placeholder="A number, or your own words, then Enter", compact=True, select_on_focus=False)
        return [VerticalScroll(text_box(self._question(), "question")), box]

    def _question(self) -> str:
        question = self._questions[len(self._replies)]
        place = f"({len(self._replies) + 1} of {len(self._questions)}) " if len(self._questions) > 1 else ""
        options = []
        for number, (option, description) in enumerate(zip_longest(question.options, question.descriptions), 1):
            options.append(f"  {number}  {option}")
            if description and description != option:
                options.append(f"     {description}")
        doubt = f"{self._doubted} is not one of the options. Enter sends it as it is.\n" if self._doubted else ""
        return "\n".join([place + question.text + " (several may be chosen)" * question.several, "", *options, doubt])

    def _show_question(self) -> None:
        self.query_one("#question", Static).update(Content(clean(self._question())))
        if self._doubted:
            self.query_one(VerticalScroll).scroll_end(animate=False)

    def on_input_changed(self, event: Input.Changed) -> None:
        if len(self._replies) < len(self._questions):
            drafts_of(self).keep(self._drafts[len(self._replies)], event.input.value)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        question, reply = self._questions[len(self._replies)], event.value.strip()
        options = {str(number): text for number, text in enumerate(question.options, 1)}
        numbers = reply.replace(",", " ").split()
        if not numbers:
            return
        chosen = all(number in options for number in numbers)
        if options and not chosen and all(map(str.isdigit, numbers)) and reply != self._doubted:
            self._doubted = reply
            self._show_question()
            return
        self._doubted = ""
        self._replies.append(", ".join(options[number] for number in numbers) if chosen else reply)
        if len(self._replies) == len(self._questions):
            for key in self._drafts:
                drafts_of(self).keep(key, "")
            self.finish(Answer(True, tuple(self._replies)))
        else:
            event.input.value = drafts_of(self).get(self._drafts[len(self._replies)])
            event.input.action_end()
            self._show_question()

    def action_decline(self) -> None:
        self.finish(Answer(False))
