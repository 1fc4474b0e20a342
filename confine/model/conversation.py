"""What can be said of a conversation in the projects folder without opening it."""

from msgspec import Struct


class Conversation(Struct, frozen=True):
    project: str
    file: str
    size: int
    modified: float
    is_link: bool

    @property
    def session_id(self) -> str:
        return self.file.removesuffix(".jsonl")
