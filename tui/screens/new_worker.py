"""The form for a new worker. It shows a refusal while there is still time to mend it."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple, Protocol

import msgspec
from textual import on
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, VerticalScroll
from textual.content import Content
from textual.suggester import Suggester, SuggestFromList
from textual.widget import Widget
from textual.widgets import Collapsible, Input, Label, Select, SelectionList, Static, TextArea

from confine import files
from confine.host.host import Host
from confine.host.starting import ENGINES
from confine.model.changes import Repository
from confine.model.errors import CrewError
from confine.model.shown import SlashCommand
from confine.model.spec import ANY_HOST, MOST_COPIES, MOST_RETRIES, THIS_HOST, Spec
from confine.model.text import clean, one_line
from tui.asking import ask, begin
from tui.board import Board
from tui.drafts import TASK
from tui.look import typed, words
from tui.messages import HoldKeys
from tui.screens.dialogs import Dialog
from tui.widgets.editor import Editor
from tui.widgets.toned import drafts_of

PREFERENCE = "form"
_MOST_PLACES = 100
Choices = dict[str, str]
"""Each field's value, by the field's id."""
_CHECKOUT, _IN_PLACE = "its own checkout", "the folder"
_MODES = {"never": None, "before acting": "manual", "for a plan first": "plan"}
_DEFAULTS: Choices = {
    "engine": ENGINES[0], "profile": "default", "model": "", "agent": "", "check": "", "retries": "",
    "cost": "", "time": "", "base": "", "checkout": _IN_PLACE, "asks": "never", "host": THIS_HOST,
}  # fmt: skip
"""The fields that are remembered."""
_SERVERS = "servers of "
_FIELDS = "fields"
"""The key of their draft."""
_LABELS = {
    "folder": "Folder", "host": "Host", "engine": "Engine", "model": "Model", "agent": "Agent", "profile": "Profile",
    "checkout": "Works in", "name": "Name", "copies": "Copies", "check": "Check", "retries": "Retries", "cost": "Max $",
    "time": "Max time", "asks": "Asks", "base": "From",
}  # fmt: skip
_RARER = (("name", "copies"), ("check", "retries"), ("cost", "time"), ("asks",), ("base",))
_VERDICT_PATIENCE = 30
_PAUSE = 0.15


@dataclass(frozen=True)
class FolderFacts:
    folder: str
    repository: Repository | None
    profiles: list[str]
    commands: list[SlashCommand]
    mcp_servers: list[str]
    remembered: dict[str, Choices]
    """For each repository, and each folder outside one."""

    @classmethod
    def read(cls, host: Host, folder: str, engine: str, agent: str) -> "FolderFacts":
        try:
            remembered = msgspec.json.decode(host.machine.preference(PREFERENCE) or "{}", type=dict[str, Choices])
        except msgspec.DecodeError:
            remembered = {}
        commands, servers = host.machine.slash_commands(folder, engine), host.machine.mcp_servers(folder, engine, agent)
        return cls(
            folder,
            host.machine.repository_at(folder),
            host.machine.profile_names(folder),
            commands,
            servers,
            remembered,
        )

    @property
    def place(self) -> str:
        return one_line(self.repository.top if self.repository else self.folder)

    def remembering(self, choices: Choices) -> str:
        """The preference's new value. Outside a repository "the folder" is no choice, so it is not kept."""
        choices = {id: value for id, value in choices.items() if self.repository or id != "checkout"}
        others = [(place, each) for place, each in self.remembered.items() if place != self.place]
        return msgspec.json.encode(dict([*others[-_MOST_PLACES:], (self.place, choices)])).decode()


class FolderSuggester(Suggester):
    def __init__(self, board: Board, start: str) -> None:
        super().__init__(use_cache=False, case_sensitive=True)
        self._board = board
        self._start = start

    async def get_suggestion(self, value: str) -> str | None:
        head, slash, typed = value.rpartition("/")
        try:
            names = await ask(
                self._board.host.machine.subfolders, self._board.machine.expand(head + slash, self._start), typed
            )
        except (CrewError, OSError):
            return None
        offered = [name for name in names if name == one_line(name) and (typed or not name.startswith("."))]
        return f"{head}{slash}{min(offered)}/" if offered else None


