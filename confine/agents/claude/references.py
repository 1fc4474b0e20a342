"""Follows what Claude's settings, instructions and MCP entries refer to, so that a worker has it too."""

import glob
import os
import re
from collections.abc import Iterable, Iterator

from confine.agents.claude import settings
from confine.agents.claude.hook_scripts import Script
from confine.agents.claude.settings import Json
from confine.model.paths import within
from confine.policy import mentions, trust
from confine.policy.places import Places

_MOST_FILES = 200
_IMPORT = re.compile(r"(?<!\S)@((?:\\ |\S)+)")
_IN_CONFIG = re.compile(r"""(?:~|\$\{?HOME\}?)/\.claude/[^\s'"`;|&<>()]*[\w/]""")
_NEEDED_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)\}")
_SETTINGS_ENDINGS = (".md", ".txt", ".json", ".toml", ".yaml", ".yml", ".conf", ".cfg", ".ini", ".pem", ".crt")
_RECORDS = re.compile(r"log|histor|prompt|transcript|session|memor|conversation|chat|jsonl", re.IGNORECASE)
"""A file that a hook names, with one of these in its path, may be where it writes down what the lead said."""
_PROJECT_MARKS = ("package.json", "pyproject.toml")


class References:
    def __init__(self, places: Places, folder: str, servers: Json) -> None:
        """`folder` is the user's own, and `servers` are the MCP entries that apply there."""
        self._places = places
        self._variables = settings.variables(places, folder)
        self._users = [*settings.of_user(places), servers]
        self._projects = [*settings.of_project(folder), settings.load(f"{folder}/.mcp.json")]
        self.programs: set[str] = set()
        """Scripts, and folders that hold a program. They need what lies beside them."""
        self.documents: set[str] = set()
        self.named: set[str] = set()
        """Every path in a command, also those that it only writes to."""
        self.withheld: set[str] = set()
        """Files that a script may need, but may also fill with what the lead said."""

        for command in settings.commands(self._users):
            self._follow(command, folder)
        for found in settings.of_user(places):
            self._follow(" ".join(f'"{value}"' for value in settings.table(found, "env").values()), folder)
        for pattern in ("commands/**/*.md", "agents/*.md", "skills/*/SKILL.md", "CLAUDE.md", "rules/**/*.md"):
            for path in self._in_config(pattern):
                self._follow(" ".join(_IN_CONFIG.findall(mentions.text_of(path))), folder)
        self._follow_imports(f"{places.config}/CLAUDE.md", *self._in_config("rules/**/*.md"))
        trusted = (path for path in self.programs if not trust.workers_could_edit(places, path, [folder]))
        self._look_into([Script(path) for path in trusted])
        self.of_user = self.programs | self.documents
        """What no worker had a say in."""

        for command in settings.commands(self._projects):  # a worker may have written these, so only scripts count
            self._follow_scripts(mentions.scripts_in(command, folder, self._variables))
        instructions = [f"{folder}/{name}" for name in ("CLAUDE.md", "CLAUDE.local.md", ".claude/CLAUDE.md")]
        self._follow_imports(*instructions)

    def variables_used(self) -> set[str]:
        """Those that a script reads, or that a command or an MCP entry names and gives no default for."""
        entries = [*settings.commands([*self._users, *self._projects]), repr(self._users[-1]), repr(self._projects[-1])]
        named = {short or braced for entry in entries for short, braced in _NEEDED_VARIABLE.findall(entry)}
        return named | {name for path in self.programs for name in Script(path).variables}

    def files_needed(self) -> set[str]:
        read = {path for script in self.programs for path in Script(script).files_read(self._variables)}
        return self.programs | self.documents | {path for path in read if not within(path, self._places.config)}

    def _look_into(self, scripts: list[Script]) -> None:
        config = self._places.config
        state = {path for script in scripts for path in script.files_written_in(config)}
        needed: set[str] = set()
        for script in scripts:
            named = {path for path in script.files_named_in(config) - state if not self._is_record(path)}
            (self.withheld if script.may_write else needed).update(named)
        self.documents |= needed - self.withheld - self.programs

    def _in_config(self, pattern: str) -> list[str]:
        return glob.glob(f"{glob.escape(self._places.config)}/{pattern}", recursive=True)[:_MOST_FILES]

    def _follow(self, text: str, folder: str) -> None:
        self.named.update(mentions.paths_in(text.replace(">", " "), folder, self._variables))
        paths = set(mentions.paths_in(text, folder, self._variables))
        self.documents.update(filter(self._is_document, paths))
        self.programs.update(path for path in paths if any(os.path.isfile(f"{path}/{m}") for m in _PROJECT_MARKS))
        self._follow_scripts(filter(mentions.is_script, paths))

    def _follow_scripts(self, scripts: Iterable[str]) -> None:
        for script in scripts:
            if script in self.programs or len(self.programs) > _MOST_FILES:
                continue
            self.programs.add(script)
            text = mentions.text_of(script) if within(script, self._places.config) else ""
            if "\0" not in text:
                beside = re.sub(r"""\$\(dirname [^)]*\)"?|\$\{?\w*DIR\}?"?(?=/\.\./)""", os.path.dirname(script), text)
                self._follow("\n".join(_lines_naming(beside, self._places.config)), os.path.dirname(script))

    def _follow_imports(self, *paths: str) -> None:
        for path in paths:
            for word in _IMPORT.findall(mentions.text_of(path)):
                target = self._places.expand(word.replace("\\ ", " ").partition("#")[0], os.path.dirname(path))
                is_allowed = within(path, self._places.config) or target.endswith(".md")
                is_new = target not in self.documents and len(self.documents) < _MOST_FILES
                if is_allowed and is_new and os.path.isfile(target):
                    self.documents.add(target)
                    self._follow_imports(target)

    def _is_document(self, path: str) -> bool:
        return os.path.isfile(path) and path.endswith(_SETTINGS_ENDINGS) and not self._is_record(path)

    def _is_record(self, path: str) -> bool:
        return _RECORDS.search(path.removeprefix(self._places.config)) is not None


def _lines_naming(text: str, config: str) -> Iterator[str]:
    marks = (config, ".claude/", "CLAUDE_CONFIG_DIR", "../")
    return (line for line in text.splitlines() if any(mark in line for mark in marks))
