"""What a task may begin with, to run one of the user's own prompts."""

from msgspec import Struct


class SlashCommand(Struct, frozen=True):
    name: str
    """Without its slash."""
    description: str = ""
    hint: str = ""
    """What it takes after its name."""
