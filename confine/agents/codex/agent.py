import os
from collections.abc import Iterator, Sequence
from typing import NoReturn

from confine.agents.base import Agent, Capabilities, Setting
from confine.agents.protocol import Emit
from confine.model.events import Message
from confine.model.profile import Rule
from confine.model.shape import Shape
from confine.policy.closing import closed
from confine.policy.places import Places
from confine.policy.refusals import codex_not_allowed

_WHAT = "Codex conversations and sign-in"


class CodexAgent(Agent):
    capabilities = Capabilities(converses=True)

    @classmethod
    def closed(cls, places: Places, folder: str) -> Iterator[Rule]:
        moved = filter(None, map(places.env.get, ("CODEX_HOME", "CODEX_SQLITE_HOME")))
        for home in (f"{places.home}/.codex", *moved):
            yield from closed(os.path.abspath(home), _WHAT, about=f"your {_WHAT}", locked=True)

    def __init__(self, setting: Setting) -> None:
        raise codex_not_allowed()

    def needs(self, shape: Shape) -> NoReturn:
        raise codex_not_allowed()

    def argv(self, budget: float | None) -> NoReturn:
        raise codex_not_allowed()

    def protocol(self, emit: Emit, session_id: str | None, inbox: Sequence[Message]) -> NoReturn:
        raise codex_not_allowed()
