"""Finds and reads the profiles that users write."""

import os
import re

from msgspec import structs

from confine.model.errors import CrewError, Refused
from confine.model.paths import within
from confine.model.profile_spec import BUILT_IN, ProfileSpec, is_path
from confine.model.text import parse_bytes
from confine.policy import hosts, trust
from confine.policy.config import toml_file
from confine.policy.places import Places

_KEYS = (
    "extends", "writable", "readable", "closed", "hosts", "env", "pass_env", "nested_sandboxes", "max_memory",
    "max_processes", "sign_in", "mcp_servers", "checkpoints",
)  # fmt: skip
_LEAST_MEMORY = 32 * 2**20
_MOST_PROCESSES = 1_000_000


def profile_names(places: Places, folder: str) -> list[str]:
    found = [name for place in _folders(places, folder) if os.path.isdir(place) for name in sorted(os.listdir(place))]
    return list(dict.fromkeys([*BUILT_IN, *(name.removesuffix(".toml") for name in found if name.endswith(".toml"))]))


def locate(places: Places, reference: str, folder: str) -> str:
    """The file for a profile's name or path."""
    if is_path(reference):
        return places.expand(reference, folder)
    for place in _folders(places, folder):
        if os.path.lexists(path := f"{place}/{reference}.toml"):
            return path
    fix = toml_file.nearest(reference, profile_names(places, folder))
    raise CrewError(f"There is no profile {reference!r} in {places.profiles}.", fix)


def load_profile(places: Places, reference: str, folder: str) -> ProfileSpec:
    """The profile that a worker starting in `folder` may use. Raises Refused."""
    try:
        path = locate(places, reference, folder)
        content = toml_file.read_bytes(path)
        profile_spec = read_profile(places, path, content)
    except CrewError as error:
        raise Refused("profile_invalid", error.reason, error.fix) from None
    # Once accepted, any edit needs accepting again: taking out a `closed` entry widens too.
    needs_trust = profile_spec.widens or trust.was_ever_accepted(places, path)
    users_own = os.path.dirname(path) == places.profiles and not trust.workers_could_edit(places, path, [folder])
    if needs_trust and not users_own and not trust.is_accepted(places, path, content):
        reason = f"The profile {path} is not accepted, and it is not in a folder that only you can edit."
        raise Refused("profile_not_accepted", reason, f"Read it, then run: crew accept {path}", path)
    trust.note_in_use(places, path)
    return profile_spec


def read_profile(places: Places, path: str, content: bytes) -> ProfileSpec:
    table = toml_file.parse(path, content)
    table.allow_only(_KEYS)
    if not table.values:  # a file that lost its contents must not pass for the widest profile
        raise CrewError(f"{path} is empty.", 'Write at least: extends = "default"')
    base = BUILT_IN[table.text("extends", BUILT_IN) or "default"]
    # A repository's profile speaks of the repository, not of the .crew/profiles folder that holds it.
    anchor = os.path.dirname(path).removesuffix("/.crew/profiles")

    def paths(key: str) -> tuple[str, ...]:
        return tuple(places.expand(re.sub(r"^\$(HOME\b|\{HOME\})", "~", entry), anchor) for entry in table.texts(key))

    profile_spec = structs.replace(
        base,
        name=os.path.basename(path).removesuffix(".toml"),
        writable=tuple(map(os.path.realpath, paths("writable"))),
        readable=tuple(map(os.path.realpath, paths("readable"))),
        closed=paths("closed"),
        hosts=tuple(_host(table, entry) for entry in table.texts("hosts")),
        env=_variables(table.table("env")),
        pass_env=table.texts("pass_env"),
        nested_sandboxes=bool(table.switch("nested_sandboxes")),
        max_memory=_memory(table),
        max_processes=table.whole_number("max_processes", 1, _MOST_PROCESSES),
        sign_in=bool(table.switch("sign_in")),
        mcp_servers=table.texts("mcp_servers"),
        checkpoints=table.switch("checkpoints") is not False,
    )
    for opened in (*profile_spec.writable, *profile_spec.readable):
        if not os.path.exists(opened) and not within(opened, places.config):
            raise CrewError(f"{path}: {opened} does not exist.", "Make it first, or take it out of the profile.")
    for closed in profile_spec.closed:
        if "*" in closed and not os.path.lexists(closed):
            raise table.error("closed", f"has the pattern {closed}, which would close nothing", "List each path.")
    return profile_spec


def _folders(places: Places, folder: str) -> tuple[str, str]:
    return places.profiles, f"{folder}/.crew/profiles"


def _memory(table: toml_file.Table) -> int | None:
    written = table.values.get("max_memory")
    if written is None:
        return None
    size = parse_bytes(str(written))
    if size is None or size < _LEAST_MEMORY:
        raise table.error("max_memory", f"can't be {written!r}", 'Write at least "32M", with a unit, such as "4G".')
    return size


def _host(table: toml_file.Table, entry: str) -> str:
    if (host := hosts.normalise(entry)) is None:
        raise table.error("hosts", f"has {entry!r}, which is no host", "Write example.com, *.example.com or host:port.")
    return host


def _variables(table: toml_file.Table) -> dict[str, str]:
    variables = {}
    for name, value in table.values.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name):
            raise table.error(name, "is not a variable's name", "Use letters, digits and underscores.")
        variables[name] = str(value).lower() if isinstance(value, int) else table.text(name) or ""
    return variables
