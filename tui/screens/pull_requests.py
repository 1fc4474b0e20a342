"""The form for a new pull request."""

from collections.abc import Callable, Iterable
from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.content import Content
from textual.widget import Widget
from textual.widgets import Input, Label

from confine.model.errors import CrewError
from confine.model.forge import Proposal
from confine.model.text import clean
from tui.asking import ask, begin
from tui.screens.dialogs import Dialog, text_box
from tui.widgets.editor import Editor
from tui.widgets.toned import drafts_of


def draft_keys(name: str) -> tuple[str, str]:
    """Of the title and the body. They are kept until the pull request is open."""
    return f"title of {name}", f"pull request of {name}"


class PullRequestForm(Dialog[Proposal]):
    AUTO_FOCUS = "Input"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "accept", "push and open", priority=True),
        Binding("ctrl+d", "toggle_draft", "draft", priority=True),
    ]

    def __init__(self, name: str, text: str, wording: Callable[[], Proposal]) -> None:
        """`wording` asks the host, so the form opens without it. What is typed meanwhile is kept."""
        super().__init__(f"Open a pull request for {name}")
        self._wording = wording
        self._said = text_box(text, "said")
        self._title = Input(placeholder="Reading the work…", compact=True, select_on_focus=False)
        self._title_key, body_key = draft_keys(name)
        self._given_title = ""
        self._body = Editor("The body, in Markdown", draft=body_key)
        self._draft = text_box("no")
        self._is_draft = self._is_filled = False

    def body(self) -> Iterable[Widget]:
        rows = (Horizontal(Label("Title"), self._title), Horizontal(Label("Draft"), self._draft))
        return [self._said, *rows, self._body]

    def on_mount(self) -> None:
        self._title.insert_text_at_cursor(drafts_of(self).get(self._title_key))
        begin(self, self._fill)

    def on_input_changed(self) -> None:
        title = self._title.value
        drafts_of(self).keep(self._title_key, "" if title == self._given_title else title)

    async def _fill(self) -> None:
        try:
            wording = await ask(self._wording)
        except (CrewError, OSError) as error:
            self._complain(CrewError.of(error))
            return
        if not self._title.value:
            self._title.value = self._given_title = wording.title or ""
            self._title.action_end()
        self._body.start_from(wording.body or "")
        self._title.placeholder, self._is_filled = "", True
        if wording.draft and not self._is_draft:
            self.action_toggle_draft()

    def action_toggle_draft(self) -> None:
        self._is_draft = not self._is_draft
        self._draft.update("yes" if self._is_draft else "no")

    def action_accept(self) -> None:
        """Nothing is published before the person could read it."""
        proposal = Proposal(self._title.value.strip(), self._body.text.strip(), self._is_draft)
        if self._is_filled:
            try:
                proposal.check()
            except CrewError as error:
                self._complain(error)
            else:
                self.finish(proposal)

    def _complain(self, error: CrewError) -> None:
        self._said.update(Content(clean(f"⊘ {error.with_fix}")))