class Order(NamedTuple):
    spec: Spec
    copies: int
    preference: tuple[str, str]
    """Remembers the choices for the next time."""
    drafts: dict[str, str]
    """To put back if the start fails."""


class Starter(Protocol):
    board: Board
    folder: str

    def accept(self, path: str, then: Callable[[], object] | None = None) -> None: ...


class ServerList(SelectionList[str]):
    """The user's own MCP servers. Space gives one, and Enter starts the worker, as in the fields of text."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("space", "select", "give or withhold"),
        Binding("enter", "screen.submit", "start"),
    ]


class NewWorker(Dialog[Order]):
    AUTO_FOCUS = "Editor"
    CSS = """
    NewWorker {
        .dialog { padding: 0 1; }
        Editor { height: auto; min-height: 5; max-height: 30vh; }
        #fields { max-height: 50vh; }
        Collapsible, Collapsible > Contents { padding: 0; border: none; background-tint: transparent; }
        CollapsibleTitle { width: 1fr; padding: 0; color: $text-muted; text-wrap: nowrap; text-overflow: ellipsis; }
        Select { width: 1fr; }
        #servers-row { display: none; height: auto; }
        ServerList { width: 1fr; height: auto; max-height: 3; }
        CollapsibleTitle:focus { color: $block-cursor-foreground; }
        Label.-second { margin-left: 2; }
        #verdict { margin-top: 1; max-height: 5; color: $text-success; }
        #verdict.-refused { color: $text-warning; }
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter,ctrl+s", "submit", "start"),
        Binding("ctrl+o", "accept", "read and accept"),
        Binding("tab", "app.focus_next", "next field"),
    ]

    def __init__(self, starter: Starter) -> None:
        super().__init__("New worker")
        board, folder = starter.board, starter.folder
        self._starter = starter
        self._to_accept = ""
        self._board = board
        self._start = folder
        self._facts: FolderFacts | None = None
        self._facts_for: tuple[str, str, str] | None = None
        self._filled = _DEFAULTS
        """What the form itself has put in the fields. One that differs is the person's, and is left alone."""
        self._is_submitting = False
        self._editor = Editor("What should it do?", draft=TASK)
        self._editor.takes_images = True
        hints = {
            "folder": "", "name": "from the task", "copies": "1", "model": "default", "agent": "qwen --acp",
            "check": "a command to pass", "retries": "0", "cost": "no cap", "time": "no cap", "base": "",
        }  # fmt: skip
        self._inputs = {id: Input(placeholder=hint, compact=True, id=id) for id, hint in hints.items()}
        written = one_line(board.machine.abbreviate(folder))
        self._inputs["folder"] = Input(written, suggester=FolderSuggester(board, folder), compact=True, id="folder")
        options = {"engine": ENGINES, "profile": ["default"], "checkout": [_IN_PLACE, _CHECKOUT], "asks": _MODES}
        others = board.other_hosts
        self._hosts = options["host"] = [THIS_HOST, *others, ANY_HOST] if others else [THIS_HOST]
        self._selects = {
            id: Select(_options(each), allow_blank=False, compact=True, id=id) for id, each in options.items()
        }
        self._servers = ServerList(compact=True, id="servers")
        self._servers_for: tuple[str, list[str]] | None = None
        self._verdict = Static(id="verdict")

    def body(self) -> Iterable[Widget]:
        def row(*ids: str) -> Horizontal:
            parts: list[Widget] = []
            for id in ids:
                parts += [Label(_LABELS[id], classes="-second" if parts else "", id=f"{id}-label"), self._field(id)]
            return Horizontal(*parts, id=f"{ids[0]}-row")

        servers = Horizontal(Label("Your MCP"), self._servers, id="servers-row")
        self._more = Collapsible(
            *(row(*ids) for ids in _RARER), servers, title="more", collapsed_symbol="▸", expanded_symbol="▾"
        )
        place = row("folder", "host") if len(self._hosts) > 1 else row("folder")
        rows = place, row("engine", "model"), row("agent"), row("checkout", "profile"), self._more
        return [self._editor, VerticalScroll(*rows, id="fields", can_focus=False), self._verdict]

    def on_mount(self) -> None:
        self._unsent = files.decode(drafts_of(self).get(_FIELDS).encode(), Choices) or {}
        """What the person had changed when they last left the form. It is put back once the folder has been read."""
        if "folder" in self._unsent:
            self._inputs["folder"].value = self._unsent["folder"]

    def _keep_draft(self) -> None:
        usual = {"folder": one_line(self._board.machine.abbreviate(self._start))} | self._filled
        own = {id: self._value(id) for id in _LABELS if self._value(id) != usual.get(id, "")}
        drafts_of(self).keep(_FIELDS, files.encode(self._unsent | own).decode() if own or self._unsent else "")

    @on(SelectionList.SelectedChanged)
    @on(Collapsible.Toggled)
    def _say_what_is_folded(self) -> None:
        """A remembered cap or check must not apply unseen."""
        given = [(id, self._value(id)) for ids in _RARER for id in ids if self._value(id) != _DEFAULTS.get(id, "")]
        said = [f"{_LABELS[id]} {value}" for id, value in given] + [f"MCP {name}" for name in self._servers.selected]
        folded = f": {' · '.join(said) or 'name, copies, check, caps, asking first'}" * self._more.collapsed
        self._more.title = Content(one_line(f"more{folded}", 200)).markup

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "accept" or bool(self._to_accept)

    def action_accept(self) -> None:
        self._starter.accept(self._to_accept, self._changed)

    def _field(self, id: str) -> Input | Select[str]:
        return self._inputs[id] if id in self._inputs else self._selects[id]

    def _value(self, id: str) -> str:
        if id == "host" and len(self._hosts) == 1:  # it is not shown
            return THIS_HOST
        return str(self._field(id).value).strip()

    @on(TextArea.Changed)
    def _task_changed(self) -> None:
        self._inputs["name"].placeholder = self._name_from_task() or "from the task"

    def _name_from_task(self) -> str:
        repository = self._facts.repository if self._facts else None
        branches = [branch.removeprefix("crew/") for branch in repository.branches] if repository else []
        return typed.name_for(
            self._editor.text, {*(name.rpartition(":")[2] for name in self._board.workers), *branches}
        )

    @on(Input.Changed)
    @on(Select.Changed)
    def _changed(self) -> None:
        engine = self._value("engine")
        self.query_one("#agent-row").display = engine == "acp"
        for part in (self._inputs["model"], self.query_one("#model-label")):
            part.display = engine not in ("acp", "command")
        self.query_one("#base-row").display = self._value("checkout") == _CHECKOUT
        self._editor.placeholder = "A shell line" if engine == "command" else "What should it do?"
        self._say_what_is_folded()
        if not self._is_submitting and self.app.screen is self:
            self._keep_draft()
            begin(self, partial(self._judge, submit=False), exclusive=True)

    @on(Input.Submitted)
    @on(Editor.Submitted)
    def action_submit(self) -> None:
        self._is_submitting = True
        judging = begin(self, partial(self._judge, submit=True), exclusive=True)
        self.app.post_message(HoldKeys(lambda: judging.is_finished, _VERDICT_PATIENCE))

    async def _judge(self, *, submit: bool) -> None:
        if self._facts and not submit:
            await asyncio.sleep(_PAUSE)  # until the typing stops
        problem = None
        try:
            order = self._order(await self._look_at_folder())
            await ask(self._board.host.starting.preview, order.spec, draft=not submit)
            if submit:
                drafts = drafts_of(self)
                order.drafts.update({_FIELDS: drafts.get(_FIELDS), TASK: self._editor.sent()})
                drafts.keep(_FIELDS, "")
                self.finish(order)
        except (CrewError, OSError) as error:
            problem = CrewError.of(error)
        self._is_submitting = False
        said = clean(f"⊘ {problem.reason}\nFix: {problem.fix}") if problem else "✓ It can start."
        self._to_accept = words.file_to_accept(problem.fix) if problem else ""
        self._keys.update()
        self._verdict.update(Content(said))
        self._verdict.set_class(problem is not None, "-refused")

    async def _look_at_folder(self) -> FolderFacts:
        folder, engine = self._board.machine.expand(self._value("folder"), self._start), self._value("engine")
        wanted = folder, engine, self._value("agent") if engine == "acp" else ""
        if self._facts is None or wanted != self._facts_for:
            facts = await ask(FolderFacts.read, self._board.host, *wanted)
            self._facts, self._facts_for = facts, wanted
            self._fill(facts)
            self._offer_servers(facts, engine)
            return await self._look_at_folder()  # filling in may have changed the engine, and with it the servers
        return self._facts

    def _fill(self, facts: FolderFacts) -> None:
        repository = facts.repository
        branches = list(map(one_line, repository.branches)) if repository else []
        usual = _DEFAULTS | {"checkout": _CHECKOUT if repository else _IN_PLACE}
        allowed = {"engine": ENGINES, "profile": facts.profiles, "asks": _MODES, "base": ["", *branches]}
        allowed["host"] = self._hosts
        allowed["checkout"] = [_IN_PLACE, usual["checkout"]]
        remembered = facts.remembered.get(facts.place, {})
        filled = usual | {
            id: value for id, value in remembered.items() if id in usual and value in allowed.get(id, [value])
        }
        if self._value("engine") not in (self._filled["engine"], filled["engine"]):
            filled["model"] = ""  # the person has chosen another engine, which has other models
        values = {id: filled[id] if self._value(id) == self._filled[id] else self._value(id) for id in filled}
        options = allowed | {"profile": [self._unsent.get("profile")]}
        values |= {
            id: value for id, value in self._unsent.items() if id in _LABELS and value in options.get(id, [value])
        }
        self._unsent = {}
        self._selects["profile"].set_options(_options(dict.fromkeys([*facts.profiles, values["profile"]])))
        for id, value in values.items():
            if value != self._value(id):
                self._field(id).value = value
        self._filled = filled
        self._inputs["base"].suggester = SuggestFromList([*branches, *self._board.workers])
        self._inputs["base"].placeholder = one_line(
            f"{(repository and repository.branch) or 'HEAD'}, or another branch or a worker"
        )
        self._editor.offer_files(lambda: self._board.host.projects.file_names(facts.folder))
        self._editor.offer_commands(facts.commands)
        self._task_changed()

    def _offer_servers(self, facts: FolderFacts, engine: str) -> None:
        """The choice is remembered for each engine, since one name may be another server to another agent."""
        if (offer := (f"{facts.place} {engine}", facts.mcp_servers)) == self._servers_for:
            return
        self._servers_for = offer
        chosen = facts.remembered.get(facts.place, {}).get(_SERVERS + engine, "").split("\n")
        self._servers.clear_options()
        self._servers.add_options((Content(one_line(name)), name, name in chosen) for name in facts.mcp_servers)
        self._servers.highlighted = 0 if facts.mcp_servers else None
        self.query_one("#servers-row").display = bool(facts.mcp_servers)

    def _order(self, facts: FolderFacts) -> Order:
        value, engine = self._value, self._value("engine")
        copies = typed.whole_number(value("copies"), "copies", 1, MOST_COPIES)
        has_checkout = value("checkout") == _CHECKOUT
        spec = Spec(
            name=value("name") or self._name_from_task(),
            folder=facts.folder,
            task=self._editor.text.strip(),
            engine=engine,
            agent=value("agent") if engine == "acp" else None,
            model=value("model") or None if engine not in ("acp", "command") else None,
            profile=value("profile"),
            permission_mode=_MODES[value("asks")],
            wants_checkout=has_checkout or copies > 1,
            start_from=value("base") or None if has_checkout else None,
            check=value("check") or None,
            retries=typed.whole_number(value("retries"), "retries", 0, MOST_RETRIES),
            host=None if value("host") == THIS_HOST else value("host"),
            caps=typed.caps(value("cost"), value("time")),
            mcp_servers=tuple(sorted(self._servers.selected)),
        )
        earlier = facts.remembered.get(facts.place, {})
        choices = {id: value(id) for id in _DEFAULTS} | {id: earlier[id] for id in earlier if id.startswith(_SERVERS)}
        choices[_SERVERS + engine] = "\n".join(spec.mcp_servers)
        return Order(spec, copies, (PREFERENCE, facts.remembering(choices)), {})


def _options(values: Iterable[str]) -> list[tuple[Content, str]]:
    return [(Content(one_line(value)), value) for value in values]
