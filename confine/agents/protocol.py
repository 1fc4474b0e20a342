"""How the keeper talks to a running agent."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec import Struct

from confine.model.events import Answer, Event, Message
from confine.model.images import Image

if TYPE_CHECKING:
    from asyncio import StreamReader, StreamWriter

THROTTLED = (429, 503, 529)
"""The HTTP statuses with which a provider says to come back later."""


class Greeted(Struct, frozen=True):
    """The agent takes messages from now on, and can no longer be refused."""

    session_id: str
    remembered: frozenset[str] = frozenset()
    """The ids of the messages that its conversation already holds."""


class Heard(Struct, frozen=True):
    """The model has had these messages. This or `Returned` comes before the end of their turn."""

    ids: frozenset[str]


class Returned(Struct, frozen=True):
    """The agent has dropped this message without the model's having answered it."""

    id: str


class Background(Struct, frozen=True):
    """The agent has stopped talking, and these tasks of its own still run."""

    tasks: tuple[str, ...]


class Spent(Struct, frozen=True):
    """The agent's running total so far, give or take `margin`. One comes before its first call of the model."""

    dollars: float
    margin: float = 0.0


class Permitted(Struct, frozen=True):
    """An answer has settled something that later launches should not ask again."""

    rules: tuple[str, ...] = ()
    mode: str | None = None


Signal = Greeted | Heard | Returned | Background | Spent | Permitted
"""News for the keeper that the journal has no need of."""
Emit = Callable[[Event | Signal], None]


class Protocol(ABC):
    """Turns an agent's stdout into events."""

    def __init__(self, emit: Emit) -> None:
        self.emit = emit
        self.blocks: Callable[[], str] = lambda: ""
        """Gives what the sandbox has refused since it was last asked, in words for the model."""
        self.may_go_on: Callable[[], bool] = lambda: True
        """To be asked before each further call of the model. After a no, the keeper ends the process."""
        self.images_in: Callable[[str], list[Image]] = lambda text: []
        """Gives the images that go with a message."""

    @abstractmethod
    async def run(self, stdout: "StreamReader", stdin: "StreamWriter") -> None:
        """Talk until stdout closes. Raises CrewError if the agent can't go on, and Refused if it may not."""


class Conversation(Protocol):
    """The protocol of an agent that converses. It also turns a person's words into the agent's stdin."""

    @abstractmethod
    def send(self, message: Message) -> None: ...

    @abstractmethod
    def interrupt(self) -> None: ...

    @abstractmethod
    def answer(self, ask_id: str, answer: Answer) -> None: ...
