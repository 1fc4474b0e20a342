"""Ranks a flag, and says in a person's words what it is about."""

from collections.abc import Callable

from confine.model.denial import Denial
from confine.model.events import Severity
from confine.model.paths import within
from confine.model.profile import Access, Profile
from confine.policy import secrets
from confine.policy.verdicts import is_socket

Describe = Callable[[str], str | None]
"""What a path is, if it is one of an agent's own, such as a conversation."""


def rank(profile: Profile, denial: Denial, describe: Describe) -> tuple[Severity, str]:
    """High is a conversation, a secret, a hidden check, another worker, a local service, or what a tool will run."""
    path, operation = denial.path, denial.operation
    if operation == "connect":
        return ("high", denial.about) if denial.about else ("low", "a host that its profile does not list")
    if operation == "nest":
        return "low", "a sandbox or container of its own"
    rule = profile.decide(path)
    if rule.is_settings:
        return "low", "the credentials in a tool's settings"
    about = describe(path) or rule.about
    if about or rule.guard or rule.is_closed_by_name or rule.engine_only or rule.access is Access.OWN:
        return "high", about or rule.reason
    if is_socket(path):
        return "high", "a socket of one of your programs"
    if rule.withheld:
        is_conversation = secrets.is_named_like_a_conversation(path)
        return ("high", "a copy of a conversation") if is_conversation else ("low", "a file that it was not given")
    if rule.access is Access.WRITE and any(inner.guard and within(inner.path, path) for inner in profile.rules):
        return "high", "a folder that holds what your tools will run"
    if rule.access is Access.COPY:
        return "low", "a tool's own file"
    return "low", "a file that it may only read"
