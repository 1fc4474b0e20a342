"""Finds the commands and skills that Claude would offer in a folder. Their files are only read."""

import glob
import itertools
import os
import re
from collections.abc import Iterator

from confine.agents.claude import plugins
from confine.model.paths import parents
from confine.model.slash_command import SlashCommand
from confine.model.text import one_line
from confine.policy import mentions
from confine.policy.places import Places

_MOST = 500
"""Of each kind in each folder."""
_DEEPEST = 4
_FRONT_MATTER = re.compile(r"---\n(.*?\n)?---\n?", re.DOTALL)
_FIELD = re.compile(r"^([\w-]+):[ \t]*(?:[>|][+-]?)?(.*(?:\n[ \t]+.*)*)", re.MULTILINE)


def find(places: Places, folder: str) -> Iterator[SlashCommand]:
    homes = [places.config, *(f"{above}/.claude" for above in (folder, *parents(folder)) if above != places.home)]
    for home in homes:
        yield from _within(home, "")
    for plugin in plugins.enabled(places, folder):
        yield from _within(plugin.installed, f"{plugin.name}:")


def _within(home: str, prefix: str) -> Iterator[SlashCommand]:
    skills = glob.iglob("*/SKILL.md", root_dir=f"{home}/skills")
    for path in itertools.islice(skills, _MOST):
        yield from _read(f"{home}/skills/{path}", prefix + os.path.dirname(path))
    for depth in range(_DEEPEST):
        for path in itertools.islice(glob.iglob("*/" * depth + "*.md", root_dir=f"{home}/commands"), _MOST):
            yield from _read(f"{home}/commands/{path}", prefix + path.removesuffix(".md").replace("/", ":"))


def _read(path: str, name: str) -> Iterator[SlashCommand]:
    text = mentions.text_of(path)[:8000].removeprefix("\ufeff").replace("\r\n", "\n")
    head = _FRONT_MATTER.match(text)
    fields = {key: " ".join(value.split()).strip("\"'") for key, value in _FIELD.findall(head[0] if head else "")}
    if text and fields.get("user-invocable") != "false" and name == one_line(name) and " " not in name:
        first_line = text[head.end() if head else 0 :].lstrip("# \n").partition("\n")[0]
        description = one_line(fields.get("description") or first_line, 200)
        yield SlashCommand(name, description, one_line(fields.get("argument-hint", ""), 100))
