"""An ACP agent's settings files, as a worker gets them: with only the MCP servers that it was given."""

import glob
import os
import re
from collections.abc import Iterator

from confine import files
from confine.agents import mcp_servers
from confine.agents.reading import Json, table
from confine.model.errors import Refused
from confine.model.profile_spec import ProfileSpec
from confine.policy import mentions

_TABLES = {
    "settings.json": "mcpServers",
    "extensions/*/*-extension.json": "mcpServers",
    "opencode.json": "mcp",
    "opencode.jsonc": "mcp",
    "config.json": "mcp",
}
"""The files that may list servers, and the key under which they do."""
_STRING = r'("(?:\\.|[^"\\])*")'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?\*/", re.DOTALL)
_LAST_COMMA = re.compile(rf"{_STRING}|,(?=\s*[\]}}])")
_ASSIGNMENT = re.compile(
    r"""(?m)^[ \t]*(?:export[ \t]+)?([A-Za-z_]\w*)[ \t]*=[ \t]*(?:"([^"]*)"|'([^']*)'|([^\s#]*))"""
)


def servers(folder: str) -> Json:
    return {name: entry for _, found, key in _read(folder) for name, entry in table(found, key).items()}


def for_worker(folder: str, profile_spec: ProfileSpec) -> dict[str, Json]:
    """Each file's contents, by its path within the folder. What `env` sets goes through the worker's variables."""
    copies = {}
    for name, found, key in _read(folder):
        copies[name] = {name: value for name, value in found.items() if name != "env"}
        if key in found:
            copies[name][key] = mcp_servers.given(table(found, key), profile_spec)
        if "serverCommand" in table(copies[name], "mcp"):  # a server with no name can't be given by one
            del copies[name]["mcp"]["serverCommand"]
    return copies


def variables(folder: str) -> dict[str, str]:
    """Those that the agent would set for itself, from its `.env` and its settings."""
    lines = _ASSIGNMENT.findall(mentions.text_of(f"{folder}/.env"))
    found = {name: str(value) for name, value in table(_load(f"{folder}/settings.json"), "env").items()}
    found |= {name: "".join(value) for name, *value in lines}
    return {name: value for name, value in found.items() if name.isidentifier() and "\0" not in value}


def _read(folder: str) -> Iterator[tuple[str, Json, str]]:
    for pattern, key in _TABLES.items():
        for name in glob.glob(pattern, root_dir=folder):
            yield name, _load(f"{folder}/{name}"), key


def _load(path: str) -> Json:
    """These agents allow comments in JSON. Raises Refused, since a file that can't be read can't be made safe."""
    text = mentions.text_of(path).removeprefix("\ufeff")
    for leftover in (_COMMENT, _LAST_COMMA):
        text = leftover.sub(lambda found: found[1] or "", text)
    settings = files.decode(os.fsencode(text.strip() or "{}"), Json)
    if settings is None:
        raise Refused("config_unusable", f"{path} is not a JSON object.", "Mend it.", path)
    return settings
