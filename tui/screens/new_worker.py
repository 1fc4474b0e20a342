"""The form for a new worker. It shows a refusal while there is still time to mend it."""

from collections.abc import Iterable
from typing import ClassVar

from textual import on, work
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.content import Content
from textual.suggester import Suggester
from textual.timer import Timer
from textual.widget import Widget
from textual.widgets import Input, Label, Select, Static
from textual.worker import get_current_worker

from confine.host.base import Host
from confine.model.errors import CrewError
from confine.model.spec import Spec
from confine.model.text import clean, one_line
from tui.screens.dialogs import Dialog, Editor
from tui.screens.messages import HoldKeys

_CHECKOUT, _ASKS = "its own checkout", "before acting"
_VERDICT_PATIENCE = 30


class FolderSuggester(Suggester):
    def __init__(self, host: Host, start: str) -> None:
        super().__init__(use_cache=False, case_sensitive=True)
        self._host = host
        self._start = start

    async def get_suggestion(self, value: str) -> str | None:
        head, slash, typed = value.rpartition("/")
        names = self._host.subfolders(self._host.machine.expand(head + slash, self._start), typed)
        offered = [name for name in names if name == one_line(name) and (typed or not name.startswith("."))]
        return f"{head}{slash}{min(offered)}/" if offered else None


class NewWorker(Dialog[Spec]):
    AUTO_FOCUS = "Editor"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter,ctrl+s", "submit", "start"),
        Binding("tab", "app.focus_next", "next field"),
    ]

    def __init__(self, host: Host, folder: str) -> None:
        super().__init__("New worker")
        self._host = host
        self._start = folder
        self._timer: Timer | None = None
        self._editor = Editor("What should it do?")
        suggester = FolderSuggester(host, folder)
        self._folder = Input(one_line(host.machine.abbreviate(folder)), suggester=suggester, compact=True, id="folder")
        self._worker_name = Input(placeholder="optional", compact=True, id="name")
        self._engine = _choice(["claude", "command", "acp"], "engine")
        self._profile = _choice(host.profile_names(folder), "profile")
        self._model = Input(placeholder="default", compact=True, id="model")
        self._agent = Input(placeholder="gemini --acp", compact=True, id="agent")
        self._checkout = _choice(["the folder", _CHECKOUT], "checkout")
        self._asks = _choice(["never", _ASKS], "asks")
        self._verdict = Static(id="verdict")

    def body(self) -> Iterable[Widget]:
        return [
            self._editor,
            Horizontal(Label("Folder"), self._folder),
            Horizontal(Label("Name"), self._worker_name),
            Horizontal(Label("Engine"), self._engine, Label("Profile"), self._profile),
            Horizontal(Label("Model"), self._model, id="model-row"),
            Horizontal(Label("Agent"), self._agent, id="agent-row"),
            Horizontal(Label("Works in"), self._checkout, Label("Asks"), self._asks),
            self._verdict,
        ]

    def _spec(self) -> Spec:
        engine = str(self._engine.value)
        return Spec(
            name=self._worker_name.value.strip(),
            folder=self._host.machine.expand(self._folder.value.strip(), self._start),
            task=self._editor.text.strip(),
            engine=engine,
            agent=self._agent.value if engine == "acp" else None,
            model=self._model.value.strip() or None,
            profile=str(self._profile.value),
            permission_mode="manual" if self._asks.value == _ASKS else None,
            wants_checkout=self._checkout.value == _CHECKOUT,
        )

    @on(Input.Changed)
    @on(Select.Changed)
    def _changed(self) -> None:
        self.query_one("#agent-row").display = self._engine.value == "acp"
        self.query_one("#model-row").display = self._engine.value == "claude"
        self._editor.placeholder = "A shell line" if self._engine.value == "command" else "What should it do?"
        if self._timer:
            self._timer.stop()
        self._timer = self.set_timer(0.15, lambda: self._judge(self._spec(), submit=False))

    @on(Input.Submitted)
    @on(Editor.Submitted)
    def action_submit(self) -> None:
        if self._timer:
            self._timer.stop()
        judging = self._judge(self._spec(), submit=True)
        self.app.post_message(HoldKeys(lambda: judging.is_finished, _VERDICT_PATIENCE))

    @work(thread=True, exclusive=True)
    def _judge(self, spec: Spec, *, submit: bool) -> None:
        problem = None
        try:
            self._host.preview(spec, draft=not submit)
        except (CrewError, OSError) as error:
            problem = CrewError.of(error)
        if not get_current_worker().is_cancelled:
            self.app.call_from_thread(self._judged, spec if submit else None, problem)

    def _judged(self, submitted: Spec | None, problem: CrewError | None) -> None:
        if submitted and not problem:
            self.finish(submitted)
        self._verdict.update(
            Content(clean(f"⊘ {problem.reason}\nFix: {problem.fix}") if problem else "✓ It can start.")
        )
        self._verdict.set_class(problem is not None, "-refused")


def _choice(values: list[str], id: str) -> Select[str]:
    return Select([(Content(one_line(value)), value) for value in values], allow_blank=False, compact=True, id=id)
