"""The plugins, commands and skills that the user has added to Claude."""

import glob
import itertools
import os
import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from confine.agents import hook_code
from confine.agents.claude import settings
from confine.agents.reading import Json, table
from confine.model.paths import parents, within
from confine.model.shown import SlashCommand
from confine.model.text import one_line
from confine.policy import mentions
from confine.policy.places import Places

_MOST_FOLDERS = 2000
_INDEXES = ("installed_plugins.json", "known_marketplaces.json")
_MOST_COMMANDS = 500
"""Of each kind in each folder."""
_DEEPEST = 4
_FRONT_MATTER = re.compile(r"---\n(.*?\n)?---\n?", re.DOTALL)
_FIELD = re.compile(r"^([\w-]+):[ \t]*(?:[>|][+-]?)?(.*(?:\n[ \t]+.*)*)", re.MULTILINE)


class Plugin(Struct, frozen=True):
    """One that is switched on. A worker is given its code, and never what it has recorded."""

    name: str
    installed: str
    marketplace: str | None
    listing: Json
    """Its entry in that marketplace."""

    @property
    def folders(self) -> list[str]:
        """Claude runs a plugin of a marketplace on this disk from where it lies, and not from the installed copy."""
        source = self.listing.get("source")
        found = [self.installed]
        if self.marketplace and isinstance(source, str):
            path = os.path.normpath(f"{self.marketplace}/{source}")
            found += [path] if within(path, self.marketplace) else []
        return list(filter(os.path.isdir, found))

    @property
    def servers(self) -> Json:
        """Its MCP servers, by the names that Claude gives them."""
        found: Json = {}
        for entries in self._declared("mcpServers", ".mcp.json"):
            found |= table(entries, "mcpServers") or table(entries)
        return {f"plugin:{self.name}:{name}": entry for name, entry in found.items() if isinstance(entry, dict)}

    @property
    def hooks(self) -> list[object]:
        return list(self._declared("hooks", "hooks/hooks.json"))

    def _declared(self, key: str, usual_file: str) -> Iterator[object]:
        """Its manifest and its listing may each give the entries themselves, or name files that hold them."""
        for folder in self.folders:
            manifest = settings.load(f"{folder}/.claude-plugin/plugin.json")
            for declared in (usual_file, *_one_or_many(manifest.get(key)), *_one_or_many(self.listing.get(key))):
                yield settings.load(f"{folder}/{declared}") if isinstance(declared, str) else declared


def enabled(places: Places, folder: str) -> Iterator[Plugin]:
    switches: Json = {}
    for found in reversed(settings.in_force(places, folder)):
        switches |= table(found, "enabledPlugins")
    installed, marketplaces = (settings.load(f"{places.config}/plugins/{name}") for name in _INDEXES)
    for key, entries in table(installed, "plugins").items():
        if not switches.get(key):
            continue
        name, _, source = key.partition("@")
        marketplace = _path(table(marketplaces, source).get("installLocation"))
        offered = settings.load(f"{marketplace}/.claude-plugin/marketplace.json").get("plugins") if marketplace else []
        listing: Json = next((one for one in _one_or_many(offered) if table(one).get("name") == name), {})
        for entry in _one_or_many(entries):
            if isinstance(entry, dict) and (path := _path(entry.get("installPath"))):
                yield Plugin(name, path, marketplace, listing)


def indexes(places: Places) -> dict[str, Json]:
    """Claude rewrites these, so a worker has copies. A private marketplace's address may hold a token."""
    paths = filter(os.path.isfile, (f"{places.config}/plugins/{name}" for name in _INDEXES))
    return {path: settings.without_url_logins(settings.load(path)) for path in paths}


def records_in(top: str) -> list[str]:
    """What a plugin has written beside its code, with its secrets and the git folder that says where it came from."""
    found: list[str] = []
    for looked_at, (folder, folders, names) in enumerate(os.walk(top)):
        own = {name for name in (*folders, *names) if hook_code.is_log(name) or name in (".env", ".git")}
        # Below the top, a folder named `log` is as likely to be a skill or a module.
        own -= set() if folder == top else {"log"}
        found += (path for path in sorted(f"{folder}/{name}" for name in own) if not os.path.islink(path))
        folders[:] = [name for name in folders if name not in own and name not in ("node_modules", ".venv")]
        if looked_at > _MOST_FOLDERS:
            break
    return found


def _one_or_many(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _path(value: object) -> str | None:
    is_path = isinstance(value, str) and value.startswith("/") and "\0" not in value
    return os.path.normpath(str(value)) if is_path else None


def slash_commands(places: Places, folder: str) -> Iterator[SlashCommand]:
    """The commands and skills that Claude would offer in a folder."""
    homes = [places.config, *(f"{above}/.claude" for above in (folder, *parents(folder)) if above != places.home)]
    for home in homes:
        yield from _commands_in(home, "")
    for plugin in enabled(places, folder):
        yield from _commands_in(plugin.installed, f"{plugin.name}:")


def _commands_in(home: str, prefix: str) -> Iterator[SlashCommand]:
    skills = glob.iglob("*/SKILL.md", root_dir=f"{home}/skills")
    for path in itertools.islice(skills, _MOST_COMMANDS):
        yield from _command_at(f"{home}/skills/{path}", prefix + os.path.dirname(path))
    for depth in range(_DEEPEST):
        for path in itertools.islice(glob.iglob("*/" * depth + "*.md", root_dir=f"{home}/commands"), _MOST_COMMANDS):
            yield from _command_at(f"{home}/commands/{path}", prefix + path.removesuffix(".md").replace("/", ":"))


def _command_at(path: str, name: str) -> Iterator[SlashCommand]:
    text = mentions.text_of(path)[:8000].removeprefix("\ufeff").replace("\r\n", "\n")
    head = _FRONT_MATTER.match(text)
    fields = {key: " ".join(value.split()).strip("\"'") for key, value in _FIELD.findall(head[0] if head else "")}
    if text and fields.get("user-invocable") != "false" and name == one_line(name) and " " not in name:
        first_line = text[head.end() if head else 0 :].lstrip("# \n").partition("\n")[0]
        description = one_line(fields.get("description") or first_line, 200)
        yield SlashCommand(name, description, one_line(fields.get("argument-hint", ""), 100))
