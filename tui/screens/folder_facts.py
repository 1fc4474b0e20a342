"""What the form for a new worker needs to know of a folder, and the choices that were last made there."""

from dataclasses import dataclass

import msgspec
from textual.suggester import Suggester

from confine.host.base import Host
from confine.model.changes import Repository
from confine.model.errors import CrewError
from confine.model.slash_command import SlashCommand
from confine.model.text import one_line
from tui.asking import ask
from tui.board import Board

PREFERENCE = "form"
_MOST_PLACES = 100
Choices = dict[str, str]
"""Each field's value, by the field's id."""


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
            remembered = msgspec.json.decode(host.preference(PREFERENCE) or "{}", type=dict[str, Choices])
        except msgspec.DecodeError:
            remembered = {}
        commands, servers = host.slash_commands(folder, engine), host.mcp_servers(folder, engine, agent)
        return cls(folder, host.repository_at(folder), host.profile_names(folder), commands, servers, remembered)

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
            names = await ask(self._board.host.subfolders, self._board.machine.expand(head + slash, self._start), typed)
        except (CrewError, OSError):
            return None
        offered = [name for name in names if name == one_line(name) and (typed or not name.startswith("."))]
        return f"{head}{slash}{min(offered)}/" if offered else None
