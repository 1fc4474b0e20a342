"""One refusal by the sandbox, as a monitor saw it."""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct

Operation = Literal["read", "write", "mkdir", "connect", "nest"]
NESTED_SANDBOX = "(a nested sandbox)"
"""Stands in for the path of a `nest` denial."""


class Actor(Struct, frozen=True):
    name: str = "unknown"
    command: str = ""
    is_engine: bool = False
    """The agent's own process, as opposed to something that one of its tools started."""


class Denial(Struct, frozen=True):
    path: str
    """What was asked for, or `host:port`."""
    operation: Operation
    actor: Actor
    stopped_at: str | None = None
    """The first closed component of `path`, where the look-up ended."""
    went_on: bool = False
    """The caller got no error that would stop it: the file looked absent or empty, or was a copy without secrets."""
    about: str = ""
    """For a connection to this machine or a private address: what is there, in a person's words."""
    is_withdrawn: bool = False
    """Takes back the attempts on a port of localhost, since the worker now listens there itself."""


Report = Callable[[Denial], None]
"""Called from any thread."""
