"""Small modal dialogs."""

from collections.abc import Callable, Iterable
from typing import ClassVar, TypeVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.widget import Widget
from textual.widgets import Input, Label, Static

from confine.model.errors import CrewError
from confine.model.text import clean, one_line
from tui.look import keys
from tui.widgets.bars import Keys
from tui.widgets.editor import Editor

Result = TypeVar("Result")
_HELP_WIDTH = 49


def text_box(text: str, id: str | None = None) -> Static:
    """Shows text as it is: never as markup, and with no control codes."""
    return Static(Content(clean(text)), id=id)


class Dialog(ModalScreen[Result | None]):
    CSS_PATH = "../look/dialog.tcss"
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
            self.workers.cancel_node(self)  # Textual does so only after it has taken the widgets away
            self.dismiss(result)

    def action_back(self) -> None:
        self.finish(None)


class Choice(Dialog[str]):
    """Each option has a key, which is the result: `y`, `Y` for that and more, or one that means the same elsewhere."""

    AUTO_FOCUS = "VerticalScroll"

    def __init__(self, title: str, text: str, options: dict[str, str]) -> None:
        super().__init__(title)
        self._text = text
        self._options = options
        for key, label in options.items():
            self._bindings.bind(key, f"choose({key!r})", label, show=len(options) == 1)
        self._bindings.bind("n", "choose(None)", "no", show=len(options) == 1)

    def body(self) -> Iterable[Widget]:
        yield VerticalScroll(text_box(self._text))
        if len(self._options) > 1:
            lines = [
                Content.assemble((f"{key}  ", "bold $text-primary"), clean(text)) for key, text in self._options.items()
            ]
            yield Static(Content("\n").join(lines), id="options")

    def action_choose(self, key: str | None) -> None:
        self.finish(key)


class Fields(Dialog[list[str]]):
    """A few labelled lines of text."""

    AUTO_FOCUS = "Input"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "accept", "ok", priority=True)]

    def __init__(
        self, title: str, text: str, fields: dict[str, str], check: Callable[..., object] = lambda *_: None
    ) -> None:
        """`check` gets the values, and keeps the dialog open by raising CrewError."""
        super().__init__(title)
        self._text = text_box(text, "said")
        self._inputs = {label: Input(value, compact=True) for label, value in fields.items()}
        self._check = check

    def body(self) -> Iterable[Widget]:
        return [self._text, *(Horizontal(Label(label), box) for label, box in self._inputs.items())]

    def action_accept(self) -> None:
        values = [box.value.strip() for box in self._inputs.values()]
        try:
            self._check(*values)
        except CrewError as error:
            self._text.update(Content(clean(f"⊘ {error.with_fix}")))
        else:
            self.finish(values)


class Compose(Dialog[str]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "send", "done")]

    def __init__(self, title: str, text: str, hint: str, about: str = "") -> None:
        """`about` is shown above the text, since the dialog may cover it on the screen."""
        super().__init__(title)
        self._about = about
        self.draft = f"{title} {about}"
        """The key of its draft, for the caller to forget once the text has been put to use."""
        self.editor = Editor(hint, text, draft=self.draft)

    def body(self) -> Iterable[Widget]:
        return [text_box(f"> {self._about}", "said"), self.editor] if self._about else [self.editor]

    def action_send(self) -> None:
        self.finish(self.editor.text.strip())

    def on_editor_submitted(self) -> None:
        self.action_send()


class Help(Dialog[None]):
    """The keys of the view underneath, taken from its own bindings."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,question_mark,q", "back", "close")]

    def __init__(self, bindings: dict[str, Binding]) -> None:
        """By their lines of help."""
        super().__init__("Keys")
        self._listed = {keys.MEANINGS["enter"][1]: Binding("enter", "choose")} | bindings  # every table has it

    def body(self) -> Iterable[Widget]:
        groups = {
            title: [
                (self.app.get_key_display(self._listed[text]), text)
                for _, text in found.values()
                if text in self._listed
            ]
            for title, found in keys.GROUPS.items()
        }
        groups["Anywhere"] += [
            ("↑ ↓", "Move or scroll. Also j k g G PgUp PgDn"),
            ("^p", "Find an action, a worker or a theme"),
        ]
        groups["In a dialog"] = [("y n", "Yes, and no"), ("Y", "Yes, and more: the dialog says what")]
        groups["Marks"] = [
            ("⚑ ▫", "Blocked: serious, and minor"),
            ("⚐", "Blocked, and seen"),
            ("• -", "Not seen; put off"),
        ]
        sections = [
            Content("\n").join(
                [
                    Content.styled(title, "bold"),
                    *(Content.assemble((f"{key:<4}", "$text-primary"), text) for key, text in lines),
                ]
            )
            for title, lines in groups.items()
            if lines
        ]
        count = max(min((self.app.size.width - 8) // _HELP_WIDTH, 3), 1)
        size = -(-len(sections) // count)
        columns = (
            Static(Content("\n\n").join(sections[start : start + size])) for start in range(0, len(sections), size)
        )
        return [VerticalScroll(Horizontal(*columns, id="columns"))]
