"""Reads hosts.toml. It decides what `ssh` runs outside any sandbox, so it counts only if no worker could edit it."""

import re
import shlex

from msgspec import Struct

from confine.model.spec import ANY_HOST, THIS_HOST
from confine.policy import trust
from confine.policy.config import toml_file
from confine.policy.config.toml_file import Table
from confine.policy.places import Places

_MOST_HOSTS = 32
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,23}")
_TAKE_A_VALUE = "BbcDEeFIiJLlmOoPpQRSWw"
_NOT_FOR_CREW = "ADfGLMNnOQRsVWwXY"
"""Options of ssh that forward something, or that keep it from running a command."""


class Address(Struct, frozen=True):
    name: str
    ssh: tuple[str, ...]
    """The arguments for ssh, with the destination."""
    command: str = "crew"
    """How a shell there runs crew."""

    @property
    def by_hand(self) -> str:
        return shlex.join(["ssh", *self.ssh])


def load_hosts(places: Places) -> list[Address]:
    path = places.hosts_file
    content = toml_file.read_bytes(path)
    addresses = read_hosts(places, path, content)
    trust.check_is_users_own(places, path, content)
    return addresses


def read_hosts(places: Places, path: str, content: bytes) -> list[Address]:
    top = toml_file.parse(path, content)
    top.allow_only(("hosts",))
    hosts = top.table("hosts")
    if len(hosts.values) > _MOST_HOSTS:
        raise top.error("hosts", f"has more than {_MOST_HOSTS} hosts", "Use fewer.")
    addresses = []
    for name, values in hosts.values.items():
        if not isinstance(values, dict):
            raise hosts.error(name, "must be a table", 'Write [hosts.NAME], and below it: ssh = "you@machine"')
        if not _NAME.fullmatch(name) or name in (ANY_HOST, THIS_HOST):
            fix = f"Use up to 24 letters, digits, dots, dashes and underscores, but not {ANY_HOST} or {THIS_HOST}."
            raise hosts.error(name, "can't be a host's name", fix)
        table = Table(values, f"{path}, [hosts.{name}]")
        if inner := next((key for key, value in values.items() if isinstance(value, dict) and key != "ssh"), None):
            fix = f'Give the host a name without dots, as in [hosts.{name}], and its address as ssh = "you@machine"'
            raise table.error(inner, "starts a table of its own", fix)
        table.allow_only(("ssh", "command"))
        addresses.append(Address(name, _arguments(places, table), _command(table)))
    return addresses


def _arguments(places: Places, table: Table) -> tuple[str, ...]:
    words = table.texts("ssh")
    if not words:
        raise table.error("ssh", "is missing", 'Write ssh = "you@machine", or a name from your ssh config.')
    if len(words) > 1 and words[0] == "ssh":
        raise table.error("ssh", "starts with ssh", "Leave that out, and give only its arguments.")
    destinations, rest = [], iter(words)
    for word in rest:
        if not word.startswith("-"):
            destinations.append(word)
            continue
        flags = re.split(f"(?<=[{_TAKE_A_VALUE}])", word[1:], maxsplit=1)[0]
        unfit = [flag for flag in flags if flag in _NOT_FOR_CREW or not flag.isalnum()]
        if unfit or not flags:
            raise table.error("ssh", f"has {word!r}", "Take that out: crew runs one command, and forwards nothing.")
        if flags == word[1:] and flags[-1] in _TAKE_A_VALUE and next(rest, None) is None:
            raise table.error("ssh", f"ends with {word}, which needs a value", "Add that to the list.")
    as_list = 'Write options as a list: ssh = ["-p", "2222", "you@machine"]'
    if len(destinations) != 1 or not re.fullmatch(r"[!-~]+", destinations[0]):
        raise table.error("ssh", "must name one destination, in plain letters with no spaces", as_list)
    if re.fullmatch(r"[^:]+:\d+", destinations[0]):
        raise table.error("ssh", "has a port after the machine's name", as_list)
    return tuple(places.expand(word, "/") if word.startswith("~/") else word for word in words)


def _command(table: Table) -> str:
    written = table.text("command")
    command = "crew" if written is None else written.strip()
    if not command or command.startswith("-") or "\n" in command or toml_file.NO_BREAK_SPACE in command:
        fix = 'Write one line, with plain spaces, such as: command = "~/.local/bin/crew"'
        raise table.error("command", f"can't be {written!r}", fix)
    return command
