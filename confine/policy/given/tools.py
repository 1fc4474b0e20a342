"""Reads `tools.toml`, which says what each tool gets, and finds where this user keeps those things."""

import glob
import os
from collections.abc import Iterator
from functools import cache
from typing import Literal

import msgspec
from msgspec import Struct

from confine.model.paths import within
from confine.policy.places import Places


class SettingsFile(Struct, frozen=True, forbid_unknown_fields=True):
    format: Literal["lines", "ini", "toml", "yaml", "xml", "git"] = "lines"
    keep: tuple[str, ...] = ()
    """Patterns for the keys that are copied, in lower case and with dots between their parts."""
    drop: tuple[str, ...] = ()
    """Exceptions to `keep`."""
    files: tuple[str, ...] = ()
    """Keys whose value names a file that the tool needs."""
    commands: tuple[str, ...] = ()
    """Keys whose value is a command line, which may name scripts."""
    like: str | None = None
    """Another settings file, whose entry holds for this one too."""


class Tool(Struct, frozen=True, forbid_unknown_fields=True):
    programs: tuple[str, ...] = ()
    moved_by: dict[str, str] = {}
    sets: dict[str, str] = {}
    installs: tuple[str, ...] = ()
    bin: tuple[str, ...] = ()
    apps: tuple[str, ...] = ()
    environments: tuple[str, ...] = ()
    caches: tuple[str, ...] = ()
    shared: tuple[str, ...] = ()
    settings: dict[str, SettingsFile] = {}
    credentials: tuple[str, ...] = ()

    def moved_folders(self, places: Places) -> Iterator[tuple[str, str]]:
        """Each of its folders that a variable has moved: its usual name, and where it is."""
        for variable, usual in self.moved_by.items():
            moved = places.env.get(variable, "").partition(os.pathsep)[0]
            if os.path.isabs(moved) and not within(places.home, os.path.realpath(moved)):
                yield usual, os.path.normpath(moved)

    def locate(self, places: Places, name: str) -> list[str]:
        """Where one of its names may be: in the home, and wherever a variable has moved it. Only `*` is a pattern."""
        paths = places.in_home(name)
        paths += [
            moved + name.removeprefix(usual) for usual, moved in self.moved_folders(places) if within(name, usual)
        ]
        if "*" in name:
            patterns = (os.path.split(path) for path in paths)
            paths = [found for folder, last in patterns for found in glob.glob(f"{glob.escape(folder)}/{last}")]
        return list(dict.fromkeys(paths))


class Installations(Struct, frozen=True, forbid_unknown_fields=True):
    marks: tuple[str, ...]
    parts: tuple[str, ...]
    closed: tuple[str, ...]
    variables: tuple[str, ...]
    libraries: tuple[str, ...]
    certificates: tuple[str, ...]


class Catalogue(Struct, frozen=True, forbid_unknown_fields=True):
    system: tuple[str, ...]
    system_settings: tuple[str, ...]
    sought_upwards: frozenset[str]
    trusted_in_temp: str
    installation: Installations
    tools: dict[str, Tool]

    @property
    def state_variables(self) -> tuple[str, ...]:
        """The variables that move a tool's state."""
        of_tools = (variable for tool in self.tools.values() for variable in tool.moved_by)
        return "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", *of_tools

    @property
    def set_variables(self) -> dict[str, str]:
        return {name: value for tool in self.tools.values() for name, value in tool.sets.items()}

    def settings_files(self) -> Iterator[tuple[Tool, str, SettingsFile]]:
        entries = {name: entry for tool in self.tools.values() for name, entry in tool.settings.items()}
        for tool in self.tools.values():
            yield from ((tool, name, entries[entry.like or name]) for name, entry in tool.settings.items())


@cache
def catalogue() -> Catalogue:
    with open(os.path.join(os.path.dirname(__file__), "tools.toml"), "rb") as file:
        return msgspec.toml.decode(file.read(), type=Catalogue)
