"""The state folders of ACP agents. An agent gets a private copy of its own; everyone else finds it closed."""

import glob
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from confine import files
from confine.agents import mcp_servers
from confine.agents.hook_code import is_log
from confine.agents.instructions import copy_once
from confine.agents.presets import PRESETS, StateFolder
from confine.agents.reading import Json, assignments, table
from confine.model.errors import Refused
from confine.model.paths import parents, within
from confine.model.profile import Access, Rule
from confine.model.profile_spec import ProfileSpec
from confine.policy import mentions
from confine.policy.places import Places

_STRING = r'("(?:\\.|[^"\\])*")'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?\*/", re.DOTALL)
_LAST_COMMA = re.compile(rf"{_STRING}|,(?=\s*[\]}}])")


def backing(private: str, folder: StateFolder) -> str:
    return f"{private}/agent/{folder.path.replace('/', '-')}"


def closed_to_all(places: Places) -> Iterator[Rule]:
    for known in PRESETS:
        for folder in known.folders:
            what = f"{known.command}'s conversations and sign-in"
            for path in dict.fromkeys(map(os.path.realpath, _locations(places, folder))):
                yield Rule(path, Access.CLOSED, what, about=what)


def own_rule(places: Places, private: str, folder: StateFolder) -> Rule:
    reason = "the agent's own state, without other conversations"
    return Rule(usual_folder(places, folder), Access.PRIVATE, reason, backing(private, folder))


def populate(real: str, target: str, folder: StateFolder, settings: Mapping[str, object]) -> None:
    """An earlier launch could write here, so nothing follows a link that is found.

    What is `copied` is the agent's own after its first launch. The files that list MCP servers are made anew each time.
    """
    for name in () if os.listdir(target) else folder.copied:
        copy_once(f"{real}/{name}", f"{target}/{name}")
    for name in (".env", *(pattern.partition("/")[0] for pattern in folder.settings)):
        files.remove(f"{target}/{name}")
    for name, content in settings.items():
        inner = os.path.dirname(name)
        if name.endswith("-extension.json"):
            shutil.copytree(f"{real}/{inner}", f"{target}/{inner}", True, _private_to_it, dirs_exist_ok=True)
        os.makedirs(f"{target}/{inner}", exist_ok=True)
        files.write_anew(f"{target}/{name}", files.encode(content))


def make_folders_above(target: str, names: Iterable[str]) -> None:
    """A hook that logs beside its script expects to find that folder. The worker's is its own."""
    for folder in sorted({parent for name in names for parent in parents(f"/{name}")} - {"/"}):
        if os.path.realpath(target + folder) == target + folder:
            with suppress(OSError):  # it is there, or the worker has put something else there
                os.mkdir(target + folder, 0o700)


def _private_to_it(folder: str, names: list[str]) -> list[str]:
    """An extension's logs, its secrets, and the notes of where it came from, which may hold a token."""
    return [name for name in names if is_log(name) or name in (".env", ".git") or name.endswith("-install.json")]


def real_folder(places: Places, folder: StateFolder) -> str:
    """The user's."""
    return os.path.realpath(_locations(places, folder)[-1])


def usual_folder(places: Places, folder: StateFolder) -> str:
    """Where a worker's agent looks."""
    return os.path.realpath(places.in_home(folder.path)[-1])


def _locations(places: Places, folder: StateFolder) -> list[str]:
    variable, slash, rest = folder.moved_to.partition("/")
    moved = places.env.get(variable, "")
    is_moved = os.path.isabs(moved) and not within(places.home, os.path.realpath(moved + slash + rest))
    return places.in_home(folder.path) + [moved + slash + rest] * is_moved


def servers_in(places: Places, folders: Iterable[StateFolder]) -> Json:
    tables = (table(found, one.servers) for one in folders for _, found in _read(real_folder(places, one), one))
    return {name: entry for servers in tables for name, entry in servers.items()}


def settings_for_worker(real: str, folder: StateFolder, profile_spec: ProfileSpec) -> dict[str, Json]:
    """Each file's contents, by its path within the folder. What `env` sets goes through the worker's variables."""
    copies, key = {}, folder.servers
    for name, found in _read(real, folder):
        copies[name] = {name: value for name, value in found.items() if name != "env"}
        if key in found:
            copies[name][key] = mcp_servers.given(table(found, key), profile_spec)
        if "serverCommand" in table(copies[name], "mcp"):  # a server with no name can't be given by one
            del copies[name]["mcp"]["serverCommand"]
    return copies


def variables_in(folder: str) -> dict[str, str]:
    """Those that the agent would set for itself, from its `.env` and its settings."""
    found = {name: str(value) for name, value in table(load(f"{folder}/settings.json"), "env").items()}
    found |= assignments(mentions.text_of(f"{folder}/.env"))
    return {name: value for name, value in found.items() if name.isidentifier() and "\0" not in value}


def _read(real: str, folder: StateFolder) -> Iterator[tuple[str, Json]]:
    for pattern in folder.settings:
        for name in glob.glob(pattern, root_dir=real):
            yield name, load(f"{real}/{name}")


def load(path: str) -> Json:
    """These agents allow comments in JSON. Raises Refused, since a file that can't be read can't be made safe."""
    text = mentions.text_of(path).removeprefix("\ufeff")
    for leftover in (_COMMENT, _LAST_COMMA):
        text = leftover.sub(lambda found: found[1] or "", text)
    settings = files.decode(os.fsencode(text.strip() or "{}"), Json)
    if settings is None:
        raise Refused("config_unusable", f"{path} is not a JSON object.", "Mend it.", path)
    return settings
