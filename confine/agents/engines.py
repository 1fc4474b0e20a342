"""What each engine can do, by the name that `--engine` takes. A listing needs only this, and loads no agent."""

from typing import Literal

from msgspec import Struct

from confine.agents.presets import PRESETS
from confine.model.errors import Refused


class Capabilities(Struct, frozen=True, kw_only=True):
    converses: bool = False
    """It takes messages and works in turns. Otherwise it runs once, and its exit code is its result."""
    clear: bool = False
    """It can be restarted in a new conversation."""
    models: bool = False
    """It takes the name of a model."""
    counted_in: Literal["dollars", "tokens"] | None = None
    """The unit in which it reports what it spends, and so in which a cap holds."""
    attach: bool = False
    """It has an interface of its own that can open the worker's conversation."""


_CAPABILITIES = {
    "claude": Capabilities(converses=True, clear=True, models=True, attach=True, counted_in="dollars"),
    "command": Capabilities(),
    "acp": Capabilities(converses=True, clear=True, counted_in="tokens"),
    "codex": Capabilities(converses=True, clear=True, models=True, attach=True, counted_in="tokens"),
} | {
    one.command: Capabilities(
        converses=True, clear=True, models=True, counted_in="tokens" if one.counts_tokens else None
    )
    for one in PRESETS
    if one.arguments
}
ENGINES = tuple(_CAPABILITIES)
PERMISSION_MODES = ("bypassPermissions", "acceptEdits", "manual", "default", "auto", "dontAsk", "plan")


def capabilities_of(engine: str) -> Capabilities:
    if engine not in ENGINES:
        raise Refused("engine_missing", f"This crew has no engine {engine!r}.", f"Use one of: {', '.join(ENGINES)}.")
    return _CAPABILITIES[engine]


def converses(engine: str, *, foreground: bool) -> bool:
    """Under `crew exec` the terminal talks to the process, and crew does not."""
    return not foreground and engine in ENGINES and _CAPABILITIES[engine].converses


def attaches(engine: str, *, foreground: bool) -> bool:
    return converses(engine, foreground=foreground) and _CAPABILITIES[engine].attach
