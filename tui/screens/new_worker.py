"""The form for a new worker. It shows a refusal while there is still time to mend it."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import msgspec
from textual import on
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.content import Content
from textual.suggester import Suggester, SuggestFromList
from textual.widget import Widget
from textual.widgets import Input, Label, Select, SelectionList, Static, TextArea

from confine.host.host import Host
from confine.host.starting import ENGINES
from confine.model.changes import Repository
from confine.model.errors import CrewError
from confine.model.shown import SlashCommand
from confine.model.spec import ANY_HOST, MOST_COPIES, MOST_RETRIES, THIS_HOST, Spec
from confine.model.text import clean, one_line
from tui.asking import ask, begin
from tui.board import Board
from tui.look import typed
from tui.messages import HoldKeys
from tui.screens.dialogs import Dialog, Editor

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
        Editor { height: 4; }
        #commands { height: 1; color: $text-muted; text-wrap: nowrap; text-overflow: ellipsis; }
        Select { width: 1fr; }
        #servers-row { display: none; height: auto; }
        ServerList { width: 1fr; height: auto; max-height: 3; }
        Label.-second { margin-left: 2; }
        #verdict { margin-top: 1; max-height: 5; color: $text-success; }
        #verdict.-refused { color: $text-warning; }
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter,ctrl+s", "submit", "start"),
        Binding("tab", "app.focus_next", "next field"),
    ]

    def __init__(self, board: Board, folder: str) -> None:
        super().__init__("New worker")
        self._board = board
        self._start = folder
        self._facts: FolderFacts | None = None
        self._facts_for: tuple[str, str, str] | None = None
        self._filled = _DEFAULTS
        """What the form itself has put in the fields. One that differs is the person's, and is left alone."""
        self._is_submitting = False
        self._editor = Editor("What should it do?")
        hints = {
            "folder": "", "name": "from the task", "copies": "1", "model": "default", "agent": "gemini --acp",
            "check": "a hidden shell line", "retries": "0", "cost": "no cap", "time": "no cap", "base": "",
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
        self._commands = Static(id="commands")
        self._verdict = Static(id="verdict")

    def body(self) -> Iterable[Widget]:
        def row(**labels: str) -> Horizontal:
            parts: list[Widget] = []
            for id, label in labels.items():
                parts += [Label(label, classes="-second" if parts else ""), self._field(id)]
            return Horizontal(*parts, id=f"{next(iter(labels))}-row")

        return [
            self._editor,
            self._commands,
            row(folder="Folder", host="Host") if len(self._hosts) > 1 else row(folder="Folder"),
            row(name="Name", copies="Copies"),
            row(engine="Engine", profile="Profile"),
            row(model="Model"),
            row(agent="Agent"),
            row(check="Check", retries="Retries"),
            row(cost="Max $", time="Max time"),
            row(base="From"),
            row(checkout="Works in", asks="Asks"),
            Horizontal(Label("Your MCP"), self._servers, id="servers-row"),
            self._verdict,
        ]

    def _field(self, id: str) -> Input | Select[str]:
        return self._inputs[id] if id in self._inputs else self._selects[id]

    def _value(self, id: str) -> str:
        if id == "host" and len(self._hosts) == 1:  # it is not shown
            return THIS_HOST
        return str(self._field(id).value).strip()

    @on(TextArea.Changed)
    def _task_changed(self) -> None:
        matching = self._editor.matching_commands
        said = "  ".join(f"/{command.name}" for command in matching[:20])
        if len(matching) == 1:
            said = f"{said} {matching[0].hint}  {matching[0].description}"
        self._commands.update(Content(one_line(said, 200)), layout=False)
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
        self.query_one("#model-row").display = engine not in ("acp", "command")
        self.query_one("#base-row").display = self._value("checkout") == _CHECKOUT
        self._editor.placeholder = "A shell line" if engine == "command" else "What should it do?"
        if not self._is_submitting:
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
                self.finish(order)
        except (CrewError, OSError) as error:
            problem = CrewError.of(error)
        self._is_submitting = False
        said = clean(f"⊘ {problem.reason}\nFix: {problem.fix}") if problem else "✓ It can start."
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
        self._selects["profile"].set_options(_options(dict.fromkeys([*facts.profiles, values["profile"]])))
        for id, value in values.items():
            if value != self._value(id):
                self._field(id).value = value
        self._filled = filled
        self._inputs["base"].suggester = SuggestFromList([*branches, *self._board.workers])
        self._inputs["base"].placeholder = one_line(
            f"{(repository and repository.branch) or 'HEAD'}, or another branch or a worker"
        )
        self._editor.commands = facts.commands
        self._editor.update_suggestion()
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
        return Order(spec, copies, (PREFERENCE, facts.remembering(choices)))


def _options(values: Iterable[str]) -> list[tuple[Content, str]]:
    return [(Content(one_line(value)), value) for value in values]
