"""Ranks a flag, and says in a person's words what it is about."""

import os
import stat
from collections.abc import Callable
from contextlib import suppress

from confine.model.denial import Operation
from confine.model.events import Severity
from confine.model.profile import Access, Profile

Describe = Callable[[str], str | None]
"""What a path is, if it is one of an agent's own, such as a conversation."""


def rank(profile: Profile, path: str, operation: Operation, describe: Describe) -> tuple[Severity, str]:
    """High is a conversation, a secret, a hidden check, another worker, or what the user's tools will run."""
    if operation == "connect":
        return "low", "a host that its profile does not list"
    if operation == "nest":
        return "low", "a sandbox or container of its own"
    rule = profile.decide(path)
    about = describe(path) or rule.about
    if about or rule.guard or rule.access in (Access.CLOSED, Access.OWN):
        return "high", about or rule.reason
    with suppress(OSError, ValueError):
        if stat.S_ISSOCK(os.lstat(path).st_mode):
            return "high", "a socket of one of your programs"
    if rule.access is Access.COPY:
        return "low", "a tool's own file"
    return "low", "a file that it may only read"
