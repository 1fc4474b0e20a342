"""Follows what Claude's settings, instructions and MCP entries name, so that a worker has it too."""

import glob
import re

from confine.agents import hook_code, instructions
from confine.agents.base import Setting
from confine.agents.claude import settings
from confine.agents.claude.servers import Servers
from confine.agents.claude.settings import Json
from confine.model.paths import within
from confine.policy import mentions

_MOST_FILES = 200
_IN_CONFIG = re.compile(r"""(?:~|\$\{?HOME\}?)/\.claude/[^\s'"`;|&<>()]*[\w/]""")
_INSTRUCTIONS = ("CLAUDE.md", "CLAUDE.local.md", ".claude/CLAUDE.md", "AGENTS.md")
_PROSE = ("commands/**/*.md", "agents/*.md", "skills/*/SKILL.md", "CLAUDE.md", "rules/**/*.md")


class References:
    def __init__(self, setting: Setting, users: list[Json], servers: Servers, *, imports_approved: bool) -> None:
        """`users` are the user's settings as the worker gets them.

        `imports_approved` says whether the user has let this project's instructions import files from outside it.
        """
        places, folder = setting.places, setting.spec.users_folder(setting.folder)
        self._config = places.config
        variables = settings.variables(places, folder)
        self.code = hook_code.HookCode(places.home, places.config, variables)
        of_user = list(settings.commands([*users, servers.given]))
        of_project = list(settings.commands([*settings.of_project(folder), servers.of_project]))
        self.variables = hook_code.variables_in([*of_user, *of_project, repr(servers.given), repr(servers.of_project)])

        self.code.add_folder(f"{places.config}/hooks")
        for command in of_user:
            self.code.follow(command, folder)
        for found in users:
            self.code.follow(" ".join(f'"{value}"' for value in settings.table(found, "env").values()), folder)
        for path in (path for pattern in _PROSE for path in self._in_config(pattern)):
            self.code.follow(" ".join(_IN_CONFIG.findall(mentions.text_of(path))), folder)

        # A repository's settings may name anything, so they open only code in the config folder.
        self.of_project = {path for line in of_project for path in mentions.scripts_in(line, folder, variables)}
        for script in self.of_project:
            if within(script, places.config) and hook_code.is_code(script):
                self.code.add_script(script)

        above = [path for path in instructions.above(setting, _INSTRUCTIONS) if not within(path, places.config)]
        own = [f"{places.config}/CLAUDE.md", *self._in_config("rules/**/*.md")]
        projects = [*above, *(f"{folder}/{name}" for name in _INSTRUCTIONS)] if imports_approved else []
        self.documents = {*above, *instructions.imported(setting, own)}
        self.documents.update(path for path in instructions.imported(setting, projects) if path.endswith(".md"))
        for name in ("commands", "agents", "rules", "output-styles"):
            self.documents.update(instructions.behind_linked_folders(places, f"{places.config}/{name}"))

    @property
    def files(self) -> set[str]:
        return self.code.files | self.documents

    def _in_config(self, pattern: str) -> list[str]:
        return glob.glob(f"{glob.escape(self._config)}/{pattern}", recursive=True)[:_MOST_FILES]
