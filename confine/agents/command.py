"""A shell line, as an agent."""

from collections.abc import Iterable, Sequence

from confine.agents.claude.agent import ClaudeAgent
from confine.agents.protocol import Emit, Protocol
from confine.model.events import Message
from confine.model.profile import Rule
from confine.policy.places import Places


def shell(line: str) -> list[str]:
    return ["/bin/sh", "-c", line]


class CommandAgent(ClaudeAgent):
    """It gets Claude's profile and a session id, so that the line may run `claude`."""

    @classmethod
    def closed(cls, places: Places, folder: str) -> Iterable[Rule]:
        return ()  # it has no files of its own

    @classmethod
    def guards(cls, places: Places, folder: str) -> Iterable[Rule]:
        return ()

    def argv(self, budget: float | None) -> list[str]:
        return shell(self.setting.spec.task)

    def protocol(self, emit: Emit, session_id: str | None, inbox: Sequence[Message]) -> Protocol:
        from confine.agents.streams import Printing  # asyncio

        return Printing(emit)
